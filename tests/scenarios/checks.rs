//! `doctor` and `selftest`.

use serde_json::Value;

use crate::harness::{Finished, Node};

/// The checks that failed, with what each said.
#[track_caller]
fn failures(run: Finished) -> Vec<(String, String)> {
    let report: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let failed = report["checks"].as_array().unwrap().iter().filter(|it| it["result"] == "failed");
    let failed: Vec<_> = failed.map(|it| (text(&it["check"]), text(&it["detail"]))).collect();
    assert_eq!(
        (run.status.success(), &report["passed"]),
        (failed.is_empty(), &failed.is_empty().into())
    );
    failed
}

#[test]
fn the_doctor_finds_each_fault_and_gives_its_fix() {
    let node = Node::new();
    assert_eq!(failures(node.run("gpoolctl doctor --json")), []);
    let older = "mkdir bin2; cp -L bin/gpoolctl bin2; printf '#!/bin/sh\\necho gpoold 0.0.1' >bin2/gpoold; \
                 chmod +x bin2/gpoold; PATH=bin2:$PATH";
    for (setting, check, fix) in [
        ("CUDA_VISIBLE_DEVICES=", "driver", "CUDA_VISIBLE_DEVICES"),
        ("SIMGPU_NODE=absent", "nvml", "nvidia-smi"),
        ("GPOOL_SOCKET=absent", "socket", "systemctl start gpoold"),
        ("echo x=1 >bad; GPOOL_CONFIG=bad", "config", "line 1"),
        (older, "versions", "Install both from one release"),
    ] {
        let failed = failures(node.run(&format!("{setting} gpoolctl doctor --json")));
        assert!(failed.iter().any(|it| it.0 == check && it.1.contains(fix)), "{failed:?}");
    }
}

#[test]
fn the_selftest_passes_with_a_daemon_of_its_own() {
    let mut node = Node::alone();
    node.kill_daemon();
    let report = node.run("gpoolctl selftest").quiet();
    assert!(report.contains("simulated") && report.matches("\nok ").count() == 4, "{report}");
}

#[test]
fn the_selftest_fails_where_jobs_are_not_held() {
    let node = Node::new();
    let test = node.start("exec gpoolctl selftest");
    test.expect_output("Testing");
    node.configure("mode = 'observe'");
    test.expect_output("FAILED   split");
    test.expect_output("FAILED   limit");
}
