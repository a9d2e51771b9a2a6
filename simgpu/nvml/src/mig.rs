//! Finding MIG instances. A card that has none is one that cannot have any.

use simgpu::abi::Out;
use simgpu::{GpuId, Instance, Node};

use crate::device::Device;
use crate::status::{Result, Status};

const MOST_INSTANCES: u32 = 7;

fn require_mig(node: &Node, device: Device) -> Result {
    node.config().instance(device.gpu(node)?).map(drop).ok_or(Status::NOT_SUPPORTED)
}

fn instance(node: &Node, device: Device) -> Result<(GpuId, Instance)> {
    device.instance(node)?.ok_or(Status::NOT_SUPPORTED)
}

pub fn mode(node: &Node, device: Device, current: Out<u32>, pending: Out<u32>) -> Result {
    require_mig(node, device)?;
    current.set(1).and(pending.set(1))
}

pub fn most(node: &Node, device: Device, out: Out<u32>) -> Result {
    out.set(if node.config().instance(device.gpu(node)?).is_some() { MOST_INSTANCES } else { 0 })
}

pub fn by_index(node: &Node, device: Device, index: u32, out: Out<Device>) -> Result {
    require_mig(node, device)?;
    let has_it = |gpu: &GpuId| node.config().instance(*gpu).is_some_and(|it| it.number == index);
    out.set(Device::of_instance(node.config().all().find(has_it).ok_or(Status::NOT_FOUND)?))
}

pub fn is_instance(node: &Node, device: Device, out: Out<u32>) -> Result {
    out.set(device.instance(node)?.is_some().into())
}

pub fn parent(node: &Node, device: Device, out: Out<Device>) -> Result {
    out.set(Device::of(node.config().card(instance(node, device)?.0)))
}

pub fn gpu_instance_id(node: &Node, device: Device, out: Out<u32>) -> Result {
    out.set(instance(node, device)?.1.gpu_instance)
}

pub fn compute_instance_id(node: &Node, device: Device, out: Out<u32>) -> Result {
    out.set(ids(node, instance(node, device)?.0)[1])
}

/// Of the GPU instance, and of the compute instance within that. Off MIG, each is all ones.
pub fn ids(node: &Node, gpu: GpuId) -> [u32; 2] {
    let Some(own) = node.config().instance(gpu) else { return [u32::MAX; 2] };
    let before = node.config().mig.instances().take(own.number as usize);
    [own.gpu_instance, before.filter(|it| it.gpu_instance == own.gpu_instance).count() as u32]
}
