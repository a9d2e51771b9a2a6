//! The clock and the futex, which both sides must use alike.

use std::ptr;
use std::sync::atomic::AtomicU32;

/// A time on `CLOCK_MONOTONIC`, or a duration, in nanoseconds.
pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

pub fn now() -> Nanos {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
}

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
