use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A user whose jobs are all in the background, and one whose shares an administrator has set.
const BACKGROUND: u32 = 9;
const FIRM: u32 = 8;

/// Users 10 to 19 are in the first group, 20 to 29 in the second, and so on.
fn with(quotas: &[u32], claims: &[(u32, Option<u32>)]) -> Vec<f64> {
    let part = |percent| Part(percent * 10_000);
    let claim = |&(user, stated): &(u32, Option<u32>)| Claim {
        user,
        group: (user as usize / 10).checked_sub(1).map(|id| Group { id, quota: part(quotas[id]) }),
        stated: stated.map(part),
        firm: user == FIRM,
        background: user == BACKGROUND,
    };
    let parts = resolve(&claims.iter().map(claim).collect::<Vec<_>>());
    parts.iter().map(|part| f64::from(part.0) / 10_000.0).collect()
}

fn percent(claims: &[(u32, Option<u32>)]) -> Vec<f64> {
    with(&[], claims)
}

#[test]
fn stated_shares_that_fit_are_kept() {
    assert_eq!(percent(&[(1, Some(30))]), [30.0]);
    assert_eq!(percent(&[(1, Some(30)), (2, Some(70))]), [30.0, 70.0]);
}

#[test]
fn stated_shares_that_do_not_fit_are_scaled() {
    assert_eq!(percent(&[(FIRM, Some(90)), (2, Some(70))]), [56.25, 43.75]);
}

#[test]
fn the_rest_goes_by_user_then_by_job() {
    let parts = percent(&[(1, Some(40)), (2, None), (3, None), (3, None)]);
    assert_eq!(parts, [40.0, 30.0, 15.0, 15.0]);
}

#[test]
fn a_stated_share_counts_against_its_user() {
    assert_eq!(percent(&[(1, Some(30)), (1, None), (2, None)]), [30.0, 20.0, 50.0]);
    assert_eq!(percent(&[(1, Some(60)), (1, None), (2, None)]), [60.0, 2.5, 37.5]);
}

#[test]
fn background_jobs_take_nothing_from_the_rest() {
    let parts = percent(&[(BACKGROUND, None), (1, Some(100)), (BACKGROUND, Some(25))]);
    assert_eq!(parts, [75.0, 100.0, 25.0]);
}

#[test]
fn jobs_without_a_share_keep_their_floor() {
    assert_eq!(percent(&[(1, Some(100)), (2, None), (3, None)]), [95.0, 2.5, 2.5]);
    assert_eq!(with(&[100], &[(10, None), (1, None)]), [95.0, 5.0]);
}

#[test]
fn a_quota_is_a_floor() {
    let claims = [(10, None), (11, None), (1, None), (2, None)];
    assert_eq!(with(&[70], &claims), [35.0, 35.0, 15.0, 15.0]);
    assert_eq!(with(&[20], &claims), [25.0; 4]);
    // Raising the first group takes the second under its own.
    assert_eq!(with(&[60, 30], &[(10, None), (20, None), (1, None)]), [60.0, 30.0, 10.0]);
    assert_eq!(with(&[70, 30], &[(10, None), (20, None), (21, None)]), [70.0, 15.0, 15.0]);
}

#[test]
fn a_group_is_owed_no_more_than_it_has_stated() {
    assert_eq!(with(&[70], &[(10, Some(25)), (1, Some(50)), (2, None)]), [25.0, 50.0, 25.0]);
}

#[test]
fn shares_that_borrowed_a_quota_give_it_back_unless_they_are_firm() {
    assert_eq!(with(&[60], &[(1, Some(50)), (2, Some(50)), (10, None)]), [20.0, 20.0, 60.0]);
    assert_eq!(with(&[60], &[(FIRM, Some(30)), (2, Some(50)), (10, None)]), [30.0, 10.0, 60.0]);
    assert_eq!(with(&[60], &[(FIRM, Some(100)), (10, None)]), [62.5, 37.5]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_parts_fit_and_every_group_has_its_due(
        quotas in vec(1..=30u32, 3),
        claims in vec((prop_oneof![0..3u32, 10..13u32, 20..22u32, Just(30)], option::of(1..=100u32)), 1..12),
    ) {
        let parts = with(&quotas, &claims);
        prop_assert!(parts.iter().sum::<f64>() < 100.01 && parts.iter().all(|part| *part > 0.01));
        for (group, quota) in (1..).zip(quotas) {
            let members = || claims.iter().zip(&parts).filter(|((user, _), _)| user / 10 == group);
            let due = members().map(|((_, stated), _)| stated.unwrap_or(100)).sum::<u32>().min(quota);
            prop_assert!(members().map(|(_, part)| part).sum::<f64>() > f64::from(due) - 0.01);
        }
    }
}
