//! What the shim asks of the dynamic loader. Nothing here allocates: an allocator may be the caller.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The oldest version of `dlsym` on this architecture, which every later glibc keeps.
#[cfg(target_arch = "x86_64")]
const DLSYM_VERSION: &CStr = c"GLIBC_2.2.5";
#[cfg(target_arch = "aarch64")]
const DLSYM_VERSION: &CStr = c"GLIBC_2.17";

/// An address that is looked up until it is found, and then kept.
struct Found(AtomicUsize);

impl Found {
    const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    fn get(&self, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
        match self.0.load(Relaxed) {
            0 => find().inspect(|address| self.0.store(*address, Relaxed)),
            address => Some(address),
        }
    }
}

/// An export of the CUDA driver or of NVML.
pub struct Symbol {
    name: &'static CStr,
    found: Found,
}

impl Symbol {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, found: Found::new() }
    }

    pub fn name(&self) -> &'static CStr {
        self.name
    }

    pub fn is_nvml(&self) -> bool {
        self.name.to_bytes().starts_with(b"nvml")
    }

    /// `None` if the application has not loaded the library, or the library lacks the function.
    #[inline]
    pub fn address(&self) -> Option<usize> {
        self.found.get(|| self.look_up())
    }

    #[cold]
    fn look_up(&self) -> Option<usize> {
        static CUDA: Found = Found::new();
        static NVML: Found = Found::new();
        let library = match self.is_nvml() {
            true => NVML.get(|| loaded(c"libnvidia-ml.so.1")),
            false => CUDA.get(|| loaded(c"libcuda.so.1")),
        };
        find(glibc_dlsym()?, library? as *mut c_void, self.name)
    }
}

/// A library that is loaded already. The loader matches its soname, whatever path it was opened by.
/// The handle is never closed, so the addresses that the shim keeps stay good.
fn loaded(soname: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string, and with RTLD_NOLOAD no code is loaded or run.
    found(unsafe { libc::dlopen(soname.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
}

/// The definition that the application would have got without the shim.
pub fn next(name: &CStr) -> Option<usize> {
    find(glibc_dlsym()?, libc::RTLD_NEXT, name)
}

/// The definition that the program itself would get. `RTLD_DEFAULT` would look in the shim first,
/// because the shim is linked with `-Bsymbolic`.
pub fn first(name: &CStr) -> Option<usize> {
    static PROGRAM: Found = Found::new();
    // SAFETY: with a null name it loads nothing, and gives the program's own handle.
    let program = PROGRAM.get(|| found(unsafe { libc::dlopen(ptr::null(), libc::RTLD_LAZY) }))?;
    find(glibc_dlsym()?, program as *mut c_void, name)
}

pub fn find(dlsym: Dlsym, handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is a pseudo-handle, the loader's or the application's, and the name is a C
    // string. The call is not in tail position, so glibc sees the shim as its caller.
    found(std::hint::black_box(unsafe { dlsym(handle, name.as_ptr()) }))
}

/// A look-up of the shim's own that fails must not leave an error for the application's `dlerror`.
fn found(address: *mut c_void) -> Option<usize> {
    if address.is_null() {
        // SAFETY: it takes no arguments, and the message is not used.
        unsafe { libc::dlerror() };
    }
    (!address.is_null()).then_some(address as usize)
}

pub fn glibc_dlsym() -> Option<Dlsym> {
    static DLSYM: Found = Found::new();
    let find = || {
        // SAFETY: both names are C strings.
        found(unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), DLSYM_VERSION.as_ptr()) })
    };
    DLSYM.get(find).map(as_dlsym)
}

/// The `dlsym` that the application would have called without the shim: glibc's, or another
/// interposer's.
pub fn next_dlsym() -> Option<Dlsym> {
    static DLSYM: Found = Found::new();
    DLSYM.get(|| next(c"dlsym")).map(as_dlsym)
}

fn as_dlsym(address: usize) -> Dlsym {
    // SAFETY: the callers pass the address of a function named `dlsym`.
    unsafe { std::mem::transmute::<usize, Dlsym>(address) }
}

/// Whether a library exports a symbol at exactly this address.
pub fn is_exported(address: usize) -> bool {
    describe(address).is_some_and(|info| info.dli_saddr as usize == address)
}

/// Where the library that has this address begins.
pub fn library_of(address: usize) -> Option<usize> {
    describe(address).map(|info| info.dli_fbase as usize)
}

fn describe(address: usize) -> Option<libc::Dl_info> {
    let mut info = libc::Dl_info {
        dli_fname: ptr::null(),
        dli_fbase: ptr::null_mut(),
        dli_sname: ptr::null(),
        dli_saddr: ptr::null_mut(),
    };
    // SAFETY: `dladdr` only compares the address, and `info` is live.
    let known = unsafe { libc::dladdr(address as *const c_void, &mut info) };
    (known != 0).then_some(info)
}
