//! The verdict on a slow job, checked by giving it the larger share.

use serde_json::Value;

use crate::harness::{Node, SETTLE, Span, eventually};

fn why(node: &Node, job: &str) -> Value {
    node.run(&format!("gpoolctl why {job} --json")).json()["gpus"][0].clone()
}

/// Gives what `why` says in words.
#[track_caller]
fn assert_verdict(node: &Node, job: &str, verdict: &str, split: [f64; 3]) -> String {
    let gpu = why(node, job);
    let parts = ["running", "held_back", "submitting_nothing"].map(|it| gpu["recent"][it].as_f64());
    let is_near =
        |(got, wanted): (&Option<f64>, f64)| got.is_some_and(|it| (it - wanted).abs() < 0.1);
    assert!(gpu["verdict"] == verdict && parts.iter().zip(split).all(is_near), "{gpu}");
    node.run(&format!("gpoolctl why {job}")).quiet()
}

/// The same, once the jobs have run for one span.
#[track_caller]
fn expect_verdict(node: &Node, job: &str, verdict: &str, split: [f64; 3]) -> String {
    Span::after(SETTLE, &node.gpu);
    assert_verdict(node, job, verdict, split)
}

#[test]
fn a_larger_share_helps_a_job_that_is_slowed_by_sharing_and_no_other() {
    let node = Node::alone();
    let _hog = node.burn("--name hog --share 60%", "");
    let fed = "--kernel 1ms --burst 5 --gap 95ms";
    for (name, terms, load, verdict, split, words, after) in [
        (
            "a",
            "",
            "",
            "sharing",
            [0.2 / 0.8, 0.75, 0.0],
            "would help: it is slowed by sharing the GPU with hog",
            39.5,
        ),
        (
            "b",
            "",
            fed,
            "own_input",
            [0.05, 0.05, 0.9],
            "would not help: it is slowed by its own input",
            5.0,
        ),
        ("c", "--cap 10%", "", "at_cap", [0.1, 0.9, 0.0], "would not help: it is at its cap", 10.0),
    ] {
        let job = node.burn(&format!("--name {name} --share 20% {terms}"), load);
        let said = expect_verdict(&node, name, verdict, split);
        assert!(said.contains(words), "{said}");
        node.run(&format!("gpoolctl set-share {name} 40%")).quiet();
        node.expect_split(&[(&job, after)], 2.0);
    }
    expect_verdict(&node, "hog", "unhindered", [1.0, 0.0, 0.0]);
}

#[test]
fn memory_and_refusals_are_shown() {
    let node = Node::new();
    let mut job = node.allocator("--name a --memory 2G");
    for line in ["allocate 724", "allocate 2048", "allocate 3072", "free"] {
        job.ask(line);
    }
    eventually(|| why(&node, "a"), |gpu| gpu["verdict"] != "measuring");
    let said = assert_verdict(&node, "a", "idle", [0.0, 0.0, 1.0]);
    assert!(said.contains("300 MiB now, peak 1 GiB, limit 2 GiB"), "{said}");
    assert!(
        said.contains("Refused allocations: 2, the last by its limit. It asked for 4 GiB"),
        "{said}"
    );
    node.run("gpoolctl why b").refused("The jobs are: a");
}
