//! A graph's nodes and edges, read from the driver.

use std::ffi::{c_uint, c_void};
use std::ptr;

use rustc_hash::{FxHashMap, FxHashSet};

use super::sections::Role;
use crate::abi::{Graph, Node, SUCCESS, Status};
use crate::copy::Transfer;
use crate::driver;

/// A smaller transfer takes little longer than the two events that would leave it out.
const SMALLEST_TRANSFER: u64 = 128 << 10;

/// How deep child graphs are followed.
const MOST_LEVELS: u32 = 8;

/// `CUgraphNodeType`
pub struct NodeType;

impl NodeType {
    const KERNEL: c_uint = 0;
    const COPY: c_uint = 1;
    const MEMSET: c_uint = 2;
    const HOST: c_uint = 3;
    pub const CHILD: c_uint = 4;
    const EMPTY: c_uint = 5;
    const EVENT_WAIT: c_uint = 6;
    const EVENT_RECORD: c_uint = 7;
    const SEMAPHORE_SIGNAL: c_uint = 8;
    const SEMAPHORE_WAIT: c_uint = 9;
    pub const ALLOC: c_uint = 10;
    pub const FREE: c_uint = 11;
    const MEMORY_OPERATION: c_uint = 12;
    const CONDITIONAL: c_uint = 13;
}

/// Each node comes after its dependencies. The order follows only from the order of the exit nodes and of
/// each node's edges, by which the driver pairs nodes in an update. So paired nodes have the same index.
pub struct Shape {
    pub graph: Graph,
    pub nodes: Vec<Node>,
    pub roles: Vec<Role>,
    pub dependencies: Vec<Vec<usize>>,
}

impl Shape {
    pub fn if_it_waits(graph: Graph) -> Option<Self> {
        let nodes = roles_in(graph, MOST_LEVELS)?;
        nodes.iter().any(|(_, role)| *role == Role::Wait).then(|| Self::order(graph, &nodes))?
    }

    /// `None` if nodes cannot safely be added to the graph and removed again.
    pub fn of(graph: Graph) -> Option<Self> {
        Self::order(graph, &roles_in(graph, MOST_LEVELS)?)
    }

    fn order(graph: Graph, nodes: &[(Node, Role)]) -> Option<Self> {
        // This version of the call fails for an edge that has data.
        let read = |&(node, role): &(Node, Role)| {
            let earlier = list(|out, count| driver::cuGraphNodeGetDependencies(node, out, count))?;
            Some((node, (role, earlier)))
        };
        let known: FxHashMap<_, _> = nodes.iter().map(read).collect::<Option<_>>()?;
        let needed: FxHashSet<_> = known.values().flat_map(|(_, earlier)| earlier).collect();
        let exits = nodes.iter().map(|(node, _)| node).filter(|node| !needed.contains(node));

        let mut shape = Self { graph, nodes: vec![], roles: vec![], dependencies: vec![] };
        let (mut seen, mut indices) = (FxHashSet::default(), FxHashMap::default());
        let mut stack: Vec<_> = exits.map(|node| (*node, false)).collect();
        while let Some((node, is_ready)) = stack.pop() {
            let (role, earlier) = known.get(&node)?;
            if is_ready {
                // In a cycle, one of them has no index.
                let earlier = earlier.iter().map(|it| indices.get(it).copied());
                shape.dependencies.push(earlier.collect::<Option<_>>()?);
                indices.insert(node, shape.nodes.len());
                shape.nodes.push(node);
                shape.roles.push(*role);
            } else if seen.insert(node) {
                stack.push((node, true));
                stack.extend(earlier.iter().map(|it| (*it, false)));
            }
        }
        (shape.nodes.len() == nodes.len()).then_some(shape)
    }
}

pub fn nodes_of(graph: Graph) -> Option<Vec<Node>> {
    list(|out, count| driver::cuGraphGetNodes(graph, out, count))
}

/// `call` gives a list's length, or with an array the list.
fn list(call: impl Fn(*mut c_void, &mut usize) -> Status) -> Option<Vec<Node>> {
    let mut count = driver::read(|count| call(ptr::null_mut(), count))?;
    let mut nodes = vec![Node::default(); count];
    (count == 0 || call(nodes.as_mut_ptr().cast(), &mut count) == SUCCESS).then_some(nodes)
}

fn roles_in(graph: Graph, levels: u32) -> Option<Vec<(Node, Role)>> {
    nodes_of(graph)?.into_iter().map(|node| Some((node, role_of(node, levels)?))).collect()
}

fn role_of(node: Node, levels: u32) -> Option<Role> {
    Some(match driver::read(|kind| driver::cuGraphNodeGetType(node, kind))? {
        NodeType::KERNEL | NodeType::MEMSET | NodeType::CONDITIONAL => Role::Work,
        NodeType::HOST
        | NodeType::EVENT_WAIT
        | NodeType::SEMAPHORE_WAIT
        | NodeType::MEMORY_OPERATION => Role::Wait,
        NodeType::EMPTY | NodeType::EVENT_RECORD | NodeType::SEMAPHORE_SIGNAL => Role::Instant,
        NodeType::COPY => {
            let copy = driver::read(|copy| driver::cuGraphMemcpyNodeGetParams(node, copy))?;
            match Transfer::from(copy) {
                copy if copy.is_within_a_gpu() => Role::Work,
                copy if copy.bytes >= SMALLEST_TRANSFER => Role::Wait,
                _ => Role::Instant,
            }
        }
        // A child is taken whole. It can be replaced by itself, with a graph of the same topology.
        NodeType::CHILD => {
            let child = driver::read(|child| driver::cuGraphChildGraphNodeGetGraph(node, child))?;
            let roles = roles_in(child, levels.checked_sub(1)?)?;
            roles.into_iter().map(|(_, role)| role).max().unwrap_or(Role::Instant)
        }
        // A graph that allocates or frees cannot lose a node, and a newer type may have such a rule too.
        _ => return None,
    })
}
