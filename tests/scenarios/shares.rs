//! Time: shares, borrowing, caps and pauses.

use crate::harness::{Node, assert_split, eventually};

#[test]
fn two_jobs_split_30_70_at_the_drivers_throughput_and_follow_a_change() {
    let node = Node::alone();
    let unmanaged = [(); 2].map(|()| node.busy("exec gpoolctl burn"));
    let baseline = node.split(&[&unmanaged[0], &unmanaged[1]]);
    assert_split(&baseline, &[49.0, 49.0], 1.0);
    drop(unmanaged);

    let mut a = node.burn("--name a --share 30%", "");
    let mut b = node.burn("--name b --share 70%", "");
    let got = node.split(&[&a, &b]);
    assert_split(&got, &[30.0, 70.0], 2.0);
    assert!(got[0] + got[1] >= 0.97 * (baseline[0] + baseline[1]), "{got:?} against {baseline:?}");
    let shown = node.job("a");
    let [used, waiting] = ["used", "waiting"].map(|it| shown[it].as_f64().unwrap());
    assert!((used - 0.3).abs() < 0.02 && waiting > 0.6, "{shown}");
    assert_eq!(node.job("b")["borrowing"], false);

    node.run("gpoolctl set-share b 20% && gpoolctl set-share a 80%").quiet();
    node.expect_split(&[(&a, 80.0), (&b, 20.0)], 2.0);
    a.assert_untroubled();
    b.assert_untroubled();
}

#[test]
fn a_job_alone_borrows_the_gpu_until_it_is_capped() {
    let node = Node::alone();
    let job = node.burn("--name a --share 30%", "");
    node.expect_split(&[(&job, 100.0)], 3.0);
    assert_eq!(node.job("a")["borrowing"], true);
    assert!(node.run("gpoolctl status a").quiet().contains("borrowing"));

    node.run("gpoolctl set-cap a 60%").quiet();
    node.expect_split(&[(&job, 60.0)], 2.0);
    node.run("gpoolctl set-cap a none").quiet();
    node.expect_split(&[(&job, 100.0)], 3.0);
}

#[test]
fn a_cap_holds_from_the_start_for_any_kernel() {
    let node = Node::alone();
    for load in ["", "--kernel 20us", "--kernel 20ms", "--kernel 1ms --burst 1"] {
        println!("{load}");
        let job = node.burn("--share 30% --cap 30%", load);
        node.expect_split(&[(&job, 30.0)], 2.0);
    }
}

#[test]
fn long_kernels_buy_no_time() {
    let node = Node::alone();
    let long = node.burn("--share 30%", "--kernel 50ms");
    for load in ["--kernel 20us", "--kernel 5ms"] {
        let short = node.burn("--share 70%", load);
        node.expect_split(&[(&long, 30.0), (&short, 70.0)], 3.0);
    }
}

#[test]
fn more_processes_buy_no_time() {
    let node = Node::alone();
    let many = node.start("exec gpoolctl run --name many --share 30% -- sh -c 'for i in 1 2 3 4; do gpoolctl burn & done; wait'");
    let one = node.burn("--share 70%", "");
    eventually(
        || node.job("many"),
        |job| job["pids"].as_array().is_some_and(|pids| pids.len() == 4),
    );
    node.expect_split(&[(&many, 30.0), (&one, 70.0)], 3.0);
}

#[test]
fn a_job_that_waits_for_each_kernel_is_not_crowded_out() {
    let node = Node::alone();
    let hog = node.burn("--share 30%", "");
    let waiter = node.burn("--share 70%", "--burst 1");
    // The driver alone gives it a fifth. Its own gaps come out of its share.
    node.expect_split(&[(&waiter, 62.0), (&hog, 30.0)], 8.0);
}

#[test]
fn a_paused_job_runs_nothing_until_it_is_resumed() {
    let node = Node::alone();
    let (mut a, b) = (node.burn("--name a", ""), node.burn("--name b", ""));
    assert!(node.run("gpoolctl pause a").quiet().contains("NCCL"));
    let got = node.split(&[&a, &b]);
    assert!(got[0] == 0.0 && got[1] > 97.0, "{got:?}");
    assert_eq!(node.job("a")["paused"], true);
    node.run("gpoolctl resume a").quiet();
    node.expect_split(&[(&a, 50.0), (&b, 50.0)], 2.0);
    a.assert_untroubled();
}

#[test]
fn shares_past_the_whole_are_scaled_and_the_command_says_so() {
    let node = Node::alone();
    let (a, b) = (node.burn("--name a --share 30%", ""), node.burn("--name b --share 25%", ""));
    let said = node.run("gpoolctl set-share a 100%").quiet();
    assert!(said.contains("add up to 125%") && said.contains("a 80%, b 20%"), "{said}");
    node.expect_split(&[(&a, 80.0), (&b, 20.0)], 2.0);
}

#[test]
fn each_gpu_is_shared_by_itself_and_known_by_its_uuid() {
    let node = Node::with("--gpus 3", true);
    let a = node.burn("--gpu 1 --share 20%", "");
    let b = node.burn("--gpu 1 --share 80%", "");
    // CUDA's device 1 is not NVML's.
    let c = node.busy("CUDA_VISIBLE_DEVICES=1 exec gpoolctl run --share 10% -- gpoolctl burn");
    node.expect_split(&[(&a, 20.0), (&b, 80.0), (&c, 100.0)], 2.5);

    let status = node.status();
    let counts = node.gpu.record().gpus.into_iter().enumerate().map(|(index, gpu)| {
        let shown = &status["gpus"][index];
        let mut pids: Vec<_> = shown["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|job| job["pids"][0].as_u64().unwrap())
            .collect();
        let mut ran: Vec<_> =
            gpu.processes.iter().filter(|p| p.run_ns > 0).map(|p| u64::from(p.pid)).collect();
        pids.sort_unstable();
        ran.sort_unstable();
        assert_eq!((&pids, shown["uuid"].as_str()), (&ran, Some(&*gpu.uuid)));
        pids.len()
    });
    assert_eq!(counts.collect::<Vec<_>>(), [0, 2, 1]);
}
