//! NVML as a job with a memory limit sees it: a card of that size, with the job's own processes on it.

use std::ffi::{CStr, c_char, c_uint};

use crate::abi::{NvmlDevice, NvmlMemory, NvmlMemoryV2, Ptr, SUCCESS, Status};
use crate::driver;
use crate::interpose::Call;
use crate::session::{self, Slice};

pub fn memory(call: &Call<'_>, device: NvmlDevice, out: Ptr<NvmlMemory>) -> Status {
    let status = call.run();
    if let Some(slice) = slice(status, device) {
        out.set(NvmlMemory { total: slice.limit, free: slice.free(), used: slice.shown_used() });
    }
    status
}

pub fn memory_v2(call: &Call<'_>, device: NvmlDevice, out: Ptr<NvmlMemoryV2>) -> Status {
    let status = call.run();
    if let Some((slice, card)) = slice(status, device).and_then(|slice| Some((slice, out.get()?))) {
        let (total, free, used) = (slice.limit, slice.free(), slice.shown_used());
        out.set(NvmlMemoryV2 { total, reserved: 0, free, used, ..card });
    }
    status
}

/// A caller that offers too little room is told the whole card's count, which is always enough.
pub fn processes<T: Copy>(
    call: &Call<'_>,
    device: NvmlDevice,
    count: Ptr<c_uint>,
    out: Ptr<T>,
    pid: impl Fn(T) -> c_uint,
) -> Status {
    let status = call.run();
    let listed = if status == SUCCESS { count.get().unwrap_or(0) as usize } else { 0 };
    if let Some(pids) = (listed > 0).then(|| slice(status, device)?.pids).flatten() {
        let entries = out.elements(listed).filter_map(Ptr::get);
        let own: Vec<T> = entries.filter(|entry| pids.contains(&pid(*entry))).collect();
        out.elements(listed).zip(&own).for_each(|(place, entry)| place.set(*entry));
        count.set(own.len() as c_uint);
    }
    status
}

fn slice(status: Status, device: NvmlDevice) -> Option<Slice> {
    let mut uuid = [0; 96];
    if status != SUCCESS
        || is_daemon()
        || driver::nvmlDeviceGetUUID(device, &mut uuid, 96) != SUCCESS
    {
        return None;
    }
    session::slice(CStr::from_bytes_until_nul(&uuid).ok()?.to_str().ok()?, false)
}

/// In node-wide mode the daemon has the shim too. It must see the whole card, and not ask itself.
fn is_daemon() -> bool {
    unsafe extern "C" {
        static program_invocation_short_name: *const c_char;
    }
    // SAFETY: glibc sets it before any library runs, to a C string that lasts as long as the process.
    unsafe {
        let name = program_invocation_short_name;
        !name.is_null() && CStr::from_ptr(name) == c"gpoold"
    }
}
