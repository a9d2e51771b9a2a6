//! A busy host can take milliseconds to wake a virtual CPU that has gone idle, which is as long as a
//! job's turn. So while a test judges timing, each CPU has a thread that runs when nothing else does.

use std::sync::Arc;
use std::thread;

use nix::libc;

/// The threads end when this is dropped.
pub struct Awake {
    _wanted: Arc<()>,
}

impl Awake {
    pub fn keep() -> Self {
        let wanted = Arc::new(());
        for _ in 0..thread::available_parallelism().unwrap().get() {
            let wanted = Arc::downgrade(&wanted);
            thread::spawn(move || {
                let lowest = libc::sched_param { sched_priority: 0 };
                // SAFETY: it only reads `lowest`, and changes only this thread.
                let is_lowest =
                    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &lowest) } == 0;
                while is_lowest && wanted.strong_count() > 0 {
                    thread::yield_now();
                }
            });
        }
        Self { _wanted: wanted }
    }
}
