//! The jobs: which processes are in them, what they were granted, and who may change that.

mod admission;
mod change;
mod job;
mod membership;
mod refusal;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use gpool_api::priority::Priority;
use gpool_api::v1;
use gpool_scheduler::shares::{self, Claim};
use gpool_scheduler::{JobId, Part};
use gpool_wire::size::Bytes;

pub use self::admission::Request;
pub use self::change::Change;
pub use self::job::{Job, Pause, Place, Terms};
pub use self::refusal::Refusal;
use crate::config::Config;
use crate::engine::{Engine, Plan, SeatTerms, SeatView};
use crate::nvml::{Card, Sample};
use crate::process::Process;
use crate::store::Store;
use crate::users::Caller;

struct Gpu {
    /// Its place in the engine.
    number: usize,
    card: Card,
    /// The total, less the driver's reserve and the headroom.
    usable: u64,
    /// What a context is taken to need.
    context: u64,
    sample: Sample,
    /// Processes from before the daemon started, until they rejoin on this GPU.
    awaited: BTreeSet<Process>,
}

pub struct Registry {
    config: Config,
    gpus: Vec<Gpu>,
    jobs: BTreeMap<JobId, Job>,
    store: Store,
    engine: Arc<Engine>,
    fresh_until: Instant,
}

impl Registry {
    pub fn new(
        config: Config,
        cards: &[Card],
        mut store: Store,
        engine: Arc<Engine>,
    ) -> anyhow::Result<Self> {
        let jobs = store.jobs();
        let awaited: BTreeSet<_> = jobs.iter().flat_map(|job| job.processes.clone()).collect();
        let mut gpus = Vec::new();
        for (number, card) in cards.iter().cloned().enumerate() {
            let headroom = config.memory.headroom.bytes(card.memory_total);
            let usable = card.memory_total.saturating_sub(card.memory_reserved + headroom);
            ensure!(
                usable > 0,
                "a headroom of {} leaves none of GPU {}'s {} to use. Lower memory.headroom in the \
                 config",
                Bytes(headroom),
                card.index,
                Bytes(card.memory_total)
            );
            let (context, awaited) = (config.memory.context.bytes(usable), awaited.clone());
            gpus.push(Gpu { number, card, usable, context, sample: Sample::default(), awaited });
        }
        jobs.iter().for_each(|job| tracing::info!(job = job.id, "restored a job"));
        let jobs = jobs.into_iter().map(|job| (job.key, job)).collect();
        Ok(Self { config, gpus, jobs, store, engine, fresh_until: Instant::now() })
    }

    pub fn admin_group(&self) -> Option<String> {
        self.config.admin_group.clone()
    }

    /// Takes in a sample of each GPU.
    pub fn observe(&mut self, samples: Vec<Sample>) {
        for (gpu, sample) in self.gpus.iter_mut().zip(samples) {
            self.engine.measure(gpu.number, &sample);
            gpu.sample = sample;
        }
        self.refresh();
    }

    /// Ends the jobs that have no process left. Requests start with this, so that a name or a
    /// reservation is free as soon as its job has ended.
    pub fn refresh(&mut self) {
        let began = Instant::now();
        self.end_finished_jobs();
        self.gpus.iter().for_each(|gpu| self.replan(gpu));
        self.fresh_until = Instant::now() + 9 * began.elapsed();
    }

    /// Starts a job. A refresh looks at every process, so when jobs start in a crowd they share one,
    /// and refreshing takes a tenth of the time at most. Only a fresh registry refuses a job.
    pub fn start(
        &mut self,
        caller: &Caller,
        request: Request,
    ) -> Result<v1::CreateJobResponse, Refusal> {
        if Instant::now() < self.fresh_until
            && let Ok(created) = self.create(caller, request.clone())
        {
            return Ok(created);
        }
        self.refresh();
        self.create(caller, request)
    }

    pub fn flush(&mut self) {
        self.store.flush();
    }

    /// Stores a new or changed job, and puts its terms into effect.
    fn commit(&mut self, job: Job) {
        self.store.put(&job);
        let key = job.key;
        self.jobs.insert(key, job);
        self.gpus_of(&self.jobs[&key]).for_each(|gpu| self.replan(gpu));
    }

    fn replan(&self, gpu: &Gpu) {
        let seats = self.seats(gpu);
        let unmanaged = self.unmanaged(gpu, &self.engine.view(gpu.number));
        let memory =
            gpu.usable.saturating_sub(unmanaged.iter().filter_map(|(_, bytes)| *bytes).sum());
        self.engine.apply(gpu.number, Plan { seats, memory, context: gpu.context });
    }

    /// The terms of each job on a GPU.
    fn seats(&self, gpu: &Gpu) -> BTreeMap<JobId, SeatTerms> {
        let part = |share: gpool_api::quantity::Share| Part(share.millionths());
        let claim = |job: &Job| Claim {
            user: job.uid,
            stated: job.reserved_on(&gpu.card.uuid).share.map(part),
            background: job.terms.priority == Priority::Background,
        };
        let weights = shares::resolve(&self.jobs_on(gpu).map(claim).collect::<Vec<_>>());
        let seat = |(job, weight): (&Job, Part)| {
            let cap = job.terms.cap.map(part);
            let priority = match job.terms.priority {
                Priority::Background => gpool_scheduler::Priority::Background,
                Priority::Normal => gpool_scheduler::Priority::Normal,
                Priority::Interactive => gpool_scheduler::Priority::Interactive,
            };
            let awaited = job.processes.intersection(&gpu.awaited);
            let terms = SeatTerms {
                time: gpool_scheduler::Terms { weight, cap, priority, paused: job.pause.is_some() },
                memory_limit: job.terms.memory.map(|size| size.bytes(gpu.usable)),
                reserved: job.gpus[&gpu.card.uuid] == Place::Reserved,
                absent: awaited
                    .filter_map(|process| *gpu.sample.processes.get(&process.pid)?)
                    .sum(),
            };
            (job.key, terms)
        };
        self.jobs_on(gpu).zip(weights).map(seat).collect()
    }

    /// The live processes that NVML lists on a GPU and that no job accounts for, with their memory.
    fn unmanaged(
        &self,
        gpu: &Gpu,
        views: &BTreeMap<JobId, SeatView>,
    ) -> Vec<(Process, Option<u64>)> {
        let attached: BTreeSet<u32> = views.values().flat_map(|view| view.pids.clone()).collect();
        let listed = gpu.sample.processes.iter().filter(|(pid, _)| !attached.contains(pid));
        let is_awaited = |process: &Process| {
            gpu.awaited.contains(process)
                && self.jobs_on(gpu).any(|job| job.processes.contains(process))
        };
        listed
            .filter_map(|(pid, bytes)| Some((Process::find(*pid)?, *bytes)))
            .filter(|(process, _)| !is_awaited(process))
            .collect()
    }

    fn jobs_on(&self, gpu: &Gpu) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| job.gpus.contains_key(&gpu.card.uuid))
    }

    fn gpus_of(&self, job: &Job) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().filter(|gpu| job.gpus.contains_key(&gpu.card.uuid))
    }

    fn job(&self, name: &str) -> Result<&Job, Refusal> {
        self.jobs.values().find(|job| job.id == name).ok_or_else(|| {
            let mut jobs: Vec<_> = self.jobs.values().map(|job| job.id.clone()).collect();
            jobs.sort();
            Refusal::NoSuchJob { name: name.chars().take(2 * job::LONGEST_NAME).collect(), jobs }
        })
    }

    fn is_taken(&self, name: &str) -> bool {
        self.jobs.values().any(|job| job.id == name)
    }

    /// The GPU that has this index or UUID.
    fn gpu(&self, name: &str) -> Result<&Gpu, Refusal> {
        let named = |gpu: &&Gpu| gpu.card.uuid == name || name.parse() == Ok(gpu.card.index);
        self.gpus.iter().find(named).ok_or_else(|| Refusal::NoSuchGpu {
            name: name.chars().take(2 * job::LONGEST_NAME).collect(),
            gpus: self.gpus.iter().map(|gpu| gpu.card.index.to_string()).collect(),
        })
    }
}
