//! Arrivals, departures and changes of terms.

use super::*;

#[test]
fn a_change_of_share_takes_half_a_second_at_most() {
    for (before, after) in
        [([1, 99], [80, 20]), ([50, 50], [30, 70]), ([30, 70], [50, 50]), ([30, 70], [40, 60])]
    {
        let mut node = settled(&before.map(hog));
        node.run(3 * SECOND);
        let after = after.map(hog);
        (0..2).for_each(|job| node.set_terms(job, after[job].terms));
        node.run(SETTLING);
        assert_fair(&after, &node.run(SECOND), 2.0);
    }
}

#[test]
fn a_job_that_never_waits_for_its_work_has_a_larger_share_as_soon() {
    let mut node = settled(&[hog(80)]);
    node.start(&Load::launching(20, [2 * MS]));
    node.run(3 * SECOND);
    let after = [hog(30), hog(70)];
    (0..2).for_each(|job| node.set_terms(job, after[job].terms));
    node.run(SETTLING);
    assert_fair(&after, &node.run(SECOND), 2.0);
}

#[test]
fn a_new_job_has_its_share_within_half_a_second() {
    for [first, second] in [[30, 70], [70, 30], [5, 95]] {
        let mut node = settled(&[hog(first)]);
        node.run(3 * SECOND);
        node.start(&hog(second));
        node.run(SETTLING);
        assert_fair(&[hog(first), hog(second)], &node.run(SECOND), 2.0);
    }
}

#[test]
fn what_was_queued_while_a_job_was_open_is_no_debt() {
    let mut node = settled(&[Load::launching(30, [500 * US])]);
    node.start(&hog(70));
    // Its half a second of work runs at the driver's pace.
    node.run(SECOND + SETTLING);
    for _ in 0..3 {
        assert_near(&node.run(SECOND), &[29.5, 69.0], 2.0);
    }
}

#[test]
fn a_newcomer_cannot_queue_its_way_past_a_busy_job() {
    for kernel in [500 * US, 5 * MS] {
        let mut node = settled(&[hog(70)]);
        node.start(&Load::launching(30, [kernel]));
        node.run(SETTLING);
        assert_near(&node.run(2 * SECOND), &[69.0, 29.5], 2.5);
    }
}

#[test]
fn time_that_a_light_job_left_is_no_debt() {
    let mut node = settled(&[hog(40), Load::bursty(10, 20 * US, 1, MS)]);
    node.run(10 * SECOND);
    node.start(&hog(40));
    for _ in 0..4 {
        let got = node.run(SECOND);
        assert_near(&[got[0], got[2]], &[47.5, 47.5], 3.0);
    }
}

#[test]
fn time_away_earns_no_credit() {
    let sleeper = Load::bursty(50, MS, 1000, 10 * SECOND);
    let mut node = settled(&[sleeper, Load::saturating(50, MS)]);
    let worst = (0..60).map(|_| node.run(SECOND / 2)[1]).fold(100.0, f64::min);
    assert!((46.0..50.0).contains(&worst), "{worst}");
}

#[derive(Clone, Debug)]
enum Change {
    /// A job that keeps the GPU busy, or else one with these bursts.
    Start(u32, Nanos, Option<(usize, Nanos)>),
    End(usize),
    Share(usize, u32),
    Cap(usize, Option<u32>),
    Pause(usize, bool),
    Nothing,
}

fn any_change() -> impl Strategy<Value = Change> {
    let (job, percent) = (0..8usize, 5..=60u32);
    let bursts = proptest::option::weighted(0.3, (1..40usize, MS..30 * MS));
    prop_oneof![
        3 => (percent.clone(), 50 * US..3 * MS, bursts).prop_map(|(a, b, c)| Change::Start(a, b, c)),
        1 => job.clone().prop_map(Change::End),
        2 => (job.clone(), percent.clone()).prop_map(|(job, percent)| Change::Share(job, percent)),
        1 => (job.clone(), proptest::option::of(percent)).prop_map(|(job, cap)| Change::Cap(job, cap)),
        1 => (job, any::<bool>()).prop_map(|(job, paused)| Change::Pause(job, paused)),
        1 => Just(Change::Nothing),
    ]
}

proptest! {
    #![proptest_config(seeded(40))]

    /// A bursty job may be short by its waits for turns, which only interactive priority spares it.
    #[test]
    fn every_busy_job_has_its_share_in_every_second(changes in proptest::collection::vec(any_change(), 4..14)) {
        let mut node = Node::new(Hardware::default(), &[]);
        // Each live job's number, terms, and whether it is busy.
        let (mut jobs, mut started): (Vec<(usize, Terms, bool)>, _) = (Vec::new(), 0);
        for change in changes {
            let count = jobs.len();
            match change {
                Change::Start(percent, kernel, bursts) if count < 5 => {
                    let load = bursts.map_or(Load::saturating(percent, kernel), |(burst, gap)| Load::bursty(percent, kernel, burst, gap));
                    node.start(&load);
                    jobs.push((started, load.terms, bursts.is_none()));
                    started += 1;
                }
                Change::End(job) if count > 0 => node.kill(jobs.remove(job % count).0),
                Change::Share(job, percent) if count > 0 => jobs[job % count].1.weight = Part(percent * 10_000),
                Change::Cap(job, cap) if count > 0 => jobs[job % count].1.cap = cap.map(|it| Part(it * 10_000)),
                Change::Pause(job, paused) if count > 0 => jobs[job % count].1.paused = paused,
                _ => {}
            }
            jobs.iter().for_each(|(job, terms, _)| node.set_terms(*job, *terms));
            node.run(SETTLING);
            let weights: f64 = jobs.iter().map(|(_, terms, _)| terms.weight.fraction()).sum();
            for _ in 0..2 {
                let got = node.run(SECOND);
                for (job, terms, _) in jobs.iter().filter(|(_, terms, is_busy)| *is_busy && !terms.paused) {
                    let share = (0.97 * terms.weight.fraction() / weights).min(terms.cap.map_or(1.0, Part::fraction));
                    prop_assert!(got[*job] > 100.0 * share - 3.0, "job {job} of {got:.1?} is sure of {share}, after {change:?}");
                }
            }
        }
    }
}
