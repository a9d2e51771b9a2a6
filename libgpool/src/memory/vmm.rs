//! Physical memory from `cuMemCreate`. It lasts until its last handle is released and its last mapping
//! is gone. Memory imported from another process is that process's, and is not charged again.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::account::Use;
use crate::abi::{DevicePtr, OUT_OF_MEMORY, Physical, Placement, Ptr, SUCCESS, Status};
use crate::interpose::Call;
use crate::lock;
use crate::process::{self, Gpu};

struct Memory {
    gpu: &'static Gpu,
    bytes: u64,
    references: u32,
}

/// Memory is known by a number of the shim's own, because the driver may reuse the value of a
/// released handle while the memory is still mapped.
#[derive(Default)]
pub struct Handles {
    memories: FxHashMap<u64, Memory>,
    last_number: u64,
    handles: FxHashMap<Physical, u64>,
    mappings: BTreeMap<DevicePtr, u64>,
}

pub fn create(
    call: &Call<'_>,
    out: Ptr<Physical>,
    bytes: usize,
    placement: Ptr<Placement>,
) -> Status {
    let (process, bytes) = (process::get(), bytes as u64);
    let gpu = placement.get().and_then(Placement::device).and_then(|device| process.join(device));
    let reservation = gpu.filter(|_| bytes > 0).map(|gpu| gpu.reserve(bytes, Use::Listed));
    if matches!(reservation, Some(None)) {
        return OUT_OF_MEMORY;
    }
    let status = call.run();
    if let Some(handle) = (status == SUCCESS).then(|| out.get()).flatten() {
        let mut books = lock(&process.books.vmm);
        books.last_number += 1;
        let number = books.last_number;
        books.handles.insert(handle, number);
        if let Some((gpu, mut reservation)) = gpu.zip(reservation.flatten()) {
            books.memories.insert(number, Memory { gpu, bytes, references: 1 });
            reservation.keep();
        }
    }
    gpu.map_or(status, |gpu| gpu.answered(status, bytes))
}

pub fn retain(call: &Call<'_>, out: Ptr<Physical>, address: DevicePtr) -> Status {
    let status = call.run();
    if let Some(handle) = (status == SUCCESS).then(|| out.get()).flatten() {
        let mut books = lock(&process::get().books.vmm);
        if let Some((_, &number)) = books.mappings.range(..=address).next_back() {
            books.handles.insert(handle, number);
            books.refer(number);
        }
    }
    status
}

pub fn map(call: &Call<'_>, address: DevicePtr, handle: Physical) -> Status {
    let status = call.run();
    if status == SUCCESS {
        let mut books = lock(&process::get().books.vmm);
        // No memory has the number 0, which stands for any that was imported.
        let number = books.handles.get(&handle).copied().unwrap_or(0);
        books.mappings.insert(address, number);
        books.refer(number);
    }
    status
}

/// An import may be given the value of a handle that has been released.
pub fn import(call: &Call<'_>, out: Ptr<Physical>) -> Status {
    let status = call.run();
    if let Some(handle) = (status == SUCCESS).then(|| out.get()).flatten() {
        lock(&process::get().books.vmm).handles.remove(&handle);
    }
    status
}

pub fn release(call: &Call<'_>, handle: Physical) -> Status {
    let books = &process::get().books.vmm;
    // Read first: once the driver has released it, another thread can be given the same value.
    let number = lock(books).handles.get(&handle).copied();
    let status = call.run();
    if let Some(number) = number.filter(|_| status == SUCCESS) {
        let mut books = lock(books);
        if !books.let_go(number) && books.handles.get(&handle) == Some(&number) {
            books.handles.remove(&handle);
        }
    }
    status
}

/// One call can unmap several mappings that lie side by side.
pub fn unmap(call: &Call<'_>, address: DevicePtr, bytes: usize) -> Status {
    let books = &process::get().books.vmm;
    let range = address..address.saturating_add(bytes as u64);
    let taken: Vec<_> = lock(books).mappings.extract_if(range, |_, _| true).collect();
    let status = call.run();
    let mut books = lock(books);
    if status != SUCCESS {
        books.mappings.extend(taken);
        return status;
    }
    for (_, number) in taken {
        books.let_go(number);
    }
    status
}

impl Handles {
    fn refer(&mut self, number: u64) {
        if let Some(memory) = self.memories.get_mut(&number) {
            memory.references = memory.references.saturating_add(1);
        }
    }

    /// Drops one reference, and says whether the memory is still there.
    fn let_go(&mut self, number: u64) -> bool {
        let Some(memory) = self.memories.get_mut(&number) else { return false };
        memory.references = memory.references.saturating_sub(1);
        if memory.references > 0 {
            return true;
        }
        memory.gpu.change(Use::Listed).adjust(memory.bytes, 0);
        self.memories.remove(&number);
        false
    }
}
