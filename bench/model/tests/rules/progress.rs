//! Kernels that spin until a launch that the scheduler may be holding.

use gpool_wire::page::Permit;

use super::*;

fn node(loads: &[Load]) -> Node {
    Node::new(Hardware::default(), loads)
}

/// A rank whose steps are 10 ms of kernels and then a meeting.
fn rank(percent: u32) -> Load {
    Load { meets: true, ..Load::bursty(percent, 500 * US, 20, 0) }
}

/// Runs the GPUs side by side for 10 s. A pair of ranks, each a GPU and a process, meets when both
/// have arrived. Gives each pair's steps a second, and each job's percentage of each GPU.
fn run(gpus: &mut [Node], pairs: &[[(usize, usize); 2]]) -> (Vec<f64>, Vec<Vec<f64>>) {
    const TICKS: u64 = 100_000;
    let mut got = vec![vec![0.0; 2]; gpus.len()];
    for _ in 0..TICKS {
        let worst = |job| gpus.iter().map(|gpu| gpu.scheduler.stall(JobId(job))).max().unwrap();
        let stalls = vec![worst(0), worst(1)];
        for (gpu, got) in gpus.iter_mut().zip(&mut got) {
            gpu.stalls_elsewhere.clone_from(&stalls);
            let ran = gpu.run(10 * SECOND / TICKS);
            got.iter_mut().zip(ran).for_each(|(got, ran)| *got += ran / TICKS as f64);
        }
        for &[one, other] in pairs {
            for ((gpu, process), peer) in [(one, other), (other, one)] {
                let steps = gpus[peer.0].arrivals(peer.1);
                gpus[gpu].release(process, steps);
            }
        }
    }
    let steps = pairs.iter().map(|[(gpu, process), _]| gpus[*gpu].arrivals(*process) as f64 / 10.0);
    (steps.collect(), got)
}

#[test]
fn two_jobs_on_two_gpus_both_step_even_when_each_is_favoured_on_one() {
    // Half of the steps that each one's smaller share has time for.
    for (shares, least) in [([[30, 70], [30, 70]], [15.0, 35.0]), ([[10, 90], [90, 10]], [5.0; 2])]
    {
        let mut gpus = shares.map(|shares| node(&shares.map(rank)));
        // Out of step, as real ones are.
        gpus[1].run(7 * MS);
        let (steps, _) = run(&mut gpus, &[[(0, 0), (1, 0)], [(0, 1), (1, 1)]]);
        assert!(steps[0] >= least[0] && steps[1] >= least[1], "{steps:?}");
    }
}

#[test]
fn a_rank_on_an_idle_gpu_does_not_free_its_peer_from_its_share() {
    let mut gpus = [node(&[rank(30)]), node(&[rank(30), hog(70)])];
    let (steps, got) = run(&mut gpus, &[[(0, 0), (1, 0)]]);
    assert_near(&got[1], &[30.0, 69.0], 2.0);
    assert!(steps[0] > 25.0, "{steps:?}");
}

#[test]
fn two_ranks_on_one_gpu_step_within_a_share_or_a_cap() {
    let ranks = Load { processes: 2, ..rank(30) };
    for loads in [&[ranks.clone(), hog(70)][..], &[ranks.clone().with_cap(30)]] {
        let (steps, got) = run(&mut [node(loads)], &[[(0, 0), (0, 1)]]);
        assert_near(&got[0][..1], &[30.0], 2.0);
        assert!(steps[0] > 7.5, "{steps:?}");
    }
}

/// A kernel that waits for the host looks the same as a persistent one, until the host has made its
/// launches and releases it.
#[test]
fn a_kernel_that_never_ends_leaves_its_job_free_to_launch_unless_it_is_paused() {
    let spinner = Load { meets: true, ..Load::bursty(5, 500 * US, 1, 0) }.with_cap(5);
    let mut gpus = [node(&[spinner.clone(), hog(95)])];
    let (_, got) = run(&mut gpus, &[]);
    // Nothing can take the hardware's turns from it, and the neighbour has all of the others.
    assert_near(&got[0], &[48.8, 48.8], 0.5);

    let [node] = &mut gpus;
    assert_eq!(node.page(0).gate.permit(), Permit::Launch);
    node.set_terms(0, Terms { paused: true, ..spinner.terms });
    node.run(MS);
    assert_eq!(node.page(0).gate.permit(), Permit::Stop);
}

#[test]
fn long_work_is_not_taken_for_stuck() {
    let mut node = settled(&[Load::bursty(30, 300 * MS, 1, 0), hog(70)]);
    node.run(5 * SECOND);
    for _ in 0..100 {
        node.run(50 * MS);
        assert_eq!(node.scheduler.stall(JobId(0)), Stall::None);
    }
}
