//! The bound on a process's work in flight. A running kernel cannot be stopped, so this is what lets
//! the daemon take the GPU back soon.

use std::sync::atomic::Ordering::Relaxed;

use gpool_wire::sys::{MILLISECOND, Nanos};

use crate::session::Seat;

/// When nothing has ended for this long, the work in flight may be waiting for a launch that is still
/// to come, and the window widens. Each further wait is twice as long.
pub const PATIENCE: Nanos = 50 * MILLISECOND;

/// After this many waits the window has no bound, until something ends.
const LAST_WIDENING: u32 = 5;

#[derive(Default)]
pub struct Window {
    /// Work in flight that does not count: what has run already, and what has been given up on.
    excused: Nanos,
    widenings: u32,
    /// When a launch first found the window full, since something last ended or it last widened.
    full_since: Option<Nanos>,
}

impl Window {
    #[inline]
    pub fn has_room(&self, in_flight: Nanos, seat: &Seat) -> bool {
        in_flight.saturating_sub(self.excused) < seat.page.gate.window.load(Relaxed)
    }

    pub fn something_ended(&mut self) {
        *self = Self::default();
    }

    /// How long a launch should sleep before it asks again, or `None` if it may go. `oldest` is how
    /// long the oldest batch should take, and `done` how much of that should have passed.
    pub fn pause(
        &mut self,
        now: Nanos,
        size: Nanos,
        in_flight: Nanos,
        (done, oldest): (Nanos, Nanos),
    ) -> Option<Nanos> {
        self.excused = self.excused.max(done);
        let patience = (PATIENCE << self.widenings).max(oldest.saturating_mul(4));
        let waited = now.saturating_sub(*self.full_since.get_or_insert(now));
        if waited > patience {
            self.widenings = (self.widenings + 1).min(LAST_WIDENING);
            let extra =
                if self.widenings == LAST_WIDENING { Nanos::MAX } else { size << self.widenings };
            (self.excused, self.full_since) = (in_flight.saturating_add(extra), None);
        }
        // Waiting for a quarter of the window lets several launches through for each sleep.
        let excess = in_flight.saturating_sub(self.excused).checked_sub(size - size / 4)?;
        // Other jobs' turns make work late. The later it is, the less often it is looked for.
        Some(excess.max(waited / 8).min(oldest.max(size / 4).max(waited / 8)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Nanos = MILLISECOND;

    #[test]
    fn the_next_long_kernel_goes_just_before_the_last_ends() {
        let mut window = Window::default();
        assert_eq!(window.pause(0, 8 * MS, 50 * MS, (0, 50 * MS)), Some(44 * MS));
        assert_eq!(window.pause(45 * MS, 8 * MS, 50 * MS, (45 * MS, 50 * MS)), None);
    }

    #[test]
    fn work_that_never_ends_holds_nothing_back_for_ever() {
        let mut window = Window::default();
        let (mut now, mut in_flight) = (0, 0);
        for _ in 0..10_000 {
            while let Some(pause) = window.pause(now, MS, in_flight, (MS, MS)) {
                now += pause.max(1000);
            }
            in_flight += 1000 * MS;
        }
        assert!((1000 * MS..2000 * MS).contains(&now), "{now}");
        window.something_ended();
        assert!(window.pause(now, MS, in_flight, (0, MS)).is_some());
    }
}
