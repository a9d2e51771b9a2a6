//! Steady mixes.

use super::*;

fn saturating_mixes() -> Vec<Vec<Load>> {
    let mix = |jobs: &[(u32, Nanos)]| {
        jobs.iter().map(|&(percent, kernel)| Load::saturating(percent, kernel * US)).collect()
    };
    vec![
        mix(&[(30, 500), (70, 500)]),
        mix(&[(47, 500), (53, 500)]),
        mix(&[(30, 50_000), (70, 20)]),
        mix(&[(30, 20), (70, 50_000)]),
        // Longer than a turn, as graphs are, so that they are seldom measured alone.
        mix(&[(30, 4000), (70, 4000)]),
        mix(&[(30, 5000), (70, 3000)]),
        mix(&[(10, 500), (20, 100), (30, 2000), (40, 300)]),
        mix(&[(10, 4000), (20, 4000), (30, 4000), (40, 4000)]),
        vec![Load { processes: 8, ..hog(30) }, hog(70)],
        vec![Load { processes: 8, ..Load::saturating(30, 5 * MS) }, Load::saturating(70, 20 * US)],
        vec![Load::launching(30, [20, 20, 3000, 100, 20, 800].map(|it| it * US)), hog(70)],
    ]
}

#[test]
fn saturating_jobs_get_their_shares_and_fill_the_gpu() {
    for loads in saturating_mixes() {
        let mut node = settled(&loads);
        node.run(2 * SECOND);
        let got = node.run(10 * SECOND);

        assert_fair(&loads, &got, 1.5);
        assert!(total(&got) > 0.99 * total(&under_the_driver(&loads)), "{got:?}");
    }
}

/// No estimate says anything of these, so the job's time is told by its turns alone.
#[test]
fn kernels_that_lengthen_a_hundredfold_buy_little_time() {
    let kernels = [[20 * US; 1000].as_slice(), &[2 * MS; 50]].concat();
    let loads = [Load::launching(30, kernels), hog(70)];
    let mut node = settled(&loads);
    node.run(2 * SECOND);
    assert_fair(&loads, &node.run(10 * SECOND), 2.5);
}

#[test]
#[should_panic(expected = "wanted")]
fn a_wrong_weight_fails_that_check() {
    assert_fair(&[hog(30), hog(70)], &settled(&[hog(34), hog(66)]).run(10 * SECOND), 1.5);
}

#[test]
fn a_job_alone_is_open_borrows_the_whole_gpu_and_hardly_wakes_the_daemon() {
    let mut node = settled(&[Load::launching(30, [500 * US])]);
    let polls = node.polls;
    assert_near(&node.run(3 * SECOND), &[100.0], 0.01);
    assert_near(&status(&node, 0), &[100.0, 0.0], 1.0);
    assert!(node.is_open(0) && node.polls - polls <= 31, "{} polls", node.polls - polls);
}

#[test]
fn jobs_that_the_driver_serves_fairly_stay_open() {
    let light = |percent| Load::bursty(percent, 100 * US, 20, 8 * MS);
    for loads in [
        vec![hog(50), hog(50)],
        vec![hog(25); 4],
        vec![hog(10), Load::bursty(90, 20 * US, 1, MS)],
        vec![light(90), light(10)],
    ] {
        let mut node = settled(&loads);
        for _ in 0..30 {
            node.run(100 * MS);
            assert!((0..loads.len()).all(|job| node.is_open(job)), "{loads:?}");
        }
    }
}

#[test]
fn a_bursty_job_is_hardly_slowed_by_a_hog() {
    let train = [Load::bursty(70, 200 * US, 100, 20 * MS), hog(30)];
    let chatty = [Load::bursty(70, 100 * US, 10, MS), Load::saturating(30, 200 * US)];
    for (loads, least, throughput) in [(train, 46.0, 0.99), (chatty, 42.0, 0.96)] {
        let mut node = settled(&loads);
        node.run(SECOND);
        let got = node.run(10 * SECOND);
        assert!(
            got[0] > least && total(&got) > throughput * total(&under_the_driver(&loads)),
            "{got:?}"
        );
    }
}

#[test]
fn a_host_that_wakes_threads_late_gives_up_exactness_first() {
    let loads = [Load::bursty(70, 100 * US, 10, MS), Load::saturating(30, 200 * US)];
    let hardware = Hardware { wake_up: 600 * US, ..Hardware::default() };
    let [driver, got] = [Node::unmanaged, Node::new].map(|node| {
        let mut node = node(hardware, &loads);
        node.run(2 * SECOND);
        node.run(10 * SECOND)
    });
    assert!(total(&got) > 0.96 * total(&driver) && got[0] > 0.98 * driver[0], "{got:?} {driver:?}");
}

#[test]
fn a_job_that_waits_for_each_kernel_has_its_share_and_status_is_true() {
    for (percent, kernel, neighbours) in [
        (20, 500, 500),
        (20, 500, 5000),
        (50, 500, 5000),
        (70, 500, 500),
        (20, 200, 100),
        (40, 3000, 500),
    ] {
        let loads = [
            Load::bursty(percent, kernel * US, 1, 0),
            Load::saturating(100 - percent, neighbours * US),
        ];
        let mut node = settled(&loads);
        node.run(SECOND);
        let got = node.run(5 * SECOND);
        assert_fair(&loads, &got, 2.5);
        assert_near(&status(&node, 0)[..1], &got, 2.5);
    }
}

#[test]
fn usage_tells_running_from_waiting() {
    let mut node = settled(&[hog(30), hog(70)]);
    node.run(3 * SECOND);
    assert_near(&status(&node, 0), &[30.0, 70.0], 2.0);
}

fn any_load() -> impl Strategy<Value = Load> {
    let kernel = prop_oneof![20 * US..500 * US, 500 * US..10 * MS];
    (5..=100u32, proptest::option::weighted(0.3, 5..=95u32), kernel, 1..=3usize).prop_map(
        |(percent, cap, kernel, processes)| {
            let load = Load { processes, ..Load::saturating(percent, kernel) };
            cap.map_or(load.clone(), |cap| load.with_cap(cap))
        },
    )
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_mix_is_max_min_fair_on_any_hardware(
        loads in proptest::collection::vec(any_load(), 1..=4),
        turn in 500 * US..4 * MS,
    ) {
        let mut node = Node::new(Hardware { turn, switch: turn / 40, ..Hardware::default() }, &loads);
        node.run(2 * SECOND);
        let got = node.run(4 * SECOND);
        // The worst is a capped job of one process among many, which cannot save up for their pauses.
        assert_fair(&loads, &got, 4.0);
        prop_assert!(total(&got) > 0.95 * total(&dues(&loads, 100.0)), "{got:?}");
    }

    #[test]
    fn sleeping_and_bursting_buys_no_time(burst in 1..1000usize, sleeps_for in 0.05..2.0, processes in 1..=3usize) {
        let gap = (sleeps_for * (burst as Nanos * 500 * US) as f64) as Nanos;
        let sleeper = Load { processes, ..Load::bursty(30, 500 * US, burst, gap) };
        let mut node = settled(&[sleeper, hog(70)]);
        // Its first burst may be queued before anything is known of it.
        node.run(3 * SECOND);
        let got = node.run(10 * SECOND);
        prop_assert!(got[0] < 31.0, "{got:?}");
    }
}
