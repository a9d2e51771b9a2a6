//! The shim follows a thread's changes of context without asking the driver.

use crate::harness::{Node, SETTLE, Span, assert_split};

#[test]
fn a_thread_that_switches_between_two_gpus_is_charged_and_capped_on_each() {
    let node = Node::with("--gpus 2", true);
    let mut job = node.busy("exec gpoolctl run --gpus 2 --cap 30% -- $PYTHON -m switching");
    let span = Span::after(SETTLE, &node.gpu);
    let status = node.status();

    let mut got = [0, 1].map(|gpu| span.percent_of(gpu));
    let shown = [0, 1].map(|gpu| 100.0 * status["gpus"][gpu]["jobs"][0]["used"].as_f64().unwrap());
    assert_split(&shown, &got, 3.0);
    // CUDA's order of the GPUs need not be NVML's.
    got.sort_by(f64::total_cmp);
    assert_split(&got, &[10.0, 30.0], 3.0);
    job.assert_untroubled();
}
