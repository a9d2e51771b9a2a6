//! What a job has used, lately and in all, for people to read.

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

/// Times that add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    pub used: Nanos,
    /// When the job wanted the GPU, whether or not it had it.
    pub wanted: Nanos,
    /// When it had a process on the GPU.
    pub present: Nanos,
    /// When it wanted the GPU and its cap held it.
    pub capped: Nanos,
    /// When it wanted the GPU and its share set its pace.
    pub rationed: Nanos,
}

impl std::ops::AddAssign for Total {
    fn add_assign(&mut self, more: Self) {
        self.used = self.used.saturating_add(more.used);
        self.wanted = self.wanted.saturating_add(more.wanted);
        self.present = self.present.saturating_add(more.present);
        self.capped = self.capped.saturating_add(more.capped);
        self.rationed = self.rationed.saturating_add(more.rationed);
    }
}

impl Total {
    pub fn new(used: Nanos, wanted: Nanos, present: Nanos) -> Self {
        Self { used, wanted, present, ..Self::default() }
    }

    pub fn waiting(self) -> Nanos {
        self.wanted.saturating_sub(self.used)
    }

    /// How busy the job would have kept a GPU of its own, where it would not have waited.
    pub fn demand(self) -> f64 {
        let alone = self.present.saturating_sub(self.waiting()).max(self.used);
        self.used as f64 / alone.max(1) as f64
    }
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

    /// The newest `count` buckets. `now` is the time of the last [`History::add`].
    pub fn latest(&self, now: Nanos, count: usize) -> Total {
        let oldest = self.newest.saturating_sub(count as u64 - 1);
        let mut total = Total::new(0, 0, now.saturating_sub((oldest * BUCKET).max(self.since)));
        for (used, wanted) in (oldest..=self.newest).map(|at| self.buckets[at as usize % BUCKETS]) {
            total += Total::new(used, wanted, 0);
        }
        total
    }

    /// Unknown until the job is a bucket old.
    pub fn usage(&self, now: Nanos) -> Option<Usage> {
        let Total { used, wanted, present: span, .. } = self.latest(now, BUCKETS);
        let [used, wanted] = [used, wanted].map(|time| (time as f64 / span as f64).min(1.0));
        (span >= BUCKET).then_some(Usage { used, waiting: (wanted - used).max(0.0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SECOND;

    #[test]
    fn demand_leaves_out_the_time_spent_waiting() {
        assert_eq!(Total::new(25, 100, 100).demand(), 1.0);
        assert_eq!(Total::new(20, 40, 100).demand(), 0.25);
        assert_eq!(Total::default().demand(), 0.0);
    }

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
