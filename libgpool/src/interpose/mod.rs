//! How calls reach the hooks.
//!
//! - A program that links the driver finds the shim's exports first, because it is preloaded.
//! - One that uses `dlsym` gets a hook wherever it would have got the driver's own function.
//! - So does one that asks the driver's resolver, `cuGetProcAddress`.

mod dlsym;
mod loader;
pub mod resolver;
mod twin;

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use self::loader::Symbol;
use crate::abi::{NOT_FOUND, NVML_FUNCTION_NOT_FOUND, Status, Stream};

/// One of the driver's functions that the shim stands in for.
pub struct Hook {
    pub driver: Symbol,
    /// The CUDA version that introduced this variant of the function.
    pub since: u32,
    /// Whether a null stream means the thread's own.
    pub per_thread: bool,
    /// Where the export passes calls on to: another interposer, if there is one, or the driver.
    next: AtomicUsize,
    /// The same if it is the driver, and otherwise zero.
    unshared: AtomicUsize,
    /// The addresses of the export, and of its twin that goes straight to the driver.
    entries: fn() -> [usize; 2],
}

/// Which of a hook's entries was called.
#[derive(Clone, Copy)]
pub enum Entry {
    Export,
    Direct,
}

/// The application's call, for a handler to make when it is ready.
pub struct Call<'a> {
    forward: &'a dyn Fn() -> Status,
    hook: &'a Hook,
    result: Cell<Option<Status>>,
}

impl Call<'_> {
    #[inline]
    pub fn run(&self) -> Status {
        let status = (self.forward)();
        self.result.set(Some(status));
        status
    }

    pub fn stream(&self, stream: Stream) -> Stream {
        self.hook.stream(stream)
    }
}

thread_local! {
    /// Whether this thread is in a hook already. Another interposer may call back into the shim, and
    /// its call is then neither charged twice nor passed round in a circle.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

impl Hook {
    pub const fn new(name: &'static CStr, since: u32, entries: fn() -> [usize; 2]) -> Self {
        let per_thread = matches!(name.to_bytes(), [.., b'_', b'p', b't', _, _]);
        Self {
            driver: Symbol::new(name),
            since,
            per_thread,
            next: AtomicUsize::new(0),
            unshared: AtomicUsize::new(0),
            entries,
        }
    }

    pub fn address(&self, entry: Entry) -> usize {
        let [export, direct] = (self.entries)();
        match entry {
            Entry::Export => export,
            Entry::Direct => direct,
        }
    }

    /// The stream that the driver will take this argument to mean.
    #[inline]
    pub fn stream(&self, stream: Stream) -> Stream {
        match stream {
            Stream::DEFAULT if self.per_thread => Stream::PER_THREAD,
            Stream::DEFAULT => Stream::LEGACY,
            stream => stream,
        }
    }

    /// The driver's function, if no other interposer stands before it and `is_handled` has done all that
    /// the shim need do. The call is then a jump, which leaves its arguments where they are.
    #[inline(always)]
    pub fn shortcut(&self, is_handled: impl FnOnce(&Self) -> bool) -> Option<usize> {
        let target = self.unshared.load(Relaxed);
        (target != 0 && is_handled(self)).then_some(target)
    }

    /// Runs `handler` around the call. `forward` makes the call at an address.
    #[inline(always)]
    pub fn dispatch(
        &self,
        entry: Entry,
        forward: impl Fn(usize) -> Status,
        handler: impl FnOnce(&Call<'_>) -> Status,
    ) -> Status {
        let nested = INSIDE.get();
        let next = self.next();
        let target = match entry {
            Entry::Export if !nested => next,
            _ => self.driver.address(),
        };
        let Some(target) = target else { return self.not_found() };
        let forward = || forward(target);
        if nested || !twin::is_first() {
            return forward();
        }
        let call = Call { forward: &forward, hook: self, result: Cell::new(None) };
        INSIDE.set(true);
        let handled = panic::catch_unwind(AssertUnwindSafe(|| handler(&call)));
        // After a panic the call is still made, and only once.
        let status = handled.unwrap_or_else(|_| call.result.get().unwrap_or_else(forward));
        INSIDE.set(false);
        status
    }

    #[cold]
    fn not_found(&self) -> Status {
        if self.driver.is_nvml() { NVML_FUNCTION_NOT_FOUND } else { NOT_FOUND }
    }

    #[inline]
    fn next(&self) -> Option<usize> {
        match self.next.load(Relaxed) {
            0 => {
                let next = loader::next(self.driver.name()).or_else(|| self.driver.address())?;
                self.next.store(next, Relaxed);
                self.unshared
                    .store(if Some(next) == self.driver.address() { next } else { 0 }, Relaxed);
                Some(next)
            }
            next => Some(next),
        }
    }
}

/// AddressSanitizer stops a program if any library is loaded ahead of its own, lest that one hide
/// `malloc` from it. The shim does not, and says so here. A program's own options come first.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

pub const fn c_name(name: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => c"",
    }
}

/// Declares the hooks. Each line has a function's exported names, each with the CUDA version that
/// introduced it, then its arguments and its handler. A launch may add a test for [`Hook::shortcut`].
macro_rules! hooks {
    ($($($name:ident $since:literal),+: $args:tt => $handler:expr $(, unless $is_handled:expr)?;)*) => {
        $($crate::interpose::hooks!(@each [$($name $since)+] $args $handler, [$($is_handled)?]);)*

        pub static ALL: &[&$crate::interpose::Hook] = &[$($(&$name::HOOK,)+)*];
        #[cfg(test)]
        pub static ARGUMENT_SIZES: &[&[usize]] = &[$($($name::ARGUMENT_SIZES,)+)*];
    };
    (@each [$($name:ident $since:literal)+] $args:tt $handler:expr, $shortcut:tt) => {
        $($crate::interpose::hooks!(@one $name $since $args $handler, $shortcut);)+
    };
    (@one $name:ident $since:literal ($($arg:ident: $type:ty),* $(,)?) $handler:expr, [$($is_handled:expr)?]) => {
        #[allow(non_snake_case, clippy::too_many_arguments)]
        mod $name {
            use super::*;
            use $crate::interpose::{Entry, Hook, c_name};

            pub static HOOK: Hook = Hook::new(c_name(concat!(stringify!($name), "\0")), $since, || {
                [$name as *const () as usize, direct as *const () as usize]
            });

            #[cfg(test)]
            pub const ARGUMENT_SIZES: &[usize] = &[$(size_of::<$type>()),*];

            type Real = unsafe extern "C" fn($($type),*) -> Status;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($arg: $type),*) -> Status {
                // SAFETY: as for `forward` below.
                unsafe { shortcut($($arg),*).unwrap_or(enter::<true>)($($arg),*) }
            }

            unsafe extern "C" fn direct($($arg: $type),*) -> Status {
                // SAFETY: as for `forward` below.
                unsafe { shortcut($($arg),*).unwrap_or(enter::<false>)($($arg),*) }
            }

            #[inline(always)]
            #[allow(unused_variables)]
            fn shortcut($($arg: $type),*) -> Option<Real> {
                let address: Option<usize> = None $(.or(HOOK.shortcut($is_handled)))?;
                // SAFETY: the address is that of the driver's function of this name.
                address.map(|address| unsafe { std::mem::transmute::<usize, Real>(address) })
            }

            #[inline(never)]
            unsafe extern "C" fn enter<const IS_EXPORT: bool>($($arg: $type),*) -> Status {
                // SAFETY: the address is that of a function of this name, which has this signature,
                // and the arguments are the application's own.
                let forward = |address| unsafe { std::mem::transmute::<usize, Real>(address)($($arg),*) };
                HOOK.dispatch(if IS_EXPORT { Entry::Export } else { Entry::Direct }, forward, $handler)
            }
        }
    };
}
pub(crate) use hooks;

#[cfg(test)]
mod tests {
    use super::*;

    fn hook() -> Hook {
        let hook = Hook::new(c"cuExample_ptsz", 0, || [0; 2]);
        hook.next.store(1, Relaxed);
        hook
    }

    #[test]
    fn a_panic_before_or_after_the_call_leaves_one_call_and_its_result() {
        for calls_first in [false, true] {
            let calls = Cell::new(0);
            let forward = |_| {
                calls.set(calls.get() + 1);
                42
            };
            let status = hook().dispatch(Entry::Export, forward, |call| {
                if calls_first {
                    call.run();
                }
                panic!("a fault in the shim")
            });
            assert_eq!((status, calls.get(), INSIDE.get()), (42, 1, false));
        }
    }

    #[test]
    fn a_per_thread_variant_keeps_its_stream() {
        let streams = |call: &Call<'_>| {
            assert_eq!(call.stream(Stream::DEFAULT), Stream::PER_THREAD);
            assert_eq!(call.stream(Stream::LEGACY), Stream::LEGACY);
            7
        };
        assert_eq!(hook().dispatch(Entry::Export, |_| 0, streams), 7);
    }
}
