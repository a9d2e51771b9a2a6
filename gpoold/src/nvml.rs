//! All that the daemon asks of NVML.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use anyhow::bail;
pub use gpool_cards::Card;
use gpool_wire::sys::{self, Nanos};
use nvml_wrapper::bitmasks::InitFlags;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet, Nvml};

/// A process list can take milliseconds under a lock that the whole driver shares.
const PERIOD: Duration = Duration::from_secs(1);
/// The least time between two samples, when jobs ask for their new contexts to be measured.
const REST: Duration = Duration::from_millis(50);
/// How often to look again for a GPU that cannot be read, while others can.
const RETRY: Duration = Duration::from_secs(30);
/// How often to look for a change to a MIG layout.
const LAYOUT_PERIOD: Duration = Duration::from_secs(5);

/// One GPU at one moment. What NVML would not say is `None`.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// A time before NVML was asked.
    pub taken_at: Nanos,
    pub memory_used: Option<u64>,
    /// Each process's memory, by pid.
    pub processes: BTreeMap<u32, Option<u64>>,
    pub celsius: Option<u32>,
    pub milliwatts: Option<u32>,
    pub milliwatts_limit: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Xid(u64),
    Lost,
}

#[derive(Debug)]
pub struct Seen {
    pub card: Card,
    pub sample: Sample,
    /// Since the last reading.
    pub faults: Vec<Fault>,
    /// Whether the daemon has let go of it.
    pub released: bool,
}

#[derive(Debug, Default)]
pub struct Reading {
    pub gpus: Vec<Seen>,
    /// Why some GPUs, or all, are missing.
    pub trouble: Vec<String>,
}

/// What the registry wants of the driver. Any change opens NVML afresh.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Orders {
    /// The UUIDs of the GPUs to let go of.
    pub release: BTreeSet<String>,
    /// Counts the times that an administrator may have changed the hardware.
    pub rescans: u64,
}

/// A GPU that has been seen.
struct Known {
    card: Card,
    /// Looking a GPU up by its address opens no other, as a search for its UUID may.
    address: String,
    device_file: Option<PathBuf>,
}

#[derive(Default)]
pub struct Driver {
    nvml: Option<Nvml>,
    gpus: Vec<Known>,
    trouble: Vec<String>,
    orders: Orders,
}

impl Driver {
    pub fn open() -> Self {
        let mut driver = Self::default();
        driver.reopen();
        driver
    }

    pub fn require_gpus(&self) -> anyhow::Result<()> {
        match self.trouble.first().filter(|_| self.gpus.is_empty()) {
            Some(why) => bail!("{why}; to try gpool without a GPU, run `gpoolctl sandbox`"),
            None => Ok(()),
        }
    }

    /// Reads for ever: once a second, and sooner when `hurried`.
    pub fn watch(mut self, hurried: &Receiver<()>, mut observe: impl FnMut(Reading) -> Orders) {
        loop {
            self.orders = self.attend(hurried, &mut observe);
            self.reopen();
        }
    }

    pub fn read(&self) -> Reading {
        Reading {
            gpus: self.gpus.iter().map(|gpu| self.see(gpu)).collect(),
            trouble: self.trouble.clone(),
        }
    }

    /// Reads until NVML should be opened afresh, and gives the orders for that.
    fn attend(
        &self,
        hurried: &Receiver<()>,
        observe: &mut impl FnMut(Reading) -> Orders,
    ) -> Orders {
        let retry_at = Instant::now() + if self.gpus.is_empty() { PERIOD / 2 } else { RETRY };
        // A set for each GPU, because a GPU that cannot report takes its whole set with it.
        let listen = |gpu: &Known| {
            let registered = self.device(gpu)?.and_then(|device| {
                let set = device.nvml().create_event_set()?;
                device.register_events(EventTypes::CRITICAL_XID_ERROR, set).map_err(|it| it.error)
            });
            let warn =
                |error| tracing::warn!(gpu = gpu.card.index, %error, "cannot watch for Xids");
            registered.map_err(warn).ok()
        };
        let cards: Vec<_> = self.gpus.chunk_by(|a, b| a.address == b.address).collect();
        let sets: Vec<_> = cards.iter().map(|card| card.iter().find_map(listen)).collect();
        let mut checked_at = Instant::now();
        loop {
            let mut reading = self.read();
            let mut seen = reading.gpus.iter_mut();
            // An Xid is the card's, and so all of its instances'.
            for (card, set) in cards.iter().zip(&sets) {
                let faults: Vec<_> = set.iter().flat_map(xids).collect();
                seen.by_ref().take(card.len()).for_each(|it| it.faults.extend(faults.clone()));
            }
            let orders = observe(reading);
            if orders != self.orders {
                return orders;
            }
            thread::sleep(REST);
            let _ = hurried.recv_timeout(PERIOD - REST);
            if !self.trouble.is_empty() && Instant::now() > retry_at {
                return orders;
            }
            if orders.release.is_empty() && checked_at.elapsed() > LAYOUT_PERIOD {
                checked_at = Instant::now();
                if cards.iter().any(|card| self.has_new_layout(card) == Some(true)) {
                    return orders;
                }
            }
        }
    }

    fn has_new_layout(&self, card: &[Known]) -> Option<bool> {
        let now = gpool_cards::instances(&self.device(&card[0])?.ok()?).ok()?;
        let now =
            now.map(|all| all.iter().filter_map(|(_, it)| it.uuid().ok()).collect::<Vec<_>>());
        let known = card.iter().map(|gpu| gpu.card.uuid.clone()).collect();
        Some(now != card[0].card.instance.as_ref().map(|_| known))
    }

    fn reopen(&mut self) {
        // Only shutting NVML down closes a GPU's device file.
        self.nvml = None;
        self.trouble.clear();
        if self.orders.release.is_empty() {
            match Nvml::init() {
                Ok(nvml) => self.discover(nvml),
                Err(error) => self.trouble.push(explain(&error)),
            }
        } else if self.gpus.iter().any(|gpu| self.is_wanted(gpu)) {
            self.nvml = Nvml::init_with_flags(InitFlags::NO_ATTACH).ok();
            let answers =
                |gpu| self.device(gpu).is_some_and(|it| it.and_then(|it| it.uuid()).is_ok());
            // The GPUs that are in use matter more. Status then shows that the others are still held.
            if !self.gpus.iter().filter(|gpu| self.is_wanted(gpu)).all(answers) {
                self.nvml = None;
                self.nvml = Nvml::init().map_err(|error| self.trouble.push(explain(&error))).ok();
            }
        }
    }

    fn discover(&mut self, nvml: Nvml) {
        for (index, found) in gpool_cards::discover(&nvml).into_iter().enumerate() {
            match found.and_then(|(device, cards)| Ok((device.pci_info()?.bus_id, device, cards))) {
                Ok((address, device, cards)) => {
                    // A card that has been replaced leaves its address to the new one.
                    let is_new = |known: &Known| cards.iter().any(|it| it.uuid == known.card.uuid);
                    self.gpus.retain(|it| !is_new(it) && it.address != address);
                    if cards.is_empty() {
                        self.trouble
                            .push(format!("GPU {index} is in MIG mode, and has no instance"));
                    }
                    let device_file =
                        device.minor_number().ok().map(|it| format!("/dev/nvidia{it}").into());
                    let known = |card| Known {
                        card,
                        address: address.clone(),
                        device_file: device_file.clone(),
                    };
                    self.gpus.extend(cards.into_iter().map(known));
                }
                Err(error) => self.trouble.push(format!(
                    "GPU {index} cannot be read: {error}. gpool needs driver 510 or later; check \
                     `nvidia-smi`"
                )),
            }
        }
        if self.gpus.is_empty() && self.trouble.is_empty() {
            self.trouble.push("the NVIDIA driver lists no GPU. Check `nvidia-smi`".into());
        }
        self.nvml = Some(nvml);
    }

    fn is_wanted(&self, gpu: &Known) -> bool {
        !self.orders.release.contains(&gpu.card.uuid)
    }

    /// `None` for a GPU that is to be left alone, or if there is no driver to ask.
    fn device(&self, gpu: &Known) -> Option<Result<Device<'_>, NvmlError>> {
        let nvml = self.nvml.as_ref().filter(|_| self.is_wanted(gpu))?;
        Some(nvml.device_by_pci_bus_id(gpu.address.as_str()))
    }

    fn see(&self, gpu: &Known) -> Seen {
        let mut sample = Sample { taken_at: sys::now(), ..Sample::default() };
        let sampled = self.device(gpu).map(|device| fill(&mut sample, &gpu.card, device?));
        let lost = matches!(sampled, Some(Err(NvmlError::GpuLost | NvmlError::NotFound)));
        Seen {
            card: gpu.card.clone(),
            sample,
            faults: lost.then_some(Fault::Lost).into_iter().collect(),
            released: !self.is_wanted(gpu) && !gpu.device_file.as_deref().is_some_and(is_open),
        }
    }
}

fn fill(sample: &mut Sample, card: &Card, device: Device<'_>) -> Result<(), NvmlError> {
    sample.celsius = device.temperature(TemperatureSensor::Gpu).ok();
    sample.milliwatts = device.power_usage().ok();
    sample.milliwatts_limit = device.enforced_power_limit().ok();
    let device = match card.handle(device) {
        // An instance that has been destroyed is no fault, and will soon be forgotten.
        Err(NvmlError::NotFound) => return Ok(()),
        handle => handle?,
    };
    // A process that both draws and computes is in both lists, with its whole memory in each.
    let lists = [device.running_compute_processes(), device.running_graphics_processes()];
    for process in lists.into_iter().flatten().flatten() {
        let known = sample.processes.entry(process.pid).or_default();
        if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
            *known = (*known).max(Some(bytes));
        }
    }
    sample.memory_used = Some(device.memory_info()?.used);
    Ok(())
}

fn xids(set: &EventSet<'_>) -> Vec<Fault> {
    const MOST_AT_ONCE: usize = 64;
    const UNKNOWN: u64 = 999;
    let events = iter::from_fn(|| set.wait(0).ok()).take(MOST_AT_ONCE);
    let xid = |xid| Fault::Xid(if let XidError::Value(xid) = xid { xid } else { UNKNOWN });
    events.filter_map(|event| event.event_data).map(xid).collect()
}

fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
            "no NVIDIA driver: libnvidia-ml.so.1 cannot be loaded. Install the driver".into()
        }
        error => {
            format!("the NVIDIA driver does not answer: {error}. Check that `nvidia-smi` works")
        }
    }
}

fn is_open(file: &Path) -> bool {
    let mut descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == file))
}
