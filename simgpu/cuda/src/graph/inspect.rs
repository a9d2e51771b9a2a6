//! Questions about a graph's nodes and edges. Every edge is of the default kind, whose data is zero.

use simgpu::abi::Out;

use crate::call::Call;
use crate::driver::Driver;
use crate::handle::{EventHandle, GraphHandle, NodeHandle};
use crate::host::Action;
use crate::memory::copy::Copy3D;
use crate::status::{Result, Status, valid};
use crate::stream::Command;

/// `CUgraphEdgeData`.
type EdgeData = u64;

impl Driver {
    /// Each edge as the earlier node and the one that depends on it.
    pub(super) fn edges(&self, graph: GraphHandle) -> Result<Vec<(NodeHandle, NodeHandle)>> {
        let mut edges = Vec::new();
        for &to in &self.graphs.get(graph)?.nodes {
            edges.extend(self.nodes.get(to)?.after.iter().map(|&from| (from, to)));
        }
        Ok(edges)
    }
}

/// With no array, gives the list's length. Otherwise fills the array, padding it with nulls, and
/// gives the number of nodes in it.
fn answer(
    list: &[NodeHandle],
    out: &Out<NodeHandle>,
    data: &Out<EdgeData>,
    count: &Out<usize>,
) -> Result {
    if out.is_null() {
        valid(data.is_null())?;
        return count.set(list.len());
    }
    let room = count.get()?;
    out.fill(list.iter().copied().chain(std::iter::repeat(NodeHandle(0))).take(room))?;
    if !data.is_null() {
        data.fill(std::iter::repeat_n(0, room))?;
    }
    count.set(list.len().min(room))
}

pub fn nodes(
    call: &mut Call,
    graph: GraphHandle,
    out: Out<NodeHandle>,
    count: Out<usize>,
) -> Result {
    answer(&call.graphs.get(graph)?.nodes, &out, &Out::NULL, &count)
}

pub fn roots(
    call: &mut Call,
    graph: GraphHandle,
    out: Out<NodeHandle>,
    count: Out<usize>,
) -> Result {
    let mut roots = call.graphs.get(graph)?.nodes.clone();
    roots.retain(|node| call.nodes.get(*node).is_ok_and(|node| node.after.is_empty()));
    answer(&roots, &out, &Out::NULL, &count)
}

pub fn edges(
    call: &mut Call,
    graph: GraphHandle,
    from: Out<NodeHandle>,
    to: Out<NodeHandle>,
    data: Out<EdgeData>,
    count: Out<usize>,
) -> Result {
    valid(from.is_null() == to.is_null())?;
    let (earlier, later): (Vec<_>, Vec<_>) = call.edges(graph)?.into_iter().unzip();
    if !from.is_null() {
        // Both arrays have the same room, which an answer overwrites.
        let room = count.get()?;
        answer(&earlier, &from, &Out::NULL, &count)?;
        count.offer(room);
    }
    answer(&later, &to, &data, &count)
}

pub fn edges_v1(
    call: &mut Call,
    graph: GraphHandle,
    from: Out<NodeHandle>,
    to: Out<NodeHandle>,
    count: Out<usize>,
) -> Result {
    edges(call, graph, from, to, Out::NULL, count)
}

pub fn dependencies(
    call: &mut Call,
    node: NodeHandle,
    out: Out<NodeHandle>,
    data: Out<EdgeData>,
    count: Out<usize>,
) -> Result {
    answer(&call.nodes.get(node)?.after, &out, &data, &count)
}

pub fn dependencies_v1(
    call: &mut Call,
    node: NodeHandle,
    out: Out<NodeHandle>,
    count: Out<usize>,
) -> Result {
    dependencies(call, node, out, Out::NULL, count)
}

pub fn dependents(
    call: &mut Call,
    node: NodeHandle,
    out: Out<NodeHandle>,
    data: Out<EdgeData>,
    count: Out<usize>,
) -> Result {
    let edges = call.edges(call.nodes.get(node)?.graph)?;
    let later: Vec<_> = edges.iter().filter(|(from, _)| *from == node).map(|(_, to)| *to).collect();
    answer(&later, &out, &data, &count)
}

pub fn dependents_v1(
    call: &mut Call,
    node: NodeHandle,
    out: Out<NodeHandle>,
    count: Out<usize>,
) -> Result {
    dependents(call, node, out, Out::NULL, count)
}

/// `CUgraphNodeType`.
pub fn node_type(call: &mut Call, node: NodeHandle, out: Out<u32>) -> Result {
    out.set(type_of(&call.nodes.get(node)?.command))
}

pub(super) fn type_of(command: &Command) -> u32 {
    match command {
        Command::Kernels { .. } | Command::Host(Action::Rendezvous { .. }) => 0,
        Command::Copy(_) => 1,
        Command::Fill(_) => 2,
        Command::Host(Action::Function { .. } | Action::Callback { .. }) => 3,
        Command::Nothing => 5,
        Command::Record(_) => 7,
        Command::Allocate(_) => 10,
        Command::Free(_) => 11,
        Command::Host(Action::Wait { .. } | Action::Write { .. }) => 12,
    }
}

pub fn copy_params(call: &mut Call, node: NodeHandle, out: Out<Copy3D>) -> Result {
    match &call.nodes.get(node)?.command {
        Command::Copy(copy) => out.set(copy.describe(call)?),
        _ => Err(Status::INVALID_VALUE),
    }
}

pub fn recorded_event(call: &mut Call, node: NodeHandle, out: Out<EventHandle>) -> Result {
    match call.nodes.get(node)?.command {
        Command::Record(event) => out.set(event),
        _ => Err(Status::INVALID_VALUE),
    }
}
