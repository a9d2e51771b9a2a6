//! Allocations that have one owner and go with their context: linear, managed, pitched and arrays.

use std::ffi::c_uint;

use gpool_meter::volume;
use rustc_hash::FxHashMap;

use super::account::Use;
use super::graphs;
use crate::abi::{
    Array, Array2D, Array3D, Context, DevicePtr, OUT_OF_MEMORY, Ptr, SUCCESS, Status,
};
use crate::interpose::Call;
use crate::process::{self, Gpu, Process};
use crate::{driver, lock};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Address(DevicePtr),
    Array(Array),
}

#[derive(Clone, Copy)]
pub struct Allocation {
    gpu: &'static Gpu,
    context: Context,
    bytes: u64,
    used_for: Use,
}

pub type Allocations = FxHashMap<Key, Allocation>;

pub fn allocate(call: &Call<'_>, out: Ptr<DevicePtr>, bytes: usize) -> Status {
    charge(call, bytes as u64, Use::Listed, || out.get().map(Key::Address))
}

pub fn allocate_managed(call: &Call<'_>, out: Ptr<DevicePtr>, bytes: usize) -> Status {
    charge(call, bytes as u64, Use::Unlisted, || out.get().map(Key::Address))
}

/// The driver chooses the pitch, so the padding is known, and charged, only afterwards.
pub fn allocate_pitched(
    call: &Call<'_>,
    out: Ptr<DevicePtr>,
    pitch: Ptr<usize>,
    width: usize,
    height: usize,
) -> Status {
    let least = volume([width, height, 1]);
    let status = charge(call, least, Use::Listed, || out.get().map(Key::Address));
    let made = || Some((out.get()?, volume([pitch.get()?, height, 1]), process::current()?.1));
    let Some((address, bytes, gpu)) = (status == SUCCESS).then(made).flatten() else {
        return status;
    };

    let Some(mut padding) = gpu.reserve(bytes.saturating_sub(least), Use::Listed) else {
        refund(Key::Address(address), || driver::cuMemFree_v2(address));
        out.set(0);
        return OUT_OF_MEMORY;
    };
    if let Some(allocation) = lock(&process::get().books.plain).get_mut(&Key::Address(address)) {
        allocation.bytes = bytes.max(least);
        padding.keep();
    }
    status
}

pub fn create_array(
    call: &Call<'_>,
    out: Ptr<Array>,
    shape: Option<Array3D>,
    levels: c_uint,
) -> Status {
    let bytes = shape.map_or(0, |shape| array_bytes(shape, levels));
    charge(call, bytes, Use::Listed, || out.get().map(Key::Array))
}

/// An address that is not in these books is a pool's, a graph's or a mistake, and is passed on.
pub fn free(call: &Call<'_>, address: DevicePtr) -> Status {
    let status = refund(Key::Address(address), || call.run());
    if status == SUCCESS {
        graphs::freed(address);
    }
    status
}

pub fn destroy_array(call: &Call<'_>, array: Array) -> Status {
    refund(Key::Array(array), || call.run())
}

pub fn release_context(process: &Process, context: Context) {
    let gone: Vec<_> = lock(&process.books.plain)
        .extract_if(|_, allocation| allocation.context == context)
        .collect();
    for (_, allocation) in gone {
        allocation.gpu.change(allocation.used_for).adjust(allocation.bytes, 0);
    }
}

fn charge(call: &Call<'_>, bytes: u64, used_for: Use, key: impl FnOnce() -> Option<Key>) -> Status {
    // With no context or no size the driver has its own answer.
    let Some((context, gpu)) = process::current().filter(|_| bytes > 0) else { return call.run() };
    let Some(mut reservation) = gpu.reserve(bytes, used_for) else { return OUT_OF_MEMORY };
    let status = call.run();
    if let Some(key) = (status == SUCCESS).then(key).flatten() {
        let stale = lock(&process::get().books.plain)
            .insert(key, Allocation { gpu, context, bytes, used_for });
        reservation.keep();
        // The driver has reused the key, so what had it was freed by a way that the shim did not see.
        stale.iter().for_each(|old| old.gpu.change(old.used_for).adjust(old.bytes, 0));
    }
    gpu.answered(status, bytes)
}

fn refund(key: Key, free: impl FnOnce() -> Status) -> Status {
    let books = &process::get().books.plain;
    // Taken out first: once the driver has freed it, another thread can be given the same key.
    let Some(allocation) = lock(books).remove(&key) else { return free() };
    let change = allocation.gpu.change(allocation.used_for);
    let status = free();
    if status == SUCCESS {
        change.adjust(allocation.bytes, 0);
    } else {
        lock(books).insert(key, allocation);
    }
    status
}

impl From<Array2D> for Array3D {
    fn from(flat: Array2D) -> Self {
        Self {
            extent: [flat.width, flat.height, 0],
            format: flat.format,
            channels: flat.channels,
            flags: 0,
        }
    }
}

/// The least that an array can take. Its layout is the driver's secret, and NVML shows the rest.
fn array_bytes(shape: Array3D, levels: c_uint) -> u64 {
    const LAYERED_OR_CUBE: c_uint = 0x01 | 0x04;
    const MAPPED_LATER: c_uint = 0x40 | 0x80;
    if shape.flags & MAPPED_LATER != 0 || shape.extent.first() == Some(&0) {
        return 0;
    }
    let channels = u64::from(shape.channels.min(4));
    let bits = match shape.format {
        0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => 8 * channels,
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 16 * channels,
        0x03 | 0x0a | 0x20 => 32 * channels,
        // Compressed and video formats take this much, or more.
        _ => 4,
    };
    let [width, height, depth] = shape.extent;
    let level = |level: u32| {
        let depth = if shape.flags & LAYERED_OR_CUBE != 0 { depth } else { depth >> level };
        volume([width >> level, height >> level, depth].map(|side| side.max(1)))
            .saturating_mul(bits)
            / 8
    };
    let most_levels = usize::BITS - width.max(height).max(depth).leading_zeros();
    (0..levels.clamp(1, most_levels)).map(level).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_are_sized_by_shape_format_and_levels() {
        let floats = |extent, flags| Array3D { extent, format: 0x20, channels: 2, flags };
        assert_eq!(array_bytes(floats([100, 0, 0], 0), 1), 800);
        assert_eq!(array_bytes(floats([4, 4, 4], 0), 99), 8 * (64 + 8 + 1));
        assert_eq!(array_bytes(floats([4, 4, 6], 0x01), 2), 8 * 6 * (16 + 4));
        assert_eq!(array_bytes(floats([4, 4, 4], 0x40), 1), 0);
        assert_eq!(array_bytes(floats([0, 0, 0], 0), 1), 0);
        assert!(array_bytes(floats([usize::MAX; 3], 0), 3) > 1 << 60);
    }
}
