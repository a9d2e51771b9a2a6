//! From the jobs' places in the rounds and their priorities to what each may do now.

use std::collections::BTreeMap;

use crate::job::Job;
use crate::rounds::Rounds;
use crate::{JobId, MICROSECOND, MILLISECOND, Nanos, Priority, SECOND, windows};

/// A job that has been away for this long is idle, and for this long, not expected back at any moment.
pub const IDLE: Nanos = 100 * MILLISECOND;
const DORMANT: Nanos = 2 * SECOND;

/// What one measurement may span, beside active neighbours and alone.
const SHARED_BATCH: Nanos = 250 * MICROSECOND;
const SOLO_BATCH: Nanos = 2 * MILLISECOND;

/// What a job may do until the next poll.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// The GPU time that it may launch. `Nanos::MAX` is no bound.
    pub token: Nanos,
    /// The GPU time that each of its processes may have in flight.
    pub window: Nanos,
    /// The GPU time that one measurement may span.
    pub batch: Nanos,
    /// Whether the scheduler must be polled as soon as the job starts or stops wanting the GPU.
    pub attentive: bool,
}

#[derive(Debug, Default)]
pub struct Dealer {
    foreground: Rounds,
    background: Rounds,
    /// The job whose turn it is, among those that go one at a time.
    turn: Option<JobId>,
}

impl Dealer {
    pub fn rounds(&self, priority: Priority) -> &Rounds {
        if priority == Priority::Background { &self.background } else { &self.foreground }
    }

    pub fn deal(&mut self, now: Nanos, jobs: &mut BTreeMap<JobId, Job>) {
        for (background, rounds) in [(false, &mut self.foreground), (true, &mut self.background)] {
            let members = jobs.values_mut().filter(|job| job.is_background() == background);
            rounds.advance(&mut members.map(|job| &mut job.runner).collect::<Vec<_>>());
        }
        let token = |job: &Job| self.rounds(job.priority).token(&job.runner);
        let goes_first = |job: &Job| {
            job.priority == Priority::Interactive && job.runner.contends && token(job) != Some(0)
        };
        let lowest_served = match jobs.values().any(goes_first) {
            true => Priority::Interactive,
            false if self.foreground.has_contenders() => Priority::Normal,
            false => Priority::Background,
        };

        // An interactive job is expected back even before it has left.
        let expected: Vec<_> = (jobs.values())
            .filter(|job| !job.runner.contends || job.priority == Priority::Interactive)
            .map(|job| (job, windows::bearable(job, now)))
            .filter(|(_, bearable)| *bearable < windows::LOOSE)
            .collect();
        let active = jobs.values().filter(|job| job.away(now) < DORMANT).count();

        let grant = |job: &Job| {
            let token = if job.priority < lowest_served { Some(0) } else { token(job) };
            let before = expected.iter().filter(|(other, _)| windows::goes_before(other, job));
            let shared = active > usize::from(job.away(now) < DORMANT);
            let widest = if shared || token.is_some() { windows::SHARED } else { windows::LOOSE };
            let window = before
                .map(|(other, bearable)| windows::beside(job, other, *bearable))
                .fold(widest, Nanos::min);
            Grant {
                token: token.unwrap_or(Nanos::MAX).min(job.ceiling()),
                window: window / job.wanting.max(1),
                batch: if shared { SHARED_BATCH } else { SOLO_BATCH }.min(window),
                attentive: shared || job.away(now) >= IDLE,
            }
        };
        let grants: Vec<_> = jobs.values().map(grant).collect();
        jobs.values_mut().zip(grants).for_each(|(job, grant)| job.grant = grant);
        self.take_turns(jobs);
    }

    /// Several jobs that each fill a tight window would add up to a loose one, and would switch
    /// context at every few kernels. One of them is enough to keep the GPU busy.
    fn take_turns(&mut self, jobs: &mut BTreeMap<JobId, Job>) {
        let is_tight = |job: &Job| job.grant.window * job.wanting < windows::SHARED / 4;
        let mut fillers: Vec<_> = (jobs.iter_mut())
            .filter(|(_, job)| {
                job.runner.contends && job.fills && job.grant.token > 0 && is_tight(job)
            })
            .collect();
        fillers.sort_by_key(|(id, job)| (Some(**id) != self.turn, job.runner.committed()));
        self.turn = fillers.first().map(|(id, _)| **id);
        fillers.into_iter().skip(1).for_each(|(_, job)| job.grant.token = 0);
    }
}
