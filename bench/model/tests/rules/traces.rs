//! Programs that are bound by their hosts, as recorded ones mostly are.

use gpool_trace::judge::{Baseline, Summary};
use gpool_trace::{Call, Op, Trace};

use super::*;

/// Phases of (launches, the host's microseconds for each, the mean kernel's, whether it then waits).
fn program(seed: u64, phases: &[(usize, u64, u64, bool)]) -> Trace {
    let (mut random, mut calls) = (fastrand::Rng::with_seed(seed), Vec::new());
    for (phase, &(launches, host, kernel, waits)) in (0..).zip(phases) {
        // Most kernels are short, and a few are long.
        let lengths: Vec<_> = (1..=12).map(|it| kernel * US * it * it * it / 507).collect();
        for _ in 0..launches {
            let function = random.u32(..12);
            let gpu = 2 * US + lengths[function as usize] * random.u64(95..=105) / 100;
            let host = host * random.u64(500..1500);
            calls.push(Call {
                op: Op::Kernel,
                host,
                function: 12 * phase + function,
                blocks: 1,
                gpu,
            });
        }
        calls.extend(waits.then(|| Call::sync(5 * US)));
    }
    Trace { calls }
}

fn programs() -> [Trace; 5] {
    [
        // A small model, a larger one, a training whose phases differ, a heavy one, and a server.
        program(1, &[(60, 60, 4, true)]),
        program(2, &[(1000, 25, 22, true)]),
        program(3, &[(800, 20, 60, false), (600, 40, 6, true), (20, 50, 5, true)]),
        program(4, &[(3000, 20, 90, true)]),
        program(5, &[(10, 150, 3, false), (6, 10, 1500, true)]),
    ]
}

fn parts(mut node: Node) -> Vec<f64> {
    node.run(2 * SECOND);
    node.run(5 * SECOND).iter().map(|percent| percent / 100.0).collect()
}

#[test]
fn every_pair_keeps_its_throughput_and_no_job_loses() {
    let (programs, hardware) = (programs(), Hardware::default());
    let alone = programs
        .each_ref()
        .map(|it| parts(Node::unmanaged(hardware, &[Load::replaying(1.0, it)]))[0]);
    let mut verdicts = Vec::new();
    for (a, b) in (0..programs.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
        for shares in [[0.5, 0.5], [0.7, 0.3], [0.3, 0.7]] {
            let loads = [
                Load::replaying(shares[0], &programs[a]),
                Load::replaying(shares[1], &programs[b]),
            ];
            let baseline = Baseline::new(
                &shares,
                &[alone[a], alone[b]],
                &parts(Node::unmanaged(hardware, &loads)),
            );
            verdicts.push(baseline.judge(&parts(Node::new(hardware, &loads))));
        }
    }
    let summary = Summary::of(&verdicts);
    for (figure, least) in [
        (summary.worst_throughput_where_fair, 0.99),
        (summary.throughput_of_nine_in_ten, 0.98),
        (summary.worst_throughput, 0.95),
        (summary.worst_job, 0.98),
        (summary.distance_closed, 0.8),
    ] {
        assert!(figure > Some(least), "{figure:?} is not over {least}: {summary:#?}");
    }
}

#[test]
fn a_lone_program_is_not_slowed_and_its_status_is_true() {
    for program in programs() {
        let loads = [Load::replaying(0.3, &program)];
        let mut node = settled(&loads);
        let (got, bare) = (node.run(5 * SECOND)[0], under_the_driver(&loads)[0]);
        assert!(got > 0.995 * bare, "{got} of {bare}");
        assert_near(&status(&node, 0), &[got, 0.0], 2.5);
    }
}
