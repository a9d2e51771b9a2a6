//! Executable graphs. One runs as a chain in its stream: work is conserved, so branches would gain nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use simgpu::abi::Out;

use super::GraphNode;
use super::update::Topology;
use crate::call::Call;
use crate::costs::GRAPH_LAUNCH_NS;
use crate::driver::Driver;
use crate::handle::{EventHandle, ExecHandle, GraphHandle, NodeHandle, StreamHandle};
use crate::status::{Result, Status, valid};
use crate::stream::Command;

const AUTO_FREE: u64 = 1;
const UPLOAD: u64 = 2;
const FLAGS: u64 = 15;

/// A command, and the node that it came from.
type Step = (NodeHandle, Command);

#[derive(Clone)]
pub struct Exec {
    commands: Arc<[Command]>,
    /// The node that each command came from.
    nodes: Arc<[NodeHandle]>,
    flags: u64,
    pub(super) topology: Arc<Topology>,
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
    ///
    /// A node that takes no time goes as early as it can, so that an event on a side branch has the time
    /// at which its dependencies ended.
    fn ordered(&self, graph: GraphHandle) -> Result<Vec<Step>> {
        let nodes = &self.graphs.get(graph)?.nodes;
        let mut dependents = BTreeMap::<_, Vec<_>>::new();
        let mut unmet = BTreeMap::<_, usize>::new();
        for (from, to) in self.edges(graph)? {
            dependents.entry(from).or_default().push(to);
            *unmet.entry(to).or_default() += 1;
        }
        let rank = |handle: NodeHandle| {
            let is_instant =
                |node: &GraphNode| matches!(node.command, Command::Record(_) | Command::Nothing);
            (!self.nodes.get(handle).is_ok_and(is_instant), handle)
        };
        let roots = nodes.iter().copied().filter(|node| !unmet.contains_key(node));
        let (mut ready, mut steps) = (BTreeSet::from_iter(roots.map(rank)), Vec::new());
        while let Some((_, node)) = ready.pop_first() {
            steps.push((node, self.nodes.get(node)?.command.clone()));
            for later in dependents.remove(&node).unwrap_or_default() {
                if *unmet.entry(later).and_modify(|count| *count -= 1).or_default() == 0 {
                    ready.insert(rank(later));
                }
            }
        }
        valid(steps.len() == nodes.len()).map(|()| steps)
    }
}

/// Joins neighbouring kernels, so that a launch of many costs the host no more than a launch of one.
fn fuse(mut steps: Vec<Step>) -> Vec<Step> {
    steps.retain(|(_, command)| !matches!(command, Command::Nothing));
    steps.dedup_by(|(_, next), (_, kept)| match (next, kept) {
        (Command::Kernels { ns: more_ns, count: more }, Command::Kernels { ns, count }) => {
            (*ns, *count) = (ns.saturating_add(*more_ns), *count + *more);
            true
        }
        _ => false,
    });
    steps
}

pub fn instantiate(
    call: &mut Call,
    out: Out<ExecHandle>,
    graph: GraphHandle,
    flags: u64,
) -> Result {
    valid(flags & !FLAGS == 0 && !out.is_null())?;
    let (nodes, commands): (Vec<_>, Vec<_>) = fuse(call.ordered(graph)?).into_iter().unzip();
    let topology = Arc::new(call.topology(graph)?);
    out.set(call.execs.add(Exec {
        commands: commands.into(),
        nodes: nodes.into(),
        flags,
        topology,
    }))
}

/// Gives an executable graph another graph's commands. `pairs` has the original of each of that graph's nodes.
pub(super) fn replace_commands(
    call: &mut Call,
    exec: ExecHandle,
    graph: GraphHandle,
    pairs: &BTreeMap<NodeHandle, NodeHandle>,
) -> Result {
    let steps = fuse(call.ordered(graph)?);
    let exec = call.execs.get_mut(exec)?;
    exec.nodes = steps.iter().map(|(node, _)| pairs[node]).collect();
    exec.commands = steps.into_iter().map(|(_, command)| command).collect();
    Ok(())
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

/// Only later launches record the new event.
pub fn set_recorded_event(
    call: &mut Call,
    exec: ExecHandle,
    node: NodeHandle,
    event: EventHandle,
) -> Result {
    call.events.get(event)?;
    let Exec { commands, nodes, .. } = call.execs.get_mut(exec)?;
    let index = nodes.iter().position(|known| *known == node).ok_or(Status::INVALID_VALUE)?;
    valid(matches!(commands[index], Command::Record(_)))?;
    Arc::make_mut(commands)[index] = Command::Record(event);
    Ok(())
}

pub fn upload(call: &mut Call, exec: ExecHandle, stream: StreamHandle) -> Result {
    let target = call.target(stream)?;
    call.forbid_capture_of(target)?;
    let commands = call.execs.get(exec)?.commands.clone();
    call.reserve_for_graph(&commands)
}

pub fn launch(call: &mut Call, exec: ExecHandle, stream: StreamHandle) -> Result {
    call.costs(GRAPH_LAUNCH_NS);
    let (target, Exec { commands, flags, .. }) =
        (call.target(stream)?, call.execs.get(exec)?.clone());
    call.forbid_capture_of(target)?;
    for address in call.unfreed_allocations(&commands) {
        valid(flags & AUTO_FREE != 0)?;
        call.free_region(address)?;
    }
    call.reserve_for_graph(&commands)?;
    commands.iter().try_for_each(|command| call.execute(target, command))
}
