//! From the shares that were stated to the part that each job is sure of.

use std::collections::BTreeMap;

use crate::Part;

/// What the jobs with no stated share get between them, at least.
pub const UNSTATED_FLOOR: Part = Part(50_000);

/// Users who are sure of a part of the GPU between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub id: usize,
    pub quota: Part,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub user: u32,
    pub group: Option<Group>,
    pub stated: Option<Part>,
    /// Whether its share is as binding as a quota, and does not make way for one.
    pub firm: bool,
    pub background: bool,
}

/// Each claim's part, in order. Stated shares are scaled down in proportion if they do not fit.
/// The other jobs split the rest, so that their users' parts are as even as they can be.
/// A group that would have less than its quota is raised to it, at the others' cost.
/// Background jobs take nothing from the others, and split the time that those leave.
pub fn resolve(claims: &[Claim]) -> Vec<Part> {
    let mut parts = [false, true].map(|background| {
        let peers = claims.iter().filter(|claim| claim.background == background);
        let peer = |claim: &Claim| Claim { group: claim.group.filter(|_| !background), ..*claim };
        with_quotas(&peers.map(peer).collect::<Vec<_>>()).into_iter()
    });
    let parts = claims.iter().filter_map(|claim| parts[usize::from(claim.background)].next());
    parts.map(Part::nearest).collect()
}

/// A job that would take `demand` of the GPU's time, and what it gets.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub weight: f64,
    pub demand: f64,
    pub background: bool,
    pub gets: f64,
}

/// What the scheduler aims for, which is weighted max-min fairness: all rise in proportion to their
/// weights, each stopping at its demand, until the GPU is full. Background jobs then do the same
/// with what is left.
pub fn fill(wants: &mut [Want]) {
    let mut left: f64 = 1.0;
    for background in [false, true] {
        let mut rising: Vec<_> =
            wants.iter_mut().filter(|it| it.background == background).collect();
        rising.sort_by(|a, b| (a.demand / a.weight).total_cmp(&(b.demand / b.weight)));
        let mut weights: f64 = rising.iter().map(|want| want.weight).sum();
        for want in rising {
            want.gets = want.demand.min(left * want.weight / weights.max(want.weight));
            (left, weights) = (left - want.gets, weights - want.weight);
        }
    }
}

fn with_quotas(claims: &[Claim]) -> Vec<f64> {
    // A group whose jobs have all stated their shares is owed no more than those.
    let mut owed = BTreeMap::<Group, f64>::new();
    for (claim, group) in claims.iter().filter_map(|claim| Some((claim, claim.group?))) {
        let sum = owed.entry(group).or_default();
        *sum = (*sum + claim.stated.map_or(1.0, Part::fraction)).min(group.quota.fraction());
    }
    let (mut raised, mut parts) = (BTreeMap::new(), split(claims, 1.0, false));
    loop {
        let has = |group| {
            let members = claims.iter().zip(&parts).filter(|(it, _)| it.group == Some(group));
            members.map(|(_, part)| part).sum::<f64>()
        };
        let short: Vec<_> = owed.extract_if(.., |group, due| has(*group) < *due - 1e-9).collect();
        if short.is_empty() {
            return parts;
        }
        raised.extend(short);
        parts = with_raised(claims, &raised);
    }
}

/// The raised groups get what they are owed, and the other jobs share what that leaves.
fn with_raised(claims: &[Claim], raised: &BTreeMap<Group, f64>) -> Vec<f64> {
    let side = |claim: &Claim| claim.group.filter(|group| raised.contains_key(group));
    let on = |group| claims.iter().filter(|it| side(it) == group).copied().collect::<Vec<_>>();
    let rest = on(None);
    let (firm, soft) = stated(&rest);
    let floor = UNSTATED_FLOOR.fraction();
    let unstated = if rest.iter().any(|claim| claim.stated.is_none()) { floor } else { 0.0 };
    let promised: f64 = raised.values().sum();
    let scale = ((1.0 - soft.min(floor) - unstated) / (promised + firm)).min(1.0);

    let rooms = raised.iter().map(|(group, owed)| (Some(*group), owed * scale));
    let mut parts: BTreeMap<_, _> = (rooms.chain([(None, 1.0 - promised * scale)]))
        .map(|(side, room)| (side, split(&on(side), room, side.is_none()).into_iter()))
        .collect();
    claims.iter().filter_map(|claim| parts.get_mut(&side(claim))?.next()).collect()
}

/// The sums of the firm shares and of the others.
fn stated(claims: &[Claim]) -> (f64, f64) {
    let sum = |firm| {
        let shares = claims.iter().filter(|it| it.firm == firm).filter_map(|it| it.stated);
        shares.map(Part::fraction).sum()
    };
    (sum(true), sum(false))
}

fn split(claims: &[Claim], room: f64, firm_first: bool) -> Vec<f64> {
    let mut unstated = BTreeMap::<u32, f64>::new();
    for claim in claims.iter().filter(|claim| claim.stated.is_none()) {
        *unstated.entry(claim.user).or_default() += 1.0;
    }
    let least = UNSTATED_FLOOR.fraction().min(room / 2.0);
    let floor = if unstated.is_empty() { 0.0 } else { least };
    let ((firm, soft), space) = (stated(claims), room - floor);
    let for_firm = match firm_first {
        true => firm.min(space - soft.min(least).min(space / 2.0)),
        false => firm * space / (firm + soft).max(space),
    };
    let for_soft = soft.min(space - for_firm);
    let scaled = |claim: &Claim| {
        Some(claim.stated?.fraction() * if claim.firm { for_firm / firm } else { for_soft / soft })
    };

    // Each of these users has a piece of the floor and their stated shares. What is left is poured
    // on, and reaches the lowest first.
    let base = floor / unstated.len() as f64;
    let mut held: BTreeMap<u32, f64> = unstated.keys().map(|user| (*user, 0.0)).collect();
    for claim in claims {
        held.entry(claim.user).and_modify(|held| *held += scaled(claim).unwrap_or(0.0));
    }
    let mut depths: Vec<_> = held.values().copied().collect();
    depths.sort_by(f64::total_cmp);
    let (mut volume, mut level) = (space - for_firm - for_soft, f64::MAX);
    for (below, depth) in depths.into_iter().enumerate() {
        volume += depth;
        level = level.min(volume / (below + 1) as f64);
    }
    let poured = |user: u32| (base + (level - held[&user]).max(0.0)) / unstated[&user];
    claims.iter().map(|claim| scaled(claim).unwrap_or_else(|| poured(claim.user))).collect()
}

#[cfg(test)]
mod tests;
