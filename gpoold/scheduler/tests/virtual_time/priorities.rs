use gpool_scheduler::*;

use crate::model::Load;
use crate::{MS, US, assert_fair, assert_near, settled};

fn with(priority: Priority, load: Load) -> Load {
    Load { priority, ..load }
}

#[test]
fn an_interactive_request_does_not_wait_for_each_hogs_turn() {
    for (hogs, most) in [(1, 3 * MS / 2), (3, 2 * MS), (12, 3 * MS)] {
        let mut loads = vec![with(Priority::Interactive, Load::bursty(25, MS, 1, 10 * MS))];
        loads.extend(vec![Load::saturating(75 / hogs, 200 * US); hogs as usize]);
        let mut node = settled(&loads);
        let got = node.run(5 * SECOND);
        assert!(got.iter().sum::<f64>() > 95.0, "{got:?}");
        assert_fair(&loads[1..], &got[1..], 1.0);
        // The driver alone would give each hog its 2 ms first.
        let waited = node.slowest_burst(0) - MS;
        assert!(waited < most, "{waited} ns beside {hogs}");
    }
}

#[test]
fn an_interactive_job_goes_first_only_within_its_share() {
    let hog = |percent| Load::saturating(percent, 500 * US);
    for interactive in 1..=3 {
        let mut loads = [hog(20), hog(30), hog(50)];
        loads[..interactive].iter_mut().for_each(|load| load.priority = Priority::Interactive);
        let got = settled(&loads).run(5 * SECOND);
        assert_fair(&loads, &got, 1.0);
        assert!(got.iter().sum::<f64>() > 96.0, "{got:?}");
    }
}

#[test]
fn background_jobs_share_only_what_is_left() {
    let hog = Load::saturating(1, 500 * US);
    let background = |percent| with(Priority::Background, Load::saturating(percent, 500 * US));
    for (first, expected) in [
        (hog, [100.0, 0.0, 0.0]),
        (Load { cap: Some(40), ..hog }, [40.0, 15.0, 45.0]),
        (Load::bursty(1, 200 * US, 100, 5 * MS), [78.0, 5.0, 15.0]),
    ] {
        let got = settled(&[first, background(25), background(75)]).run(10 * SECOND);
        assert_near(&got, &expected, 2.0);
    }
}

#[test]
fn a_change_of_priority_neither_forgives_a_debt_nor_earns_credit() {
    let load = Load::saturating(50, 500 * US);
    let mut node = settled(&[load]);
    node.start(load);
    for priority in [Priority::Background, Priority::Normal] {
        node.set_terms(0, with(priority, load).terms());
    }
    assert_near(&node.run(2 * SECOND), &[49.0, 49.0], 2.0);

    node.set_terms(0, with(Priority::Background, load).terms());
    node.run(3 * SECOND);
    node.set_terms(0, load.terms());
    assert_near(&node.run(SECOND), &[49.0, 49.0], 3.0);
}
