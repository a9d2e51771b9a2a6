//! The shim's only output: one line on standard error, once for each kind of news.

use std::fmt::Arguments;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct Once(AtomicBool);

impl Once {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn is_said(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn say(&self, message: Arguments<'_>) {
        if self.0.swap(true, Relaxed) {
            return;
        }
        let line = format!("gpool: {message}\n");
        let mut stderr =
            libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
        // SAFETY: the pointers are to a live pollfd and to the line's bytes.
        unsafe {
            // A full pipe would block the job, and a closed one would kill it with SIGPIPE.
            if libc::poll(&mut stderr, 1, 0) == 1 && stderr.revents == libc::POLLOUT {
                libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
            }
        }
    }
}
