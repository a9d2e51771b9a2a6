//! CUDA's memory queries. A job with a limit sees a card of that size, whatever its neighbours do.

use super::pools;
use crate::abi::{Device, Ptr, SUCCESS, Status};
use crate::interpose::Call;
use crate::{driver, process, session};

pub fn get(call: &Call<'_>, free: Ptr<usize>, total: Ptr<usize>) -> Status {
    let status = call.run();
    let Some((_, gpu)) = (status == SUCCESS).then(process::current).flatten() else {
        return status;
    };
    pools::refresh(process::get());
    gpu.check_overhead(None);
    if let Some(slice) = gpu.slice() {
        total.set(slice.limit as usize);
        free.set(slice.free() as usize);
    }
    // What others have reserved is not free, even while they do not use it.
    if let Some((room, shown)) = gpu.room().zip(free.get()) {
        free.set(shown.min(room.saturating_sub(gpu.held()) as usize));
    }
    status
}

/// Runtimes ask this of every device as they start, so it must not join the job to any.
pub fn total(call: &Call<'_>, total: Ptr<usize>, device: Device) -> Status {
    let status = call.run();
    let slice = || match process::get().joined(device) {
        Some(gpu) => gpu.slice(),
        None => session::slice(&driver::uuid(device)?, true),
    };
    if let Some(slice) = (status == SUCCESS).then(slice).flatten() {
        total.set(slice.limit as usize);
    }
    status
}
