//! Whether the process wants the GPU, which is what holds the jobs that are ahead of it.
//!
//! A job that waits for each result before it launches again is idle for a few microseconds at a
//! time. If the others were let in at each such gap, it would wait a whole turn for every kernel and
//! never get near its share. So when its gaps have been short, it goes on wanting through them. The
//! daemon counts that time against its share.
//!
//! When its gaps have been long, it stops wanting a moment before its work ends, so that the others
//! have theirs queued by then.

use gpool_wire::sys::{MICROSECOND, Nanos};

const LINGER: Nanos = 300 * MICROSECOND;

#[derive(Default)]
pub struct Demand {
    /// Threads that are waiting to launch.
    pub waiters: u32,
    /// Threads that are waiting for the GPU.
    pub synchronising: u32,
    /// When the application came back from waiting for the GPU, if it has launched nothing since.
    returned_at: Option<Nanos>,
    /// Whether its last such gap was a long one.
    slow: bool,
    until: Nanos,
}

impl Demand {
    /// The application has waited for its work, and none is left.
    pub fn drained(&mut self, now: Nanos) {
        self.returned_at = Some(now);
        if !self.slow {
            self.linger(now);
        }
    }

    /// A launch starts a batch, or begins to wait.
    pub fn launching(&mut self, now: Nanos) {
        if let Some(returned_at) = self.returned_at.take() {
            self.slow = now.saturating_sub(returned_at) > LINGER / 2;
        }
    }

    /// Whether the work in flight is probably the last for a while.
    pub fn is_leaving(&self) -> bool {
        self.slow && self.synchronising > 0 && self.waiters == 0
    }

    pub fn linger(&mut self, now: Nanos) {
        self.until = now + LINGER;
    }

    /// When it will stop wanting the GPU without having any work there.
    pub fn lingers_until(&self, now: Nanos) -> Option<Nanos> {
        (now < self.until).then_some(self.until)
    }

    pub fn wants(&self, now: Nanos, has_work: bool) -> bool {
        has_work || self.waiters > 0 || self.lingers_until(now).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_gaps_are_bridged_and_long_ones_are_not() {
        let mut demand = Demand::default();
        let mut now = 0;
        for (gap, bridges_the_next) in [(20, true), (5000, false), (5000, false), (20, true)] {
            demand.drained(now);
            now += gap * MICROSECOND;
            demand.launching(now);
            now += 1000 * MICROSECOND;
            demand.drained(now);
            assert_eq!(demand.wants(now + 10 * MICROSECOND, false), bridges_the_next);
            assert!(!demand.wants(now + LINGER, false));
        }
    }
}
