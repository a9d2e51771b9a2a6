//! Time that a job leaves goes first to its user's other jobs, and then to its group.
//!
//! Dues are worked out from jobs and weights alone. So the card is first divided by demand down the tree of
//! groups, users and jobs, and a job's weight is raised by as much as its family leaves it. It is never
//! lowered, so a job that returns has its share at once.

use std::collections::BTreeMap;

use crate::Part;
use crate::shares::Group;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Family {
    pub group: Option<Group>,
    /// Jobs with the same number here split one part, as a user's do that have no stated share.
    pub user: Option<u32>,
}

pub struct Member {
    pub family: Family,
    pub share: Part,
    /// The part of the GPU's time that it would take.
    pub demand: f64,
}

struct Node {
    weight: f64,
    demand: f64,
    /// Which member it is, if it has no children.
    member: usize,
    children: Vec<Node>,
}

/// Each member's weight, in order.
pub fn weights(members: &[Member]) -> Vec<Part> {
    let mut weights: Vec<_> = members.iter().map(|member| member.share).collect();
    let tree = tree(members);
    if tree.len() > 1 {
        let top = level(&tree, 1.0);
        let mut set = |member: usize, room: f64| {
            weights[member] = weights[member].max(Part::nearest(room / top));
        };
        tree.iter().for_each(|node| node.divide(top, node.weight * top, &mut set));
    }
    weights
}

fn tree(members: &[Member]) -> Vec<Node> {
    let mut families = BTreeMap::<_, BTreeMap<_, Vec<Node>>>::new();
    for (member, Member { family, share, demand }) in members.iter().enumerate() {
        let weight = (*share).max(Part(1)).fraction();
        let job = Node { weight, demand: *demand, member, children: Vec::new() };
        families.entry(family.group).or_default().entry(family.user).or_default().push(job);
    }
    let mut top = Vec::new();
    for (group, users) in families {
        let parts = users.into_iter().flat_map(|(user, jobs)| match user {
            Some(_) => vec![Node::above(jobs)],
            None => jobs,
        });
        let Some(Group { quota, .. }) = group else {
            top.extend(parts);
            continue;
        };
        // Beyond its quota, a group gains nothing from members who are idle.
        let node = Node::above(parts.collect());
        let active: f64 = node.children.iter().map(|it| it.weight.min(it.demand)).sum();
        top.push(Node { weight: active.max(quota.fraction()).min(node.weight), ..node });
    }
    top
}

impl Node {
    fn above(children: Vec<Node>) -> Self {
        let weight = children.iter().map(|child| child.weight).sum();
        let demand = children.iter().map(|child| child.demand).sum();
        Self { weight, demand, member: 0, children }
    }

    fn divide(&self, outer: f64, room: f64, set: &mut impl FnMut(usize, f64)) {
        if self.children.is_empty() {
            return set(self.member, room);
        }
        let level = level(&self.children, room).max(outer);
        for child in &self.children {
            child.divide(level, (child.weight * level).min(room), set);
        }
    }
}

/// What a unit of weight gets when `room` is shared by weight, and each stops at its demand.
fn level(nodes: &[Node], mut room: f64) -> f64 {
    let mut rising: Vec<_> = nodes.iter().collect();
    rising.sort_by(|a, b| (a.demand / a.weight).total_cmp(&(b.demand / b.weight)));
    let mut weights: f64 = nodes.iter().map(|node| node.weight).sum();
    let mut level = room / weights;
    for node in rising {
        let (even, enough) = (room / weights.max(node.weight), node.demand / node.weight);
        if enough >= even {
            return even;
        }
        (level, room, weights) = (level.max(enough), room - node.demand, weights - node.weight);
    }
    level
}
