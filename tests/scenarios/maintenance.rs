//! GPUs that are drained, that fail, or that come late.

use serde_json::{Value, json};
use simgpu::GpuId;

use crate::harness::{Node, eventually};

fn gpu(node: &Node, index: usize) -> Value {
    node.status()["gpus"][index].clone()
}

#[track_caller]
fn assert_closed(node: &Node, why: &str) {
    node.run("gpoolctl run --gpu 0 -- true").refused(why);
    let other = &node.gpu.record().gpus[1].uuid;
    assert_eq!(node.run("gpoolctl run -- printenv CUDA_VISIBLE_DEVICES").quiet().trim(), other);
}

#[test]
fn a_drained_gpu_keeps_its_jobs_takes_no_more_and_is_let_go_of() {
    let mut node = Node::with("--gpus 2", false);
    let (shim, mut job) = (node.shim(), node.allocator("--gpu 0"));
    let _neighbour = node.allocator("--gpu 1");
    assert!(node.run("gpoolctl drain 0").quiet().contains("Draining"));
    node.expect_log("drained a GPU by=");
    node.kill_daemon();
    node.start_daemon();

    assert_closed(&node, "it is drained");
    let uuid = node.gpu.record().gpus[0].uuid.clone();
    let bare = format!("LD_PRELOAD={shim} CUDA_VISIBLE_DEVICES={uuid} gpoolctl burn --for 0s");
    node.run(&bare).refused("GPU 0 takes no new jobs");
    assert_eq!(
        (job.ask("spawn"), gpu(&node, 0)["released"].clone()),
        ("CUDA_SUCCESS".into(), json!(false))
    );

    drop(job);
    eventually(
        || gpu(&node, 0),
        |gpu| gpu["released"] == true && gpu["memory_used_bytes"].is_null(),
    );
    // As in a reset. A daemon that still looked at the GPU would call it faulty.
    node.gpu.set_lost(GpuId(0), true).unwrap();
    let _later =
        node.busy(&format!("CUDA_VISIBLE_DEVICES={} exec gpoolctl burn", gpu(&node, 1)["uuid"]));
    eventually(|| gpu(&node, 1), |gpu| gpu["unmanaged"][0].is_object());
    assert_eq!(gpu(&node, 0)["fault"], json!(null));
    node.gpu.set_lost(GpuId(0), false).unwrap();

    node.run("gpoolctl undrain 0").quiet();
    node.run(&bare).quiet();
    eventually(|| gpu(&node, 0), |gpu| gpu["memory_used_bytes"].is_u64());
}

#[test]
fn a_jobs_own_xid_is_only_logged_and_another_closes_its_gpu_until_it_is_cleared() {
    let mut node = Node::with("--gpus 2", false);
    let mut job = node.burn("--gpu 0", "");
    node.gpu.raise_xid(GpuId(0), 31).unwrap();
    node.expect_log("xid=31");
    node.run("gpoolctl run --gpu 0 -- true").quiet();

    node.configure("[health]\njob_xids = [13]");
    node.gpu.raise_xid(GpuId(0), 31).unwrap();
    eventually(|| gpu(&node, 0), |gpu| gpu["fault"] == "it raised Xid 31");
    node.run("gpoolctl export").quiet().find("Xid 31").unwrap();
    node.daemon.as_ref().unwrap().signal(nix::sys::signal::Signal::SIGTERM);
    node.daemon.take().unwrap().finish().ok();
    node.start_daemon();
    assert_closed(&node, "Xid 31");
    assert!(node.run("gpoolctl doctor").stdout.contains("gpoolctl undrain 0"));

    node.run("gpoolctl undrain 0 && gpoolctl run --gpu 0 -- true").quiet();
    job.assert_untroubled();
}

#[test]
fn a_lost_gpu_stays_closed_when_it_comes_back() {
    let node = Node::with("--gpus 2", false);
    node.gpu.set_lost(GpuId(0), true).unwrap();
    eventually(|| gpu(&node, 0), |gpu| gpu["fault"].is_string());
    node.gpu.set_lost(GpuId(0), false).unwrap();
    eventually(|| gpu(&node, 0), |gpu| gpu["memory_used_bytes"].is_u64());
    assert_closed(&node, "the driver has lost it");
    node.run("gpoolctl undrain 0 && gpoolctl run --gpu 0 -- true").quiet();
}

#[test]
fn the_daemon_can_wait_for_the_driver_and_keeps_its_jobs_meanwhile() {
    const DRIVER_NOT_LOADED: u32 = 9;
    let mut node = Node::new();
    let job = node.allocator("--name a --share 30%");
    node.run("gpoolctl set-share a 20%").quiet();
    node.kill_daemon();
    node.gpu.fail("nvmlInit", DRIVER_NOT_LOADED, u32::MAX).unwrap();
    node.daemon = Some(node.start("exec gpoold --wait-for-driver"));
    node.expect_log("ready");
    assert!(node.status()["warnings"][0].as_str().unwrap().contains("does not answer"));
    node.run("gpoolctl run -- true").refused("waiting for a GPU");

    node.gpu.fail("nvmlInit", 0, 0).unwrap();
    eventually(|| node.job("a"), |a| a["pids"][0] == job.pid() && a["share"] == 0.2);
    assert_eq!(node.status()["warnings"], json!([]));
}
