//! Memory, processes and utilisation.

use std::time::{Duration, SystemTime};

use simgpu::abi::Out;
use simgpu::{Node, ProcessRecord, now_ns};

use crate::device::Device;
use crate::mig;
use crate::status::{Result, Status, write_list};

/// `nvmlMemory_v2_t`.
#[repr(C)]
pub struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

impl Memory {
    const VERSION: u32 = 2 << 24 | size_of::<Memory>() as u32;

    fn of(node: &Node, device: Device) -> Result<Memory> {
        let gpu = device.unit(node)?;
        let (config, used) = (node.config(), device.record(node)?.memory_used_bytes);
        let (total, reserved) = (config.total_bytes(gpu), config.reserved_bytes(gpu));
        Ok(Memory {
            version: Memory::VERSION,
            total,
            reserved,
            free: total - reserved - used,
            used,
        })
    }
}

/// The first version counts the driver's reserve as used.
pub fn memory_v1(node: &Node, device: Device, out: Out<[u64; 3]>) -> Result {
    let Memory { total, free, .. } = Memory::of(node, device)?;
    out.set([total, free, total - free])
}

pub fn memory(node: &Node, device: Device, out: Out<Memory>) -> Result {
    if out.cast::<u32>().get()? != Memory::VERSION {
        return Err(Status::WRONG_VERSION);
    }
    out.set(Memory::of(node, device)?)
}

/// `nvmlProcessInfo_t`, whose first version has no instance ids.
#[repr(C)]
pub struct Process<Instance> {
    pid: u32,
    used_bytes: u64,
    instance: Instance,
}

fn list<I: Copy>(node: &Node, device: Device, instance: I) -> Result<Vec<Process<I>>> {
    let listed = device.record(node)?.processes.into_iter().filter(|process| process.contexts > 0);
    let entry = |process: ProcessRecord| {
        let used_bytes = process.memory_bytes - process.managed_bytes;
        Some(Process { pid: process.birth.translate(process.pid)?, used_bytes, instance })
    };
    Ok(listed.filter_map(entry).collect())
}

pub fn processes_v1(node: &Node, device: Device, count: Out<u32>, out: Out<Process<()>>) -> Result {
    write_list(out, count, list(node, device, ())?)
}

pub fn processes(
    node: &Node,
    device: Device,
    count: Out<u32>,
    out: Out<Process<[u32; 2]>>,
) -> Result {
    write_list(out, count, list(node, device, mig::ids(node, device.unit(node)?))?)
}

/// Nothing here draws or uses MPS.
pub fn no_processes(node: &Node, device: Device, count: Out<u32>) -> Result {
    device.unit(node)?;
    count.set(0)
}

fn percent(node: &Node, sampled_ns: u64) -> u32 {
    (sampled_ns as f64 * 100.0 / node.config().sample.as_nanos() as f64).round() as u32
}

/// The card's utilisation in the last complete sample. In MIG mode it is the mean of its instances'.
pub fn busy_percent(node: &Node, device: Device) -> Result<u32> {
    let (card, config) = (device.gpu(node)?, node.config());
    let units = config.all().zip(node.record().gpus).filter(|(gpu, _)| config.card(*gpu) == card);
    let busy: Vec<u64> =
        units.map(|(_, it)| it.processes.iter().map(|it| it.sampled_ns).sum()).collect();
    Ok(percent(node, busy.iter().sum::<u64>() / busy.len() as u64))
}

fn require_no_mig(node: &Node, device: Device) -> Result {
    node.config().instance(device.gpu(node)?).map_or(Ok(()), |_| Err(Status::NOT_SUPPORTED))
}

/// The second figure is for memory traffic, which is not modelled.
pub fn utilisation(node: &Node, device: Device, out: Out<[u32; 2]>) -> Result {
    require_no_mig(node, device)?;
    out.set([busy_percent(node, device)?, 0])
}

/// `nvmlProcessUtilizationSample_t`.
#[repr(C)]
pub struct Sample {
    pid: u32,
    unix_us: u64,
    compute_percent: u32,
    memory_encoder_decoder: [u32; 3],
}

/// When the last complete sample ended, rounded so that it is the same at every call.
fn sample_time_us(node: &Node) -> u64 {
    let age = Duration::from_nanos(now_ns() % node.config().sample.as_nanos() as u64);
    (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age).as_millis() * 1000)
        as u64
}

pub fn samples(
    node: &Node,
    device: Device,
    out: Out<Sample>,
    count: Out<u32>,
    seen_us: u64,
) -> Result {
    require_no_mig(node, device)?;
    let (processes, unix_us) = (device.record(node)?.processes, sample_time_us(node));
    let sample = |process: &ProcessRecord| Sample {
        pid: process.pid,
        unix_us,
        compute_percent: percent(node, process.sampled_ns),
        memory_encoder_decoder: [0; 3],
    };
    let new: Vec<_> = processes
        .iter()
        .filter(|process| process.sampled_ns > 0 && unix_us > seen_us)
        .map(sample)
        .collect();
    if new.is_empty() { Err(Status::NOT_FOUND) } else { write_list(out, count, new) }
}
