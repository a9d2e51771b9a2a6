//! The shim's `dlsym`.
//!
//! glibc decides what `RTLD_NEXT` and `RTLD_DEFAULT` mean from its caller's return address, so an
//! ordinary wrapper would change their meaning for every library in the process. This one asks
//! [`route`] what to do, and then jumps to the next `dlsym` with the stack as it found it.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::{Entry, Hook, loader, twin};
use crate::hooks;

/// Returned in two registers.
#[repr(C)]
struct Route {
    answer: usize,
    /// Where to jump for the answer, unless this is zero.
    forward: usize,
}

#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax", // aligns the stack
        "call {route}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "test rdx, rdx",
        "jz 2f",
        "jmp rdx",
        "2: ret",
        route = sym route,
    )
}

#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        "stp x29, x30, [sp, #-32]!",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "bl {route}",
        "mov x16, x1",
        "cbz x16, 2f",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "br x16",
        "2: ldp x29, x30, [sp], #32",
        "ret",
        route = sym route,
    )
}

/// It can be called before any constructor has run, by an allocator or a sanitiser, so for a name
/// that is not hooked it uses neither the heap nor thread-local storage.
unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> Route {
    // SAFETY: `dlsym`'s name is a C string. A null one is left for glibc to deal with.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    match name.and_then(hook_named).and_then(|hook| answer(handle, hook)) {
        Some(answer) => Route { answer, forward: 0 },
        None => Route { answer: 0, forward: loader::next_dlsym().map_or(0, |next| next as usize) },
    }
}

fn hook_named(name: &CStr) -> Option<&'static Hook> {
    let ours = name.to_bytes().starts_with(b"cu") || name.to_bytes().starts_with(b"nvml");
    ours.then(|| hooks::ALL.iter().copied().find(|hook| hook.driver.name() == name))?
}

/// `None` leaves the look-up to the next `dlsym`.
fn answer(handle: *mut c_void, hook: &Hook) -> Option<usize> {
    let (name, glibc, next) = (hook.driver.name(), loader::glibc_dlsym()?, loader::next_dlsym()?);
    if handle == libc::RTLD_NEXT {
        return None;
    }
    let found = loader::find(glibc, handle, name)?;
    let is_shims = found == hook.address(Entry::Export) || twin::is_in_first(found);
    if is_shims && hook.next().is_none() {
        // Only the shim has this name, so the application must not find it. This look-up fails, and
        // leaves the error that `dlerror` should give.
        // SAFETY: the name is a C string.
        return Some(
            std::hint::black_box(unsafe { glibc(libc::RTLD_NEXT, name.as_ptr()) }) as usize
        );
    }
    if Some(found) != hook.driver.address() || !twin::is_first() {
        return None;
    }
    match loader::find(next, handle, name)? {
        theirs if theirs == found => Some(hook.address(Entry::Direct)),
        // Another interposer hooks `dlsym` and this function too, so calls go on to it.
        theirs => {
            if theirs != hook.address(Entry::Export) {
                hook.next.store(theirs, Relaxed);
            }
            Some(hook.address(Entry::Export))
        }
    }
}
