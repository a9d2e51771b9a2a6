//! From the shares that were stated to the part that each job is sure of.

use std::collections::BTreeMap;

use crate::Part;

/// What the jobs with no stated share get between them, at least.
pub const UNSTATED_FLOOR: Part = Part(50_000);

#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub user: u32,
    pub stated: Option<Part>,
    pub background: bool,
}

/// Each claim's part, in order. Stated shares are scaled down in proportion if they do not fit.
/// The other jobs split the rest: equally among their users, then among each user's jobs.
/// Background jobs take nothing from the others, and split in the same way the time that those leave.
pub fn resolve(claims: &[Claim]) -> Vec<Part> {
    let mut parts = [false, true].map(|background| {
        let peers: Vec<_> =
            claims.iter().filter(|claim| claim.background == background).copied().collect();
        among(&peers).into_iter()
    });
    claims.iter().filter_map(|claim| parts[usize::from(claim.background)].next()).collect()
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

fn among(claims: &[Claim]) -> Vec<Part> {
    let mut unstated = BTreeMap::<u32, u64>::new();
    for claim in claims.iter().filter(|claim| claim.stated.is_none()) {
        *unstated.entry(claim.user).or_default() += 1;
    }
    let all = u64::from(Part::ALL.0);
    let room = if unstated.is_empty() { all } else { all - u64::from(UNSTATED_FLOOR.0) };
    let stated: u64 = claims.iter().filter_map(|claim| claim.stated).map(|p| u64::from(p.0)).sum();
    let rest = all - stated.min(room);

    let part = |claim: &Claim| match claim.stated {
        Some(share) => u64::from(share.0) * room / stated.max(room),
        None => rest / unstated.len() as u64 / unstated[&claim.user],
    };
    claims.iter().map(|claim| Part(part(claim).max(1) as u32)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A user whose jobs are all in the background.
    const BACKGROUND: u32 = 9;

    fn percent(claims: &[(u32, Option<u32>)]) -> Vec<f64> {
        let claim = |&(user, stated): &(u32, Option<u32>)| Claim {
            user,
            stated: stated.map(|percent| Part(percent * 10_000)),
            background: user == BACKGROUND,
        };
        let parts = resolve(&claims.iter().map(claim).collect::<Vec<_>>());
        parts.iter().map(|part| f64::from(part.0) / 10_000.0).collect()
    }

    #[test]
    fn stated_shares_that_fit_are_kept() {
        assert_eq!(percent(&[(1, Some(30))]), [30.0]);
        assert_eq!(percent(&[(1, Some(30)), (2, Some(70))]), [30.0, 70.0]);
    }

    #[test]
    fn stated_shares_that_do_not_fit_are_scaled() {
        assert_eq!(percent(&[(1, Some(90)), (2, Some(70))]), [56.25, 43.75]);
    }

    #[test]
    fn the_rest_goes_by_user_then_by_job() {
        let parts = percent(&[(1, Some(40)), (2, None), (3, None), (3, None)]);
        assert_eq!(parts, [40.0, 30.0, 15.0, 15.0]);
    }

    #[test]
    fn background_jobs_take_nothing_from_the_rest() {
        let parts = percent(&[(BACKGROUND, None), (1, Some(100)), (BACKGROUND, Some(25))]);
        assert_eq!(parts, [75.0, 100.0, 25.0]);
    }

    #[test]
    fn jobs_without_a_share_keep_their_floor() {
        assert_eq!(percent(&[(1, Some(100)), (2, None), (3, None)]), [95.0, 2.5, 2.5]);
    }
}
