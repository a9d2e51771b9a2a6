//! systemd's watchdog. The scheduling loop feeds it, so that a daemon which no longer schedules is
//! restarted, however alive it looks.

use gpool_wire::sys::{self, Nanos};
use sd_notify::NotifyState;

pub struct Watchdog {
    period: Option<Nanos>,
    due_at: Nanos,
}

impl Watchdog {
    pub fn new() -> Self {
        let period = sd_notify::watchdog_enabled().map(|timeout| timeout.as_nanos() as Nanos / 3);
        Self { period, due_at: 0 }
    }

    /// Says when it must next be called, if there is a watchdog.
    pub fn feed(&mut self) -> Option<Nanos> {
        let (period, now) = (self.period?, sys::now());
        if now >= self.due_at {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            self.due_at = now + period;
        }
        Some(self.due_at)
    }
}
