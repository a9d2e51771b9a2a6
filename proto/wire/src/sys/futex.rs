//! Linux's futex, on words that processes share.

use std::ptr;
use std::sync::atomic::AtomicU32;

use super::{Nanos, SECOND};

/// Sleeps while `word` holds `expected`, for `timeout` at most. It may return early.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Nanos) {
    let timeout =
        libc::timespec { tv_sec: (timeout / SECOND) as _, tv_nsec: (timeout % SECOND) as _ };
    // SAFETY: both pointers are live for the call, and the kernel only reads through them.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, &timeout) };
}

/// Wakes every thread, of any process, that waits on `word`.
pub fn wake(word: &AtomicU32) {
    let no_timeout = ptr::null::<libc::timespec>();
    // SAFETY: the kernel uses the pointer only as the name of a wait queue.
    unsafe {
        libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX, no_timeout)
    };
}
