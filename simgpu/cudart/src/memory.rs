//! The calls on memory that differ from the driver's.

use simgpu::abi::Out;

use crate::device::primary_context;
use crate::driver::{NULL, call};
use crate::status::Result;

/// The start of `cudaPointerAttributes`.
#[repr(C)]
#[derive(Default)]
pub struct PointerAttributes {
    kind: u32,
    device: i32,
    device_address: usize,
    host_address: usize,
}

/// Unlike the driver, the runtime accepts a request for nothing.
pub fn allocate(out: Out<usize>, len: usize) -> Result {
    if len == 0 { out.set(NULL) } else { call!(cuMemAlloc(out, len)) }
}

/// Programs free a null pointer to make the runtime create its context.
pub fn free(address: usize) -> Result {
    if address == NULL { Ok(()) } else { call!(cuMemFree(address)) }
}

pub fn copy_to_peer(
    to: usize,
    to_device: i32,
    from: usize,
    from_device: i32,
    len: usize,
    stream: usize,
) -> Result {
    let (to_context, from_context) = (primary_context(to_device)?, primary_context(from_device)?);
    call!(cuMemcpyPeerAsync(to, to_context, from, from_context, len, stream))
}

pub fn pointer_attributes(out: Out<PointerAttributes>, address: usize) -> Result {
    /// The `CUpointer_attribute` for each field, and then the one that says whether memory is managed.
    const WANTED: [u32; 5] = [2, 9, 3, 4, 8];
    const MANAGED: u32 = 3;
    let (mut facts, mut managed) = (PointerAttributes::default(), 0u32);
    let places: [*mut (); 5] = [
        (&raw mut facts.kind).cast(),
        (&raw mut facts.device).cast(),
        (&raw mut facts.device_address).cast(),
        (&raw mut facts.host_address).cast(),
        (&raw mut managed).cast(),
    ];
    call!(cuPointerGetAttributes(WANTED.len() as u32, WANTED.as_ptr(), places.as_ptr(), address))?;
    out.set(PointerAttributes { kind: if managed == 0 { facts.kind } else { MANAGED }, ..facts })
}
