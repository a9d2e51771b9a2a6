//! What CUDA and NVML both say about a GPU.

use crate::{GpuId, Instance};

pub const GPU_NAME: &str = "gpool Simulated GPU";
pub const COMPUTE_CAPABILITY: (i32, i32) = (7, 0);
pub const MULTIPROCESSORS: i32 = 80;
/// The newest version of the CUDA API that the driver answers for: 13.2.
pub const CUDA_VERSION: i32 = 13020;

/// A GPU's names. They depend only on its index, so that stored state survives a new node.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub uuid: [u8; 16],
    pub pci_bus: u32,
    prefix: &'static str,
}

impl Identity {
    pub fn of(gpu: GpuId) -> Identity {
        // The first bytes differ, so that a short prefix names one GPU.
        let mixed = u128::from(gpu.0 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        Identity { uuid: mixed.to_be_bytes(), pci_bus: 0x10 + 8 * gpu.0, prefix: "GPU" }
    }

    pub(crate) fn of_instance(card: GpuId, instance: Instance) -> Identity {
        let uuid = Identity::of(GpuId(1000 + instance.number)).uuid;
        Identity { uuid, prefix: "MIG", ..Identity::of(card) }
    }

    /// The UUID as NVML and `CUDA_VISIBLE_DEVICES` spell it.
    pub fn uuid_text(&self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid));
        format!(
            "{}-{}-{}-{}-{}-{}",
            self.prefix,
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        )
    }

    /// The PCI address, with a domain of that many digits.
    pub fn pci_text(&self, domain_digits: usize) -> String {
        format!("{:0domain_digits$}:{:02X}:00.0", 0, self.pci_bus)
    }

    /// Whether `[domain:]bus:device[.function]` is this GPU's PCI address.
    pub fn is_at(&self, address: &str) -> bool {
        let address = address.strip_suffix(".0").unwrap_or(address);
        let parts: Vec<_> =
            address.split(':').map(|part| u32::from_str_radix(part, 16).ok()).collect();
        matches!(parts[..], [Some(0), Some(bus), Some(0)] | [Some(bus), Some(0)] if bus == self.pci_bus)
    }
}
