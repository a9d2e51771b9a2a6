//! The GPUs: those that come late, those that fail, and those that are closed for maintenance.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use gpool_api::v1;
use gpool_config::Config;
use gpool_scheduler::JobId;
use gpool_wire::size::Bytes;

use super::recent::Recent;
use super::{Refusal, Registry};
use crate::logging::audit;
use crate::nvml::{Card, Fault, Orders, Reading, Sample, Seen};
use crate::process::Process;
use crate::users::Caller;

pub(super) struct Gpu {
    /// Its place in the engine, and in the registry.
    pub number: usize,
    pub card: Card,
    /// The total, less the driver's reserve and the headroom.
    pub usable: u64,
    /// What a context is taken to need.
    pub context: u64,
    pub sample: Sample,
    /// Processes from before the daemon started, until they rejoin on this GPU, and those that cannot join.
    pub awaited: BTreeSet<Process>,
    /// Those that cannot, with the version that each one's shim speaks.
    pub other_versions: BTreeMap<Process, u32>,
    pub released: bool,
    /// Whether another card has taken its place.
    pub replaced: bool,
    /// Its jobs' last minute: all together, and each by itself.
    pub busy: Recent,
    pub recent: BTreeMap<JobId, Recent>,
}

impl Gpu {
    pub(super) fn size_up(&mut self, config: &Config) {
        self.usable = usable(config, &self.card).unwrap_or(0);
        self.context = config.memory.context.bytes(self.usable);
    }

    pub(super) fn check_fits_context(&self, limit: u64) -> Result<(), Refusal> {
        if limit < self.context {
            let [limit, context] = [limit, self.context].map(Bytes);
            return Err(Refusal::TooSmallForContext { limit, context });
        }
        Ok(())
    }
}

/// Why a GPU takes no new jobs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Closure {
    pub drained: bool,
    pub fault: Option<String>,
}

pub fn usable(config: &Config, card: &Card) -> anyhow::Result<u64> {
    let headroom = config.memory.headroom.bytes(card.memory_total);
    let usable = card.memory_total.saturating_sub(card.memory_reserved + headroom);
    ensure!(
        usable > 0,
        "a headroom of {} leaves none of GPU {}'s {} to use. Lower memory.headroom in the config",
        Bytes(headroom),
        card.index,
        Bytes(card.memory_total)
    );
    Ok(usable)
}

impl Registry {
    pub fn has_gpus(&self) -> bool {
        !self.gpus.is_empty()
    }

    pub(super) fn present(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().filter(|gpu| !gpu.replaced)
    }

    /// The other compute instances that have the same memory.
    pub(super) fn siblings(&self, gpu: &Gpu) -> impl Iterator<Item = &Gpu> {
        self.present().filter(|other| other.card.shares_memory_with(&gpu.card))
    }

    /// Closes a GPU to new jobs, or reopens it and clears its fault.
    pub fn drain(&mut self, by: &Caller, name: &str, drained: bool) -> Result<v1::Status, Refusal> {
        by.require_admin("drain or undrain a GPU")?;
        let Gpu { number, card, .. } = self.gpu(name)?;
        let (number, uuid, gpu) = (*number, card.uuid.clone(), card.index);
        if drained {
            audit!(by, gpu, "drained a GPU");
            self.closures.entry(uuid.clone()).or_default().drained = true;
        } else {
            audit!(by, gpu, "undrained a GPU");
            self.rescans += u64::from(self.closures.remove(&uuid).is_some());
            self.gpus[number].released = false;
        }
        self.store.put_closure(&uuid, self.closures.get(&uuid));
        self.engine.hurry();
        Ok(self.status_of(vec![&self.gpus[number]]))
    }

    pub(super) fn check_open(&self, gpu: &Gpu) -> Result<(), Refusal> {
        let Some(closure) = self.closures.get(&gpu.card.uuid) else { return Ok(()) };
        let why = closure.fault.clone().unwrap_or("it is drained".into());
        Err(Refusal::Closed { gpu: gpu.card.index, why })
    }

    pub(super) fn take_in(&mut self, Reading { gpus, mut trouble }: Reading) {
        for known in &mut self.gpus {
            known.replaced = !gpus.iter().any(|seen| seen.card.uuid == known.card.uuid);
        }
        for Seen { card, sample, faults, released } in gpus {
            trouble.extend(usable(&self.config, &card).err().map(|error| error.to_string()));
            faults.iter().for_each(|fault| self.suffer(&card, fault));
            let known = self.gpus.iter().position(|gpu| gpu.card.uuid == card.uuid);
            let number = known.unwrap_or_else(|| self.add(&card));
            self.engine.measure(number, &sample);
            // The reading may be from just before an undrain.
            let released = released && self.closures.contains_key(&card.uuid);
            let gpu = &mut self.gpus[number];
            if released && !gpu.released {
                tracing::info!(gpu = card.index, "let go of a drained GPU");
            }
            (gpu.card, gpu.sample, gpu.released) = (card, sample, released);
            gpu.size_up(&self.config);
        }
        let news = trouble.iter().filter(|trouble| !self.trouble.contains(trouble));
        news.for_each(|trouble| tracing::warn!("{trouble}"));
        self.trouble = trouble;
    }

    pub(super) fn orders(&self) -> Orders {
        let is_done_with = |gpu: &&Gpu| {
            self.closures.get(&gpu.card.uuid).is_some_and(|closure| closure.drained)
                && self.jobs_on(gpu).next().is_none()
                && gpu.sample.processes.is_empty()
        };
        let release = self.present().filter(is_done_with).map(|gpu| gpu.card.uuid.clone());
        Orders { release: release.collect(), rescans: self.rescans }
    }

    fn add(&mut self, card: &Card) -> usize {
        tracing::info!(index = card.index, uuid = card.uuid, name = card.name, "found a GPU");
        let number = self.engine.add_gpu();
        self.gpus.push(Gpu {
            number,
            card: card.clone(),
            usable: 0,
            context: 0,
            sample: Sample::default(),
            awaited: self.jobs.values().flat_map(|job| job.processes.clone()).collect(),
            other_versions: BTreeMap::new(),
            released: false,
            replaced: false,
            busy: Recent::default(),
            recent: BTreeMap::new(),
        });
        number
    }

    fn suffer(&mut self, card: &Card, fault: &Fault) {
        let fault = match *fault {
            Fault::Xid(xid) if self.config.health.job_xids.contains(&xid) => {
                return tracing::warn!(gpu = card.index, xid, "a job's own fault raised an Xid");
            }
            Fault::Xid(xid) => format!("it raised Xid {xid}"),
            Fault::Lost => "the driver has lost it".into(),
        };
        // The first fault is the one to keep: the rest tend to follow from it.
        let closure = self.closures.entry(card.uuid.clone()).or_default();
        if closure.fault.is_none() {
            tracing::error!(
                gpu = card.index,
                "a GPU takes no new jobs until it is undrained: {fault}"
            );
            closure.fault = Some(fault);
            self.store.put_closure(&card.uuid, Some(closure));
        }
    }
}
