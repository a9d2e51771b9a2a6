//! One GPU's jobs: their reports become charges, and their charges become grants.

use std::collections::BTreeMap;

use crate::cap::Cap;
use crate::families::{self, Family, Member};
use crate::grants::{Dealer, Grant, IDLE};
use crate::job::{Client, Job};
use crate::stall::{OVERDRAFT, Stall};
use crate::timeline::{Batch, Timeline};
use crate::usage::{Total, Usage};
use crate::{ClientId, JobId, MILLISECOND, MOST_DEBT, Nanos, Part};

/// How often to look again: with several jobs about, with one, and with none.
const SHARED_TICK: Nanos = 5 * MILLISECOND;
const SOLO_TICK: Nanos = 20 * MILLISECOND;
const IDLE_TICK: Nanos = 100 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// It takes only time that nobody else wants. Its weight counts among other such jobs.
    Background,
    Normal,
    /// While it has a token, the rest are held.
    Interactive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub weight: Part,
    pub cap: Option<Part>,
    pub priority: Priority,
    pub paused: bool,
    pub family: Family,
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

#[derive(Debug, Default)]
pub struct Scheduler {
    jobs: BTreeMap<JobId, Job>,
    dealer: Dealer,
    timeline: Timeline,
    polled_at: Nanos,
    reweighed_at: Nanos,
}

impl Scheduler {
    /// Adds a job, or changes its terms.
    pub fn handle_terms(&mut self, now: Nanos, id: JobId, terms: Terms) {
        let rounds = self.dealer.rounds(terms.priority);
        let new = || Job::new(now, terms, rounds.join(terms.weight));
        let job = self.jobs.entry(id).or_insert_with(new);
        if job.is_background() != (terms.priority == Priority::Background) {
            rounds.adopt(&mut job.runner, self.dealer.rounds(job.priority));
        }
        (job.paused, job.priority) = (terms.paused, terms.priority);
        (job.share, job.family) = (terms.weight, terms.family);
        rounds.reweigh(&mut job.runner, terms.weight);
        self.reweighed_at = 0;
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
        if now >= self.reweighed_at + families::PERIOD {
            self.reweigh(now);
        }
        self.dealer.deal(now, &mut self.jobs);
        self.polled_at = now;
        self.deadline(now)
    }

    /// What a job may do, given the worst of its stalls on all GPUs.
    pub fn grant(&self, id: JobId, stall: Stall) -> Option<Grant> {
        let job = self.jobs.get(&id)?;
        let is_let_off = || match stall {
            Stall::None => false,
            Stall::Late => {
                let debt = self.dealer.rounds(job.priority).debt(&job.runner);
                let debt = debt.max(job.cap.as_ref().map_or(0, Cap::debt));
                debt < OVERDRAFT && job.clients.values().any(Client::is_starved)
            }
            Stall::Stuck => true,
        };
        Some(match job.grant.token == 0 && !job.paused && is_let_off() {
            true => Grant { token: job.grant.window, ..job.grant },
            false => job.grant,
        })
    }

    /// The worst state of the job's work on this GPU.
    pub fn stall(&self, id: JobId) -> Stall {
        self.jobs.get(&id).map_or(Stall::None, |job| job.stall)
    }

    /// As of the last poll.
    pub fn usage(&self, id: JobId) -> Option<Usage> {
        self.jobs.get(&id)?.history.usage(self.polled_at)
    }

    /// What a job has used since this was last asked.
    pub fn take_total(&mut self, id: JobId) -> Total {
        self.jobs.get_mut(&id).map(|job| std::mem::take(&mut job.total)).unwrap_or_default()
    }

    fn charge(&mut self, now: Nanos) {
        let mut horizon = now;
        for (&job, Job { clients, grant, .. }) in &mut self.jobs {
            for (&slot, client) in clients {
                client.listen(now, now.saturating_sub(self.polled_at), grant.token == 0);
                let (heard, activity) = (client.is_heard(), client.activity);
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
            job.total += Total { used: time, ..Total::default() };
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
        let holds =
            |job: &&mut Job| held.iter().any(|other| other.is_background() == job.is_background());
        holding.into_iter().filter(holds).for_each(|job| job.runner.charge(idle / count));
    }

    /// Works out what each job wants and has in flight.
    fn assess(&mut self, now: Nanos) {
        let clients = self.jobs.values().flat_map(|job| job.clients.values());
        let busy = clients.filter(|client| client.activity.running.is_some()).count() as u64;
        for (&id, job) in &mut self.jobs {
            let passed_if = |it: bool| if it { now.saturating_sub(self.polled_at) } else { 0 };
            let wanted = passed_if(job.wanting > 0);
            job.history.add(now, 0, wanted);
            let rationed = self.dealer.rounds(job.priority).is_rationed(&job.runner);
            job.total += Total {
                used: 0,
                wanted,
                present: passed_if(job.was_present),
                capped: passed_if(job.wanting > 0 && !job.paused && job.ceiling() == 0),
                rationed: passed_if(rationed),
            };
            job.was_present = !job.clients.is_empty();

            let heard = job.clients.iter().filter(|(_, client)| client.is_heard());
            let uncharged = |(&slot, client): (&usize, &Client)| {
                let unreported = client.activity.in_flight.min(MOST_DEBT);
                self.timeline.uncharged(ClientId { job: id, slot }, unreported)
            };
            job.runner.in_flight = heard.clone().map(uncharged).sum::<Nanos>().min(MOST_DEBT);
            let wanting = heard.clone().filter(|(_, client)| client.activity.wants).count();
            job.stall =
                heard.clone().map(|(_, client)| client.stall(now, busy)).max().unwrap_or_default();
            if job.grant.token > 0 {
                job.fills = heard
                    .clone()
                    .any(|(_, client)| client.activity.in_flight >= job.grant.window / 2);
            }
            job.set_wanting(now, wanting as u64);
            job.cap.iter_mut().for_each(|cap| cap.fill(now, job.runner.in_flight));
            job.runner.contends = wanting > 0 && job.ceiling() > 0;
        }
    }

    fn reweigh(&mut self, now: Nanos) {
        self.reweighed_at = now;
        let (background, foreground): (Vec<_>, Vec<_>) =
            self.jobs.values_mut().partition(|job| job.is_background());
        for jobs in [background, foreground] {
            let member = |job: &&mut Job| Member {
                family: job.family,
                share: job.share,
                demand: job.demand(now),
            };
            let weights = families::weights(&jobs.iter().map(member).collect::<Vec<_>>());
            for (job, weight) in jobs.into_iter().zip(weights) {
                self.dealer.rounds(job.priority).reweigh(&mut job.runner, weight);
            }
        }
    }

    fn deadline(&self, now: Nanos) -> Nanos {
        let tick = match self.jobs.values().filter(|job| job.away(now) < IDLE).count() {
            0 => IDLE_TICK,
            1 => SOLO_TICK,
            _ => SHARED_TICK,
        };
        let capped = self.jobs.values().filter(|job| job.wanting > 0 && !job.paused);
        let reopenings = capped.filter_map(|job| job.cap.as_ref()?.reopens_at());
        reopenings.fold(now.saturating_add(tick), Nanos::min)
    }
}
