//! One GPU's jobs: their reports become charges, their charges dues, and their dues grants.

use std::collections::BTreeMap;

use gpool_wire::page::Slot;
use gpool_wire::time::{Activity, REPORT_PERIOD, Report, TICK};

use crate::average::Average;
use crate::division::{self, Charge};
use crate::dues::{self, Bound, SHORT_MEMORY};
use crate::grants::{self, Grant};
use crate::job::{Client, Job, Terms};
use crate::usage::{Total, Usage};
use crate::window::Window;
use crate::{ClientId, JobId, Nanos, Stall, timeline};

/// How often dues are worked out, and so how often to look while no job is bounded.
const REVIEW: Nanos = 5 * TICK;

/// How often to look while no two jobs are active.
const QUIET_TICK: Nanos = 10 * TICK;

#[derive(Debug, Default)]
pub struct Scheduler {
    jobs: BTreeMap<JobId, Job>,
    window: Window,
    /// The GPU's idle time under holds, as its `used`.
    waste: Average,
    /// All time before this has been charged.
    settled: Nanos,
    busy_until: Nanos,
    dbg: Vec<[f64; 7]>,
    polled_at: Nanos,
    ticked_at: Nanos,
    reviewed_at: Nanos,
}

impl Scheduler {
    /// Adds a job, or changes its terms.
    pub fn handle_terms(&mut self, now: Nanos, id: JobId, terms: Terms) {
        if self.jobs.is_empty() {
            *self = Self { settled: now, ticked_at: now, ..Self::default() };
        }
        self.jobs.entry(id).or_insert_with(|| Job::new(now, terms)).set_terms(terms);
        self.start_afresh();
    }

    pub fn handle_job_end(&mut self, id: JobId) {
        self.jobs.remove(&id);
        self.start_afresh();
    }

    /// Takes what a process has written to its slot.
    pub fn read(&mut self, now: Nanos, id: ClientId, slot: &Slot) {
        let Some(job) = self.jobs.get_mut(&id.job) else { return };
        let (client, activity) = (
            job.clients
                .entry(id.slot)
                .or_insert_with(|| Client { reported_at: now, ..Client::default() }),
            slot.activity(),
        );
        if client.activity.in_flight == 0 {
            client.moved_at = activity.seen_at;
        }
        (client.activity, client.has_ended) = (activity, false);
        slot.drain(|report| {
            if let Report::Batch(batch) = report {
                (client.moved_at, client.reported_at) = (batch.end.min(now), now);
            }
            client.track.push(now, self.settled, report);
        });
    }

    pub fn handle_client_end(&mut self, id: ClientId) {
        if let Some(client) =
            self.jobs.get_mut(&id.job).and_then(|job| job.clients.get_mut(&id.slot))
        {
            (client.activity, client.has_ended) = (Activity::default(), true);
        }
    }

    /// Brings every grant up to date, and says when to poll again if no process asks before.
    pub fn poll(&mut self, now: Nanos) -> Nanos {
        self.note_activity(now);
        if now >= self.ticked_at + TICK / 2 {
            self.charge(now);
        }
        let mut jobs: Vec<_> = self.jobs.values_mut().collect();
        if now >= self.reviewed_at + REVIEW - TICK / 2 {
            dues::review(now, &mut jobs, self.waste.used());
            self.reviewed_at = now;
        }
        grants::rank(now, &mut jobs);
        let passed = now.saturating_sub(self.polled_at);
        for job in jobs.iter_mut().filter(|job| job.is_bounded() || job.cap.is_some()) {
            let (in_flight, uncharged) = (job.in_flight(now), job.uncharged(now, self.settled));
            let backlog = job.backlog(now);
            job.cap.iter_mut().for_each(|cap| cap.fill(passed, uncharged));
            job.bound
                .iter_mut()
                .for_each(|bound| bound.fill(now, passed, in_flight, backlog, uncharged));
        }
        grants::order(now, &mut jobs, self.window.size(), &mut self.busy_until);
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

    pub fn debug(&self) -> String {
        let j: Vec<_> = self
            .jobs
            .values()
            .map(|j| {
                format!(
                    "u{:.1} d{:.1} D{:.1} due{:.1} s{:.2} {}{}",
                    100. * j.recent.used(),
                    100. * j.demand(),
                    100. * j.lasting.demand(),
                    100. * j.due,
                    j.clients.values().next().map_or(0., |c| c.order.scale),
                    if j.owed.is_some() { "OWED" } else { "" },
                    j.bound.as_ref().map_or(String::new(), |b| format!(
                        "B{:.0} f{:.1}",
                        b.bucket.balance() * b.bucket.rate / 1e6,
                        j.in_flight(self.polled_at) / 1e6
                    ))
                )
            })
            .collect();
        let e: Vec<_> = self
            .dbg
            .iter()
            .map(|d| {
                format!(
                    "unch/exp/unsure/least/est/busy {:.1?}",
                    d[1..].iter().map(|x| 100. * x / d[0]).collect::<Vec<_>>()
                )
            })
            .collect();
        format!(
            "W{} waste{:.1} | {} {e:?}",
            self.window.size() / 1000,
            100. * self.waste.used(),
            j.join(" | ")
        )
    }

    /// What was used under other terms, or beside other jobs, says little of what is due now.
    fn start_afresh(&mut self) {
        for job in self.jobs.values_mut() {
            job.lasting = job.recent;
            job.bound.iter_mut().for_each(Bound::forgive);
        }
        self.reviewed_at = 0;
    }

    fn note_activity(&mut self, now: Nanos) {
        let clients = self.jobs.values().flat_map(|job| job.clients.values());
        let busy = clients.filter(|client| client.heard(now).running.is_some()).count() as u64;
        let mut has_any_returned = false;
        for job in self.jobs.values_mut() {
            job.stall =
                job.clients.values().map(|it| it.stall(now, busy)).max().unwrap_or_default();
            if job.clients.values().any(|it| it.is_active(now) || it.reported_at > self.polled_at) {
                has_any_returned |= job.is_idle(now);
                job.active_at = Some(now);
            }
        }
        if has_any_returned {
            self.waste = Average::default();
            for job in self.jobs.values_mut() {
                job.recent = Average::default();
            }
            self.start_afresh();
            self.reviewed_at = now;
        }
    }

    /// Settles the time on which every process that is still heard from has reported.
    fn charge(&mut self, now: Nanos) {
        let mut horizon = now.saturating_sub(REPORT_PERIOD + TICK / 2);
        let mut tracks = Vec::new();
        for client in self.jobs.values_mut().flat_map(|job| job.clients.values_mut()) {
            let activity = client.heard(now);
            horizon = horizon.min(activity.running.map_or(now, |_| activity.seen_at));
            client.track.running = activity.running;
            tracks.push(&mut client.track);
        }
        let Some(passed) = horizon.checked_sub(self.settled).filter(|it| *it > 0) else { return };
        let (evidence, summary) = timeline::settle(&mut tracks, self.settled, horizon);
        if crate::dues::knob("EV", 0.0) > 0.0 {
            self.dbg.resize(evidence.len(), [0.0; 7]);
            for (d, e) in self.dbg.iter_mut().zip(&evidence) {
                for (a, b) in d.iter_mut().zip([
                    summary.length,
                    e.unchecked,
                    e.expected,
                    e.unsure,
                    e.least,
                    e.estimated,
                    summary.busy,
                ]) {
                    *a = *a * (1.0 - summary.length / 2e9) + b
                }
            }
        }
        let mut charges = division::divide(&evidence, &summary).into_iter();
        for job in self.jobs.values_mut() {
            job.charge(horizon, passed, charges.by_ref());
        }
        self.waste.add(
            passed,
            Charge { used: summary.wasted as Nanos, ..Charge::default() },
            SHORT_MEMORY,
        );
        let bounds = self
            .jobs
            .values()
            .filter(|job| job.outranked.is_none())
            .filter_map(|job| job.bound.as_ref());
        if let Some(debt) = bounds.map(|bound| bound.bucket.debt()).max() {
            let gain = self
                .jobs
                .values()
                .filter_map(|job| Some(job.lasting.used() - job.owed?.1))
                .sum::<f64>();
            self.window.adjust(summary.length, summary.wasted, gain.max(0.0), debt);
        }
        (self.settled, self.ticked_at) = (horizon, now);
    }
}
