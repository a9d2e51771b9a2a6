//! Requests that wait for room.
//!
//! They are served in order. One that does not fit has what it needs earmarked on the GPUs that are
//! nearest to having it, and those after it, or that do not wait at all, may take only what is left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpool_api::quantity::Share;
use gpool_api::v1;
use gpool_scheduler::JobId;
use gpool_wire::sys::{self, Nanos};

use super::admission::Offer;
use super::ledger::{Earmark, Ledger, Rivals};
use super::{Gpu, Job, Refusal, Registry, Request, Wish};
use crate::logging::audit;
use crate::users::Caller;

/// A request that this many smaller and later ones have passed goes first. Otherwise a stream of
/// users who have used less could keep it from ever having the room earmarked.
const MOST_OVERTAKES: u32 = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Waiter {
    pub wish: Wish,
    pub since: Nanos,
    pub overtaken: u32,
}

#[derive(Default)]
pub(super) struct Queue {
    pub waiters: BTreeMap<JobId, Waiter>,
    /// As they were last served, in order.
    line: Vec<Standing>,
    /// By the GPU's number.
    earmarks: Vec<Vec<Earmark>>,
}

struct Standing {
    key: JobId,
    rank: Rank,
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Overtaken,
    UnderQuota,
    RecentUse,
}

/// Why a request leaves the queue.
enum Exit {
    Starts(Vec<Offer>),
    /// Its client finds out why when it next asks.
    Hopeless,
}

impl Queue {
    pub fn of(waiters: Vec<Waiter>) -> Self {
        let waiters = waiters.into_iter().map(|it| (it.wish.job.key, it)).collect();
        Self { waiters, ..Self::default() }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.waiters.values().map(|waiter| &waiter.wish.job)
    }

    pub fn earmarks(&self, gpu: usize) -> Vec<Earmark> {
        self.earmarks.get(gpu).cloned().unwrap_or_default()
    }
}

impl Registry {
    pub fn queue(&self) -> v1::Queue {
        let waiting =
            self.queue.line.iter().enumerate().map(|(at, it)| self.describe_waiter(at, it));
        v1::Queue { waiting: waiting.collect() }
    }

    /// What has become of a request that the caller has made before.
    pub(super) fn answer_ticket(
        &self,
        caller: &Caller,
        request: &Request,
    ) -> Option<v1::CreateJobResponse> {
        let key = request.ticket?;
        let is_own = |job: &&Job| job.processes.contains(&caller.process);
        if let Some(job) = self.jobs.get(&key).filter(is_own) {
            return self.has_gpus().then(|| self.created(job, request));
        }
        let job = Some(&self.queue.waiters.get(&key)?.wish.job).filter(is_own)?;
        let (at, standing) = self.queue.line.iter().enumerate().find(|(_, it)| it.key == key)?;
        Some(v1::CreateJobResponse {
            id: job.id.clone(),
            terms: Some(job.terms.into()),
            waiting: Some(self.describe_waiter(at, standing)),
            ..Default::default()
        })
    }

    pub(super) fn enqueue(&mut self, wish: Wish) -> Result<(), Refusal> {
        self.check_could_ever_start(&wish)?;
        audit!(wish.by, job = wish.job.id, terms = %wish.job.terms, "queued a job");
        let waiter = Waiter { wish, since: sys::now(), overtaken: 0 };
        self.store.put_waiter(&waiter);
        self.queue.waiters.insert(waiter.wish.job.key, waiter);
        self.serve_queue();
        Ok(())
    }

    pub(super) fn serve_queue(&mut self) {
        // A crash can come between storing a job and removing its request.
        let is_gone = |key: &JobId, it: &mut Waiter| {
            !it.wish.by.process.is_alive() || self.jobs.contains_key(key)
        };
        for (key, waiter) in self.queue.waiters.extract_if(.., is_gone) {
            tracing::info!(job = waiter.wish.job.id, "a request left the queue");
            self.store.remove_waiter(key);
        }
        while let Some((key, exit)) = self.walk_the_line() {
            let Some(mut waiter) = self.queue.waiters.remove(&key) else { return };
            if let Exit::Starts(offers) = exit {
                self.count_overtakes(&waiter);
                // Slurm may have taken the name meanwhile.
                if self.is_taken(&waiter.wish.job.id) {
                    waiter.wish.job.id = self.unused_name(&waiter.wish.job.id);
                }
                let queued = Duration::from_nanos(sys::now().saturating_sub(waiter.since));
                self.launch(waiter.wish, offers, queued);
            }
            self.store.remove_waiter(key);
        }
    }

    /// Finds the first request that can leave, or else leaves every one with its place and its earmarks.
    fn walk_the_line(&mut self) -> Option<(JobId, Exit)> {
        let any_waits = !self.queue.waiters.is_empty();
        let mut ledgers: Vec<_> =
            self.gpus.iter().filter(|_| any_waits).map(|gpu| self.ledger(gpu)).collect();
        let mut line = Vec::new();
        for (rank, Waiter { wish, .. }) in self.in_order(&ledgers) {
            let (key, offers) = (wish.job.key, self.offers(wish, &ledgers));
            let numbers: Vec<_> = offers.iter().map(|(number, _)| *number).collect();
            let refusals = offers.iter().filter_map(|(_, admitted)| admitted.as_ref().err());
            let rivals: Option<Rivals> = refusals.map(Refusal::rivals).min().flatten();
            let refusal = match self.require_gpus().and_then(|()| self.accept_offers(wish, offers))
            {
                Ok(offers) => return Some((key, Exit::Starts(offers))),
                Err(_) if self.has_gpus() && self.check_could_ever_start(wish).is_err() => {
                    return Some((key, Exit::Hopeless));
                }
                Err(refusal) => refusal,
            };
            for (number, rivals) in numbers.into_iter().filter_map(|it| Some((it, rivals?))) {
                ledgers[number].earmarks.push(self.earmark(&self.gpus[number], &wish.job, rivals));
            }
            line.push(Standing { key, rank, reason: refusal.cause() });
        }
        self.queue.line = line;
        self.queue.earmarks = ledgers.into_iter().map(|ledger| ledger.earmarks).collect();
        None
    }

    fn in_order(&self, ledgers: &[Ledger]) -> Vec<(Rank, &Waiter)> {
        let gpus = self.present().count() as f64;
        let loads: Vec<f64> = (0..self.config.groups.len())
            .map(|group| ledgers.iter().map(|ledger| ledger.load(group)).sum())
            .collect();
        let rank = |waiter: &Waiter| match self.quota_of(&waiter.wish.job) {
            _ if waiter.overtaken >= MOST_OVERTAKES => Rank::Overtaken,
            Some(group) if loads[group.id] < group.quota.fraction() * gpus - 1e-6 => {
                Rank::UnderQuota
            }
            _ => Rank::RecentUse,
        };
        let mut order: Vec<_> = self.queue.waiters.values().map(|it| (rank(it), it)).collect();
        order.sort_by_cached_key(|(rank, waiter)| {
            let used = self.lately.seconds(waiter.wish.job.uid) * 1e3;
            (*rank, if *rank == Rank::Overtaken { 0 } else { used as u64 }, waiter.since)
        });
        order
    }

    /// On GPUs that are empty and open.
    fn check_could_ever_start(&self, wish: &Wish) -> Result<(), Refusal> {
        let Wish { job, by, .. } = wish;
        let empty: Vec<_> = self.gpus.iter().map(|_| Ledger::default()).collect();
        let reopened = |(number, _): Offer| {
            (number, self.admit(&self.gpus[number], &empty[number], job, job.terms, by.is_admin))
        };
        self.accept_offers(wish, self.offers(wish, &empty).into_iter().map(reopened).collect())
            .map(drop)
    }

    /// Only each user's oldest is counted, or one user's long list would all come to go first.
    fn count_overtakes(&mut self, starting: &Waiter) {
        let usable = self.present().map(|gpu| gpu.usable).max().unwrap_or(0);
        let size = |Wish { job, count, .. }: &Wish| {
            let time = job.terms.share.map_or(0, Share::millionths);
            [time.into(), job.terms.memory.map_or(0, |size| size.bytes(usable)), *count as u64]
        };
        let passing = size(&starting.wish);
        let is_larger = |it: &Waiter| size(&it.wish).iter().zip(passing).any(|(own, it)| *own > it);
        let mut passed: Vec<_> = (self.queue.waiters.values_mut())
            .filter(|it| passing[..2] != [0, 0] && it.since < starting.since && is_larger(it))
            .collect();
        passed.sort_by_key(|waiter| waiter.since);
        let mut users = BTreeSet::new();
        for waiter in passed.into_iter().filter(|it| users.insert(it.wish.job.uid)) {
            waiter.overtaken += 1;
            self.store.put_waiter(waiter);
        }
    }

    fn describe_waiter(&self, at: usize, standing: &Standing) -> v1::Waiter {
        let Waiter { wish: Wish { job, by, among, count }, since, .. } =
            &self.queue.waiters[&standing.key];
        let named = || self.present().filter(|gpu| among.contains(&gpu.card.uuid));
        let sizing: Option<&Gpu> = named().chain(self.present()).next();
        v1::Waiter {
            place: at as u32 + 1,
            id: job.id.clone(),
            user: job.user.clone(),
            group: job.group.clone(),
            pid: by.process.pid,
            gpu_count: *count as u32,
            gpus: named().map(|gpu| gpu.card.index).collect(),
            share: job.terms.share.map(Share::fraction),
            memory_bytes: job.terms.memory.zip(sizing).map(|(size, gpu)| size.bytes(gpu.usable)),
            waited_seconds: super::seconds(sys::now().saturating_sub(*since)),
            order: match standing.rank {
                Rank::Overtaken => "overtaken",
                Rank::UnderQuota => "under_quota",
                Rank::RecentUse => "recent_use",
            }
            .into(),
            recent_gpu_seconds: (self.lately.seconds(job.uid) * 1e3).round() / 1e3,
            reason: standing.reason.clone(),
        }
    }
}
