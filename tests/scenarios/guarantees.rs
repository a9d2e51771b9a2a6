//! A share is a guarantee: only time on the GPU is charged, time that others left is no debt, and a
//! job that is alone is left alone.

use std::time::Duration;

use crate::harness::{Node, Running, SETTLE, Span, assert_split, tools};

/// Status must be this close to the record.
const STATUS_POINTS: f64 = 2.5;

fn shown_percent(node: &Node, id: &str) -> f64 {
    100.0 * node.job(id)["used"].as_f64().unwrap()
}

#[test]
fn time_that_a_light_job_left_is_no_debt_to_a_newcomer() {
    let node = Node::alone();
    let first = node.burn("--share 40%", "");
    let _light = node.burn("--share 10%", "--kernel 20us --burst 1 --gap 1ms");
    let borrowed = Span::after(Duration::from_secs(3), &node.gpu).percent(|it| first.owns(it));
    assert!(borrowed > 60.0, "the first job had only {borrowed:.1}% beside the light one");

    let second = node.burn("--share 40%", "");
    // A debt would be paid off during a longer wait.
    let span = Span::after(Duration::from_millis(500), &node.gpu);
    let got = [&first, &second].map(|job| span.percent(|it| job.owns(it)));
    // Changes of context and the light job take about 5% of the card.
    assert_split(&got, &[47.5, 47.5], 3.0);
}

#[test]
fn a_job_that_waits_for_each_kernel_gets_its_share_and_status_is_true() {
    let node = Node::alone();
    let busy = node.burn("--share 80%", "");
    let waiter = node.burn("--name waiter --share 20%", "--kernel 500us --burst 1");
    let got = node.split(&[&waiter, &busy]);
    let shown = shown_percent(&node, "waiter");
    // Two changes of context for each of its kernels take 4% of the card.
    assert!(
        (got[0] - 20.0).abs() <= 2.0 && got[1] >= 74.0 && (shown - got[0]).abs() <= STATUS_POINTS,
        "the split was {got:.1?}, and status shows {shown:.1}% for the first"
    );
}

/// Each step has 2 ms of kernels and waits 18 ms for something else, which is far below the cap.
fn the_wait_is_not_charged(environment: &str, step: &str) {
    let node = Node::alone();
    let mut job = node.busy(&format!(
        "{environment} exec gpoolctl run --name a --cap 25% -- $PYTHON -m steps {step}"
    ));
    let got = node.split(&[&job])[0];
    let (steps, shown) = (got / 100.0 / 0.002, shown_percent(&node, "a"));
    assert!(
        (45.0..=51.0).contains(&steps) && (shown - got).abs() <= STATUS_POINTS,
        "it did {steps:.1} steps a second, not 49, in {got:.1}% of the time; status shows {shown:.1}%"
    );
    job.assert_untroubled();
}

#[test]
fn a_host_function_in_a_graph_is_not_charged() {
    the_wait_is_not_charged("", "graph_with_host_function");
}

#[test]
fn an_upload_in_a_graph_is_not_charged() {
    the_wait_is_not_charged("", "graph_with_upload");
}

#[test]
fn a_wait_in_a_graph_that_is_updated_is_not_charged() {
    the_wait_is_not_charged("", "graph_updated_for_each_launch");
}

#[test]
fn a_wait_in_a_graph_that_is_launched_ahead_is_not_charged() {
    the_wait_is_not_charged("", "graph_launched_ahead");
}

#[test]
fn loading_a_function_at_its_first_launch_is_not_charged() {
    the_wait_is_not_charged(&format!("{}=18000", simgpu::FUNCTION_LOAD_ENV), "new_function");
}

#[test]
fn a_blocking_upload_between_kernels_is_not_charged() {
    the_wait_is_not_charged("", "blocking_upload");
}

#[test]
fn a_blocking_copy_by_unified_addresses_is_not_charged() {
    the_wait_is_not_charged("", "blocking_unified_copy");
}

#[test]
fn a_blocking_copy_between_another_streams_kernels_is_not_charged() {
    the_wait_is_not_charged("", "blocking_upload_beside_a_stream");
}

/// How long each request that ended in the span took, in milliseconds, shortest first.
fn request_times(server: &Running, span: &Span) -> Vec<f64> {
    let took = |line: &str| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        let [at, _done, took, _pid] = numbers[..] else { return None };
        span.contains(at).then_some(took as f64 / 1e6)
    };
    let mut times: Vec<_> = server.stdout().lines().filter_map(took).collect();
    times.sort_by(f64::total_cmp);
    times
}

#[test]
fn an_interactive_server_answers_promptly_beside_six_background_jobs_and_why_is_right() {
    let node = Node::alone();
    let _background = [(); 6].map(|()| node.burn("--priority background", "--kernel 2ms"));
    let server = node.burn(
        "--name server --share 50% --priority interactive",
        "--kernel 5ms --burst 1 --gap 20ms --progress",
    );
    let span = Span::after(SETTLE, &node.gpu);
    let why = node.run("gpoolctl why server --json").json()["gpus"][0].clone();

    let times = request_times(&server, &span);
    assert!(times.len() >= 20, "only {} requests were answered", times.len());
    let median = times[times.len() / 2];
    let waited = times.iter().map(|ms| ms - 5.0).sum::<f64>() / 1e3 / span.seconds();
    // A server that is hardly kept waiting is indeed slowed by its own input.
    let blames_input_wrongly = waited > 0.15 && why["verdict"] == "own_input";
    let shown = why["recent"]["held_back"].as_f64().unwrap();
    assert!(
        median < 8.0 && !blames_input_wrongly && (shown - waited).abs() < 0.1,
        "the median was {median:.1} ms, and it waited for {waited:.2} of its time; why says \
         {shown:.2}, and {}",
        why["verdict"]
    );
}

fn node_with_launcher() -> Node {
    let node = Node::alone();
    let linked = format!("-L{} -lcuda", node.driver_folder());
    tools::compile(&node.folder(), "launcher.c", "launcher", &linked);
    node
}

/// The bound is loose because speed is the benchmark's to measure.
#[test]
fn a_lone_job_that_makes_a_stream_for_each_launch_keeps_its_speed() {
    let node = node_with_launcher();
    let [without, with] = ["", "gpoolctl run --"].map(|prefix| {
        let job = node.busy(&format!("exec {prefix} ./launcher streams"));
        node.split(&[&job])[0] / 100.0 / 20e-6
    });
    assert!(with >= 0.8 * without, "{with:.0} launches a second, against {without:.0}");
}

#[test]
fn a_lone_jobs_launches_cause_hardly_any_other_calls() {
    const LAUNCHES: u64 = 200_000;
    let node = node_with_launcher();
    let mut job = node.start(&format!("exec gpoolctl run -- ./launcher {LAUNCHES}"));
    job.finish().quiet();
    let simgpu::ProcessRecord { kernels, calls, .. } = node.record_of(job.pid()).unwrap();
    assert_eq!(kernels, LAUNCHES);
    let added = calls.event_records + calls.context_queries + calls.capture_queries;
    assert!(added < LAUNCHES / 20, "{LAUNCHES} launches caused {calls:?}");
}
