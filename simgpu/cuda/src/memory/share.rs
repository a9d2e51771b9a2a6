//! Memory that crosses processes: IPC handles, and VMM handles as descriptors.
//!
//! Its charge and its lifetime are shared. Its contents are not.

use std::fs::File;
use std::io::Write;
use std::os::fd::{FromRawFd, IntoRawFd};

use simgpu::abi::{Arg, Out};
use simgpu::{BlockId, GpuId};

use super::pages::Pages;
use super::vmm::{FILE_DESCRIPTOR, Physical};
use super::{Kind, whole_pages};
use crate::call::Call;
use crate::handle::PhysicalHandle;
use crate::status::{Result, Status, ensure, valid};

const MAGIC: u64 = u64::from_le_bytes(*b"simshare");

/// The 64 bytes of a `CUipcMemHandle`, which are also the contents of an exported descriptor.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Voucher([u64; 8]);

impl Arg<Voucher> for Voucher {
    unsafe fn from_raw(raw: Voucher) -> Voucher {
        raw
    }
}

impl Voucher {
    fn new(gpu: GpuId, block: BlockId, len: u64) -> Voucher {
        Voucher([MAGIC, gpu.0.into(), block.0, len, 0, 0, 0, 0])
    }

    fn redeem(self, call: &Call) -> Result<(GpuId, BlockId, u64)> {
        let Voucher([MAGIC, gpu, block, len, ..]) = self else { return Err(Status::INVALID_VALUE) };
        valid(len <= call.client.config().memory_bytes)?;
        call.ordinal(GpuId(gpu as u32))?;
        Ok((GpuId(gpu as u32), BlockId(block), len))
    }
}

pub fn ipc_export(call: &mut Call, out: Out<Voucher>, address: u64) -> Result {
    let (start, region) = call.region_at(address)?;
    let (gpu, len) = (region.gpu.ok_or(Status::INVALID_VALUE)?, region.len);
    call.unpack(start)?;
    let block = match call.kind(start)? {
        Kind::Exported(block) => block,
        Kind::Large => call.client.share(gpu, whole_pages(len))?,
        _ => return Err(Status::INVALID_VALUE),
    };
    call.set_kind(start, Kind::Exported(block));
    out.set(Voucher::new(gpu, block, len))
}

pub fn ipc_open(call: &mut Call, out: Out<u64>, voucher: Voucher) -> Result {
    let context = call.begin_allocation(&out)?;
    let (gpu, block, len) = voucher.redeem(call)?;
    let known = call.regions.iter().find_map(|(address, region)| match region.kind {
        Kind::Exported(own) if own == block => Some(Err(Status::INVALID_CONTEXT)),
        Kind::Imported { block: open, opens } if open == block => Some(Ok((*address, opens))),
        _ => None,
    });
    if let Some((address, opens)) = known.transpose()? {
        call.set_kind(address, Kind::Imported { block, opens: opens + 1 });
        return out.set(address);
    }
    ensure(call.client.is_held(block), Status::INVALID_HANDLE)?;
    let pages = Pages::new(len, 0)?;
    call.client.hold(gpu, block, whole_pages(len))?;
    out.set(call.add_pages(pages, Kind::Imported { block, opens: 1 }, Some(gpu), Some(context)))
}

pub fn ipc_close(call: &mut Call, address: u64) -> Result {
    let Kind::Imported { block, opens } = call.kind(address)? else {
        return Err(Status::INVALID_VALUE);
    };
    call.set_kind(address, Kind::Imported { block, opens: opens - 1 });
    if opens == 1 { call.free_region(address) } else { Ok(()) }
}

pub fn export(
    call: &mut Call,
    out: Out<i32>,
    handle: PhysicalHandle,
    handle_type: u32,
    flags: u64,
) -> Result {
    let &mut Physical { gpu, len, handle_types, block, .. } = call.physical(handle)?;
    valid(
        handle_type == FILE_DESCRIPTOR
            && handle_types == FILE_DESCRIPTOR
            && flags == 0
            && !out.is_null(),
    )?;
    let gpu = gpu.ok_or(Status::NOT_SUPPORTED)?;
    let block = block.map_or_else(|| call.client.share(gpu, len), Ok)?;
    call.physical(handle)?.block = Some(block);

    // SAFETY: the name is a C string, and the call touches no other memory. It is a raw call because
    // glibc has had a function for it only since 2.27.
    let descriptor = unsafe {
        libc::syscall(libc::SYS_memfd_create, c"simgpu-memory".as_ptr(), libc::MFD_CLOEXEC)
    } as libc::c_int;
    ensure(descriptor >= 0, Status::OPERATING_SYSTEM)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    let bytes = Voucher::new(gpu, block, len).0.map(u64::to_ne_bytes);
    file.write_all(bytes.as_flattened()).map_err(|_| Status::OPERATING_SYSTEM)?;
    out.set(file.into_raw_fd())
}

pub fn import(
    call: &mut Call,
    out: Out<PhysicalHandle>,
    descriptor: i32,
    handle_type: u32,
) -> Result {
    valid(handle_type == FILE_DESCRIPTOR && !out.is_null())?;
    let mut voucher = Voucher::default();
    // SAFETY: the call writes at most the voucher's size into it, and any bytes are a valid voucher.
    let read =
        unsafe { libc::pread(descriptor, (&raw mut voucher).cast(), size_of::<Voucher>(), 0) };
    valid(read == size_of::<Voucher>() as isize)?;
    let (gpu, block, len) = voucher.redeem(call)?;
    call.client.hold(gpu, block, len)?;
    out.set(call.physicals.add(Physical::new(Some(gpu), len, FILE_DESCRIPTOR, Some(block))))
}
