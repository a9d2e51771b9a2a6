//! Event sets. The only kind of event is an Xid, raised on request.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use simgpu::abi::Out;
use simgpu::{GpuId, Node};

use crate::device::Device;
use crate::status::{Result, Status};

const FIRST_HANDLE: usize = 0x201 << 36;
const XID: u64 = 0x8;
const LIVE: u32 = 1 << 31;

/// For each set: [`LIVE`], and a bit for each GPU that it listens to.
static SETS: [AtomicU32; 64] = [const { AtomicU32::new(0) }; 64];

/// `nvmlEventData_t`.
#[repr(C)]
pub struct Event {
    device: Device,
    kind: u64,
    data: u64,
    instances: [u32; 2],
}

pub fn create(_: &Node, out: Out<usize>) -> Result {
    out.require()?;
    let claim = |set: &AtomicU32| set.compare_exchange(0, LIVE, SeqCst, SeqCst).is_ok();
    out.set(FIRST_HANDLE + SETS.iter().position(claim).ok_or(Status::UNKNOWN)?)
}

pub fn free(_: &Node, set: usize) -> Result {
    find(set).map(|set| set.store(0, SeqCst))
}

pub fn supported(node: &Node, device: Device, out: Out<u64>) -> Result {
    device.gpu(node)?;
    out.set(XID)
}

pub fn register(node: &Node, device: Device, kinds: u64, set: usize) -> Result {
    let (gpu, set) = (device.gpu(node)?, find(set)?);
    if kinds & !XID != 0 {
        return Err(Status::NOT_SUPPORTED);
    }
    set.fetch_or(u32::from(kinds == XID) << gpu.0, SeqCst);
    Ok(())
}

pub fn wait(node: &Node, set: usize, event: Out<Event>, timeout_ms: u32) -> Result {
    event.require()?;
    let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
    loop {
        let heard = find(set)?.load(SeqCst);
        let mut gpus = (0..node.config().gpus).filter(|gpu| heard >> gpu & 1 == 1).map(GpuId);
        if let Some((gpu, xid)) = gpus.find_map(|gpu| Some((gpu, node.take_xid(gpu)?))) {
            let (device, instances) = (Device::of(gpu), [u32::MAX; 2]);
            return event.set(Event { device, kind: XID, data: xid.into(), instances });
        }
        let left = deadline.checked_duration_since(Instant::now()).ok_or(Status::TIMEOUT)?;
        std::thread::sleep(left.min(Duration::from_millis(20)));
    }
}

fn find(handle: usize) -> Result<&'static AtomicU32> {
    let set = SETS.get(handle.wrapping_sub(FIRST_HANDLE));
    set.filter(|set| set.load(SeqCst) != 0).ok_or(Status::INVALID_ARGUMENT)
}
