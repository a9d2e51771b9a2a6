//! `gpoolctl sandbox` and `gpoolctl demo`.

use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::{Node, Running, eventually, tools};

fn sandbox(options: &[&str], script: &str) -> Running {
    let mut command = Command::new(tools::binary("gpoolctl"));
    Running::start(command.arg("sandbox").args(options).args(["--", "sh", "-c", script]))
}

#[test]
fn a_sandbox_has_its_gpus_and_passes_on_only_its_commands_output() {
    let mut ran = sandbox(&["--gpus", "2", "--gpu-memory", "8G"], "gpoolctl status --json; exit 3");
    let ran = ran.finish();
    assert_eq!((ran.status.code(), &*ran.stderr), (Some(3), ""));
    let status: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let sizes: Vec<_> = status["gpus"]
        .as_array()
        .unwrap()
        .iter()
        .map(|gpu| gpu["memory_total_bytes"].as_u64())
        .collect();
    assert_eq!(sizes, [Some(8 << 30); 2]);
}

#[test]
fn a_sandbox_leaves_nothing_behind_even_when_it_is_told_to_stop() {
    let script = "setsid sleep 600 & echo $GPOOL_SANDBOX /proc/$! /proc/$(cat $GPOOL_SANDBOX/gpoold.pid); exec sleep 600";
    let mut running = sandbox(&[], script);
    let paths = eventually(|| running.stdout(), |paths| paths.ends_with('\n'));
    let existing = || paths.split_whitespace().filter(|path| Path::new(path).exists()).count();
    assert_eq!(existing(), 3);
    running.signal(Signal::SIGTERM);
    assert_eq!(running.finish().status.code(), Some(143));
    assert_eq!(existing(), 0);
}

#[test]
fn the_demo_measures_what_it_shows_and_says_that_it_is_simulated() {
    let node = Node::alone();
    let demo = node.run("gpoolctl demo --json").json();
    assert_eq!(demo["simulated"], true);
    let small =
        demo["steps"].as_array().unwrap().iter().map(|step| step["small"].as_f64().unwrap());
    let small: Vec<_> = small.collect();
    let near = small
        .iter()
        .zip([0.49, 0.3, 0.6, 0.6, 1.0])
        .all(|(got, wanted)| (got / wanted - 1.0).abs() < 0.18);
    assert!(near && small.len() == 5, "{demo}");
}
