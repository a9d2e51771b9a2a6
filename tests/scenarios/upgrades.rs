//! Jobs whose shim speaks another version of the protocol than the daemon.

use crate::harness::{GIB, Node, Running, eventually};

const CLIENT: &str = "env -u LD_PRELOAD $PYTHON -m other_version";

fn greet(node: &Node, client: &mut Running, version: u32) -> String {
    client.ask(&format!("{version} {}", node.gpu.record().gpus[0].uuid))
}

#[test]
fn a_job_with_an_older_shim_runs_on_and_is_shown_as_not_enforced() {
    let mut node = Node::new();
    let mut job =
        node.start(&format!("exec gpoolctl run --name a --share 60% --memory 4G -- {CLIENT}"));
    assert!(greet(&node, &mut job, 1).contains("version 1, and gpoold speaks 2. Restart the job"));
    node.configure("[unmanaged]\naction = 'kill'\ngrace = '0s'");
    node.kill_daemon();
    node.start_daemon();
    greet(&node, &mut job, 1);

    let held = node.record_of(job.pid()).unwrap().memory_bytes;
    let a = eventually(|| node.job("a"), |a| a["memory_used_bytes"] == held);
    let cause = format!("process {} has a shim of protocol version 1", job.pid());
    for command in ["gpoolctl status", "gpoolctl why a"] {
        let said = node.run(command).ok().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(said.contains(&cause) && said.contains("Restart the job"), "{said}");
    }
    assert_eq!((&a["pids"][0], a["used"].is_null()), (&job.pid().into(), true));
    assert_eq!(node.status()["gpus"][0]["memory_reserved_bytes"], 4 * GIB);
    node.run("gpoolctl run --share 50% -- true").refused("40% of its time unreserved");
    node.run("gpoolctl run --memory 12G -- true").refused("less than 12 GiB");
    // This would not fit if its memory were counted twice.
    node.run("gpoolctl run --memory 11G -- true").quiet();

    // The site's policy is at work, and spares it.
    node.start("exec gpoolctl burn").finish();
    job.assert_untroubled();
}

#[test]
fn a_process_with_a_newer_shim_gets_a_job_until_it_ends() {
    let node = Node::new();
    let mut process = node.start(&format!("exec {CLIENT}"));
    assert!(greet(&node, &mut process, 99).contains("Upgrade and restart gpoold"));
    let gpu = || node.status()["gpus"][0].clone();
    let held = node.record_of(process.pid()).unwrap().memory_bytes;
    let shown = eventually(gpu, |gpu| gpu["jobs"][0]["memory_used_bytes"] == held);
    assert!(shown["jobs"][0]["unenforced"][0].as_str().unwrap().contains("Upgrade and restart"));
    assert_eq!(shown["unmanaged"], serde_json::json!([]));

    process.finish().quiet();
    eventually(gpu, |gpu| gpu["jobs"][0].is_null());
}
