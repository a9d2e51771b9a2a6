//! Graphs, and building them by hand.

pub mod capture;
pub mod clone;
pub mod exec;
pub mod inspect;
pub mod memory;
pub mod update;

use std::collections::{BTreeMap, BTreeSet};

use simgpu::abi::{In, Out};

use crate::call::Call;
use crate::driver::Driver;
use crate::handle::{ContextHandle, EventHandle, FunctionHandle, GraphHandle, NodeHandle};
use crate::launch::Launch;
use crate::status::{Result, valid};
use crate::stream::Command;

#[derive(Default)]
pub struct Graph {
    nodes: Vec<NodeHandle>,
    /// In a clone, each of the original's nodes and its copy here.
    clones: BTreeMap<NodeHandle, NodeHandle>,
}

pub struct GraphNode {
    graph: GraphHandle,
    command: Command,
    after: Vec<NodeHandle>,
}

/// The second version of `CUDA_KERNEL_NODE_PARAMS`, which can name a library's kernel instead.
#[repr(C)]
pub struct KernelNode {
    launch: Launch,
    kernel: FunctionHandle,
    context: ContextHandle,
}

/// Where a new node goes: the first four parameters of every call that adds one.
struct Position {
    out: Out<NodeHandle>,
    graph: GraphHandle,
    after: In<NodeHandle>,
    count: usize,
}

impl Position {
    fn add(self, driver: &mut Driver, command: Command) -> Result {
        self.out.require()?;
        self.out.set(driver.add_node(self.graph, self.after.first(self.count)?, command)?)
    }
}

impl Driver {
    fn check_members(&self, graph: GraphHandle, nodes: &[NodeHandle]) -> Result {
        nodes.iter().try_for_each(|node| valid(self.nodes.get(*node)?.graph == graph))
    }

    /// A graph that allocates or frees can neither be cloned nor lose a node or an edge.
    fn has_memory_nodes(&self, graph: GraphHandle) -> Result<bool> {
        let mut nodes = self.graphs.get(graph)?.nodes.iter().flat_map(|node| self.nodes.get(*node));
        Ok(nodes.any(|node| matches!(node.command, Command::Allocate(_) | Command::Free(_))))
    }

    fn add_node(
        &mut self,
        graph: GraphHandle,
        after: Vec<NodeHandle>,
        command: Command,
    ) -> Result<NodeHandle> {
        self.graphs.get(graph)?;
        self.check_members(graph, &after)?;
        valid(BTreeSet::from_iter(&after).len() == after.len())?;
        let node = self.nodes.add(GraphNode { graph, command, after });
        self.graphs.get_mut(graph)?.nodes.push(node);
        Ok(node)
    }

    fn destroy_graph(&mut self, graph: GraphHandle) -> Result {
        self.graphs
            .remove(graph)?
            .nodes
            .into_iter()
            .try_for_each(|node| self.nodes.remove(node).map(drop))
    }
}

pub fn create(call: &mut Call, out: Out<GraphHandle>, flags: u32) -> Result {
    valid(flags == 0 && !out.is_null())?;
    out.set(call.graphs.add(Graph::default()))
}

pub fn destroy(call: &mut Call, graph: GraphHandle) -> Result {
    valid(call.captures.find(|capture| capture.graph == graph).is_none())?;
    call.destroy_graph(graph)
}

/// Its edges go with it.
pub fn destroy_node(call: &mut Call, node: NodeHandle) -> Result {
    let graph = call.nodes.get(node)?.graph;
    valid(!call.has_memory_nodes(graph)?)?;
    valid(call.captures.find(|capture| capture.graph == graph).is_none())?;
    call.nodes.remove(node)?;
    call.graphs.get_mut(graph)?.nodes.retain(|other| *other != node);
    for other in call.graphs.get(graph)?.nodes.clone() {
        call.nodes.get_mut(other)?.after.retain(|earlier| *earlier != node);
    }
    Ok(())
}

pub fn add_empty(
    call: &mut Call,
    out: Out<NodeHandle>,
    graph: GraphHandle,
    after: In<NodeHandle>,
    count: usize,
) -> Result {
    Position { out, graph, after, count }.add(call, Command::Nothing)
}

pub fn add_event_record(
    call: &mut Call,
    out: Out<NodeHandle>,
    graph: GraphHandle,
    after: In<NodeHandle>,
    count: usize,
    event: EventHandle,
) -> Result {
    call.events.get(event)?;
    Position { out, graph, after, count }.add(call, Command::Record(event))
}

pub fn add_kernel_v1(
    call: &mut Call,
    out: Out<NodeHandle>,
    graph: GraphHandle,
    after: In<NodeHandle>,
    count: usize,
    launch: In<Launch>,
) -> Result {
    let launch = launch.get()?;
    let context = call
        .functions
        .get(launch.function)
        .map(|function| function.context)
        .or_else(|_| call.current())?;
    let command = launch.command(call, context)?;
    Position { out, graph, after, count }.add(call, command)
}

pub fn add_kernel(
    call: &mut Call,
    out: Out<NodeHandle>,
    graph: GraphHandle,
    after: In<NodeHandle>,
    count: usize,
    node: In<KernelNode>,
) -> Result {
    let KernelNode { mut launch, kernel, context } = node.get()?;
    if launch.function.0 != 0 {
        return add_kernel_v1(call, out, graph, after, count, node.cast());
    }
    launch.function = kernel;
    let context = if context.0 == 0 { call.current()? } else { context };
    let command = launch.command(call, context)?;
    Position { out, graph, after, count }.add(call, command)
}

pub fn add_dependencies_v1(
    call: &mut Call,
    graph: GraphHandle,
    from: In<NodeHandle>,
    to: In<NodeHandle>,
    count: usize,
) -> Result {
    for (from, to) in from.first(count)?.into_iter().zip(to.first(count)?) {
        call.check_members(graph, &[from, to])?;
        let after = &mut call.nodes.get_mut(to)?.after;
        valid(from != to && !after.contains(&from))?;
        after.push(from);
    }
    Ok(())
}

/// Every edge is a full dependency, whatever its data says.
pub fn add_dependencies(
    call: &mut Call,
    graph: GraphHandle,
    from: In<NodeHandle>,
    to: In<NodeHandle>,
    _data: In<u64>,
    count: usize,
) -> Result {
    add_dependencies_v1(call, graph, from, to, count)
}

pub fn remove_dependencies_v1(
    call: &mut Call,
    graph: GraphHandle,
    from: In<NodeHandle>,
    to: In<NodeHandle>,
    count: usize,
) -> Result {
    valid(!call.has_memory_nodes(graph)?)?;
    for (from, to) in from.first(count)?.into_iter().zip(to.first(count)?) {
        call.check_members(graph, &[from, to])?;
        let after = &mut call.nodes.get_mut(to)?.after;
        valid(after.contains(&from))?;
        after.retain(|node| *node != from);
    }
    Ok(())
}

pub fn remove_dependencies(
    call: &mut Call,
    graph: GraphHandle,
    from: In<NodeHandle>,
    to: In<NodeHandle>,
    _data: In<u64>,
    count: usize,
) -> Result {
    remove_dependencies_v1(call, graph, from, to, count)
}
