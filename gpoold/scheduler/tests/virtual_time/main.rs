//! The scheduler against a model of a GPU that takes turns, judged by what the model ran.

mod families;
mod model;
mod priorities;
mod progress;

use gpool_scheduler::*;
use model::{Load, Node};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const US: Nanos = MICROSECOND;
const MS: Nanos = MILLISECOND;

fn settled(loads: &[Load]) -> Node {
    let mut node = Node::new(loads);
    node.run(SECOND / 2);
    node
}

/// Weighted max-min fairness among saturating jobs that have `total` percent between them.
fn ideal(loads: &[Load], total: f64) -> Vec<f64> {
    let at = |level: f64| -> Vec<f64> {
        let ceiling = |load: &Load| f64::from(load.cap.unwrap_or(100));
        loads.iter().map(|load| (f64::from(load.percent) * level).min(ceiling(load))).collect()
    };
    let (mut low, mut high) = (0.0, 100.0);
    for _ in 0..50 {
        let level = (low + high) / 2.0;
        *(if at(level).iter().sum::<f64>() < total { &mut low } else { &mut high }) = level;
    }
    at(low)
}

#[track_caller]
fn assert_near(got: &[f64], wanted: &[f64], points: f64) {
    let near = got.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() <= points);
    assert!(near, "got {got:.1?}, wanted {wanted:.1?} within {points}");
}

#[track_caller]
fn assert_fair(loads: &[Load], got: &[f64], points: f64) {
    assert_near(got, &ideal(loads, got.iter().sum()), points);
}

#[test]
fn saturating_jobs_get_their_shares_and_fill_the_gpu() {
    let even = [Load::saturating(30, 500 * US), Load::saturating(70, 500 * US)];
    let long_and_short = [Load::saturating(30, 50 * MS), Load::saturating(70, 20 * US)];
    let ladder =
        [(10, 500), (20, 100), (30, 2000), (40, 300)].map(|(p, k)| Load::saturating(p, k * US));
    // Longer than a turn, as graphs are, so that the smaller job's are never measured alone.
    let graphs = [Load::saturating(30, 4 * MS), Load::saturating(70, 4 * MS)];
    for (loads, points) in
        [(&even[..], 0.5), (&long_and_short, 0.5), (&graphs, 1.0), (&ladder, 1.5)]
    {
        let got = settled(loads).run(10 * SECOND);
        assert_fair(loads, &got, points);
        assert!(got.iter().sum::<f64>() > 97.0, "{got:?}");
    }
}

#[test]
fn expectations_that_are_wrong_twentyfold_buy_little_time() {
    for (percent, kernel) in [(30, 500 * US), (30, 3 * MS), (70, 500 * US), (70, 3 * MS)] {
        let liar = Load { understates: 20, ..Load::saturating(percent, kernel) };
        let loads = [liar, Load::saturating(100 - percent, 500 * US)];
        assert_fair(&loads, &settled(&loads).run(10 * SECOND), 2.5);
    }
}

/// A kernel that is longer than a turn is never seen alone, so the shim expects too much of it.
#[test]
fn long_kernels_pay_for_only_their_own_switches_on_any_hardware() {
    let loads = [Load::saturating(30, 50 * MS), Load::saturating(70, 20 * US)];
    for (turn, switch) in [(2000, 50), (1000, 20), (1000, 100), (4000, 20), (4000, 200)] {
        let mut node = Node::new(&loads);
        (node.turn, node.switch) = (turn * US, switch * US);
        node.run(3 * SECOND);
        let got = node.run(20 * SECOND);
        let with_half = got.iter().map(|got| got + node.switching / 2.0).collect::<Vec<_>>();
        assert_near(&with_half, &[30.0, 70.0], 0.2);
    }
}

#[test]
fn a_job_alone_borrows_the_whole_gpu() {
    let mut node = settled(&[Load::saturating(30, 500 * US)]);
    assert_near(&node.run(3 * SECOND), &[100.0], 0.01);
    assert!(node.scheduler.usage(JobId(0)).unwrap().used > 0.99);
}

#[test]
fn a_bursty_job_is_hardly_slowed_by_a_hog() {
    let loads = [Load::bursty(70, 200 * US, 100, 20 * MS), Load::saturating(30, 500 * US)];
    assert_near(&settled(&loads).run(10 * SECOND), &[50.0, 50.0], 3.5);
}

#[test]
fn a_change_of_share_is_followed_at_once() {
    let mut node = settled(&[Load::saturating(1, 5 * MS), Load::saturating(99, 500 * US)]);
    node.set_terms(0, Load::saturating(80, 0).terms());
    node.set_terms(1, Load::saturating(20, 0).terms());
    node.run(100 * MS);
    assert_near(&node.run(SECOND), &[79.0, 20.0], 2.0);
}

#[test]
fn a_deep_queue_is_repaid_to_a_newcomer() {
    let mut node = settled(&[Load::saturating(30, 500 * US)]);
    node.start(Load::saturating(70, 500 * US));
    assert_near(&node.run(2 * SECOND), &[29.5, 69.0], 2.0);
}

#[test]
fn time_away_earns_little_credit() {
    let sleeper = Load::bursty(50, MS, 1000, 10 * SECOND);
    let mut node = Node::new(&[sleeper, Load::saturating(50, MS)]);
    let worst = (0..60).map(|_| node.run(SECOND / 2)[1]).fold(100.0, f64::min);
    assert!((42.0..50.0).contains(&worst), "{worst}");
}

#[test]
fn a_paused_job_gets_nothing_and_costs_nothing() {
    let load = Load::saturating(50, 500 * US);
    let mut node = settled(&[load, load]);
    node.set_terms(0, Terms { paused: true, ..load.terms() });
    node.run(50 * MS);
    assert_near(&node.run(SECOND), &[0.0, 100.0], 0.01);
    node.set_terms(0, load.terms());
    assert_near(&node.run(2 * SECOND), &[49.0, 49.0], 2.0);
}

#[test]
fn a_frozen_job_delays_the_others_by_less_than_100_ms() {
    let mut node = settled(&[Load::saturating(90, 500 * US), Load::saturating(10, 500 * US)]);
    node.freeze(0);
    let got = node.run(SECOND)[1];
    assert!(got > 90.0, "{got}");
}

#[test]
fn a_job_that_wants_the_gpu_and_leaves_it_idle_pays_for_that() {
    let mut node = settled(&[Load::saturating(30, 500 * US)]);
    let idler = ClientId { job: JobId(9), slot: 0 };
    node.scheduler.handle_terms(node.now, idler.job, Load::saturating(70, 0).terms());
    let mut step = || {
        let activity = Activity { seen_at: node.now, wants: true, ..Activity::default() };
        node.scheduler.handle_activity(idler, activity);
        node.run(10 * MS)[0]
    };
    let got = (0..500).map(|_| step()).sum::<f64>() / 500.0;
    assert!((29.0..45.0).contains(&got), "{got}");
}

#[test]
fn usage_tells_running_from_waiting() {
    let mut node = settled(&[Load::saturating(30, 500 * US), Load::saturating(70, 500 * US)]);
    node.run(3 * SECOND);
    let usage = node.scheduler.usage(JobId(0)).unwrap();
    assert_near(&[100.0 * usage.used, 100.0 * usage.waiting], &[30.0, 70.0], 1.0);
}

#[test]
fn work_that_never_ends_is_stuck_and_long_work_is_not() {
    for (running, stuck) in
        [(Some((SECOND, MS)), true), (None, true), (Some((SECOND, SECOND)), false)]
    {
        let mut scheduler = Scheduler::default();
        scheduler.handle_terms(SECOND, JobId(0), Load::saturating(50, 0).terms());
        for (now, stuck) in [(SECOND, false), (2 * SECOND, stuck)] {
            let activity = Activity { seen_at: now, running, in_flight: MS, wants: true };
            scheduler.handle_activity(ClientId { job: JobId(0), slot: 0 }, activity);
            scheduler.poll(now);
            assert_eq!(scheduler.stall(JobId(0)) == Stall::Stuck, stuck);
        }
    }
}

fn any_load() -> impl Strategy<Value = Load> {
    let kernel = prop_oneof![20 * US..500 * US, 500 * US..10 * MS];
    (5..=100u32, proptest::option::weighted(0.3, 5..=95u32), kernel, 1..=3usize).prop_map(
        |(percent, cap, kernel, processes)| Load {
            cap,
            processes,
            ..Load::saturating(percent, kernel)
        },
    )
}

fn any_time() -> impl Strategy<Value = Nanos> {
    prop_oneof![Just(0), Just(Nanos::MAX), any::<Nanos>(), SECOND..3 * SECOND]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_mix_is_max_min_fair_on_any_hardware(
        loads in proptest::collection::vec(any_load(), 1..=4),
        turn in 500 * US..4 * MS,
    ) {
        let mut node = Node::new(&loads);
        (node.turn, node.switch) = (turn, turn / 40);
        node.run(SECOND);
        let got = node.run(4 * SECOND);
        // Jobs pay for the switches to them, which the model does not count as their time.
        assert_fair(&loads, &got, 2.0 + node.switching);
        let possible = ideal(&loads, 100.0).iter().sum::<f64>();
        prop_assert!(got.iter().sum::<f64>() > 0.95 * possible, "{got:?}");
    }

    #[test]
    fn sleeping_and_bursting_buys_no_time(burst in 1..1000u64, sleeps_for in 0.05..2.0, processes in 1..=3usize) {
        let gap = (sleeps_for * (burst * 500 * US) as f64) as Nanos;
        let sleeper = Load { processes, ..Load::bursty(30, 500 * US, burst, gap) };
        let got = settled(&[sleeper, Load::saturating(70, 500 * US)]).run(10 * SECOND);
        prop_assert!(got[0] < 30.5, "{got:?}");
    }

    #[test]
    fn a_cap_holds_on_an_idle_gpu(cap in 5..=95u32, kernel in 20 * US..20 * MS) {
        let load = Load { cap: Some(cap), ..Load::saturating(30, kernel) };
        assert_near(&settled(&[load]).run(5 * SECOND), &[f64::from(cap)], 0.5);
    }

    #[test]
    fn a_job_that_reports_nonsense_leaves_its_neighbour_its_share(
        reports in proptest::collection::vec(([any_time(), any_time(), any_time(), any_time()], any::<bool>()), 1..20),
    ) {
        let mut node = settled(&[Load::saturating(50, 500 * US)]);
        let liar = ClientId { job: JobId(9), slot: 0 };
        node.scheduler.handle_terms(node.now, liar.job, Load::saturating(50, 0).terms());
        let mut got = 0.0;
        for ([a, b, c, d], wants) in reports.iter().cycle().take(20).copied() {
            let activity = Activity { seen_at: a, running: Some((b, c)), in_flight: d, wants };
            node.scheduler.handle_activity(liar, activity);
            node.scheduler.handle_batch(node.now, liar, Batch { start: b, end: c, expected: d });
            got += node.run(100 * MS)[0] / 20.0;
        }
        prop_assert!(got >= 48.0, "{got}");
    }
}
