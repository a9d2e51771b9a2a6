//! One GPU's seats, their scheduler, and the memory that they leave each other.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;

use gpool_scheduler::{ClientId, JobId, Scheduler, Stall, Usage};
use gpool_wire::page::UNBOUNDED;
use gpool_wire::sys::{self, Nanos};

use super::seat::{Seat, SeatTerms};
use crate::nvml::Sample;

/// What the registry has decided for one GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub seats: BTreeMap<JobId, SeatTerms>,
    /// The usable memory, less what unmanaged processes hold.
    pub memory: u64,
    /// What to count for a context until it has been measured.
    pub context: u64,
}

/// What a job is doing on one GPU.
#[derive(Clone, Debug, Default)]
pub struct SeatView {
    pub pids: Vec<u32>,
    pub usage: Option<Usage>,
    pub memory: u64,
}

#[derive(Default)]
pub struct Gpu {
    plan: Plan,
    /// The jobs of the plan that have had a process here.
    seats: BTreeMap<JobId, Seat>,
    scheduler: Scheduler,
    /// When it must next be polled. Never, while it has no jobs.
    pub due_at: Option<Nanos>,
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
        for (job, terms) in &plan.seats {
            self.scheduler.handle_terms(now, *job, terms.time);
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

    pub fn attach(
        &mut self,
        job: JobId,
        name: &str,
        pid: u32,
        socket: UnixStream,
    ) -> io::Result<usize> {
        let seat = match self.seats.remove(&job) {
            Some(seat) => seat,
            None => Seat::new()?,
        };
        self.seats.insert(job, seat);
        // The page must be fit to use before the process sees it.
        self.poll();
        self.publish(|_| Stall::None);
        self.seats.get_mut(&job).expect("just inserted").attach(name, pid, socket)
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
                seat.grant(grant, now);
            }
        }
        self.publish_memory();
    }

    fn publish_memory(&self) {
        // A job states what it is about to allocate before it asks, so the holdings that are read
        // after the questions take account of every allocation that has been asked about.
        let questions: Vec<u32> = self.seats.values().map(Seat::question).collect();
        let claims: BTreeMap<JobId, u64> = (self.plan.seats.iter())
            .map(|(job, terms)| (*job, self.held(*job).max(terms.reservation())))
            .collect();
        let claimed: u64 = claims.values().sum();
        let any_reserved = self.plan.seats.values().any(|terms| terms.reservation() > 0);

        for ((job, seat), question) in self.seats.iter().zip(questions) {
            let terms = &self.plan.seats[job];
            // With nothing reserved there is nothing to protect, and the driver's answer stands.
            let room = match any_reserved && terms.reservation() == 0 {
                true => self.plan.memory.saturating_sub(claimed - claims[job]),
                false => UNBOUNDED,
            };
            seat.answer(question, terms, room, self.plan.context);
        }
    }

    fn held(&self, job: JobId) -> u64 {
        let absent = self.plan.seats[&job].absent;
        self.seats.get(&job).map_or(0, Seat::held).saturating_add(absent)
    }

    pub fn awaits_sample(&self) -> bool {
        self.seats.values().any(Seat::awaits_sample)
    }

    pub fn measure(&self, sample: &Sample) {
        self.seats.values().for_each(|seat| seat.measure(sample));
    }

    pub fn view(&self) -> BTreeMap<JobId, SeatView> {
        let view = |job: JobId| SeatView {
            pids: self.seats.get(&job).map(Seat::pids).unwrap_or_default(),
            usage: self.scheduler.usage(job),
            memory: self.held(job),
        };
        self.plan.seats.keys().map(|job| (*job, view(*job))).collect()
    }
}
