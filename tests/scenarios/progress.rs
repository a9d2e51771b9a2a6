//! Work that waits for a launch that is still to come. Holding that launch back would hang the job, or
//! make it crawl. Spinning kernels waste some of any share, so these allow a slowdown, but a bounded one.

use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Node, Running, Span};

/// Work may take this many times as long as it would at exactly its job's share.
const MAX_SLOWDOWN: f64 = 3.0;
/// A client is given as many steps as take this long at its share.
const JUDGED_SECONDS: f64 = 2.0;

/// A client that prints a line after each step.
#[derive(Clone, Copy)]
struct Client {
    module: &'static str,
    /// How long a step takes on an idle GPU without gpool, which its kernels' lengths decide.
    step_seconds: f64,
}

const TWO_PROCESSES: Client = Client { module: "collective --every 1 0 1", step_seconds: 0.01 };
const ONE_THREAD: Client =
    Client { module: "collective --every 1 --one-process 0 1", step_seconds: 0.01 };
const RANKS_ON_ONE_GPU: Client = Client { module: "collective --every 1 0 0", step_seconds: 0.022 };
const SAME_STREAM: Client = Client { module: "waiting same_stream", step_seconds: 0.4 };
const DEEP_QUEUE: Client = Client { module: "waiting deep_queue", step_seconds: 0.95 };
const OTHER_STREAM: Client = Client { module: "waiting other_stream", step_seconds: 0.4 };
/// Its 5 ms of kernels share their context's time with the one that spins.
const PERSISTENT: Client = Client { module: "waiting persistent", step_seconds: 0.01 };

fn start(node: &Node, terms: &str, module: &str) -> Running {
    node.busy(&format!("exec gpoolctl run {terms} -- $PYTHON -m {module}"))
}

/// A count of finished work must grow by `more`, in the time that a share allows for that.
#[track_caller]
fn expect_work(count: impl Fn() -> u64, more: u64, seconds_each: f64, percent: f64) {
    let (began, before) = (Instant::now(), count());
    let due = more as f64 * seconds_each * 100.0 / percent;
    while count() - before < more {
        let seconds = began.elapsed().as_secs_f64();
        assert!(
            seconds < MAX_SLOWDOWN * due,
            "only {} of {more} ended in {seconds:.1} s, and at {percent}% all take {due:.1} s",
            count() - before
        );
        thread::sleep(Duration::from_millis(20));
    }
    println!("{more} took {:.1?}, and at {percent}% they take {due:.1} s", began.elapsed());
}

#[track_caller]
fn expect_steps(job: &Running, client: Client, percent: f64) {
    let steps = (JUDGED_SECONDS * percent / 100.0 / client.step_seconds).ceil() as u64;
    let lines = || {
        assert_eq!(job.stderr(), "");
        job.stdout().lines().count() as u64
    };
    expect_work(lines, steps, client.step_seconds, percent);
}

fn kernels(node: &Node, job: &Running) -> u64 {
    node.record_of(job.pid()).unwrap().kernels
}

fn two_jobs_on_two_gpus(client: Client) {
    let node = Node::with("--gpus 2", true);
    let mut jobs = [30.0, 70.0]
        .map(|share| (start(&node, &format!("--gpu 0,1 --share {share}%"), client.module), share));
    for (job, share) in &mut jobs {
        expect_steps(job, client, *share);
        job.assert_untroubled();
    }
}

#[test]
fn collectives_with_a_process_for_each_gpu() {
    two_jobs_on_two_gpus(TWO_PROCESSES);
}

#[test]
fn collectives_with_one_thread_for_both_gpus() {
    two_jobs_on_two_gpus(ONE_THREAD);
}

/// Both the client and a neighbour that has most of the GPU keep going.
fn beside_a_neighbour(client: Client) {
    let node = Node::alone();
    let neighbour = node.burn("--share 70%", "");
    let mut job = start(&node, "--share 30%", client.module);
    let span = Span::during(&node.gpu, || expect_steps(&job, client, 30.0));
    let got = span.percent(|it| neighbour.owns(it));
    assert!(got >= 70.0 / MAX_SLOWDOWN, "the neighbour got {got:.1}%");
    job.assert_untroubled();
}

/// A spinning kernel takes the whole GPU, so the job is past its cap for as long as that lasts.
fn under_a_cap(client: Client) {
    let node = Node::alone();
    let mut job = start(&node, "--cap 50%", client.module);
    expect_steps(&job, client, 50.0);
    job.assert_untroubled();
}

#[test]
fn two_ranks_on_one_gpu_beside_a_neighbour() {
    beside_a_neighbour(RANKS_ON_ONE_GPU);
}

#[test]
fn two_ranks_on_one_gpu_under_a_cap() {
    under_a_cap(RANKS_ON_ONE_GPU);
}

#[test]
fn launches_behind_a_kernel_that_waits_for_the_host_beside_a_neighbour() {
    beside_a_neighbour(SAME_STREAM);
}

#[test]
fn launches_behind_a_kernel_that_waits_for_the_host_under_a_cap() {
    under_a_cap(SAME_STREAM);
}

#[test]
fn the_shims_events_leave_room_in_the_queue_behind_a_kernel_that_waits_for_the_host() {
    beside_a_neighbour(DEEP_QUEUE);
}

#[test]
fn launches_alongside_a_kernel_that_waits_for_the_host_beside_a_neighbour() {
    beside_a_neighbour(OTHER_STREAM);
}

#[test]
fn launches_alongside_a_kernel_that_waits_for_the_host_under_a_cap() {
    under_a_cap(OTHER_STREAM);
}

#[test]
fn a_persistent_kernel_stops_neither_its_job_nor_a_neighbour() {
    beside_a_neighbour(PERSISTENT);
}

#[test]
fn a_capture_outlives_a_cap_and_a_pause_that_hold_another_thread() {
    let node = Node::alone();
    let mut job = start(&node, "--name capturer --cap 30%", "capturing");
    assert_eq!([job.ask("begin"), job.ask("add")], ["ACTIVE"; 2]);
    // Several times what the cap lets a job bank.
    expect_work(|| kernels(&node, &job), 300, 500e-6, 30.0);

    node.run("gpoolctl pause capturer").ok();
    node.expect_split(&[(&job, 0.0)], 0.0);
    assert_eq!(job.ask("add"), "ACTIVE");
    node.run("gpoolctl resume capturer").ok();
    expect_work(|| kernels(&node, &job), 300, 500e-6, 30.0);

    assert_eq!(job.ask("end"), "NONE");
    let before = kernels(&node, &job);
    job.ask("run");
    assert_eq!(kernels(&node, &job) - before, 200);
    job.assert_untroubled();
}
