//! Stream-ordered allocation. A pool takes memory in chunks, and keeps what is freed until it is trimmed.

use simgpu::abi::{In, Out};
use simgpu::{GpuId, Residence};

use super::pages::Pages;
use super::{Kind, Location};
use crate::call::Call;
use crate::costs::{ALIGNMENT_BYTES, POOL_CHUNK_BYTES};
use crate::driver::Driver;
use crate::handle::{PoolHandle, StreamHandle};
use crate::status::{Result, Status, ensure, valid};
use crate::stream::Command;

pub const PINNED: u32 = 1;

/// The start of `CUmemPoolProps`.
#[repr(C)]
pub struct Properties {
    pub kind: u32,
    _handle_types: u32,
    pub location: Location,
    _security: usize,
    max_bytes: u64,
}

impl Properties {
    /// Those of a device's own pools.
    pub fn plain(location: Location) -> Properties {
        Properties { kind: PINNED, _handle_types: 0, location, _security: 0, max_bytes: 0 }
    }
}

/// A figure with its high-water mark.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    pub now: u64,
    pub high: u64,
}

impl Gauge {
    fn set(&mut self, now: u64) {
        *self = Gauge { now, high: self.high.max(now) };
    }

    /// A mark can only be set to zero, which restarts it.
    pub fn restart(&mut self, value: In<u64>) -> Result {
        valid(value.get()? == 0).map(|()| self.high = self.now)
    }
}

pub struct Pool {
    /// `None` for a pool of host memory.
    gpu: Option<GpuId>,
    pub reserved: Gauge,
    pub used: Gauge,
    /// What it keeps at a synchronisation.
    threshold: u64,
    max_bytes: u64,
    /// The three reuse policies. They are only stored: freed memory is always reusable at once.
    reuse: [i32; 3],
    /// Its handle is dead, and it goes when its last allocation does.
    destroyed: bool,
}

impl Pool {
    pub fn new(gpu: Option<GpuId>, threshold: u64) -> Pool {
        let (reserved, used) = Default::default();
        Pool {
            gpu,
            reserved,
            used,
            threshold,
            max_bytes: u64::MAX,
            reuse: [1; 3],
            destroyed: false,
        }
    }

    fn needed(&self, keep: u64) -> u64 {
        keep.min(self.reserved.now).max(self.used.now).next_multiple_of(POOL_CHUNK_BYTES)
    }
}

impl Driver {
    fn pool(&mut self, handle: PoolHandle) -> Result<&mut Pool> {
        let pool = self.pools.get_mut(handle)?;
        ensure(!pool.destroyed, Status { stale: true, ..Status::INVALID_VALUE }).map(|()| pool)
    }

    /// Grows a pool until it has this much to spare.
    pub fn reserve_in_pool(&mut self, handle: PoolHandle, len: u64) -> Result {
        let pool = self.pools.get(handle)?;
        let (gpu, wanted) = (pool.gpu, (pool.used.now + len).next_multiple_of(POOL_CHUNK_BYTES));
        if wanted <= pool.reserved.now {
            return Ok(());
        }
        ensure(wanted <= pool.max_bytes, Status::OUT_OF_MEMORY)?;
        // Charging may trim every pool, so this one first gives up what it would lose.
        self.trim_pool(handle, 0)?;
        let growth = wanted - self.pools.get(handle)?.reserved.now;
        gpu.map_or(Ok(()), |gpu| self.charge(gpu, growth))?;
        self.pools.get_mut(handle)?.reserved.set(wanted);
        Ok(())
    }

    pub fn take_from_pool(&mut self, handle: PoolHandle, len: u64) -> Result {
        let len = len.next_multiple_of(ALIGNMENT_BYTES);
        self.reserve_in_pool(handle, len)?;
        let used = &mut self.pools.get_mut(handle)?.used;
        used.set(used.now + len);
        Ok(())
    }

    pub fn return_to_pool(&mut self, handle: PoolHandle, len: u64) -> Result {
        let pool = self.pools.get_mut(handle)?;
        pool.used.now -= len.next_multiple_of(ALIGNMENT_BYTES);
        if pool.destroyed && pool.used.now == 0 {
            self.trim_pool(handle, 0)?;
            self.pools.remove(handle)?;
        }
        Ok(())
    }

    pub fn trim_pool(&mut self, handle: PoolHandle, keep: u64) -> Result {
        let pool = self.objects.pools.get_mut(handle)?;
        let spare = pool.reserved.now - pool.needed(keep);
        pool.reserved.now -= spare;
        if let (Some(gpu), 1..) = (pool.gpu, spare) {
            self.client.free(gpu, Residence::Fixed, spare);
        }
        Ok(())
    }

    pub fn trim_pools_to_threshold(&mut self) {
        for handle in self.pools.find_all(|pool| pool.needed(pool.threshold) < pool.reserved.now) {
            let threshold = self.pools.get(handle).map_or(0, |pool| pool.threshold);
            self.trim_pool(handle, threshold).ok();
        }
    }

    pub fn trim_pools_on(&mut self, gpu: GpuId) {
        for handle in self.pools.find_all(|pool| pool.gpu == Some(gpu)) {
            self.trim_pool(handle, 0).ok();
        }
    }
}

pub fn allocate(call: &mut Call, out: Out<u64>, len: u64, stream: StreamHandle) -> Result {
    let gpu = call.target(stream)?.queue.gpu;
    let pool = call.device_of(gpu)?.current_pool;
    allocate_from(call, out, len, pool, stream)
}

pub fn allocate_from(
    call: &mut Call,
    out: Out<u64>,
    len: u64,
    pool: PoolHandle,
    stream: StreamHandle,
) -> Result {
    let (target, gpu) = (call.target(stream)?, call.pool(pool)?.gpu);
    out.set_at(0, 0)?;
    if len == 0 {
        return Ok(());
    }
    if call.is_capturing(target)? {
        let address = call.reserve_graph_memory(gpu, len)?;
        return call.capture(target, Command::Allocate(address)).and(out.set(address));
    }
    let pages = Pages::new(len, 0)?;
    call.take_from_pool(pool, len)?;
    out.set(call.add_pages(pages, Kind::Pooled(pool), gpu, None))
}

pub fn free(call: &mut Call, address: u64, stream: StreamHandle) -> Result {
    let target = call.target(stream)?;
    if address == 0 {
        return Ok(());
    }
    match call.kind(address)? {
        Kind::Graph { .. } => {}
        Kind::Pooled(_) | Kind::Small | Kind::Large | Kind::Exported(_) => {
            valid(!call.is_capturing(target)?)?
        }
        _ => return Err(Status::INVALID_VALUE),
    }
    call.issue(target, Command::Free(address))
}

pub fn create(call: &mut Call, out: Out<PoolHandle>, properties: In<Properties>) -> Result {
    let Properties { kind, location, max_bytes, .. } = properties.get()?;
    valid(kind == PINNED && !out.is_null())?;
    let max_bytes = max_bytes.checked_next_multiple_of(POOL_CHUNK_BYTES).filter(|bytes| *bytes > 0);
    let pool =
        Pool { max_bytes: max_bytes.unwrap_or(u64::MAX), ..Pool::new(location.gpu(call)?, 0) };
    out.set(call.pools.add(pool))
}

pub fn destroy(call: &mut Call, pool: PoolHandle) -> Result {
    valid(call.devices.iter().all(|device| device.default_pool != pool))?;
    call.pool(pool)?.destroyed = true;
    for device in call.devices.iter_mut().filter(|device| device.current_pool == pool) {
        device.current_pool = device.default_pool;
    }
    call.return_to_pool(pool, 0)
}

pub fn trim(call: &mut Call, pool: PoolHandle, keep: u64) -> Result {
    call.pool(pool)?;
    call.trim_pool(pool, keep)
}

pub fn get_attribute(call: &mut Call, pool: PoolHandle, attribute: u32, out: Out<u64>) -> Result {
    let pool = call.pool(pool)?;
    match attribute {
        1..=3 => out.cast().set(pool.reuse[attribute as usize - 1]),
        4 => out.set(pool.threshold),
        5 => out.set(pool.reserved.now),
        6 => out.set(pool.reserved.high),
        7 => out.set(pool.used.now),
        8 => out.set(pool.used.high),
        _ => Err(Status::INVALID_VALUE),
    }
}

pub fn set_attribute(call: &mut Call, pool: PoolHandle, attribute: u32, value: In<u64>) -> Result {
    let pool = call.pool(pool)?;
    match attribute {
        1..=3 => pool.reuse[attribute as usize - 1] = value.cast().get()?,
        4 => pool.threshold = value.get()?,
        6 => pool.reserved.restart(value)?,
        8 => pool.used.restart(value)?,
        _ => return Err(Status::INVALID_VALUE),
    }
    Ok(())
}

pub fn get_default(call: &mut Call, out: Out<PoolHandle>, ordinal: i32) -> Result {
    out.set(call.device(ordinal)?.default_pool)
}

pub fn get_current(call: &mut Call, out: Out<PoolHandle>, ordinal: i32) -> Result {
    out.set(call.device(ordinal)?.current_pool)
}

pub fn set_current(call: &mut Call, ordinal: i32, pool: PoolHandle) -> Result {
    let gpu = call.device(ordinal)?.gpu;
    valid(call.pool(pool)?.gpu == Some(gpu))?;
    call.device(ordinal).map(|device| device.current_pool = pool)
}
