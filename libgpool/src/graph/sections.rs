//! Where in a graph to record events, so that they enclose its GPU work and none of its waits.
//!
//! A *section* is all the work that comes after the same set of waits. Once those have ended, only other
//! work can delay it. So from then to the section's end the graph has work for the GPU, and the graph's
//! time is the union of those spans.

use std::collections::{BTreeMap, BTreeSet};

use gpool_wire::sys::Nanos;

/// One bit for each wait. Those that do not fit are charged.
type Waits = u128;

/// Each takes two events.
const MOST_SECTIONS: usize = Waits::BITS as usize + 1;

/// Several nodes together have the greatest of their roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Instant,
    Wait,
    Work,
}

/// The place of an event, by the indices of nodes. Each of `before` already follows all of `after`, so
/// the event changes no order among them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub after: Vec<usize>,
    pub before: Vec<usize>,
}

/// The start and the end of each section. Every node must come after its dependencies.
pub fn find(roles: &[Role], dependencies: &[Vec<usize>]) -> Option<Vec<[Place; 2]>> {
    let (mut waits, mut ended_with) = (Vec::new(), Vec::<Waits>::new());
    let mut sections = BTreeMap::<Waits, BTreeSet<usize>>::new();
    for (node, (role, earlier)) in roles.iter().zip(dependencies).enumerate() {
        let mut ended = earlier.iter().filter_map(|it| ended_with.get(*it)).fold(0, |a, b| a | b);
        match role {
            Role::Work => _ = sections.entry(ended).or_default().insert(node),
            Role::Wait if waits.len() < Waits::BITS as usize => {
                ended |= 1 << waits.len();
                waits.push(node);
            }
            _ => {}
        }
        ended_with.push(ended);
    }
    let earlier = |node: &usize| dependencies.get(*node).map_or(&[][..], Vec::as_slice);
    let places = |(ended, work): (&Waits, &BTreeSet<usize>)| {
        let awaited = waits.iter().enumerate().filter(|(bit, _)| ended >> bit & 1 != 0);
        let awaited: Vec<_> = awaited.map(|(_, node)| *node).collect();
        // A wait that comes before another of them needs no edge of its own.
        let bits_of = |node: &usize| ended_with.get(*node).copied().unwrap_or(0);
        let implied = awaited.iter().flat_map(earlier).fold(0, |all, it| all | bits_of(it));
        let after = awaited.iter().copied().filter(|it| bits_of(it) & !implied != 0).collect();
        let first = work.iter().filter(|node| !earlier(node).iter().any(|it| work.contains(it)));
        let followed: BTreeSet<_> = work.iter().flat_map(earlier).copied().collect();
        let last: Vec<_> = work.difference(&followed).copied().collect();
        // Without this edge, the driver might queue the event behind the wait.
        let next = waits.iter().filter(|wait| last.iter().all(|it| earlier(wait).contains(it)));
        let next = next.copied().collect();
        [Place { after, before: first.copied().collect() }, Place { after: last, before: next }]
    };
    (sections.len() <= MOST_SECTIONS).then(|| sections.iter().map(places).collect())
}

/// The time that at least one of the spans covers.
pub fn union(mut spans: Vec<[i64; 2]>) -> Nanos {
    spans.sort_unstable();
    let add = |(total, reached): (Nanos, i64), [start, end]: [i64; 2]| {
        let start = start.max(reached);
        let end = end.max(start);
        (total.saturating_add(end.abs_diff(start)), end)
    };
    spans.into_iter().fold((0, i64::MIN), add).0
}

#[cfg(test)]
mod tests {
    use super::Role::*;
    use super::*;

    fn sections(nodes: &[(Role, &[usize])]) -> Vec<[Place; 2]> {
        let (roles, dependencies): (Vec<_>, Vec<_>) =
            nodes.iter().map(|(role, earlier)| (*role, earlier.to_vec())).unzip();
        find(&roles, &dependencies).unwrap()
    }

    fn place(after: &[usize], before: &[usize]) -> Place {
        Place { after: after.into(), before: before.into() }
    }

    #[test]
    fn waits_in_a_chain_divide_it() {
        assert_eq!(
            sections(&[(Work, &[]), (Work, &[0]), (Wait, &[1]), (Wait, &[2]), (Work, &[3])]),
            [[place(&[], &[0]), place(&[1], &[2])], [place(&[3], &[4]), place(&[4], &[])]]
        );
    }

    #[test]
    fn a_wait_beside_work_is_not_made_to_follow_it() {
        assert_eq!(
            sections(&[(Work, &[]), (Wait, &[0]), (Work, &[0]), (Instant, &[1, 2]), (Work, &[3])]),
            [[place(&[], &[0]), place(&[2], &[])], [place(&[1], &[4]), place(&[4], &[])]]
        );
    }

    #[test]
    fn a_long_graph_has_a_bounded_number_of_sections() {
        let roles: Vec<_> = [Work, Wait].into_iter().cycle().take(20_000).collect();
        let chain: Vec<_> = (0..20_000usize).map(|it| Vec::from_iter(it.checked_sub(1))).collect();
        assert_eq!(find(&roles, &chain).unwrap().len(), MOST_SECTIONS);
    }

    #[test]
    fn sections_that_overlap_count_once() {
        assert_eq!(union(vec![[20, 30], [-5, 10], [0, 3], [8, 12]]), 27);
    }
}
