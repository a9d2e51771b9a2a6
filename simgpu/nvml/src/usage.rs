//! Memory, processes and utilisation.

use std::time::{Duration, SystemTime};

use simgpu::abi::Out;
use simgpu::{Node, ProcessRecord, now_ns};

use crate::device::Device;
use crate::status::{Result, Status, write_list};

/// The instance ids of a process that is not in a MIG instance.
const NO_INSTANCE: [u32; 2] = [u32::MAX; 2];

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
        let (config, used) = (node.config(), device.record(node)?.memory_used_bytes);
        let (total, reserved) = (config.memory_bytes, config.reserved_bytes());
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
    let entry = |process: ProcessRecord| Process {
        pid: process.pid,
        used_bytes: process.memory_bytes - process.managed_bytes,
        instance,
    };
    Ok(listed.map(entry).collect())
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
    write_list(out, count, list(node, device, NO_INSTANCE)?)
}

/// Nothing here draws or uses MPS.
pub fn no_processes(node: &Node, device: Device, count: Out<u32>) -> Result {
    device.gpu(node)?;
    count.set(0)
}

fn percent(node: &Node, sampled_ns: u64) -> u32 {
    (sampled_ns as f64 * 100.0 / node.config().sample.as_nanos() as f64).round() as u32
}

/// The GPU's utilisation in the last complete sample.
pub fn busy_percent(node: &Node, device: Device) -> Result<u32> {
    Ok(percent(node, device.record(node)?.processes.iter().map(|it| it.sampled_ns).sum()))
}

/// The second figure is for memory traffic, which is not modelled.
pub fn utilisation(node: &Node, device: Device, out: Out<[u32; 2]>) -> Result {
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
