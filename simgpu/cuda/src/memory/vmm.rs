//! Virtual memory management. Physical memory lives until its last reference and last mapping are gone.

use simgpu::abi::{In, Out};
use simgpu::{BlockId, GpuId, Residence};

use super::pages::{MAX_BYTES, Pages};
use super::pool::PINNED;
use super::{Kind, Location};
use crate::call::Call;
use crate::costs::PAGE_BYTES;
use crate::driver::Driver;
use crate::handle::PhysicalHandle;
use crate::status::{Result, Status, ensure, valid};

pub const FILE_DESCRIPTOR: u32 = 1;

/// `CUmemAllocationProp`.
#[repr(C)]
pub struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    _windows: usize,
    _flags: u64,
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub struct Access {
    location: Location,
    flags: u32,
}

pub struct Physical {
    /// `None` for host memory.
    pub gpu: Option<GpuId>,
    pub len: u64,
    pub handle_types: u32,
    /// Set once it has been exported or imported.
    pub block: Option<BlockId>,
    references: u32,
    mappings: u32,
}

impl Physical {
    pub fn new(
        gpu: Option<GpuId>,
        len: u64,
        handle_types: u32,
        block: Option<BlockId>,
    ) -> Physical {
        Physical { gpu, len, handle_types, block, references: 1, mappings: 0 }
    }
}

fn in_pages(len: u64) -> Result {
    valid(len > 0 && len.is_multiple_of(PAGE_BYTES))
}

impl Driver {
    /// Physical memory to which the application still has a reference.
    pub fn physical(&mut self, handle: PhysicalHandle) -> Result<&mut Physical> {
        let physical = self.physicals.get_mut(handle)?;
        ensure(physical.references > 0, Status { stale: true, ..Status::INVALID_VALUE })
            .map(|()| physical)
    }

    pub fn unmap_physical(&mut self, handle: PhysicalHandle) -> Result {
        self.physicals.get_mut(handle)?.mappings -= 1;
        self.free_if_unused(handle)
    }

    fn free_if_unused(&mut self, handle: PhysicalHandle) -> Result {
        if let &Physical { references: 0, mappings: 0, gpu, len, block, .. } =
            self.physicals.get(handle)?
        {
            match (gpu, block) {
                (Some(gpu), Some(block)) => self.client.let_go(gpu, block),
                (Some(gpu), None) => self.client.free(gpu, Residence::Fixed, len),
                (None, _) => {}
            }
            self.physicals.remove(handle)?;
        }
        Ok(())
    }

    /// The mappings that exactly cover a range.
    fn mappings(&self, address: u64, len: u64) -> Result<Vec<(u64, PhysicalHandle)>> {
        in_pages(len)?;
        let (mut found, mut covered) = (Vec::new(), 0);
        while covered < len {
            let start = address + covered;
            let Kind::Mapped { physical, .. } = self.kind(start)? else {
                return Err(Status::INVALID_VALUE);
            };
            found.push((start, physical));
            covered += self.regions[&start].len;
        }
        valid(covered == len).map(|()| found)
    }

    fn mapping_at(&self, address: u64) -> Result<(PhysicalHandle, u64)> {
        match self.region_at(address)?.1.kind {
            Kind::Mapped { physical, access } => Ok((physical, access)),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}

pub fn granularity(call: &mut Call, out: Out<u64>, properties: In<Properties>) -> Result {
    properties.get()?.location.gpu(call)?;
    out.set(PAGE_BYTES)
}

/// A wanted address is only a hint, and is ignored.
pub fn reserve(call: &mut Call, out: Out<u64>, len: u64, alignment: u64) -> Result {
    in_pages(len)?;
    valid((alignment == 0 || alignment.is_power_of_two()) && !out.is_null())?;
    let pages = Pages::new(len, alignment.max(PAGE_BYTES))?;
    out.offer(pages.address);
    call.reservations.insert(pages.address, pages);
    Ok(())
}

pub fn unreserve(call: &mut Call, address: u64, len: u64) -> Result {
    valid(
        call.reservations.get(&address).is_some_and(|pages| pages.len == len)
            && !call.overlaps(address, len),
    )?;
    call.reservations.remove(&address);
    Ok(())
}

pub fn create(
    call: &mut Call,
    out: Out<PhysicalHandle>,
    len: u64,
    properties: In<Properties>,
    flags: u64,
) -> Result {
    let Properties { kind, handle_types, location, .. } = properties.get()?;
    in_pages(len)?;
    valid(kind == PINNED && flags == 0 && !out.is_null())?;
    ensure(handle_types & !FILE_DESCRIPTOR == 0, Status::NOT_SUPPORTED)?;
    ensure(len <= MAX_BYTES, Status::OUT_OF_MEMORY)?;
    let gpu = location.gpu(call)?;
    gpu.map_or(Ok(()), |gpu| call.charge(gpu, len))?;
    out.set(call.physicals.add(Physical::new(gpu, len, handle_types, None)))
}

pub fn release(call: &mut Call, handle: PhysicalHandle) -> Result {
    call.physical(handle)?.references -= 1;
    call.free_if_unused(handle)
}

pub fn retain(call: &mut Call, out: Out<PhysicalHandle>, address: u64) -> Result {
    out.require()?;
    let (handle, _) = call.mapping_at(address)?;
    call.physicals.get_mut(handle)?.references += 1;
    out.set(handle)
}

pub fn properties(call: &mut Call, out: Out<Properties>, handle: PhysicalHandle) -> Result {
    let &mut Physical { gpu, handle_types, .. } = call.physical(handle)?;
    out.set(Properties {
        kind: PINNED,
        handle_types,
        location: Location::of(gpu, call)?,
        _windows: 0,
        _flags: 0,
    })
}

pub fn map(
    call: &mut Call,
    address: u64,
    len: u64,
    offset: u64,
    handle: PhysicalHandle,
    flags: u64,
) -> Result {
    in_pages(len)?;
    let reservation = call.reservations.range(..=address).next_back();
    valid(
        reservation.is_some_and(|(_, pages)| pages.contains(address, len))
            && !call.overlaps(address, len),
    )?;
    let physical = call.physical(handle)?;
    valid(address.is_multiple_of(PAGE_BYTES) && offset == 0 && flags == 0 && len <= physical.len)?;
    physical.mappings += 1;
    let gpu = physical.gpu;
    call.add_region(address, len, Kind::Mapped { physical: handle, access: 0 }, gpu, None);
    Ok(())
}

pub fn unmap(call: &mut Call, address: u64, len: u64) -> Result {
    call.mappings(address, len)?.into_iter().try_for_each(|(start, _)| call.free_region(start))
}

/// One set of flags is kept for all devices, and is not enforced.
pub fn set_access(
    call: &mut Call,
    address: u64,
    len: u64,
    list: In<Access>,
    count: usize,
) -> Result {
    valid(count > 0)?;
    for Access { location, flags } in list.first(count)? {
        location.gpu(call)?;
        for (start, physical) in call.mappings(address, len)? {
            call.set_kind(start, Kind::Mapped { physical, access: flags.into() });
        }
    }
    Ok(())
}

pub fn get_access(call: &mut Call, out: Out<u64>, location: In<Location>, address: u64) -> Result {
    location.get()?.gpu(call)?;
    out.set(call.mapping_at(address)?.1)
}
