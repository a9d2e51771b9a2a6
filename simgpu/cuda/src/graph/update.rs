//! Updating an executable graph from a graph of the same topology.

use std::collections::{BTreeMap, BTreeSet};

use simgpu::abi::Out;

use super::{exec, inspect};
use crate::call::Call;
use crate::driver::Driver;
use crate::handle::{ExecHandle, GraphHandle, NodeHandle};
use crate::status::{Result, Status};

const ERROR: u32 = 1;
const TOPOLOGY_CHANGED: u32 = 2;
const NODE_TYPE_CHANGED: u32 = 3;

pub struct Topology {
    /// Each node's type and dependencies.
    nodes: BTreeMap<NodeHandle, (u32, Vec<NodeHandle>)>,
    /// The nodes on which none depends, in the order of their making.
    exits: Vec<NodeHandle>,
}

/// `CUgraphExecUpdateResultInfo`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Info {
    result: u32,
    node: NodeHandle,
    from: NodeHandle,
}

impl Info {
    fn new(result: u32, node: NodeHandle) -> Self {
        Self { result, node, from: NodeHandle(0) }
    }
}

impl Driver {
    pub(super) fn topology(&self, graph: GraphHandle) -> Result<Topology> {
        let (mut nodes, mut exits) = (BTreeMap::new(), self.graphs.get(graph)?.nodes.clone());
        for &handle in &exits {
            let node = self.nodes.get(handle)?;
            nodes.insert(handle, (inspect::type_of(&node.command), node.after.clone()));
        }
        let needed: BTreeSet<_> = nodes.values().flat_map(|(_, after)| after).collect();
        exits.retain(|node| !needed.contains(node));
        Ok(Topology { nodes, exits })
    }
}

/// Each new node's original. Exit nodes are paired in order, and so are the dependencies of each pair.
fn pair(
    new: &Topology,
    old: &Topology,
) -> std::result::Result<BTreeMap<NodeHandle, NodeHandle>, Info> {
    if new.nodes.len() != old.nodes.len() || new.exits.len() != old.exits.len() {
        let extra = new.exits.get(old.exits.len()).filter(|_| new.nodes.len() == old.nodes.len());
        return Err(Info::new(TOPOLOGY_CHANGED, extra.copied().unwrap_or(NodeHandle(0))));
    }
    let mut unchecked: Vec<_> = new.exits.iter().copied().zip(old.exits.iter().copied()).collect();
    let mut pairs = BTreeMap::from_iter(unchecked.clone());
    let mut taken = BTreeSet::from_iter(old.exits.clone());
    while let Some((node, original)) = unchecked.pop() {
        let ((kind, after), (old_kind, old_after)) = (&new.nodes[&node], &old.nodes[&original]);
        if after.len() != old_after.len() {
            return Err(Info::new(TOPOLOGY_CHANGED, node));
        } else if kind != old_kind {
            return Err(Info::new(NODE_TYPE_CHANGED, node));
        }
        for (&from, &old_from) in after.iter().zip(old_after) {
            match pairs.insert(from, old_from) {
                Some(paired) if paired == old_from => {}
                None if taken.insert(old_from) => unchecked.push((from, old_from)),
                _ => return Err(Info { result: TOPOLOGY_CHANGED, node, from }),
            }
        }
    }
    Ok(pairs)
}

fn attempt(call: &mut Call, exec: ExecHandle, graph: GraphHandle) -> Result<Info> {
    match pair(&call.topology(graph)?, &call.execs.get(exec)?.topology) {
        Ok(pairs) => {
            exec::replace_commands(call, exec, graph, &pairs).map(|()| Info::new(0, NodeHandle(0)))
        }
        Err(info) => Ok(info),
    }
}

fn answer(attempt: Result<Info>, tell: impl FnOnce(Info)) -> Result {
    tell(attempt.unwrap_or(Info::new(ERROR, NodeHandle(0))));
    if attempt?.result == 0 { Ok(()) } else { Err(Status::GRAPH_EXEC_UPDATE_FAILURE) }
}

pub fn update(call: &mut Call, exec: ExecHandle, graph: GraphHandle, out: Out<Info>) -> Result {
    out.require()?;
    answer(attempt(call, exec, graph), |info| out.offer(info))
}

pub fn update_v1(
    call: &mut Call,
    exec: ExecHandle,
    graph: GraphHandle,
    node: Out<NodeHandle>,
    result: Out<u32>,
) -> Result {
    answer(attempt(call, exec, graph), |info| {
        node.offer(info.node);
        result.offer(info.result);
    })
}
