//! One GPU's jobs: their reports become charges, and their charges become grants.

use std::collections::BTreeMap;

use crate::cap::Cap;
use crate::rounds::{Rounds, Runner};
use crate::timeline::{Batch, Timeline};
use crate::usage::{History, Usage};
use crate::{ClientId, JobId, MICROSECOND, MILLISECOND, MOST_DEBT, Nanos, Part, SECOND};

/// A process that has been silent for this long is stopped or frozen. Nobody waits for it.
const SILENCE: Nanos = 60 * MILLISECOND;

/// Work that has not ended after this long, and long after it should have, may be waiting for a
/// launch that the job has yet to make.
const STUCK: Nanos = 100 * MILLISECOND;

/// A job that has not wanted the GPU for this long is not expected back at any moment.
const DORMANT: Nanos = 2 * SECOND;

/// Work in flight when another job may return at any moment, when others are running, and alone.
const TIGHT_WINDOW: Nanos = MILLISECOND;
const SHARED_WINDOW: Nanos = 20 * MILLISECOND;
const LOOSE_WINDOW: Nanos = 250 * MILLISECOND;

/// How often to look again: with several jobs about, with one, and with none.
const SHARED_TICK: Nanos = 5 * MILLISECOND;
const SOLO_TICK: Nanos = 20 * MILLISECOND;
const IDLE_TICK: Nanos = 100 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub weight: Part,
    pub cap: Option<Part>,
    pub paused: bool,
}

/// What a process says that it is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// Everything that had ended by this time has been reported.
    pub seen_at: Nanos,
    /// The start and the expected time of its oldest unfinished batch.
    pub running: Option<(Nanos, Nanos)>,
    /// The expected time of all that it has launched and not reported.
    pub in_flight: Nanos,
    /// Whether it would use the GPU if the others were held back.
    pub wants: bool,
}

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
struct Client {
    activity: Activity,
    /// When its work last ended, or it last had none.
    moved_at: Nanos,
}

#[derive(Debug)]
struct Job {
    paused: bool,
    runner: Runner,
    cap: Option<Cap>,
    clients: BTreeMap<usize, Client>,
    wants: bool,
    stuck: bool,
    /// When it last wanted or used the GPU.
    active_at: Option<Nanos>,
    history: History,
    grant: Grant,
}

#[derive(Debug, Default)]
pub struct Scheduler {
    jobs: BTreeMap<JobId, Job>,
    rounds: Rounds,
    timeline: Timeline,
    polled_at: Nanos,
}

impl Scheduler {
    /// Adds a job, or changes its terms.
    pub fn handle_terms(&mut self, now: Nanos, id: JobId, terms: Terms) {
        let job = self.jobs.entry(id).or_insert_with(|| Job {
            paused: false,
            runner: self.rounds.join(terms.weight),
            cap: None,
            clients: BTreeMap::new(),
            wants: false,
            stuck: false,
            active_at: None,
            history: History::new(now),
            grant: Grant::default(),
        });
        job.paused = terms.paused;
        self.rounds.reweigh(&mut job.runner, terms.weight);
        match (&mut job.cap, terms.cap) {
            (Some(cap), Some(rate)) => cap.set_rate(rate),
            (cap, rate) => *cap = rate.map(|rate| Cap::new(rate, now)),
        }
    }

    pub fn handle_job_end(&mut self, id: JobId) {
        for slot in self.jobs.remove(&id).into_iter().flat_map(|job| job.clients.into_keys()) {
            self.timeline.set_running(ClientId { job: id, slot }, None);
        }
    }

    pub fn handle_activity(&mut self, id: ClientId, activity: Activity) {
        if let Some(job) = self.jobs.get_mut(&id.job) {
            let client = job.clients.entry(id.slot).or_default();
            if client.activity.in_flight == 0 {
                client.moved_at = activity.seen_at;
            }
            client.activity = activity;
        }
    }

    pub fn handle_batch(&mut self, now: Nanos, id: ClientId, batch: Batch) {
        if let Some(job) = self.jobs.get_mut(&id.job) {
            let end = batch.end.min(now);
            job.clients.entry(id.slot).or_default().moved_at = end;
            self.timeline.push(id, Batch { end, ..batch });
        }
    }

    pub fn handle_client_end(&mut self, id: ClientId) {
        if let Some(job) = self.jobs.get_mut(&id.job) {
            job.clients.remove(&id.slot);
            self.timeline.set_running(id, None);
        }
    }

    /// Brings every grant up to date, and says when to poll again if nothing happens before.
    pub fn poll(&mut self, now: Nanos) -> Nanos {
        self.charge(now);
        self.assess(now);
        let mut runners: Vec<_> = self.jobs.values_mut().map(|job| &mut job.runner).collect();
        self.rounds.advance(&mut runners);
        self.deal(now);
        self.polled_at = now;
        self.deadline(now)
    }

    pub fn grant(&self, id: JobId) -> Option<Grant> {
        Some(self.jobs.get(&id)?.grant)
    }

    /// Whether the job's work here may be waiting for a launch, on this GPU or another. Such a job
    /// must not be held anywhere, unless it is paused: it runs on and carries the debt.
    pub fn is_stuck(&self, id: JobId) -> bool {
        self.jobs.get(&id).is_some_and(|job| job.stuck)
    }

    /// As of the last poll.
    pub fn usage(&self, id: JobId) -> Option<Usage> {
        self.jobs.get(&id)?.history.usage(self.polled_at)
    }

    fn charge(&mut self, now: Nanos) {
        let mut horizon = now;
        for (&job, Job { clients, .. }) in &self.jobs {
            for (&slot, Client { activity, .. }) in clients {
                let heard = is_heard(activity, now);
                self.timeline
                    .set_running(ClientId { job, slot }, activity.running.filter(|_| heard));
                if heard && activity.in_flight > 0 {
                    horizon = horizon.min(activity.seen_at);
                }
            }
        }
        let idle = self.timeline.settle(horizon, |id, time| {
            let Some(job) = self.jobs.get_mut(&id) else { return };
            job.runner.charge(time);
            job.cap.iter_mut().for_each(|cap| cap.charge(time));
            job.history.add(now, time, 0);
            job.active_at = Some(now);
        });
        self.charge_for_holding(idle.min(now.saturating_sub(self.polled_at)));
        let jobs = &self.jobs;
        self.timeline
            .retain(|id| jobs.get(&id.job).is_some_and(|j| j.clients.contains_key(&id.slot)));
    }

    /// Time in which the GPU stood idle while a job was held counts against the shares of the jobs
    /// that it was held for. Otherwise a job that wants the GPU and hardly uses it would never reach
    /// the end of its round, and would starve the rest.
    fn charge_for_holding(&mut self, idle: Nanos) {
        let contenders = self.jobs.values_mut().filter(|job| job.runner.contends);
        let (held, holding): (Vec<_>, Vec<_>) = contenders.partition(|job| job.grant.token == 0);
        let count = holding.len() as Nanos;
        if !held.is_empty() {
            holding.into_iter().for_each(|job| job.runner.charge(idle / count));
        }
    }

    /// Works out what each job wants and has in flight.
    fn assess(&mut self, now: Nanos) {
        let clients = self.jobs.values().flat_map(|job| job.clients.values());
        let busy = clients.filter(|client| client.activity.running.is_some()).count() as u64;
        for (&id, job) in &mut self.jobs {
            let wanted = if job.wants { now.saturating_sub(self.polled_at) } else { 0 };
            job.history.add(now, 0, wanted);

            let heard = job.clients.iter().filter(|(_, client)| is_heard(&client.activity, now));
            let uncharged = |(&slot, client): (&usize, &Client)| {
                let unreported = client.activity.in_flight.min(MOST_DEBT);
                self.timeline.uncharged(ClientId { job: id, slot }, unreported)
            };
            job.runner.in_flight = heard.clone().map(uncharged).sum::<Nanos>().min(MOST_DEBT);
            job.wants = heard.clone().any(|(_, client)| client.activity.wants);
            job.stuck = heard.clone().any(|(_, client)| client.is_stuck(now, busy));
            if job.wants {
                job.active_at = Some(now);
            }
            job.cap.iter_mut().for_each(|cap| cap.fill(now, job.runner.in_flight));
            job.runner.contends = job.wants && job.ceiling() > 0;
        }
    }

    fn deal(&mut self, now: Nanos) {
        // The two latest times, so that each job can find the latest of the others.
        let latest_two = |include: fn(&Job) -> bool| {
            let mut latest = [None; 2];
            for (id, job) in self.jobs.iter().filter(|(_, job)| include(job)) {
                let time = job.active_at.map(|time| (time, *id));
                latest = [latest[0].max(time), latest[1].max(latest[0].min(time))];
            }
            latest
        };
        let active = latest_two(|_| true);
        let resting = latest_two(|job| !job.paused && !job.runner.contends);

        for (id, job) in &mut self.jobs {
            let ago = |latest: [Option<(Nanos, JobId)>; 2]| {
                let other = latest.into_iter().flatten().find(|(_, other)| other != id);
                other.map_or(Nanos::MAX, |(time, _)| now.saturating_sub(time))
            };
            // A job that returns waits for the work in flight. The longer it has been away, the
            // less that wait costs it, and the deeper the others may queue.
            let widest =
                if self.rounds.has_rival(&job.runner) { SHARED_WINDOW } else { LOOSE_WINDOW };
            let window = (ago(resting) / 8).clamp(TIGHT_WINDOW, widest);
            let shared = ago(active) < DORMANT;
            job.grant = Grant {
                token: self.rounds.token(&job.runner).unwrap_or(Nanos::MAX).min(job.ceiling()),
                window,
                batch: if shared { 250 * MICROSECOND } else { 2 * MILLISECOND },
                attentive: shared || !job.was_active(now, IDLE_TICK),
            };
        }
    }

    fn deadline(&self, now: Nanos) -> Nanos {
        let tick = match self.jobs.values().filter(|job| job.was_active(now, IDLE_TICK)).count() {
            0 => IDLE_TICK,
            1 => SOLO_TICK,
            _ => SHARED_TICK,
        };
        let capped = self.jobs.values().filter(|job| job.wants && !job.paused);
        let reopenings = capped.filter_map(|job| job.cap.as_ref()?.reopens_at());
        reopenings.fold(now.saturating_add(tick), Nanos::min)
    }
}

impl Job {
    /// The most that it may launch, whatever the others do.
    fn ceiling(&self) -> Nanos {
        if self.paused { 0 } else { self.cap.as_ref().map_or(Nanos::MAX, Cap::token) }
    }

    fn was_active(&self, now: Nanos, within: Nanos) -> bool {
        self.active_at.is_some_and(|time| now.saturating_sub(time) < within)
    }
}

impl Client {
    /// With `busy` processes taking turns, work takes that many times as long as expected.
    fn is_stuck(&self, now: Nanos, busy: u64) -> bool {
        let expected = self.activity.running.map_or(0, |(_, expected)| expected);
        let patience = STUCK.max(expected.saturating_mul(2 * busy + 2));
        self.activity.in_flight > 0 && now.saturating_sub(self.moved_at) > patience
    }
}

fn is_heard(activity: &Activity, now: Nanos) -> bool {
    now.abs_diff(activity.seen_at) < SILENCE
}
