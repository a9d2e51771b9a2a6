//! What each job is due, which jobs are owed time, and which are bounded for their sake.
//!
//! A hold is worth making only if another job gains what the held one loses. So every job is open until
//! one is well short of its due, and then only those that are over theirs are bounded.

use gpool_wire::time::TICK;

use crate::bucket::Bucket;
use crate::hierarchy::{self, Member};
use crate::job::Job;
use crate::shares::{self, Want};
use crate::{MILLISECOND, Nanos, SECOND};

pub fn knob(name: &str, default: f64) -> f64 {
    thread_local!(static K: std::cell::RefCell<std::collections::HashMap<String,f64>> = Default::default());
    K.with_borrow_mut(|k| {
        if let Some(v) = k.get(name) {
            return *v;
        }
        let v = std::env::var(name).map_or(default, |v| v.parse().unwrap());
        k.insert(name.into(), v);
        v
    })
}

/// How far back use and demand are judged: to follow a change, and to see through a job's phases.
pub const SHORT_MEMORY: Nanos = 300 * MILLISECOND;
pub const LONG_MEMORY: Nanos = 2 * SECOND;

/// A bounded job is dealt its due part of this at a time.
const ROUND: Nanos = 40 * MILLISECOND;

/// How far from its due a job may be before anything is done, in parts of the GPU's time.
const TOLERANCE: f64 = 0.007;

/// The same for a job that wants no more than its due. Its last few points are the dearest to get.
pub const LIGHT_SHORTFALL: f64 = 0.03;

/// A bounded job that has yielded to nobody for this long is opened again.
const RELEASE: Nanos = 500 * MILLISECOND;

/// The most that a bounded job owes for having filled an owed job's gaps. It evens out that job's phases.
const BORROWING: f64 = 60.0 * MILLISECOND as f64;

/// A bounded job's account.
#[derive(Debug)]
pub struct Bound {
    pub bucket: Bucket,
    /// Whether it still has work queued from when it was open. What that takes is no debt.
    is_draining: bool,
    /// The debt that is allowed for beyond [`BORROWING`], because a launch overran its token.
    overrun: f64,
    /// When its token last ran out.
    emptied_at: Nanos,
}

impl Bound {
    pub fn new(now: Nanos, due: f64) -> Self {
        Self { bucket: Bucket::new(due, ROUND), is_draining: true, overrun: 0.0, emptied_at: now }
    }

    pub fn fill(
        &mut self,
        now: Nanos,
        passed: Nanos,
        in_flight: f64,
        backlog: Nanos,
        uncharged: f64,
    ) {
        self.is_draining &= backlog > TICK;
        if self.is_draining {
            (self.bucket, self.emptied_at) = (Bucket::new(self.bucket.rate, ROUND), now);
            return;
        }
        let repaid = self.bucket.rate * passed as f64;
        self.overrun = (self.overrun - repaid).max(2.0 * in_flight);
        self.bucket.limit_debt(knob("BORROWING", 1.0) * BORROWING + self.overrun);
        self.bucket.fill(passed, uncharged);
        if self.bucket.token() == 0 {
            self.emptied_at = now;
        }
    }

    /// The jobs or their terms have changed. Only an overrun is still owed.
    pub fn forgive(&mut self) {
        self.bucket.limit_debt(self.overrun);
    }
}

/// Weighted max-min parts of `capacity`, given each job's demand.
fn divide(jobs: &[&mut Job], demand: impl Fn(&Job) -> f64, capacity: f64) -> Vec<f64> {
    let mut weights = [false, true].map(|background| {
        let peers = jobs.iter().filter(|job| job.is_background() == background);
        let member = |job: &&mut Job| Member {
            family: job.terms.family,
            share: job.terms.weight,
            demand: demand(job),
        };
        hierarchy::weights(&peers.map(member).collect::<Vec<_>>()).into_iter()
    });
    let want = |job: &&mut Job| Want {
        weight: weights[usize::from(job.is_background())]
            .next()
            .unwrap_or(job.terms.weight)
            .fraction(),
        demand: demand(job) / capacity,
        background: job.is_background(),
        gets: 0.0,
    };
    let mut wants: Vec<_> = jobs.iter().map(want).collect();
    shares::fill(&mut wants);
    wants.iter().map(|want| want.gets * capacity).collect()
}

/// `wasted` is the part of the time in which the GPU has lately been idle under a hold.
pub fn review(now: Nanos, jobs: &mut [&mut Job], wasted: f64) {
    // Those for whom others are held bear the cost of holding.
    let capacity =
        (jobs.iter().map(|job| job.recent.used()).sum::<f64>() + wasted).clamp(1e-6, 1.0);
    let dues = divide(jobs, Job::demand, capacity);
    let delivered: f64 = jobs.iter().map(|job| job.lasting.used()).sum();
    let lasting_dues = divide(
        jobs,
        |job| job.lasting.demand().min(job.ceiling()),
        (delivered + wasted).clamp(1e-6, 1.0),
    );

    for ((job, due), lasting_due) in jobs.iter_mut().zip(dues).zip(&lasting_dues) {
        job.due = due;
        let least = if job.is_rationed() { TOLERANCE } else { knob("LIGHT", LIGHT_SHORTFALL) };
        let used = job.recent.used();
        if job.is_idle(now) || job.terms.paused || job.demand() < least {
            job.owed = None;
        } else if job.bound.is_none()
            && due - used > least
            && lasting_due - job.lasting.used() > knob("LO", 1.0) * least
        {
            job.owed.get_or_insert((now, job.lasting.used()));
        }
    }

    let is_any_owed = jobs.iter().any(|job| job.owed.is_some());
    for (job, lasting_due) in jobs.iter_mut().zip(lasting_dues) {
        // A job that wants little in the long run is left alone in its bursts.
        let is_heavy = !job.terms.is_exempt && job.lasting.demand() > lasting_due + TOLERANCE;
        let is_over = job.recent.used() > job.due + TOLERANCE
            && job.lasting.used() > lasting_due + knob("LT", 1.0) * TOLERANCE;
        match &mut job.bound {
            // Its account decides when it is its turn.
            bound if job.outranked.is_some() => {
                bound.get_or_insert(Bound::new(now, 0.0)).bucket.rate = job.due
            }
            Some(bound) if is_any_owed && now < bound.emptied_at + RELEASE && is_heavy => {
                bound.bucket.rate = job.due + knob("MARGIN", 0.004)
            }
            None if is_any_owed && is_over && is_heavy => {
                (job.bound, job.owed) = (Some(Bound::new(now, job.due)), None);
            }
            bound => *bound = None,
        }
    }
    if jobs.iter().all(|job| job.bound.is_none() || job.outranked.is_some()) {
        jobs.iter_mut().for_each(|job| job.owed = None);
    }
}
