//! Finding GPUs, and what never changes about them.

use simgpu::abi::{Arg, Out, Text};
use simgpu::{COMPUTE_CAPABILITY, GPU_NAME, GpuId, GpuRecord, Identity, Instance, MAX_GPUS, Node};

use crate::status::{Result, Status, write_text};

const FIRST_HANDLE: usize = 0x200 << 36;
const HANDLE_STEP: usize = 16;
/// NVIDIA's vendor id, and a device id that no product has.
const PCI_ID: u32 = 0xffff_10de;

/// `nvmlDevice_t`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Device(usize);

impl Arg for Device {
    unsafe fn from_raw(raw: usize) -> Device {
        Device(raw)
    }
}

impl Device {
    pub fn of(gpu: GpuId) -> Device {
        Device(FIRST_HANDLE + gpu.index() * HANDLE_STEP)
    }

    pub fn of_instance(gpu: GpuId) -> Device {
        Device::of(GpuId(MAX_GPUS + gpu.0))
    }

    /// The compute instance that this is the handle of, if it is not a card's.
    pub fn instance(self, node: &Node) -> Result<Option<(GpuId, Instance)>> {
        let config = node.config();
        let mut instances = config.all().filter_map(|gpu| Some((gpu, config.instance(gpu)?)));
        let found = instances.find(|(gpu, _)| Device::of_instance(*gpu) == self);
        found.map_or(self, |(gpu, _)| Device::of(config.card(gpu))).card(node).map(|_| found)
    }

    /// The card, for the questions that an instance cannot answer.
    pub fn gpu(self, node: &Node) -> Result<GpuId> {
        self.instance(node)?.map_or_else(|| self.card(node), |_| Err(Status::NOT_SUPPORTED))
    }

    /// What has memory and processes. Only a privileged caller may ask a card in MIG mode about those.
    pub fn unit(self, node: &Node) -> Result<GpuId> {
        if let Some((gpu, _)) = self.instance(node)? {
            return Ok(gpu);
        }
        Some(self.card(node)?)
            .filter(|gpu| node.config().instance(*gpu).is_none())
            .ok_or(Status::NO_PERMISSION)
    }

    pub fn record(self, node: &Node) -> Result<GpuRecord> {
        Ok(node.record().gpus.swap_remove(self.unit(node)?.index()))
    }

    fn card(self, node: &Node) -> Result<GpuId> {
        let mut all = (0..node.config().gpus).map(GpuId);
        let gpu = all.find(|gpu| Device::of(*gpu) == self).ok_or(Status::INVALID_ARGUMENT)?;
        if node.is_lost(gpu) { Err(Status::GPU_IS_LOST) } else { Ok(gpu) }
    }
}

fn gpus(node: &Node) -> impl Iterator<Item = GpuId> {
    node.permitted_gpus().into_iter().filter(|gpu| gpu.0 < node.config().gpus)
}

fn find(node: &Node, out: Out<Device>, wanted: impl Fn(Identity) -> bool) -> Result {
    out.set(Device::of(gpus(node).find(|gpu| wanted(Identity::of(*gpu))).ok_or(Status::NOT_FOUND)?))
}

pub fn count(node: &Node, out: Out<u32>) -> Result {
    out.set(gpus(node).count() as u32)
}

pub fn by_index(node: &Node, index: u32, out: Out<Device>) -> Result {
    out.set(Device::of(gpus(node).nth(index as usize).ok_or(Status::INVALID_ARGUMENT)?))
}

pub fn by_uuid(node: &Node, uuid: Text, out: Out<Device>) -> Result {
    let uuid = uuid.text()?;
    let is_named =
        |gpu: &GpuId| uuid.starts_with("MIG-") && node.config().identity(*gpu).uuid_text() == uuid;
    match node.permitted_gpus().into_iter().find(is_named) {
        Some(gpu) => out.set(Device::of_instance(gpu)),
        None => find(node, out, |identity| identity.uuid_text() == uuid),
    }
}

pub fn by_pci_address(node: &Node, address: Text, out: Out<Device>) -> Result {
    let address = address.text()?;
    find(node, out, |identity| identity.is_at(&address))
}

pub fn index(node: &Node, device: Device, out: Out<u32>) -> Result {
    let gpu = device.gpu(node)?;
    out.set(gpus(node).take_while(|other| *other != gpu).count() as u32)
}

pub fn minor_number(node: &Node, device: Device, out: Out<u32>) -> Result {
    out.set(node.minor_number(device.gpu(node)?))
}

pub fn name(node: &Node, device: Device, out: Out<u8>, capacity: u32) -> Result {
    let name = device.instance(node)?.map(|(gpu, _)| node.config().name(gpu));
    write_text(out, capacity, name.as_deref().unwrap_or(GPU_NAME))
}

pub fn uuid(node: &Node, device: Device, out: Out<u8>, capacity: u32) -> Result {
    let identity = match device.instance(node)? {
        Some((gpu, _)) => node.config().identity(gpu),
        None => Identity::of(device.gpu(node)?),
    };
    write_text(out, capacity, &identity.uuid_text())
}

pub fn capability(node: &Node, device: Device, major: Out<i32>, minor: Out<i32>) -> Result {
    device.gpu(node)?;
    major.set(COMPUTE_CAPABILITY.0).and(minor.set(COMPUTE_CAPABILITY.1))
}

pub fn compute_mode(node: &Node, device: Device, out: Out<u32>) -> Result {
    device.gpu(node)?;
    out.set(node.config().compute_mode)
}

pub fn virtualization(node: &Node, device: Device, out: Out<u32>) -> Result {
    device.gpu(node)?;
    out.set(node.config().virtualization)
}

/// For the settings that are off or at their default, which NVML spells as zero.
pub fn zero(node: &Node, device: Device, out: Out<u32>) -> Result {
    device.gpu(node)?;
    out.set(0)
}

/// `nvmlPciInfo_t`.
#[repr(C)]
pub struct PciInfo {
    short_address: [u8; 16],
    domain_bus_device: [u32; 3],
    ids: [u32; 2],
    address: [u8; 32],
}

pub fn pci_info(node: &Node, device: Device, out: Out<PciInfo>) -> Result {
    fn padded<const LEN: usize>(text: String) -> [u8; LEN] {
        std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
    }
    let identity = Identity::of(device.gpu(node)?);
    out.set(PciInfo {
        short_address: padded(identity.pci_text(4)),
        domain_bus_device: [0, identity.pci_bus, 0],
        ids: [PCI_ID; 2],
        address: padded(identity.pci_text(8)),
    })
}
