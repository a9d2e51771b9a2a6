//! Copies of graphs.

use std::collections::BTreeMap;

use simgpu::abi::Out;

use super::{Graph, GraphNode};
use crate::call::Call;
use crate::handle::{GraphHandle, NodeHandle};
use crate::status::{Result, Status, ensure};

pub fn graph(call: &mut Call, out: Out<GraphHandle>, original: GraphHandle) -> Result {
    out.require()?;
    let originals = call.graphs.get(original)?.nodes.clone();
    ensure(!call.has_memory_nodes(original)?, Status::NOT_SUPPORTED)?;
    let graph = call.graphs.reserve();
    // An edge may come from a node that was added later, so every handle is needed first.
    let clones: BTreeMap<_, _> =
        originals.iter().map(|node| (*node, call.nodes.reserve())).collect();
    for (original, clone) in &clones {
        let GraphNode { command, after, .. } = call.nodes.get(*original)?;
        let (command, after) = (command.clone(), after.iter().map(|node| clones[node]).collect());
        call.nodes.put(*clone, GraphNode { graph, command, after });
    }
    let nodes = originals.iter().map(|node| clones[node]).collect();
    call.graphs.put(graph, Graph { nodes, clones });
    out.set(graph)
}

pub fn find_node(
    call: &mut Call,
    out: Out<NodeHandle>,
    original: NodeHandle,
    graph: GraphHandle,
) -> Result {
    out.set(*call.graphs.get(graph)?.clones.get(&original).ok_or(Status::INVALID_VALUE)?)
}
