//! Totals since the daemon began to serve metrics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpool_scheduler::Nanos;

use super::Job;

/// How long an ended job stays, so that a scraper sees its last seconds.
const LINGER: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub uuid: String,
    pub user: String,
    /// Empty for none.
    pub group: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub used: Nanos,
    pub waiting: Nanos,
    pub reserved: Nanos,
    pub refusals: u64,
}

#[derive(Clone, Default)]
pub struct Counters {
    /// By id, so a job that takes a lingering one's name goes on from its count.
    pub jobs: BTreeMap<(Owner, String), (Count, Instant)>,
    pub owners: BTreeMap<Owner, Count>,
}

impl Counters {
    pub(super) fn add(&mut self, job: &Job, uuid: &str, more: Count) {
        let group = job.group.clone().unwrap_or_default();
        let (owner, now) =
            (Owner { uuid: uuid.into(), user: job.user.clone(), group }, Instant::now());
        let own =
            self.jobs.entry((owner.clone(), job.id.clone())).or_insert((Count::default(), now));
        own.1 = now;
        for count in [&mut own.0, self.owners.entry(owner).or_default()] {
            count.used += more.used;
            count.waiting += more.waiting;
            count.reserved += more.reserved;
            count.refusals += more.refusals;
        }
    }

    pub(super) fn forget_the_long_ended(&mut self) {
        self.jobs.retain(|_, (_, seen)| seen.elapsed() < LINGER);
    }
}
