//! The jobs: which processes are in them, what they were granted, and who may change that.

mod admission;
mod change;
mod containers;
mod counters;
mod expiry;
mod gpus;
mod grants;
mod job;
mod lately;
mod ledger;
mod membership;
mod observation;
mod plan;
mod queue;
mod recent;
mod refusal;
mod site;
mod status;
mod tally;
#[cfg(test)]
mod tests;
mod unmanaged;
mod usage;
mod versions;
mod why;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use gpool_api::name::{LONGEST_NAME, default_name, names_gpu};
use gpool_config::Config;
pub use gpool_config::Terms;
use gpool_scheduler::{JobId, Nanos};

pub use self::admission::{Request, Wish};
pub use self::change::Change;
pub use self::counters::{Count, Counters, Owner};
pub use self::expiry::{Expiries, Expiry};
use self::gpus::Gpu;
pub use self::gpus::{Closure, usable};
use self::grants::Grants;
pub use self::job::{Job, Pause, Place};
pub use self::lately::Lately;
use self::observation::Findings;
use self::queue::Queue;
pub use self::queue::Waiter;
pub use self::refusal::Refusal;
use self::site::Posted;
use self::tally::Clocks;
use self::unmanaged::Strangers;
use crate::engine::Engine;
use crate::nvml::{Orders, Reading};
use crate::store::{Export, Receipts, Store};

pub struct Registry {
    config: Config,
    gpus: Vec<Gpu>,
    /// By UUID. They are kept for GPUs that are away, too.
    closures: BTreeMap<String, Closure>,
    jobs: BTreeMap<JobId, Job>,
    grants: Grants,
    queue: Queue,
    clocks: Clocks,
    lately: Lately,
    counters: Counters,
    strangers: Strangers,
    findings: Findings,
    /// Why some GPUs are missing.
    trouble: Vec<String>,
    failed_reload: Option<String>,
    failed_metrics: Option<String>,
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
        notices: Vec<PathBuf>,
        grants: Option<PathBuf>,
    ) -> Self {
        let jobs = store.jobs();
        jobs.iter().for_each(|job| tracing::info!(job = job.id, "restored a job"));
        let mut registry = Self {
            strangers: Strangers::new(&config),
            config,
            gpus: Vec::new(),
            closures: store.closures(),
            jobs: jobs.into_iter().map(|job| (job.key, job)).collect(),
            grants: Grants::in_folder(grants),
            queue: Queue::of(store.waiters()),
            clocks: Clocks::start(),
            lately: store.lately(),
            counters: Counters::default(),
            findings: Findings::default(),
            trouble: Vec::new(),
            failed_reload: None,
            failed_metrics: None,
            rescans: 0,
            notice: Posted::at(notices),
            store,
            engine,
            fresh_until: Instant::now(),
        };
        // Before the first tally, which would have them last until now.
        registry.end_finished_jobs();
        registry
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

    /// Ends the jobs that have no process left, and starts those that wait. Requests start with this, so that a name or a
    /// reservation is free as soon as its job has ended.
    pub fn refresh(&mut self) {
        let began = Instant::now();
        self.tally();
        self.follow_grants();
        self.end_finished_jobs();
        self.expire_shares();
        self.serve_queue();
        self.gpus.iter().for_each(|gpu| self.replan(gpu));
        self.fresh_until = Instant::now() + 9 * began.elapsed();
    }

    pub fn receipts(&self) -> Receipts {
        self.store.receipts()
    }

    pub fn export(&self) -> Export {
        self.store.export()
    }

    /// Stores a new or changed job, and puts its terms into effect.
    fn commit(&mut self, mut job: Job) {
        self.open_stretches(&mut job);
        self.store.put(&job);
        let key = job.key;
        self.jobs.insert(key, job);
        for gpu in self.gpus_of(&self.jobs[&key]) {
            self.replan(gpu);
            self.siblings(gpu).for_each(|sibling| self.replan(sibling));
        }
    }

    fn jobs_on(&self, gpu: &Gpu) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| job.gpus.contains_key(&gpu.card.uuid))
    }

    fn gpus_of(&self, job: &Job) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().filter(|gpu| job.gpus.contains_key(&gpu.card.uuid))
    }

    fn job(&self, name: &str) -> Result<&Job, Refusal> {
        self.jobs.values().find(|job| job.id == name).ok_or_else(|| {
            if self.queue.jobs().any(|job| job.id == name) {
                return Refusal::Queued(name.into());
            }
            let mut jobs: Vec<_> = self.jobs.values().map(|job| job.id.clone()).collect();
            jobs.sort();
            Refusal::NoSuchJob { name: name.chars().take(2 * LONGEST_NAME).collect(), jobs }
        })
    }

    fn unused_name(&self, command: &str) -> String {
        let names: HashSet<_> = self.live_or_waiting().map(|job| job.id.as_str()).collect();
        default_name(command, |name| names.contains(name))
    }

    fn is_taken(&self, name: &str) -> bool {
        self.live_or_waiting().any(|job| job.id == name)
    }

    fn live_or_waiting(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().chain(self.queue.jobs())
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

/// To the millisecond.
pub fn seconds(time: Nanos) -> f64 {
    (time as f64 / 1e6).round() / 1e3
}

/// In milliseconds since 1970.
pub fn unix_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
