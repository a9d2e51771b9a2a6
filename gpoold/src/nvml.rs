//! All that the daemon asks of NVML.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use gpool_wire::sys::{self, Nanos};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;

/// A process list can take milliseconds under a lock that the whole driver shares.
const PERIOD: Duration = Duration::from_secs(1);
/// The least time between two samples, when jobs ask for their new contexts to be measured.
const REST: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct Card {
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub memory_total: u64,
    /// What the driver keeps for itself.
    pub memory_reserved: u64,
}

/// One GPU at one moment. What NVML would not say is `None`.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// A time before NVML was asked.
    pub taken_at: Nanos,
    pub memory_used: Option<u64>,
    /// Each process's memory, by pid.
    pub processes: BTreeMap<u32, Option<u64>>,
}

pub struct Driver {
    nvml: Nvml,
    cards: Vec<Card>,
}

impl Driver {
    pub fn open() -> anyhow::Result<Self> {
        const TRY_SANDBOX: &str = "to try gpool without a GPU, run `gpoolctl sandbox`";
        let nvml = Nvml::init().map_err(|error| match error {
            NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => anyhow!(
                "no NVIDIA driver: libnvidia-ml.so.1 cannot be loaded. Install the driver; \
                 {TRY_SANDBOX}"
            ),
            error => anyhow!(
                "the NVIDIA driver does not answer: {error}. Check that `nvidia-smi` works; \
                 {TRY_SANDBOX}"
            ),
        })?;
        let count = nvml.device_count().context("NVML cannot count the GPUs")?;
        let (mut cards, mut faults) = (Vec::new(), Vec::new());
        for index in 0..count {
            match describe(&nvml, index) {
                Ok(card) => cards.push(card),
                Err(error) => faults.push(format!("GPU {index} cannot be read: {error}")),
            }
        }
        if cards.is_empty() {
            let why = faults.first().map_or("the NVIDIA driver lists no GPU", String::as_str);
            bail!("{why}. gpool needs driver 510 or later; check `nvidia-smi`, or {TRY_SANDBOX}");
        }
        faults.iter().for_each(|fault| eprintln!("gpoold: {fault}. It is left out"));
        Ok(Self { nvml, cards })
    }

    pub fn cards(&self) -> &[Card] {
        &self.cards
    }

    /// A sample of each card, in order.
    pub fn sample(&self) -> Vec<Sample> {
        self.cards.iter().map(|card| self.sample_card(card)).collect()
    }

    /// Samples for ever: once a second, and sooner when `hurried`.
    pub fn watch(&self, hurried: &Receiver<()>, mut observe: impl FnMut(Vec<Sample>)) {
        loop {
            thread::sleep(REST);
            let _ = hurried.recv_timeout(PERIOD - REST);
            observe(self.sample());
        }
    }

    fn sample_card(&self, card: &Card) -> Sample {
        let mut sample = Sample { taken_at: sys::now(), ..Sample::default() };
        let Ok(device) = self.nvml.device_by_uuid(card.uuid.as_str()) else { return sample };
        sample.memory_used = device.memory_info().ok().map(|memory| memory.used);
        // A process that both draws and computes is in both lists, with its whole memory in each.
        let lists = [device.running_compute_processes(), device.running_graphics_processes()];
        for process in lists.into_iter().flatten().flatten() {
            let known = sample.processes.entry(process.pid).or_default();
            if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
                *known = (*known).max(Some(bytes));
            }
        }
        sample
    }
}

fn describe(nvml: &Nvml, index: u32) -> Result<Card, NvmlError> {
    let device = nvml.device_by_index(index)?;
    let memory = device.memory_info()?;
    Ok(Card {
        index,
        uuid: device.uuid()?,
        name: device.name()?,
        memory_total: memory.total,
        memory_reserved: memory.reserved,
    })
}
