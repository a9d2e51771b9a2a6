//! What gpool takes for a GPU: a card, or on a card in MIG mode, each compute instance. It only reads.

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};

#[derive(Clone, Debug, Default)]
pub struct Card {
    /// NVML's. A card's first instance has the card's, and the others are numbered after the last card.
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub memory_total: u64,
    /// What the driver keeps for itself.
    pub memory_reserved: u64,
    pub instance: Option<Instance>,
}

#[derive(Clone, Debug)]
pub struct Instance {
    /// NVML's index for its card, and for it on that card.
    pub card: u32,
    pub number: u32,
    /// Compute instances of one GPU instance have its memory between them.
    pub gpu_instance: u32,
}

impl Card {
    /// Such as `1g.10gb`, for an instance.
    pub fn profile(&self) -> Option<&str> {
        self.instance.as_ref().and_then(|_| self.name.rsplit(' ').next())
    }

    /// Whether the other is a different compute instance with the same memory.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|it| it.instance.as_ref().map(|it| (it.card, it.gpu_instance)));
        self.uuid != other.uuid && own.is_some() && own == others
    }

    /// The handle that knows its memory and its processes, given its card's.
    pub fn handle<'a>(&self, card: Device<'a>) -> Result<Device<'a>, NvmlError> {
        let Some(instance) = &self.instance else { return Ok(card) };
        // The layout may have changed, and its place been taken.
        let device = card.mig_device_by_index(instance.number)?;
        if device.uuid()? == self.uuid { Ok(device) } else { Err(NvmlError::NotFound) }
    }
}

/// For each of NVML's cards in turn, its handle and the GPUs that it makes.
pub fn discover(nvml: &Nvml) -> Vec<Result<(Device<'_>, Vec<Card>), NvmlError>> {
    let count = nvml.device_count().unwrap_or(0);
    let mut spare_indices = count..;
    let read = |index| {
        let device = nvml.device_by_index(index)?;
        let Some(instances) = instances(&device)? else {
            return describe(&device, index, None).map(|card| (device, vec![card]));
        };
        let indices = [index].into_iter().chain(&mut spare_indices);
        let cards = instances.into_iter().zip(indices).map(|((number, handle), own)| {
            let instance = Instance { card: index, number, gpu_instance: gpu_instance(&handle)? };
            describe(&handle, own, Some(instance))
        });
        Ok((device, cards.collect::<Result<_, _>>()?))
    };
    (0..count).map(read).collect()
}

/// Each instance's number and handle, or `None` if the card is not in MIG mode.
pub fn instances<'a>(card: &Device<'a>) -> Result<Option<Vec<(u32, Device<'a>)>>, NvmlError> {
    match card.mig_mode() {
        Ok(mode) if mode.current == 1 => {}
        Ok(_) | Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => return Ok(None),
        Err(error) => return Err(error),
    }
    let handle = |number| match card.mig_device_by_index(number) {
        Err(NvmlError::NotFound) => None,
        found => Some(found.map(|device| (number, device))),
    };
    (0..card.mig_device_count()?).filter_map(handle).collect::<Result<_, _>>().map(Some)
}

fn describe(
    device: &Device<'_>,
    index: u32,
    instance: Option<Instance>,
) -> Result<Card, NvmlError> {
    let (memory, uuid, name) = (device.memory_info()?, device.uuid()?, device.name()?);
    Ok(Card {
        index,
        uuid,
        name,
        memory_total: memory.total,
        memory_reserved: memory.reserved,
        instance,
    })
}

/// nvml-wrapper has no method for this.
fn gpu_instance(device: &Device<'_>) -> Result<u32, NvmlError> {
    let (get, mut id) = (nvml_sym(device.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?, 0);
    // SAFETY: the handle is good while `device` borrows NVML, and the call writes only `id`.
    nvml_try(unsafe { get(device.handle(), &mut id) })?;
    Ok(id)
}
