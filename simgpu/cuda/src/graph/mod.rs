//! Graphs, and building them by hand.

pub mod capture;
pub mod exec;
pub mod memory;

use simgpu::abi::{In, Out};

use crate::call::Call;
use crate::driver::Driver;
use crate::handle::{ContextHandle, FunctionHandle, GraphHandle, NodeHandle};
use crate::host::Action;
use crate::launch::Launch;
use crate::status::{Result, valid};
use crate::stream::Command;

#[derive(Default)]
pub struct Graph {
    nodes: Vec<NodeHandle>,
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

    fn add_node(
        &mut self,
        graph: GraphHandle,
        after: Vec<NodeHandle>,
        command: Command,
    ) -> Result<NodeHandle> {
        self.graphs.get(graph)?;
        self.check_members(graph, &after)?;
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

pub fn add_empty(
    call: &mut Call,
    out: Out<NodeHandle>,
    graph: GraphHandle,
    after: In<NodeHandle>,
    count: usize,
) -> Result {
    Position { out, graph, after, count }.add(call, Command::Nothing)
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

pub fn nodes(
    call: &mut Call,
    graph: GraphHandle,
    out: Out<NodeHandle>,
    count: Out<usize>,
) -> Result {
    let nodes = &call.graphs.get(graph)?.nodes;
    if out.is_null() {
        return count.set(nodes.len());
    }
    let room = count.get()?;
    out.fill(nodes.iter().copied().chain(std::iter::repeat(NodeHandle(0))).take(room))?;
    count.set(nodes.len().min(room))
}

/// `CUgraphNodeType`.
pub fn node_type(call: &mut Call, node: NodeHandle, out: Out<u32>) -> Result {
    out.set(match call.nodes.get(node)?.command {
        Command::Kernels { .. } | Command::Host(Action::Rendezvous { .. }) => 0,
        Command::Copy(_) => 1,
        Command::Fill(_) => 2,
        Command::Host(Action::Function { .. } | Action::Callback { .. }) => 3,
        Command::Nothing => 5,
        Command::Allocate(_) => 10,
        Command::Free(_) => 11,
        Command::Host(Action::Wait { .. } | Action::Write { .. }) => 12,
    })
}
