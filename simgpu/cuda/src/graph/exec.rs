//! Executable graphs. One runs as a chain in its stream: work is conserved, so branches would gain nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use simgpu::abi::Out;

use crate::call::Call;
use crate::costs::GRAPH_LAUNCH_NS;
use crate::driver::Driver;
use crate::handle::{ExecHandle, GraphHandle, NodeHandle, StreamHandle};
use crate::status::{Result, valid};
use crate::stream::Command;

const AUTO_FREE: u64 = 1;
const UPLOAD: u64 = 2;
const FLAGS: u64 = 15;

#[derive(Clone)]
pub struct Exec {
    commands: Arc<[Command]>,
    flags: u64,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
pub struct Params {
    flags: u64,
    upload_stream: StreamHandle,
    failed_node: NodeHandle,
    result: u32,
}

impl Driver {
    /// A graph's commands in an order that respects its edges. A cycle is an error.
    fn ordered(&self, graph: GraphHandle) -> Result<Vec<Command>> {
        let nodes = &self.graphs.get(graph)?.nodes;
        let (mut placed, mut commands) = (BTreeSet::new(), Vec::new());
        while placed.len() < nodes.len() {
            let before = placed.len();
            for handle in nodes {
                let node = self.nodes.get(*handle)?;
                if node.after.iter().all(|earlier| placed.contains(earlier))
                    && placed.insert(*handle)
                {
                    commands.push(node.command.clone());
                }
            }
            valid(placed.len() > before)?;
        }
        Ok(commands)
    }
}

/// Joins neighbouring kernels, so that a launch of many costs the host no more than a launch of one.
fn fuse(mut commands: Vec<Command>) -> Arc<[Command]> {
    commands.retain(|command| !matches!(command, Command::Nothing));
    commands.dedup_by(|next, kept| match (next, kept) {
        (Command::Kernels { ns: more_ns, count: more }, Command::Kernels { ns, count }) => {
            (*ns, *count) = (ns.saturating_add(*more_ns), *count + *more);
            true
        }
        _ => false,
    });
    commands.into()
}

pub fn instantiate(
    call: &mut Call,
    out: Out<ExecHandle>,
    graph: GraphHandle,
    flags: u64,
) -> Result {
    valid(flags & !FLAGS == 0 && !out.is_null())?;
    let commands = fuse(call.ordered(graph)?);
    out.set(call.execs.add(Exec { commands, flags }))
}

pub fn instantiate_v1(call: &mut Call, out: Out<ExecHandle>, graph: GraphHandle) -> Result {
    instantiate(call, out, graph, 0)
}

pub fn instantiate_with_params(
    call: &mut Call,
    out: Out<ExecHandle>,
    graph: GraphHandle,
    params: Out<Params>,
) -> Result {
    let given = params.get()?;
    let mut result = instantiate(call, out.cast(), graph, given.flags);
    if result.is_ok() && given.flags & UPLOAD != 0 {
        result = upload(call, out.get()?, given.upload_stream);
    }
    params.offer(Params { failed_node: NodeHandle(0), result: result.is_err().into(), ..given });
    result
}

pub fn destroy(call: &mut Call, exec: ExecHandle) -> Result {
    call.execs.remove(exec).map(drop)
}

pub fn upload(call: &mut Call, exec: ExecHandle, stream: StreamHandle) -> Result {
    let target = call.target(stream)?;
    call.forbid_capture_of(target)?;
    let commands = call.execs.get(exec)?.commands.clone();
    call.reserve_for_graph(&commands)
}

pub fn launch(call: &mut Call, exec: ExecHandle, stream: StreamHandle) -> Result {
    call.costs(GRAPH_LAUNCH_NS);
    let (target, Exec { commands, flags }) = (call.target(stream)?, call.execs.get(exec)?.clone());
    call.forbid_capture_of(target)?;
    for address in call.unfreed_allocations(&commands) {
        valid(flags & AUTO_FREE != 0)?;
        call.free_region(address)?;
    }
    call.reserve_for_graph(&commands)?;
    commands.iter().try_for_each(|command| call.execute(target, command))
}
