//! Users and groups, with the weights that the daemon would give.

use gpool_scheduler::shares::{Claim, Group, resolve};

use super::*;

const BUSY: (usize, Nanos) = (0, 0);
/// A tenth of the GPU.
const LIGHT: (usize, Nanos) = (4, 18 * MS);
const IDLE: (usize, Nanos) = (1, 1000 * SECOND);

/// Users from 10 on are in a group with this quota.
fn node(quota: u32, jobs: &[(u32, (usize, Nanos))]) -> (Node, Vec<Terms>) {
    let load = |(_, (burst, gap)): &(u32, (usize, Nanos))| match burst {
        0 => Load::saturating(1, 500 * US),
        _ => Load::bursty(1, 500 * US, *burst, *gap),
    };
    let mut node = Node::new(Hardware::default(), &jobs.iter().map(load).collect::<Vec<_>>());
    let group = |user| (user >= 10).then_some(Group { id: 0, quota: Part(quota * 10_000) });
    let claims: Vec<_> = (jobs.iter())
        .map(|&(user, _)| Claim { user, group: group(user), ..Claim::default() })
        .collect();
    let terms = |(claim, weight): (&Claim, Part)| Terms {
        weight,
        family: Family { group: claim.group, user: Some(claim.user) },
        ..hog(1).terms
    };
    let terms: Vec<_> = claims.iter().zip(resolve(&claims)).map(terms).collect();
    terms.iter().enumerate().for_each(|(job, terms)| node.set_terms(job, *terms));
    node.run(SECOND);
    (node, terms)
}

#[test]
fn users_get_equal_time_whatever_their_other_jobs_do() {
    for others in [[BUSY; 3], [IDLE; 3], [LIGHT; 3], [BUSY, LIGHT, IDLE]] {
        let jobs = [(1, BUSY), (2, BUSY), (2, others[0]), (2, others[1]), (2, others[2])];
        let got = node(0, &jobs).0.run(10 * SECOND);
        assert_near(&[got[0]], &[got[1..].iter().sum()], 3.0);
    }
}

#[test]
fn what_a_member_leaves_of_a_quota_stays_in_the_group() {
    let got = node(70, &[(10, BUSY), (11, IDLE), (1, BUSY)]).0.run(5 * SECOND);
    assert_near(&got, &[69.0, 0.0, 29.5], 1.0);
}

#[test]
fn idle_members_gain_a_group_nothing_beyond_its_quota() {
    let jobs = [(10, BUSY), (11, IDLE), (12, IDLE), (1, BUSY)];
    assert_near(&node(20, &jobs).0.run(5 * SECOND), &[49.0, 0.0, 0.0, 49.0], 1.0);
}

#[test]
fn idle_quota_flows_to_the_others_and_comes_back() {
    let (mut node, terms) = node(70, &[(10, BUSY), (1, BUSY), (2, BUSY)]);
    node.set_terms(0, Terms { paused: true, ..terms[0] });
    node.run(SETTLING);
    assert_near(&node.run(2 * SECOND), &[0.0, 49.0, 49.0], 1.0);
    node.set_terms(0, terms[0]);
    node.run(SETTLING);
    assert_near(&node.run(2 * SECOND), &[69.0, 14.7, 14.7], 1.5);
}

#[test]
fn only_a_job_that_uses_its_share_is_rationed_and_only_one_at_its_cap_is_capped() {
    let loads = [
        Load::saturating(30, 500 * US),
        Load::saturating(20, 500 * US),
        Load::bursty(30, 500 * US, 4, 18 * MS),
        hog(20).with_cap(10),
    ];
    let mut node = settled(&loads);
    node.run(10 * SECOND);
    let parts = |part: fn(Total) -> Nanos, totals: [Total; 4]| {
        totals.map(|total| 2 * part(total) > total.wanted)
    };
    let totals = [0, 1, 2, 3].map(|job| node.scheduler.take_total(JobId(job)));
    assert_eq!(parts(|total| total.rationed, totals), [true, true, false, false], "{totals:?}");
    assert_eq!(parts(|total| total.capped, totals), [false, false, false, true], "{totals:?}");
}
