//! Plain, pitched, managed and host allocations.

use simgpu::Residence;
use simgpu::abi::Out;

use super::Kind;
use super::pages::Pages;
use crate::call::Call;
use crate::costs::ALIGNMENT_BYTES;
use crate::handle::{ContextHandle, StreamHandle};
use crate::status::{Result, Status, ensure, valid};

const HOST_FLAGS: u32 = 7;

impl Call {
    /// The checks that come before any allocation that is not ordered in a stream.
    pub fn begin_allocation<T>(&mut self, out: &Out<T>) -> Result<ContextHandle> {
        let context = self.current()?;
        out.require()?;
        self.forbid_during_capture().map(|()| context)
    }

    /// Frees a region once the work that may use it has ended.
    pub fn free_when_idle(&mut self, address: u64) -> Result {
        self.forbid_during_capture()?;
        if let Some(context) = self.region_at(address)?.1.context {
            self.drain(context)?;
        }
        self.free_region(address)
    }
}

pub fn info(call: &mut Call, free: Out<u64>, total: Out<u64>) -> Result {
    let gpu = call.current_gpu()?;
    free.offer(call.client.free_bytes(gpu));
    total.offer(call.client.config().usable_bytes(gpu));
    Ok(())
}

pub fn plain(call: &mut Call, out: Out<u64>, len: u64) -> Result {
    let context = call.begin_allocation(&out)?;
    out.set(call.allocate(context, len)?)
}

pub fn pitched(
    call: &mut Call,
    out: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    height: u64,
    element: u32,
) -> Result {
    valid(matches!(element, 4 | 8 | 16))?;
    let row = width.checked_next_multiple_of(ALIGNMENT_BYTES).ok_or(Status::OUT_OF_MEMORY)?;
    pitch.set_at(0, row)?;
    plain(call, out, row.saturating_mul(height))
}

pub fn managed(call: &mut Call, out: Out<u64>, len: u64, flags: u32) -> Result {
    let context = call.begin_allocation(&out)?;
    valid(len > 0 && matches!(flags, 1 | 2))?;
    let (gpu, pages) = (call.current_gpu()?, Pages::new(len, 0)?);
    call.client.allocate(gpu, Residence::Managed, len)?;
    out.set(call.add_pages(pages, Kind::Managed, Some(gpu), Some(context)))
}

/// Migration is not modelled, so advice about it has only to be valid.
pub fn advise(call: &mut Call, address: u64, len: u64) -> Result {
    valid(call.region_at(address)?.1.kind == Kind::Managed)?;
    call.check_range(address, len)
}

pub fn prefetch_v1(
    call: &mut Call,
    address: u64,
    len: u64,
    _ordinal: i32,
    stream: StreamHandle,
) -> Result {
    call.target(stream)?;
    advise(call, address, len)
}

pub fn prefetch(
    call: &mut Call,
    address: u64,
    len: u64,
    _location: u64,
    flags: u32,
    stream: StreamHandle,
) -> Result {
    valid(flags == 0)?;
    prefetch_v1(call, address, len, 0, stream)
}

pub fn free(call: &mut Call, address: u64) -> Result {
    if address == 0 {
        return Ok(());
    }
    match call.kind(address)? {
        Kind::Pinned { .. } | Kind::Registered | Kind::Imported { .. } | Kind::Mapped { .. } => {
            Err(Status::INVALID_VALUE)
        }
        _ => call.free_when_idle(address),
    }
}

pub fn host(call: &mut Call, out: Out<u64>, len: u64) -> Result {
    host_with_flags(call, out, len, 0)
}

pub fn host_with_flags(call: &mut Call, out: Out<u64>, len: u64, flags: u32) -> Result {
    let context = call.begin_allocation(&out)?;
    valid(flags & !HOST_FLAGS == 0)?;
    if len == 0 {
        return out.set(0);
    }
    out.set(call.add_pages(Pages::new(len, 0)?, Kind::Pinned { flags }, None, Some(context)))
}

pub fn free_host(call: &mut Call, address: u64) -> Result {
    if address == 0 {
        return Ok(());
    }
    valid(matches!(call.kind(address)?, Kind::Pinned { .. }))?;
    call.free_when_idle(address)
}

pub fn register(call: &mut Call, address: u64, len: u64) -> Result {
    let context = call.current()?;
    valid(address != 0 && len > 0 && address.checked_add(len).is_some())?;
    ensure(!call.overlaps(address, len), Status::HOST_MEMORY_ALREADY_REGISTERED)?;
    call.add_region(address, len, Kind::Registered, None, Some(context));
    Ok(())
}

pub fn unregister(call: &mut Call, address: u64) -> Result {
    ensure(call.kind(address) == Ok(Kind::Registered), Status::HOST_MEMORY_NOT_REGISTERED)?;
    call.free_region(address)
}

pub fn host_device_pointer(call: &mut Call, out: Out<u64>, address: u64, flags: u32) -> Result {
    valid(flags == 0 && call.region_at(address)?.1.gpu.is_none())?;
    out.set(address)
}

pub fn host_flags(call: &mut Call, out: Out<u32>, address: u64) -> Result {
    let Kind::Pinned { flags } = call.region_at(address)?.1.kind else {
        return Err(Status::INVALID_VALUE);
    };
    out.set(flags)
}
