//! Devices: which are visible, in what order, and what they say about themselves.

use simgpu::abi::{Out, Text};
use simgpu::{COMPUTE_CAPABILITY, Config, GpuId, Identity, MULTIPROCESSORS};

use crate::call::Call;
use crate::driver::{Driver, Objects};
use crate::handle::{ContextHandle, PoolHandle};
use crate::memory::pool::Pool;
use crate::status::{Result, Status, ensure, valid};

pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_BLOCK_THREADS: i32 = 1024;
pub const MAX_SHARED_BYTES: i32 = 96 << 10;
pub const MULTIPROCESSOR_THREADS: i32 = 2048;
pub const MULTIPROCESSOR_BLOCKS: i32 = 32;
const LAST_ATTRIBUTE: u32 = 161;

pub struct Device {
    pub gpu: GpuId,
    /// The handle stays the same however often the context is destroyed and made again.
    pub primary: ContextHandle,
    pub primary_retains: u32,
    pub primary_flags: u32,
    pub default_pool: PoolHandle,
    pub current_pool: PoolHandle,
    pub graph_pool: PoolHandle,
}

impl Device {
    pub fn new(gpu: GpuId, objects: &mut Objects) -> Device {
        let default_pool = objects.pools.add(Pool::new(Some(gpu), 0));
        Device {
            gpu,
            primary: objects.contexts.reserve(),
            primary_retains: 0,
            primary_flags: 0,
            default_pool,
            current_pool: default_pool,
            graph_pool: objects.pools.add(Pool::new(Some(gpu), u64::MAX)),
        }
    }
}

/// The GPUs that the environment shows a process, in CUDA's order. A process has one MIG instance at
/// most, and then nothing else.
pub fn visible(
    config: &Config,
    mut all: Vec<GpuId>,
    env: impl Fn(&str) -> Option<String>,
) -> Result<Vec<GpuId>> {
    ensure(!all.is_empty(), Status::NO_DEVICE)?;
    let named = all.clone();
    let is_instance = |gpu: &GpuId| config.instance(*gpu).is_some();
    let alone =
        |gpus: Vec<GpuId>| gpus.iter().copied().find(is_instance).map_or(gpus, |it| vec![it]);
    all = alone(all);
    match env("CUDA_DEVICE_ORDER").as_deref() {
        Some("PCI_BUS_ID") => {}
        // No GPU keeps its NVML index, so that any confusion of the two shows.
        None | Some("" | "FASTEST_FIRST") => all.rotate_left(1),
        Some(_) => return Err(Status::INVALID_DEVICE),
    }
    let Some(list) = env("CUDA_VISIBLE_DEVICES") else { return Ok(all) };
    let find = |entry: &str| {
        if !entry.starts_with("GPU-") && !entry.starts_with("MIG-") {
            return all.get(entry.parse::<usize>().ok()?).copied();
        }
        let mut named =
            named.iter().filter(|gpu| config.identity(**gpu).uuid_text().starts_with(entry));
        named.next().copied().filter(|_| named.next().is_none())
    };
    // The list ends at the first entry that names no GPU.
    let chosen: Vec<_> = list.split(',').map(str::trim).map_while(find).collect();
    ensure(!chosen.is_empty(), Status::NO_DEVICE)?;
    ensure(
        (1..chosen.len()).all(|at| !chosen[..at].contains(&chosen[at])),
        Status::INVALID_DEVICE,
    )?;
    Ok(alone(chosen))
}

impl Driver {
    pub fn device(&mut self, ordinal: i32) -> Result<&mut Device> {
        usize::try_from(ordinal)
            .ok()
            .and_then(|index| self.devices.get_mut(index))
            .ok_or(Status::INVALID_DEVICE)
    }

    pub fn ordinal(&self, gpu: GpuId) -> Result<i32> {
        let index = self.devices.iter().position(|device| device.gpu == gpu);
        index.map(|index| index as i32).ok_or(Status::INVALID_DEVICE)
    }

    pub fn device_of(&mut self, gpu: GpuId) -> Result<&mut Device> {
        self.device(self.ordinal(gpu)?)
    }

    fn identity(&mut self, ordinal: i32) -> Result<Identity> {
        let gpu = self.device(ordinal)?.gpu;
        Ok(self.client.config().identity(gpu))
    }
}

pub fn get(call: &mut Call, out: Out<i32>, ordinal: i32) -> Result {
    call.device(ordinal)?;
    out.set(ordinal)
}

pub fn count(call: &mut Call, out: Out<i32>) -> Result {
    out.set(call.devices.len() as i32)
}

fn write_text(out: Out<u8>, capacity: i32, text: &str) -> Result {
    valid(capacity > 0)?;
    Ok(out.set_text(text, capacity as usize)?)
}

pub fn name(call: &mut Call, out: Out<u8>, capacity: i32, ordinal: i32) -> Result {
    let gpu = call.device(ordinal)?.gpu;
    write_text(out, capacity, &call.client.config().name(gpu))
}

/// The first version does not know of MIG.
pub fn card_uuid(call: &mut Call, out: Out<[u8; 16]>, ordinal: i32) -> Result {
    let gpu = call.device(ordinal)?.gpu;
    out.set(Identity::of(call.client.config().card(gpu)).uuid)
}

pub fn uuid(call: &mut Call, out: Out<[u8; 16]>, ordinal: i32) -> Result {
    out.set(call.identity(ordinal)?.uuid)
}

pub fn pci_address(call: &mut Call, out: Out<u8>, capacity: i32, ordinal: i32) -> Result {
    write_text(out, capacity, &call.identity(ordinal)?.pci_text(4))
}

pub fn by_pci_address(call: &mut Call, out: Out<i32>, address: Text) -> Result {
    let address = address.text()?;
    let index = call
        .devices
        .iter()
        .position(|device| call.client.config().identity(device.gpu).is_at(&address));
    out.set(index.ok_or(Status::INVALID_DEVICE)? as i32)
}

pub fn total_memory(call: &mut Call, out: Out<u64>, ordinal: i32) -> Result {
    let gpu = call.device(ordinal)?.gpu;
    out.set(call.client.config().usable_bytes(gpu))
}

pub fn capability(call: &mut Call, major: Out<i32>, minor: Out<i32>, ordinal: i32) -> Result {
    call.device(ordinal)?;
    major.set(COMPUTE_CAPABILITY.0).and(minor.set(COMPUTE_CAPABILITY.1))
}

pub fn can_access_peer(call: &mut Call, out: Out<i32>, ordinal: i32, peer: i32) -> Result {
    call.device(ordinal)?;
    call.device(peer)?;
    out.set(i32::from(ordinal != peer))
}

pub fn attribute(call: &mut Call, out: Out<i32>, attribute: u32, ordinal: i32) -> Result {
    let identity = call.identity(ordinal)?;
    valid((1..=LAST_ATTRIBUTE).contains(&attribute))?;
    out.set(match attribute {
        1 => MAX_BLOCK_THREADS,
        2..=4 => MAX_BLOCK[attribute as usize - 2] as i32,
        5..=7 => MAX_GRID[attribute as usize - 5] as i32,
        8 => 48 << 10,           // shared memory in a block, unless it opts in
        9 | 12 | 82 => 64 << 10, // constant memory; registers in a block and in a multiprocessor
        10 => 32,                // warp size
        11 => i32::MAX,          // pitch
        13 => 1_500_000,         // clock, kHz
        14 | 30 => 512,          // texture and surface alignment
        16 => MULTIPROCESSORS,
        21..=29 | 42 | 43 | 45..=49 | 52..=74 | 77 => 16384, // texture and surface sizes
        33 => identity.pci_bus as i32,
        36 => 800_000, // memory clock, kHz
        37 => 4096,    // memory bus, bits
        38 => 6 << 20, // L2 cache
        39 => MULTIPROCESSOR_THREADS,
        40 => 3,  // copy engines
        51 => 32, // texture pitch alignment
        75 => COMPUTE_CAPABILITY.0,
        76 => COMPUTE_CAPABILITY.1,
        81 | 97 => MAX_SHARED_BYTES,
        87 => 2, // single to double precision
        106 => MULTIPROCESSOR_BLOCKS,
        131 => -1, // its own NUMA node: none
        // Overlapping copies, mapped host memory, concurrent kernels, unified addresses, priorities, L1 caches.
        15 | 19 | 31 | 41 | 78..=80 => 1,
        // Managed memory, preemption, registered host memory, cooperative launches.
        83 | 89..=91 | 95 | 99 => 1,
        // Virtual memory and its descriptors, pools, stream memory operations, and the same on the host.
        102 | 103 | 115 | 122 | 123 | 141 | 142 | 144 | 145 => 1,
        _ => 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(order: Option<&str>, list: Option<&str>) -> Result<Vec<u32>> {
        let env =
            |name: &str| if name == "CUDA_DEVICE_ORDER" { order } else { list }.map(String::from);
        Ok(visible(&Config { gpus: 3, ..Config::default() }, [0, 1, 2].map(GpuId).into(), env)?
            .iter()
            .map(|gpu| gpu.0)
            .collect())
    }

    #[test]
    fn only_pci_order_is_nvmls() {
        assert_eq!(order(None, None), Ok(vec![1, 2, 0]));
        assert_eq!(order(Some("PCI_BUS_ID"), None), Ok(vec![0, 1, 2]));
    }

    #[test]
    fn the_visible_list_takes_indices_and_prefixes_up_to_the_first_bad_entry() {
        let uuid = Identity::of(GpuId(2)).uuid_text();
        assert_eq!(order(None, Some("2,0")), Ok(vec![0, 1]));
        assert_eq!(order(None, Some(&format!("{},0", &uuid[..8]))), Ok(vec![2, 1]));
        assert_eq!(order(None, Some("1,-1,0")), Ok(vec![2]));
        assert_eq!(order(None, Some("0,0")), Err(Status::INVALID_DEVICE));
        for none in ["", "3", "GPU-", "abc"] {
            assert_eq!(order(None, Some(none)), Err(Status::NO_DEVICE));
        }
    }
}
