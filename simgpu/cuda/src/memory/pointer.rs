//! Questions about an address.

use simgpu::abi::{In, Out};

use super::Kind;
use crate::call::Call;
use crate::status::{Result, Status};

/// What is reported of an address that belongs to no device.
const NO_ORDINAL: i32 = -2;

#[derive(Default)]
struct Facts {
    context: u64,
    memory_type: u32,
    device_address: u64,
    host_address: u64,
    id: u64,
    managed: bool,
    ordinal: i32,
    exportable: bool,
    start: u64,
    len: u64,
    pool: u64,
}

impl Facts {
    fn of(call: &mut Call, address: u64) -> Result<Facts> {
        let (start, region) = call.region_at(address)?;
        let owner = region.context.and_then(|context| call.contexts.get(context).ok());
        let gpu = region.gpu.or(owner.map(|context| context.gpu));
        let managed = region.kind == Kind::Managed;
        Ok(Facts {
            context: region.context.unwrap_or_default().0,
            memory_type: if region.gpu.is_some() { 2 } else { 1 },
            device_address: address,
            host_address: if managed || region.gpu.is_none() { address } else { 0 },
            id: region.id,
            managed,
            ordinal: gpu.map_or(Ok(NO_ORDINAL), |gpu| call.ordinal(gpu))?,
            exportable: matches!(region.kind, Kind::Small | Kind::Large | Kind::Exported(_)),
            start,
            len: region.len,
            pool: if let Kind::Pooled(pool) = region.kind { pool.0 } else { 0 },
        })
    }

    /// Writes a `CUpointer_attribute`, in the width that it has.
    fn write(&self, attribute: u32, out: Out<u64>) -> Result {
        let narrow = out.cast::<u32>();
        match attribute {
            1 => out.set(self.context),
            2 => narrow.set(self.memory_type),
            3 => out.set(self.device_address),
            4 => out.set(self.host_address),
            7 => out.set(self.id),
            8 => narrow.set(self.managed.into()),
            9 => narrow.set(self.ordinal.cast_unsigned()),
            10 => narrow.set(self.exportable.into()),
            11 => out.set(self.start),
            12 => out.set(self.len),
            13 => narrow.set((self.len > 0).into()),
            17 => out.set(self.pool),
            5..=20 => Err(Status::NOT_SUPPORTED),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}

pub fn attribute(call: &mut Call, out: Out<u64>, attribute: u32, address: u64) -> Result {
    Facts::of(call, address)?.write(attribute, out)
}

/// Unlike the single query, this answers for an unknown address.
pub fn attributes(
    call: &mut Call,
    count: u32,
    attributes: In<u32>,
    outs: In<Out<u64>>,
    address: u64,
) -> Result {
    let facts =
        Facts::of(call, address).unwrap_or(Facts { ordinal: NO_ORDINAL, ..Facts::default() });
    (0..count as usize).try_for_each(|index| facts.write(attributes.at(index)?, outs.at(index)?))
}

pub fn range(call: &mut Call, start: Out<u64>, len: Out<u64>, address: u64) -> Result {
    let facts = Facts::of(call, address).map_err(|_| Status::NOT_FOUND)?;
    start.offer(facts.start);
    len.offer(facts.len);
    Ok(())
}
