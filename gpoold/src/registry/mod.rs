//! The jobs: which processes are in them, what they were granted, and who may change that.

mod admission;
mod change;
mod gpus;
mod grants;
mod job;
mod membership;
mod observation;
mod refusal;
mod site;
mod status;
#[cfg(test)]
mod tests;
mod unmanaged;
mod usage;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use gpool_api::name::{LONGEST_NAME, default_name, names_gpu};
use gpool_api::priority::Priority;
use gpool_api::v1;
use gpool_config::Config;
use gpool_scheduler::shares::{self, Claim};
use gpool_scheduler::{JobId, Part};

pub use self::admission::Request;
pub use self::change::Change;
use self::gpus::Gpu;
pub use self::gpus::{Closure, usable};
use self::grants::Grants;
pub use self::job::{Job, Pause, Place, Terms};
use self::observation::Findings;
pub use self::refusal::Refusal;
use self::site::Posted;
use self::unmanaged::Strangers;
use self::usage::Clocks;
use crate::engine::{Engine, Plan, SeatTerms};
use crate::nvml::{Orders, Reading};
use crate::store::{Receipts, Store};
use crate::users::Caller;

pub struct Registry {
    config: Config,
    gpus: Vec<Gpu>,
    /// By UUID. They are kept for GPUs that are away, too.
    closures: BTreeMap<String, Closure>,
    jobs: BTreeMap<JobId, Job>,
    grants: Grants,
    clocks: Clocks,
    strangers: Strangers,
    findings: Findings,
    /// Why some GPUs are missing.
    trouble: Vec<String>,
    failed_reload: Option<String>,
    /// See [`Orders::rescans`].
    rescans: u64,
    notice: Posted,
    store: Store,
    engine: Arc<Engine>,
    fresh_until: Instant,
}

impl Registry {
    /// It has no GPUs until it has [observed](Self::observe) some.
    pub fn new(
        config: Config,
        mut store: Store,
        engine: Arc<Engine>,
        notice: PathBuf,
        grants: Option<PathBuf>,
    ) -> Self {
        let jobs = store.jobs();
        jobs.iter().for_each(|job| tracing::info!(job = job.id, "restored a job"));
        Self {
            strangers: Strangers::new(&config),
            config,
            gpus: Vec::new(),
            closures: store.closures(),
            jobs: jobs.into_iter().map(|job| (job.key, job)).collect(),
            grants: Grants::in_folder(grants),
            clocks: Clocks::start(),
            findings: Findings::default(),
            trouble: Vec::new(),
            failed_reload: None,
            rescans: 0,
            notice: Posted::at(notice),
            store,
            engine,
            fresh_until: Instant::now(),
        }
    }

    /// Takes in what NVML says, and acts on it.
    pub fn observe(&mut self, reading: Reading) -> Orders {
        self.take_in(reading);
        match Instant::now() < self.fresh_until {
            true => self.gpus.iter().for_each(|gpu| self.replan(gpu)),
            false => self.refresh(),
        }
        self.deal_with_strangers();
        self.note_what_would_be_limited();
        self.post_notice();
        self.orders()
    }

    /// Ends the jobs that have no process left. Requests start with this, so that a name or a
    /// reservation is free as soon as its job has ended.
    pub fn refresh(&mut self) {
        let began = Instant::now();
        self.tally();
        self.follow_grants();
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
        self.expect(caller.process, caller.uid);
        if Instant::now() < self.fresh_until
            && let Ok(created) = self.create(caller, request.clone())
        {
            return Ok(created);
        }
        self.refresh();
        self.create(caller, request)
    }

    pub fn receipts(&self) -> Receipts {
        self.store.receipts()
    }

    pub fn export(&self) -> String {
        self.store.export()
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
        let unmanaged = self.unmanaged(gpu);
        let memory =
            gpu.usable.saturating_sub(unmanaged.iter().filter_map(|(_, bytes)| *bytes).sum());
        let (context, card_memory) = (gpu.context, gpu.card.memory_total);
        let observing = self.is_observing();
        self.engine.apply(gpu.number, Plan { seats, memory, context, card_memory, observing });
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
                whole: job.has_whole(&gpu.card.uuid),
                memory_limit: job
                    .terms_on(&gpu.card.uuid)
                    .memory
                    .map(|size| size.bytes(gpu.usable)),
                reserved: job.reserved_on(&gpu.card.uuid).memory.is_some(),
                absent: awaited
                    .filter_map(|process| *gpu.sample.processes.get(&process.pid)?)
                    .sum(),
            };
            (job.key, terms)
        };
        self.jobs_on(gpu).zip(weights).map(seat).collect()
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
            Refusal::NoSuchJob { name: name.chars().take(2 * LONGEST_NAME).collect(), jobs }
        })
    }

    fn unused_name(&self, command: &str) -> String {
        let names: HashSet<_> = self.jobs.values().map(|job| job.id.as_str()).collect();
        default_name(command, |name| names.contains(name))
    }

    fn is_taken(&self, name: &str) -> bool {
        self.jobs.values().any(|job| job.id == name)
    }

    fn require_gpus(&self) -> Result<(), Refusal> {
        if self.has_gpus() { Ok(()) } else { Err(Refusal::NoDriver(self.trouble.join("; "))) }
    }

    /// The GPU that has this index or UUID.
    fn gpu(&self, name: &str) -> Result<&Gpu, Refusal> {
        self.require_gpus()?;
        let named = |gpu: &&Gpu| names_gpu(name, gpu.card.index, &gpu.card.uuid);
        self.present().find(named).ok_or_else(|| Refusal::NoSuchGpu {
            name: name.chars().take(2 * LONGEST_NAME).collect(),
            gpus: self.present().map(|gpu| gpu.card.index.to_string()).collect(),
        })
    }
}
