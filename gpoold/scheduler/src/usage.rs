//! What a job has used lately, for people to read.

use crate::{MILLISECOND, Nanos};

const BUCKET: Nanos = 100 * MILLISECOND;
const BUCKETS: usize = 21;

/// Fractions of the GPU's time over the last two seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub used: f64,
    /// When the job wanted the GPU and did not have it.
    pub waiting: f64,
}

#[derive(Debug)]
pub struct History {
    since: Nanos,
    /// The number of the newest bucket, counted from time zero.
    newest: u64,
    /// Time used and time wanted.
    buckets: [(Nanos, Nanos); BUCKETS],
}

impl History {
    pub fn new(now: Nanos) -> Self {
        Self { since: now, newest: now / BUCKET, buckets: Default::default() }
    }

    pub fn add(&mut self, now: Nanos, used: Nanos, wanted: Nanos) {
        let number = (now / BUCKET).max(self.newest);
        for fresh in (self.newest + 1..=number).take(BUCKETS) {
            self.buckets[fresh as usize % BUCKETS] = (0, 0);
        }
        self.newest = number;
        let bucket = &mut self.buckets[number as usize % BUCKETS];
        *bucket = (bucket.0.saturating_add(used), bucket.1.saturating_add(wanted));
    }

    /// Unknown until the job is a bucket old. `now` is the time of the last [`History::add`].
    pub fn usage(&self, now: Nanos) -> Option<Usage> {
        let oldest = self.newest.saturating_sub(BUCKETS as u64 - 1) * BUCKET;
        let span = now.saturating_sub(oldest.max(self.since));
        let part = |time: f64| (time / span as f64).min(1.0);
        let used = part(self.buckets.iter().map(|bucket| bucket.0 as f64).sum());
        let wanted = part(self.buckets.iter().map(|bucket| bucket.1 as f64).sum());
        (span >= BUCKET).then_some(Usage { used, waiting: (wanted - used).max(0.0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SECOND;

    #[test]
    fn usage_is_unknown_then_recent_then_forgotten() {
        let mut history = History::new(5 * SECOND);
        assert_eq!(history.usage(5 * SECOND + MILLISECOND), None);
        history.add(6 * SECOND, SECOND / 4, SECOND);
        assert_eq!(history.usage(6 * SECOND), Some(Usage { used: 0.25, waiting: 0.75 }));
        history.add(9 * SECOND, 0, 0);
        assert_eq!(history.usage(9 * SECOND), Some(Usage { used: 0.0, waiting: 0.0 }));
    }
}
