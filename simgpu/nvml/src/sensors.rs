//! Temperature and power, which rise in a straight line with utilisation.

use simgpu::Node;
use simgpu::abi::Out;

use crate::device::Device;
use crate::status::{Result, Status};
use crate::usage::busy_percent;

/// Idle, and fully busy.
const CELSIUS: [u32; 2] = [30, 75];
const MILLIWATTS: [u32; 2] = [50_000, 300_000];

fn reading(node: &Node, device: Device, [idle, full]: [u32; 2]) -> Result<u32> {
    Ok(idle + (full - idle) * busy_percent(node, device)?.min(100) / 100)
}

/// The only sensor is 0, the die's.
pub fn temperature(node: &Node, device: Device, sensor: u32, out: Out<u32>) -> Result {
    if sensor != 0 {
        return Err(Status::INVALID_ARGUMENT);
    }
    out.set(reading(node, device, CELSIUS)?)
}

pub fn power(node: &Node, device: Device, out: Out<u32>) -> Result {
    out.set(reading(node, device, MILLIWATTS)?)
}

pub fn power_limit(node: &Node, device: Device, out: Out<u32>) -> Result {
    device.gpu(node)?;
    out.set(MILLIWATTS[1])
}
