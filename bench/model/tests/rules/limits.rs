//! Caps and pauses, and jobs that stop or misbehave.

use gpool_wire::time::{Activity, Batch, Cause, Report, Wait};

use super::*;

#[test]
fn a_paused_job_gets_nothing_and_costs_nothing() {
    let mut node = settled(&[hog(50), hog(50)]);
    node.set_terms(0, Terms { paused: true, ..hog(50).terms });
    // What it had queued still runs.
    node.run(110 * MS);
    assert_near(&node.run(SECOND), &[0.0, 100.0], 0.2);
    node.set_terms(0, hog(50).terms);
    assert_near(&node.run(2 * SECOND), &[49.0, 49.0], 2.0);
}

#[test]
fn a_job_that_is_only_measured_is_never_held() {
    let observed =
        |load: Load| Load { terms: Terms { is_exempt: true, paused: true, ..load.terms }, ..load };
    let mut node = settled(&[observed(hog(10).with_cap(5)), observed(hog(90))]);
    assert_near(&node.run(3 * SECOND), &[48.8, 48.8], 0.5);
    // And what it had meanwhile is no debt.
    (0..).zip([hog(10), hog(90)]).for_each(|(job, load)| node.set_terms(job, load.terms));
    node.run(SETTLING);
    assert_near(&node.run(SECOND), &[10.0, 89.0], 2.0);
}

#[test]
fn a_frozen_job_delays_the_others_by_less_than_100_ms() {
    let mut node = settled(&[hog(90), hog(10)]);
    node.freeze(0);
    let got = node.run(SECOND)[1];
    assert!(got > 90.0, "{got}");
}

fn any_time() -> impl Strategy<Value = Result<Nanos, Nanos>> {
    let fixed = prop_oneof![Just(0), Just(Nanos::MAX), any::<Nanos>(), 0..SECOND];
    // Or else this long ago.
    prop_oneof![fixed.prop_map(Ok), (0..50 * MS).prop_map(Err)]
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_cap_holds_on_an_idle_gpu(cap in 5..=95u32, kernel in 20 * US..20 * MS, waits in any::<bool>()) {
        let load = if waits { Load::saturating(30, kernel) } else { Load::launching(30, [kernel]) };
        assert_near(&settled(&[load.with_cap(cap)]).run(10 * SECOND), &[f64::from(cap)], 0.6);
    }

    #[test]
    fn a_job_that_reports_nonsense_leaves_its_neighbour_its_share(
        reports in proptest::collection::vec((proptest::array::uniform5(any_time()), any::<[bool; 3]>()), 1..20),
    ) {
        let mut node = settled(&[hog(50), hog(50)]);
        node.freeze(1);
        let mut got = 0.0;
        for (times, [is_sure, is_awaited, is_waiting]) in reports.iter().cycle().take(100).copied() {
            let [a, b, c, d, e] = times.map(|time| time.unwrap_or_else(|ago| node.now - ago));
            let slot = &node.page(1).slots[0];
            slot.push(Report::Batch(Batch { start: b, busy_from: e, end: c, expected: d, is_sure, is_awaited }));
            slot.push(Report::Wait(Wait { start: e, end: a, cause: if is_sure { Cause::Share } else { Cause::Gpu } }));
            slot.publish(Activity { seen_at: a, running: Some((b, c)), in_flight: d, oldest: Some(b), busy_until: e, is_waiting });
            got += node.run(20 * MS)[0] / 100.0;
        }
        prop_assert!(got >= 48.0, "{got}");
    }
}
