//! Work that waits for a launch that is still to come. Holding that launch back for ever would hang
//! the job, so these ask only that work goes on ending, and not how fast.

use std::thread;
use std::time::Duration;

use crate::harness::{Node, Running, eventually};

fn client(node: &Node, terms: &str, module: &str) -> Running {
    node.busy(&format!("exec gpoolctl run {terms} -- $PYTHON -m {module}"))
}

/// Waits for a client to print this many more lines, each of which stands for finished work.
#[track_caller]
fn expect_lines(job: &mut Running, more: usize) {
    let wanted = job.stdout().lines().count() + more;
    eventually(|| (job.stdout().lines().count(), job.stderr()), |(lines, _)| *lines >= wanted);
    job.assert_untroubled();
}

fn kernels(node: &Node, job: &Running) -> u64 {
    node.record_of(job.pid()).unwrap().kernels
}

#[track_caller]
fn expect_kernels(node: &Node, job: &Running, more: u64) {
    let wanted = kernels(node, job) + more;
    eventually(|| (kernels(node, job), job.stderr()), |(kernels, _)| *kernels >= wanted);
}

fn two_jobs_on_two_gpus(module: &str) {
    let node = Node::with("--gpus 2", false);
    let mut jobs =
        [30, 70].map(|share| client(&node, &format!("--gpu 0,1 --share {share}%"), module));
    jobs.iter_mut().for_each(|job| expect_lines(job, 4));
}

#[test]
fn collectives_with_a_process_for_each_gpu() {
    two_jobs_on_two_gpus("collective 0 1");
}

#[test]
fn collectives_with_one_thread_for_both_gpus() {
    two_jobs_on_two_gpus("collective --one-process 0 1");
}

/// Each step of the client completes beside a neighbour that has most of the GPU.
fn beside_a_neighbour(module: &str, lines: usize) {
    let node = Node::new();
    let neighbour = node.burn("--share 70%", "");
    let mut job = client(&node, "--share 30%", module);
    expect_lines(&mut job, lines);
    expect_kernels(&node, &neighbour, 500);
    job.assert_untroubled();
}

/// A spinning kernel takes the whole GPU, so the job is past its cap for as long as that lasts.
fn under_a_cap(module: &str, lines: usize) {
    let node = Node::new();
    expect_lines(&mut client(&node, "--cap 50%", module), lines);
}

#[test]
fn two_ranks_on_one_gpu_beside_a_neighbour() {
    beside_a_neighbour("collective 0 0", 3);
}

#[test]
fn two_ranks_on_one_gpu_under_a_cap() {
    under_a_cap("collective 0 0", 3);
}

#[test]
fn launches_behind_a_kernel_that_waits_for_the_host_beside_a_neighbour() {
    beside_a_neighbour("waiting same_stream", 1);
}

#[test]
fn launches_behind_a_kernel_that_waits_for_the_host_under_a_cap() {
    under_a_cap("waiting same_stream", 1);
}

#[test]
fn the_shims_events_leave_room_in_the_queue_behind_a_kernel_that_waits_for_the_host() {
    beside_a_neighbour("waiting deep_queue", 1);
}

#[test]
fn launches_alongside_a_kernel_that_waits_for_the_host_beside_a_neighbour() {
    beside_a_neighbour("waiting other_stream", 1);
}

#[test]
fn launches_alongside_a_kernel_that_waits_for_the_host_under_a_cap() {
    under_a_cap("waiting other_stream", 1);
}

#[test]
fn a_persistent_kernel_stops_neither_its_job_nor_a_neighbour() {
    beside_a_neighbour("waiting persistent", 50);
}

#[test]
fn a_capture_outlives_a_cap_and_a_pause_that_hold_another_thread() {
    let node = Node::new();
    let mut job = client(&node, "--name capturer --cap 30%", "capturing");
    assert_eq!([job.ask("begin"), job.ask("add")], ["ACTIVE"; 2]);
    // Several times what the cap lets a job bank.
    expect_kernels(&node, &job, 300);

    node.run("gpoolctl pause capturer").ok();
    let ended_meanwhile = || {
        let before = kernels(&node, &job);
        thread::sleep(Duration::from_millis(300));
        kernels(&node, &job) - before
    };
    eventually(ended_meanwhile, |ended| *ended == 0);
    assert_eq!(job.ask("add"), "ACTIVE");
    node.run("gpoolctl resume capturer").ok();
    expect_kernels(&node, &job, 100);

    assert_eq!(job.ask("end"), "NONE");
    let before = kernels(&node, &job);
    job.ask("run");
    assert_eq!(kernels(&node, &job) - before, 200);
    job.assert_untroubled();
}
