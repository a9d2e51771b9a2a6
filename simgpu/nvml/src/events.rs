//! Event sets. A simulated GPU supports no kind of event, so every set is the same empty one.

use std::time::Duration;

use simgpu::Node;
use simgpu::abi::Out;

use crate::device::Device;
use crate::status::{Result, Status};

const EMPTY_SET: usize = 0x201 << 36;

pub fn create(_: &Node, out: Out<usize>) -> Result {
    out.set(EMPTY_SET)
}

pub fn free(_: &Node, set: usize) -> Result {
    check(set)
}

pub fn supported(node: &Node, device: Device, out: Out<u64>) -> Result {
    device.gpu(node)?;
    out.set(0)
}

pub fn register(node: &Node, device: Device, kinds: u64, set: usize) -> Result {
    device.gpu(node)?;
    check(set)?;
    if kinds == 0 { Ok(()) } else { Err(Status::NOT_SUPPORTED) }
}

pub fn wait(_: &Node, set: usize, event: Out<()>, timeout_ms: u32) -> Result {
    check(set)?;
    event.require()?;
    std::thread::sleep(Duration::from_millis(timeout_ms.into()));
    Err(Status::TIMEOUT)
}

fn check(set: usize) -> Result {
    if set == EMPTY_SET { Ok(()) } else { Err(Status::INVALID_ARGUMENT) }
}
