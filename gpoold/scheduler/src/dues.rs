//! What each job is due, which jobs are owed time, and which are bounded for their sake.
//!
//! A hold is worth making only if another job gains what the held one loses. So every job is open until
//! one is well short of its due, and then only those that are over theirs are bounded.

use crate::Nanos;
use crate::bound::Bound;
use crate::hierarchy::{self, Member};
use crate::job::Job;
use crate::shares::{self, Want};

/// How far from its due a job may be before anything is done, in parts of the GPU's time.
const TOLERANCE: f64 = 0.007;

/// The same for a job that wants no more than its due. Its last few points are the dearest to get.
const LIGHT_TOLERANCE: f64 = 0.03;

/// A job with this demand keeps the GPU busy.
const BUSY: f64 = 0.9;

impl Job {
    /// Whether this job would be owed time if `other` began to keep the GPU busy too.
    fn would_be_owed_by(&self, other: &Self, now: Nanos) -> bool {
        !self.is_idle(now) && self.demand() > BUSY && self.terms.weight > other.terms.weight
    }

    /// Whether its share sets its pace.
    pub fn is_rationed(&self) -> bool {
        self.demand() > self.due + LIGHT_TOLERANCE
    }
}

/// Work that has been queued cannot be taken back, and a job can queue seconds of it before its first review.
/// So an idle job starts out bounded if it has a smaller share than a busy one. If it then wants little, it is
/// soon opened.
pub fn bound_idle_jobs(now: Nanos, jobs: &mut [&mut Job]) {
    for index in 0..jobs.len() {
        let job = &*jobs[index];
        if !job.is_idle(now) || job.outranked.is_some() {
            continue;
        }
        let is_bounded =
            !job.terms.is_exempt && jobs.iter().any(|it| it.would_be_owed_by(job, now));
        let job = &mut *jobs[index];
        if is_bounded {
            job.bound.get_or_insert(Bound::new(now)).renew(now, job.terms.weight.fraction());
        } else {
            job.bound = None;
        }
    }
}

/// An idle job has begun to launch.
pub fn note_return(now: Nanos, jobs: &mut [&mut Job], index: usize) {
    for other in 0..jobs.len() {
        if jobs[index].is_over_its_due() && jobs[other].would_be_owed_by(jobs[index], now) {
            jobs[other].owed.get_or_insert(1.0);
        }
    }
}

/// `wasted` is the part of the time in which the GPU has lately been idle because of a hold.
pub fn review(now: Nanos, jobs: &mut [&mut Job], wasted: f64) {
    let recent_dues = dues(jobs, |job| (job.recent.used(), job.recent.demand()), wasted);
    let lasting_dues = dues(jobs, |job| (job.lasting.used(), job.lasting.demand()), wasted);
    for ((job, due), lasting_due) in jobs.iter_mut().zip(recent_dues).zip(&lasting_dues) {
        job.due = due;
        review_owed(now, job, *lasting_due);
    }
    let owed = jobs.iter().filter(|job| job.owed.is_some()).count();
    // What a light job is left short of is not kept for it.
    let claim = |job: &Job| {
        let is_left_short = job.owed.is_none() && job.bound.is_none() && !job.is_rationed();
        (job.recent.used(), if is_left_short { job.recent.used() } else { job.recent.demand() })
    };
    let rates = dues(jobs, claim, wasted);
    let capacity: f64 = rates.iter().sum();
    let weights: f64 =
        jobs.iter().filter(|job| !job.is_background()).map(|job| job.terms.weight.fraction()).sum();
    for ((job, lasting_due), rate) in jobs.iter_mut().zip(lasting_dues).zip(rates) {
        if job.is_idle(now) && job.outranked.is_none() {
            continue;
        }
        let is_another_owed = owed > usize::from(job.owed.is_some());
        review_bound(now, job, lasting_due, is_another_owed);
        // A job that wants little just now must still find its share waiting when it wants more.
        let share = job.terms.weight.fraction() / weights.max(1.0) * capacity;
        let rate = if job.outranked.is_some() { rate } else { rate.max(share) };
        job.bound.iter_mut().for_each(|bound| bound.set_due(rate));
    }
    if !jobs.iter().any(|job| job.is_over_its_due() && !job.is_idle(now)) {
        jobs.iter_mut().for_each(|job| job.owed = None);
    }
}

/// A job stays owed once it has its due, since it has that only while the others are bounded.
fn review_owed(now: Nanos, job: &mut Job, lasting_due: f64) {
    let tolerance =
        if job.recent.demand() > job.due + LIGHT_TOLERANCE { TOLERANCE } else { LIGHT_TOLERANCE };
    let is_short = job.due - job.recent.used() > tolerance
        && lasting_due - job.lasting.used() > tolerance + job.lasting.noise();
    if is_short && job.outranked.is_none() {
        job.bound.take_if(|bound| bound.is_slack());
    }
    let is_owed = job.owed.is_some() || is_short && job.bound.is_none();
    let least = job.owed.unwrap_or(1.0).min(job.lasting.used());
    job.owed = (is_owed && !job.is_idle(now) && job.demand() >= tolerance).then_some(least);
}

fn review_bound(now: Nanos, job: &mut Job, lasting_due: f64, is_another_owed: bool) {
    // A job that wants little in the long run is left alone in its bursts.
    let is_heavy = job.lasting.demand().min(job.ceiling()) > lasting_due + TOLERANCE;
    let is_too_much = match &mut job.bound {
        Some(bound) => bound.review(now, is_heavy),
        None => {
            is_heavy
                && job.recent.used() > job.due + TOLERANCE
                && job.lasting.used() > lasting_due + TOLERANCE + job.lasting.noise()
        }
    };
    // Among jobs that are outranked, the accounts decide whose turn it is.
    if job.outranked.is_some() || is_too_much && is_another_owed && !job.terms.is_exempt {
        job.bound.get_or_insert(Bound::new(now));
        job.owed = None;
    } else {
        job.bound = None;
    }
}

/// Each job's weighted max-min part of what the card delivers. Wasted time counts as delivered, so that
/// it is those for whom others are held who bear the cost of holding.
fn dues(jobs: &[&mut Job], use_and_demand: fn(&Job) -> (f64, f64), wasted: f64) -> Vec<f64> {
    let used: f64 = jobs.iter().map(|job| use_and_demand(job).0).sum();
    let capacity = (used + wasted).clamp(f64::EPSILON, 1.0);
    let demand = |job: &Job| use_and_demand(job).1.min(job.ceiling());
    let mut weights = [false, true].map(|background| {
        let peers = jobs.iter().filter(|job| job.is_background() == background);
        let members = peers.map(|job| Member {
            family: job.terms.family,
            share: job.terms.weight,
            demand: demand(job),
        });
        hierarchy::weights(&members.collect::<Vec<_>>()).into_iter()
    });
    let want = |job: &&mut Job| {
        let background = job.is_background();
        let weight = weights[usize::from(background)].next().unwrap_or(job.terms.weight);
        Want { weight: weight.fraction(), demand: demand(job) / capacity, background, gets: 0.0 }
    };
    let mut wants: Vec<_> = jobs.iter().map(want).collect();
    shares::fill(&mut wants);
    wants.iter().map(|want| want.gets * capacity).collect()
}
