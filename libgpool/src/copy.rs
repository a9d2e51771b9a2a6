//! Copies. One within a GPU takes that GPU's time, and is gated as a kernel is. One to or from the
//! host or another GPU overlaps with kernels, and gating it would only spoil the job's prefetching.

use std::ffi::c_uint;

use gpool_meter::{Kind, volume};

use crate::abi::{BatchCopy, Copy2D, Copy3D, DevicePtr, Operand, Ptr, Status, Stream};
use crate::interpose::Call;
use crate::{driver, gate, waits};

#[derive(Clone, Copy, Default)]
enum End {
    #[default]
    Host,
    /// Arrays are taken to be on the GPU that the copy is given to.
    Array,
    Address(DevicePtr),
}

#[derive(Clone, Copy, Default)]
pub struct Transfer {
    ends: [End; 2],
    pub bytes: u64,
}

impl Transfer {
    pub fn linear(to: DevicePtr, from: DevicePtr, bytes: usize) -> Self {
        Self { ends: [to, from].map(End::Address), bytes: bytes as u64 }
    }

    /// Between an array and an address, or another array.
    pub fn with_array(other: Option<DevicePtr>, bytes: usize) -> Self {
        Self { ends: [End::Array, other.map_or(End::Array, End::Address)], bytes: bytes as u64 }
    }

    pub fn of<T: Copy + Into<Self>>(description: Ptr<T>) -> Self {
        description.get().map(T::into).unwrap_or_default()
    }

    pub fn list(
        to: Ptr<DevicePtr>,
        from: Ptr<DevicePtr>,
        sizes: Ptr<usize>,
        count: usize,
    ) -> impl Iterator<Item = Self> {
        let entries = to.elements(count).zip(from.elements(count)).zip(sizes.elements(count));
        entries.filter_map(|((to, from), size)| {
            Some(Self::linear(to.get()?, from.get()?, size.get()?))
        })
    }

    pub fn is_within_a_gpu(&self) -> bool {
        match self.ends {
            [End::Host, _] | [_, End::Host] => false,
            [End::Array, End::Array] => true,
            [End::Array, End::Address(at)] | [End::Address(at), End::Array] => {
                driver::device_of(at).is_some()
            }
            [End::Address(to), End::Address(from)] => {
                driver::device_of(to).is_some_and(|device| driver::device_of(from) == Some(device))
            }
        }
    }
}

/// A copy that has no stream argument.
pub fn blocking(call: &Call<'_>, transfer: Transfer) -> Status {
    match transfer.is_within_a_gpu() {
        true => gate::launch(call, Stream::DEFAULT, Kind::copy(transfer.bytes)),
        false => waits::transfer(call),
    }
}

pub fn queued(
    call: &Call<'_>,
    stream: Stream,
    transfers: impl IntoIterator<Item = Transfer>,
) -> Status {
    let within = transfers.into_iter().filter(Transfer::is_within_a_gpu);
    match within.map(|transfer| transfer.bytes).reduce(u64::saturating_add) {
        Some(bytes) => gate::launch(call, stream, Kind::copy(bytes)),
        None => waits::stall(call, stream),
    }
}

/// One end, by its `CUmemorytype`.
fn end(kind: c_uint, address: DevicePtr) -> End {
    const DEVICE: c_uint = 2;
    const ARRAY: c_uint = 3;
    const UNIFIED: c_uint = 4;
    match kind {
        DEVICE | UNIFIED => End::Address(address),
        ARRAY => End::Array,
        _ => End::Host,
    }
}

impl From<Copy2D> for Transfer {
    fn from(copy: Copy2D) -> Self {
        let ends = [copy.to, copy.from].map(|side| end(side.kind, side.device));
        Self { ends, bytes: volume([copy.width, copy.height, 1]) }
    }
}

impl From<Copy3D> for Transfer {
    fn from(copy: Copy3D) -> Self {
        let ends = [copy.to, copy.from].map(|side| end(side.kind, side.device));
        Self { ends, bytes: volume(copy.extent) }
    }
}

impl From<BatchCopy> for Transfer {
    fn from(copy: BatchCopy) -> Self {
        const POINTER: c_uint = 1;
        let end = |side: Operand| {
            if side.kind == POINTER { End::Address(side.address) } else { End::Array }
        };
        Self { ends: [copy.to, copy.from].map(end), bytes: volume(copy.extent) }
    }
}
