//! One GPU's seats, their scheduler, and the memory that they leave each other.

use std::collections::BTreeMap;
use std::io;

use gpool_scheduler::{ClientId, JobId, Scheduler, Stall, Terms, Total, Usage};
use gpool_wire::fence::Fence;
use gpool_wire::page::UNBOUNDED;
use gpool_wire::sys::{self, Nanos};

use super::Link;
use super::seat::{Ceiling, Seat, SeatTerms};
use crate::nvml::Sample;

/// What the registry has decided for one GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub seats: BTreeMap<JobId, SeatTerms>,
    /// The usable memory, less what unmanaged processes hold.
    pub memory: u64,
    /// What to count for a context until it has been measured.
    pub context: u64,
    /// The card's size. A job that claims to hold more has a page that cannot be believed.
    pub card_memory: u64,
    /// Whether to measure only, and hold nobody back.
    pub observing: bool,
    /// The numbers of the other GPUs that have the same memory, and whether each has a reservation.
    pub siblings: Vec<(usize, bool)>,
}

impl Plan {
    /// Whether a job is only measured.
    fn is_free(&self, job: JobId) -> bool {
        self.observing || self.seats.get(&job).is_some_and(|terms| terms.whole)
    }
}

const UNFENCED: (u64, Fence) = (UNBOUNDED, Fence::Others);

/// What a job is doing on one GPU.
#[derive(Clone, Debug, Default)]
pub struct SeatView {
    pub pids: Vec<u32>,
    pub usage: Option<Usage>,
    pub memory: u64,
    /// The part of `memory` that is kept from the others.
    pub claim: u64,
    /// The most that it has been seen to hold.
    pub peak_memory: u64,
}

/// What a job has used of one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub time: Total,
    pub peak_memory: u64,
    /// The most that it would have held if a refused allocation had been made.
    pub refused_memory: u64,
    pub refusals: u64,
    /// What refused the last.
    pub refused_by: Fence,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.time += more.time;
        self.peak_memory = self.peak_memory.max(more.peak_memory);
        self.refused_memory = self.refused_memory.max(more.refused_memory);
        self.refusals = self.refusals.saturating_add(more.refusals);
        if more.refusals > 0 {
            self.refused_by = more.refused_by;
        }
    }
}

#[derive(Default)]
pub struct Gpu {
    plan: Plan,
    /// The jobs of the plan that have had a process here.
    seats: BTreeMap<JobId, Seat>,
    scheduler: Scheduler,
    /// When it must next be polled. Never, while it has no jobs.
    pub due_at: Option<Nanos>,
    /// What its siblings' jobs keep. It must be fresh whenever memory is published.
    pub kept_beside: u64,
}

impl Gpu {
    /// Says whether the plan is a new one.
    pub fn apply(&mut self, plan: Plan, now: Nanos) -> bool {
        if plan == self.plan {
            return false;
        }
        for ended in self.plan.seats.keys().filter(|job| !plan.seats.contains_key(job)) {
            self.scheduler.handle_job_end(*ended);
            self.seats.remove(ended);
        }
        let is_new = |(job, terms): &(&JobId, &SeatTerms)| {
            self.plan.seats.get(job).map(|it| it.time) != Some(terms.time)
                || plan.is_free(**job) != self.plan.is_free(**job)
        };
        for (job, terms) in plan.seats.iter().filter(is_new) {
            self.scheduler.handle_terms(
                now,
                *job,
                Terms { is_exempt: plan.is_free(*job), ..terms.time },
            );
        }
        self.plan = plan;
        // At once, so that a limit holds from the moment that its change is acknowledged.
        self.publish_memory();
        self.due_at = Some(now);
        true
    }

    pub fn has(&self, job: JobId) -> bool {
        self.seats.contains_key(&job)
    }

    pub fn attach(&mut self, job: JobId, name: &str, pid: u32, link: Link) -> io::Result<usize> {
        let seat = match self.seats.remove(&job) {
            Some(seat) => seat,
            None => {
                let seat = Seat::new()?;
                seat.stop();
                seat
            }
        };
        self.seats.insert(job, seat);
        // The page must be fit to use before the process sees it. Its token can follow in a moment.
        self.publish_memory();
        self.due_at = Some(0);
        let seat = self.seats.get_mut(&job).expect("just inserted");
        seat.attach(name, pid, link)
    }

    /// Answers a connection that has something to read. Says whether it is still open.
    pub fn hear(&mut self, client: ClientId) -> bool {
        self.due_at = Some(0);
        let Some(seat) = self.seats.get_mut(&client.job) else { return false };
        let open = seat.hear(client.slot);
        if !open {
            seat.report(client.job, &mut self.scheduler);
            seat.detach(client.slot);
            self.scheduler.handle_client_end(client);
        }
        open
    }

    pub fn poll(&mut self) {
        for (job, seat) in &mut self.seats {
            seat.report(*job, &mut self.scheduler);
        }
        let deadline = self.scheduler.poll(sys::now());
        self.due_at = (!self.plan.seats.is_empty()).then_some(deadline);
    }

    pub fn stall(&self, job: JobId) -> Stall {
        self.scheduler.stall(job)
    }

    /// Writes the last poll's grants to the pages, given each job's worst stall on any GPU.
    pub fn publish(&self, stall: impl Fn(JobId) -> Stall) {
        let now = sys::now();
        for (job, seat) in &self.seats {
            if let Some(grant) = self.scheduler.grant(*job, stall(*job)) {
                seat.grant(&grant, now);
            }
        }
        self.publish_memory();
    }

    fn publish_memory(&self) {
        // A job states what it is about to allocate before it asks, so the holdings that are read
        // after the questions take account of every allocation that has been asked about.
        let questions: Vec<u32> = self.seats.values().map(Seat::question).collect();
        // Reading the holdings is the dear part.
        let any_reserved = self.plan.seats.values().any(|terms| terms.reservation() > 0)
            || self.plan.siblings.iter().any(|(_, reserves)| *reserves);
        let claims: BTreeMap<JobId, u64> = (self.plan.seats.iter())
            .filter(|(_, terms)| any_reserved || terms.ceilings != [None; 2])
            .map(|(job, _)| (*job, self.kept_by(*job)))
            .collect();
        let claimed = claims.values().sum::<u64>() + self.kept_beside;
        let mut under = BTreeMap::<Ceiling, u64>::new();
        for (job, claim) in &claims {
            for ceiling in self.plan.seats[job].ceilings.into_iter().flatten() {
                *under.entry(ceiling).or_default() += claim;
            }
        }

        for ((job, seat), question) in self.seats.iter().zip(questions) {
            let terms = &self.plan.seats[job];
            // With nothing reserved there is nothing to protect, and the driver's answer stands.
            let card = any_reserved.then_some((self.plan.memory, claimed, Fence::Others));
            let ceilings =
                terms.ceilings.iter().flatten().map(|it| (it.bytes, under[it], it.fence));
            // A reservation was held to all of these when it was made.
            let room = (card.into_iter().chain(ceilings).filter(|_| terms.reservation() == 0))
                .map(|(most, taken, fence)| (most.saturating_sub(taken - claims[job]), fence))
                .fold(UNFENCED, Ord::min);
            match self.plan.is_free(*job) {
                true => {
                    let unlimited = SeatTerms { memory_limit: None, ..*terms };
                    seat.answer(question, &unlimited, UNFENCED, self.plan.context);
                }
                false => seat.answer(question, terms, room, self.plan.context),
            }
        }
    }

    pub fn siblings(&self) -> &[(usize, bool)] {
        &self.plan.siblings
    }

    /// What its jobs hold or have reserved.
    pub fn kept(&self) -> u64 {
        self.plan.seats.keys().map(|job| self.kept_by(*job)).sum()
    }

    fn kept_by(&self, job: JobId) -> u64 {
        self.claim(job).max(self.plan.seats[&job].reservation())
    }

    fn held(&self, job: JobId) -> u64 {
        let terms = &self.plan.seats[&job];
        let held = |seat: &Seat| seat.held(self.plan.card_memory);
        self.seats.get(&job).map_or(0, held).saturating_add(terms.absent)
    }

    /// What a job keeps from the others. Beyond its limit, only NVML's word counts.
    fn claim(&self, job: JobId) -> u64 {
        let (terms, listed) =
            (&self.plan.seats[&job], self.seats.get(&job).map_or(0, Seat::listed));
        let most = terms.memory_limit.map(|limit| limit.max(listed.saturating_add(terms.absent)));
        self.held(job).min(most.unwrap_or(UNBOUNDED))
    }

    pub fn awaits_sample(&self) -> bool {
        self.seats.values().any(Seat::awaits_sample)
    }

    pub fn measure(&mut self, sample: &Sample) {
        self.seats.values_mut().for_each(|seat| seat.measure(sample));
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.seats.values().flat_map(Seat::pids)
    }

    /// What each job has used since this was last asked.
    pub fn take_tallies(&mut self) -> BTreeMap<JobId, Tally> {
        let tally = |(job, seat): (&JobId, &mut Seat)| {
            let (peak_memory, refused_memory) = (seat.peak(self.plan.card_memory), seat.refused());
            let (time, (refusals, refused_by)) =
                (self.scheduler.take_total(*job), seat.take_refusals());
            (*job, Tally { time, peak_memory, refused_memory, refusals, refused_by })
        };
        self.seats.iter_mut().map(tally).collect()
    }

    pub fn view(&self) -> BTreeMap<JobId, SeatView> {
        let view = |job: JobId| SeatView {
            pids: self.seats.get(&job).into_iter().flat_map(Seat::pids).collect(),
            usage: self.scheduler.usage(job),
            memory: self.held(job),
            claim: self.claim(job),
            peak_memory: self.seats.get(&job).map_or(0, |seat| seat.peak(self.plan.card_memory)),
        };
        self.plan.seats.keys().map(|job| (*job, view(*job))).collect()
    }
}
