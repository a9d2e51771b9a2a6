//! Graphs' own allocations. Each has its address from the start, and memory from an upload or a launch.
//! The device keeps that memory until it is trimmed.

use std::collections::BTreeMap;

use simgpu::GpuId;
use simgpu::abi::{In, Out};

use super::Position;
use crate::call::Call;
use crate::costs::ALIGNMENT_BYTES;
use crate::driver::Driver;
use crate::handle::{GraphHandle, NodeHandle, PoolHandle};
use crate::memory::pages::Pages;
use crate::memory::pool::{PINNED, Pool, Properties};
use crate::memory::{Kind, Location};
use crate::status::{Result, Status, valid};
use crate::stream::Command;

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
pub struct Allocation {
    properties: Properties,
    _rest_of_properties: [u64; 7],
    _access: [usize; 2],
    len: u64,
    address: u64,
}

impl Driver {
    pub fn reserve_graph_memory(&mut self, gpu: Option<GpuId>, len: u64) -> Result<u64> {
        let pool = self.device_of(gpu.ok_or(Status::NOT_SUPPORTED)?)?.graph_pool;
        Ok(self.add_pages(Pages::new(len, 0)?, Kind::Graph { pool, live: false }, gpu, None))
    }

    fn graph_allocation(&self, address: u64) -> Result<(PoolHandle, u64)> {
        let Kind::Graph { pool, .. } = self.kind(address)? else {
            return Err(Status::INVALID_VALUE);
        };
        Ok((pool, self.regions[&address].len.next_multiple_of(ALIGNMENT_BYTES)))
    }

    pub fn commit_graph_memory(&mut self, address: u64) -> Result {
        let (pool, len) = self.graph_allocation(address)?;
        self.take_from_pool(pool, len)?;
        self.set_kind(address, Kind::Graph { pool, live: true });
        Ok(())
    }

    /// What an earlier launch of these commands allocated and nothing has freed.
    pub fn unfreed_allocations(&self, commands: &[Command]) -> Vec<u64> {
        let unfreed = |command: &Command| match *command {
            Command::Allocate(at)
                if matches!(self.kind(at), Ok(Kind::Graph { live: true, .. })) =>
            {
                Some(at)
            }
            _ => None,
        };
        commands.iter().filter_map(unfreed).collect()
    }

    /// Takes the most memory that these commands hold at once, so that a launch cannot fail half way.
    pub fn reserve_for_graph(&mut self, commands: &[Command]) -> Result {
        let mut held_and_peak = BTreeMap::<PoolHandle, (i64, i64)>::new();
        for command in commands {
            let (address, sign) = match *command {
                Command::Allocate(address) => (address, 1),
                Command::Free(address) => (address, -1),
                _ => continue,
            };
            let (pool, len) = self.graph_allocation(address)?;
            let (held, peak) = held_and_peak.entry(pool).or_default();
            *held += sign * len as i64;
            *peak = (*peak).max(*held);
        }
        held_and_peak
            .into_iter()
            .try_for_each(|(pool, (_, peak))| self.reserve_in_pool(pool, peak as u64))
    }

    fn graph_pool(&mut self, ordinal: i32) -> Result<&mut Pool> {
        let pool = self.device(ordinal)?.graph_pool;
        self.pools.get_mut(pool)
    }
}

pub fn add_allocation(
    call: &mut Call,
    out: Out<NodeHandle>,
    graph: GraphHandle,
    after: In<NodeHandle>,
    count: usize,
    params: Out<Allocation>,
) -> Result {
    let given = params.get()?;
    valid(given.properties.kind == PINNED && given.len > 0)?;
    let gpu = given.properties.location.gpu(call)?;
    let address = call.reserve_graph_memory(gpu, given.len)?;
    Position { out, graph, after, count }.add(call, Command::Allocate(address))?;
    params.set(Allocation { address, ..given })
}

pub fn add_free(
    call: &mut Call,
    out: Out<NodeHandle>,
    graph: GraphHandle,
    after: In<NodeHandle>,
    count: usize,
    address: u64,
) -> Result {
    call.graph_allocation(address)?;
    Position { out, graph, after, count }.add(call, Command::Free(address))
}

/// Access from peers is not modelled, so the list of those that have it is empty.
pub fn allocation_params(call: &mut Call, node: NodeHandle, out: Out<Allocation>) -> Result {
    let Command::Allocate(address) = call.nodes.get(node)?.command else {
        return Err(Status::INVALID_VALUE);
    };
    let (_, region) = call.region_at(address)?;
    out.set(Allocation {
        properties: Properties::plain(Location::of(region.gpu, call)?),
        _rest_of_properties: [0; 7],
        _access: [0; 2],
        len: region.len,
        address,
    })
}

pub fn free_params(call: &mut Call, node: NodeHandle, out: Out<u64>) -> Result {
    match call.nodes.get(node)?.command {
        Command::Free(address) => out.set(address),
        _ => Err(Status::INVALID_VALUE),
    }
}

pub fn get_attribute(call: &mut Call, ordinal: i32, attribute: u32, out: Out<u64>) -> Result {
    let Pool { used, reserved, .. } = call.graph_pool(ordinal)?;
    let figures = [used.now, used.high, reserved.now, reserved.high];
    out.set(*figures.get(attribute as usize).ok_or(Status::INVALID_VALUE)?)
}

pub fn set_attribute(call: &mut Call, ordinal: i32, attribute: u32, value: In<u64>) -> Result {
    match attribute {
        1 => call.graph_pool(ordinal)?.used.restart(value),
        3 => call.graph_pool(ordinal)?.reserved.restart(value),
        _ => Err(Status::INVALID_VALUE),
    }
}

pub fn trim(call: &mut Call, ordinal: i32) -> Result {
    let pool = call.device(ordinal)?.graph_pool;
    call.trim_pool(pool, 0)
}
