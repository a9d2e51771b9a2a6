//! Interactive and background jobs.

use super::*;

fn background(load: Load) -> Load {
    load.with_priority(Priority::Background)
}

#[test]
fn an_interactive_request_does_not_wait_for_each_hogs_turn() {
    for hogs in [1, 3, 12] {
        let mut loads = vec![Load::bursty(25, MS, 1, 10 * MS).with_priority(Priority::Interactive)];
        loads.extend(vec![Load::saturating(75 / hogs, 200 * US); hogs as usize]);
        let mut node = settled(&loads);
        node.run(SECOND);
        let got = node.run(5 * SECOND);
        assert!(total(&got) > 95.0, "{got:?}");
        assert_fair(&loads[1..], &got[1..], 1.0);
        // The driver alone would give each hog its 2 ms first.
        let requests = node.passes(0);
        let waited = requests[requests.len() * 99 / 100] - MS;
        assert!(waited < 3 * MS / 2, "{waited} ns beside {hogs}");
    }
}

#[test]
fn a_server_is_as_prompt_beside_many_background_jobs_as_beside_one() {
    for (jobs, processes) in [(1, 1), (6, 1), (1, 6), (24, 1)] {
        let mut loads =
            vec![Load::bursty(50, 5 * MS, 1, 20 * MS).with_priority(Priority::Interactive)];
        loads.extend(vec![background(Load { processes, ..Load::saturating(2, 2 * MS) }); jobs]);
        let mut node = settled(&loads);
        node.run(2 * SECOND);
        let got = node.run(5 * SECOND);
        let requests = node.passes(0);
        assert!(
            requests[requests.len() / 2] < 8 * MS && total(&got) > 95.0,
            "{requests:?} {got:?}"
        );
    }
}

#[test]
fn an_interactive_job_goes_first_only_within_its_share() {
    for interactive in 1..=3 {
        let mut loads = [hog(20), hog(30), hog(50)];
        loads[..interactive]
            .iter_mut()
            .for_each(|load| load.terms.priority = Priority::Interactive);
        let got = settled(&loads).run(5 * SECOND);
        assert_fair(&loads, &got, 1.5);
        assert!(total(&got) > 96.0, "{got:?}");
    }
}

#[test]
fn shares_hold_among_an_interactive_jobs_neighbours() {
    for gap in [10 * MS, 1000 * SECOND] {
        let loads =
            [Load::bursty(20, MS, 1, gap).with_priority(Priority::Interactive), hog(20), hog(60)];
        let mut node = settled(&loads);
        node.run(SECOND);
        assert_fair(&loads[1..], &node.run(5 * SECOND)[1..], 1.5);
    }
}

#[test]
fn background_jobs_share_only_what_is_left() {
    for (first, expected) in [
        (Load::launching(1, [500 * US]), [100.0, 0.0, 0.0]),
        (hog(1).with_cap(40), [40.0, 15.0, 45.0]),
        (Load::bursty(1, 200 * US, 100, 5 * MS), [78.0, 5.0, 15.0]),
    ] {
        let got = settled(&[first, background(hog(25)), background(hog(75))]).run(10 * SECOND);
        assert_near(&got, &expected, 2.0);
    }
}

#[test]
fn time_in_the_background_earns_no_credit() {
    let mut node = settled(&[background(hog(50)), hog(50)]);
    node.run(3 * SECOND);
    node.set_terms(0, hog(50).terms);
    assert_near(&node.run(SECOND), &[49.0, 49.0], 3.0);
}
