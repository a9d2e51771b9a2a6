//! One GPU's jobs: their reports become charges, their charges dues, and their dues grants.

use std::collections::BTreeMap;

use gpool_wire::page::Slot;
use gpool_wire::time::{REPORT_PERIOD, TICK};

use crate::average::Average;
use crate::bound::Bound;
use crate::client::Client;
use crate::division::Division;
use crate::grants::Grant;
use crate::job::{Job, Terms};
use crate::orders::{self, Orders};
use crate::usage::{Total, Usage};
use crate::window::Window;
use crate::{ClientId, JobId, Nanos, Stall, dues, timeline};

/// How often dues are worked out, and so how often to look while no job is bounded.
const REVIEW: Nanos = 5 * TICK;

/// How often to look while no two jobs are active.
const QUIET_TICK: Nanos = 10 * TICK;

#[derive(Debug, Default)]
pub struct Scheduler {
    jobs: BTreeMap<JobId, Job>,
    division: Division,
    window: Window,
    orders: Orders,
    /// The time that holds have lately wasted.
    waste: Average,
    /// All time before this has been charged.
    settled: Nanos,
    polled_at: Nanos,
    charged_at: Nanos,
    arrived_at: Option<Nanos>,
    /// When dues are next worked out.
    review_at: Nanos,
}

impl Scheduler {
    /// Adds a job, or changes its terms.
    pub fn handle_terms(&mut self, now: Nanos, id: JobId, terms: Terms) {
        if self.jobs.is_empty() {
            *self = Self { settled: now, ..Self::default() };
        }
        let job = self.jobs.entry(id).or_insert_with(|| Job::new(now, terms));
        if job.terms.paused && !terms.paused {
            self.arrived_at.get_or_insert(now);
        }
        job.set_terms(now, terms);
        self.start_afresh();
    }

    pub fn handle_job_end(&mut self, id: JobId) {
        self.jobs.remove(&id);
        self.start_afresh();
    }

    /// Takes what a process has written to its slot.
    pub fn read(&mut self, now: Nanos, id: ClientId, slot: &Slot) {
        if let Some(job) = self.jobs.get_mut(&id.job) {
            job.clients.entry(id.slot).or_insert_with(Client::default).read(
                now,
                self.settled,
                slot,
            );
        }
    }

    pub fn handle_client_end(&mut self, id: ClientId) {
        let client = self.jobs.get_mut(&id.job).and_then(|job| job.clients.get_mut(&id.slot));
        client.into_iter().for_each(Client::end);
        self.charged_at = 0;
    }

    /// Brings every grant up to date, and says when to poll again if no process asks before.
    pub fn poll(&mut self, now: Nanos) -> Nanos {
        self.note_activity(now);
        if now >= self.charged_at + TICK / 2 {
            self.charge(now);
            self.finish_arrival(now);
        }
        let mut jobs: Vec<_> = self.jobs.values_mut().collect();
        if now >= self.review_at && self.arrived_at.is_none() {
            dues::review(now, &mut jobs, self.waste.used());
            self.review_at = now + REVIEW - TICK / 2;
        }
        orders::rank(now, &mut jobs);
        dues::bound_idle_jobs(now, &mut jobs);
        let passed = now.saturating_sub(self.polled_at);
        jobs.iter_mut().for_each(|job| job.fill_buckets(now, passed, self.settled));
        self.orders.write(now, &mut jobs, self.window.size());
        self.polled_at = now;

        let active = jobs.iter().filter(|job| !job.is_idle(now));
        let period = match active.clone().count() {
            _ if active.clone().any(|job| job.is_bounded() && !job.terms.paused) => TICK,
            0 | 1 => QUIET_TICK,
            _ => REVIEW,
        };
        // On a grid, so that a daemon's GPUs share their wake-ups.
        (now / period + 1) * period
    }

    /// What a job may do, given the worst of its stalls on all GPUs.
    pub fn grant(&self, id: JobId, stall: Stall) -> Option<Grant<'_>> {
        Some(self.jobs.get(&id)?.grant(self.polled_at, stall))
    }

    /// The worst state of the job's work on this GPU.
    pub fn stall(&self, id: JobId) -> Stall {
        self.jobs.get(&id).map_or(Stall::None, |job| job.stall)
    }

    /// As of the last poll.
    pub fn usage(&self, id: JobId) -> Option<Usage> {
        self.jobs.get(&id)?.history.usage(self.settled)
    }

    /// What a job has used since this was last asked.
    pub fn take_total(&mut self, id: JobId) -> Total {
        self.jobs.get_mut(&id).map(|job| std::mem::take(&mut job.total)).unwrap_or_default()
    }

    /// What was used under other terms, or beside other jobs, says little of what is due now.
    fn start_afresh(&mut self) {
        for job in self.jobs.values_mut() {
            job.lasting = job.recent;
            job.bound.iter_mut().for_each(Bound::forgive);
        }
        self.window.restart();
    }

    /// A job that returns from idleness counts as a new one.
    fn note_activity(&mut self, now: Nanos) {
        let clients = self.jobs.values().flat_map(|job| job.clients.values());
        let busy = clients.filter(|client| client.heard(now).running.is_some()).count() as u64;
        let mut jobs: Vec<_> = self.jobs.values_mut().collect();
        for index in 0..jobs.len() {
            jobs[index].note_stall(now, busy);
            let is_active = |it: &Client| it.is_active(now) || it.reported_at > self.polled_at;
            if jobs[index].clients.values().any(is_active) {
                if jobs[index].is_idle(now) {
                    dues::note_return(now, &mut jobs, index);
                    self.arrived_at.get_or_insert(now);
                }
                jobs[index].active_at = Some(now);
            }
        }
    }

    /// Once the time before a job's arrival has been charged, what was used in it is forgotten.
    fn finish_arrival(&mut self, now: Nanos) {
        if self.arrived_at.take_if(|at| self.settled >= *at).is_some() {
            self.waste = Average::default();
            self.jobs.values_mut().for_each(|job| job.recent = Average::default());
            self.start_afresh();
            self.review_at = now + REVIEW - TICK / 2;
        }
    }

    /// Charges the time on which every process that is still heard from has reported.
    fn charge(&mut self, now: Nanos) {
        let clients = self.jobs.values_mut().flat_map(|job| job.clients.values_mut());
        let (mut horizon, mut tracks) = (now, Vec::new());
        for client in clients {
            let activity = client.heard(now);
            if !client.has_ended {
                horizon = horizon.min(now.saturating_sub(REPORT_PERIOD + TICK / 2));
            }
            horizon = horizon.min(activity.running.map_or(now, |_| activity.seen_at));
            client.track.running_since = activity.running.map(|(since, _)| since);
            tracks.push(&mut client.track);
        }
        let Some(passed) = horizon.checked_sub(self.settled).filter(|it| *it > 0) else { return };
        let (evidence, summary) = timeline::settle(&mut tracks, self.settled, horizon);
        let mut charges = self.division.divide(&evidence, &summary).into_iter();
        for job in self.jobs.values_mut() {
            job.charge(horizon, passed, charges.by_ref());
        }
        (self.settled, self.charged_at) = (horizon, now);

        self.waste.add_time(summary.length, summary.wasted);
        let gain = |job: &Job| Some(job.lasting.used().max(job.recent.used()) - job.owed?);
        let gain = self.jobs.values().filter_map(gain).sum();
        self.window.adjust(
            &summary,
            self.jobs
                .values()
                .any(|job| job.is_over_its_due() && !job.is_idle(now))
                .then_some(gain),
        );
    }
}
