//! MIG instances, and NVIDIA's other modes.

use serde_json::json;

use crate::harness::{Node, eventually};

const OK: &str = "CUDA_SUCCESS";
const REFUSED: &str = "CUDA_ERROR_OUT_OF_MEMORY";
const LAYOUT: &str = "--gpus 2 --gpu-memory 40G --mig 1c.3g,2c.3g,2g";

#[test]
fn each_compute_instance_is_a_gpu_whose_time_is_shared_by_itself() {
    let mut node = Node::with(LAYOUT, true);
    let gpus = node.status()["gpus"].as_array().unwrap().clone();
    let seen = gpus
        .iter()
        .map(|it| json!([it["index"], it["uuid"].as_str().unwrap()[..3], it["mig"]["profile"]]));
    let expected = json!([
        [0, "MIG", "1c.3g.20gb"],
        [1, "GPU", null],
        [2, "MIG", "2c.3g.20gb"],
        [3, "MIG", "2g.10gb"]
    ]);
    assert_eq!(json!(seen.collect::<Vec<_>>()), expected);

    let uuid = gpus[2]["uuid"].as_str().unwrap();
    let a = node.burn(&format!("--gpu {uuid} --share 25%"), "");
    let b = node.busy(&format!(
        "CUDA_VISIBLE_DEVICES={uuid} exec gpoolctl run --share 75% -- gpoolctl burn"
    ));
    let beside = node.burn("--gpu 0 --share 100%", "");
    node.expect_split(&[(&a, 24.5), (&b, 73.5), (&beside, 100.0)], 2.0);
    assert_eq!(node.status()["warnings"], json!([]));
    node.run("gpoolctl run --gpus 2 -- true").refused("has 1 to choose from");
    assert!(node.run("gpoolctl doctor").ok().contains("GPU 3 is 2g.10gb"));

    node.gpu.raise_xid(node.gpu.permitted_gpus()[0], 79).unwrap();
    let faults = || [0, 1, 2, 3].map(|gpu| node.status()["gpus"][gpu]["fault"].is_string());
    eventually(faults, |faults| *faults == [true, false, true, true]);
    node.kill_daemon();
    node.run("gpoolctl run --gpu 3 --memory 1G -- gpoolctl burn --allocate 1G")
        .refused("limit is 1 GiB");
}

#[test]
fn compute_instances_have_their_gpu_instances_memory_between_them() {
    let node = Node::with(LAYOUT, false);
    let (mut unlimited, mut apart) = (node.allocator("--gpu 2"), node.allocator("--gpu 3"));
    let mut reserved = node.allocator("--gpu 0 --memory 15G");
    node.run("gpoolctl run --gpu 2 --memory 5G -- true").refused("usable memory free");
    assert_eq!([unlimited.ask("allocate 5000"), unlimited.ask("allocate 3000")], [REFUSED, OK]);
    assert_eq!([reserved.ask("allocate 15000"), apart.ask("allocate 9000")], [OK, OK]);
}

#[test]
fn the_doctor_says_what_each_of_nvidias_modes_means() {
    // Every other test's doctor would see the process that stands in for MPS.
    let node = Node::alone();
    let config = simgpu::Config { compute_mode: 3, virtualization: 2, ..Default::default() };
    simgpu::Node::create(&node.folder().join("other"), &config).unwrap();
    let results = |setting: &str| {
        let report: serde_json::Value =
            serde_json::from_str(&node.run(&format!("{setting} gpoolctl doctor --json")).stdout)
                .unwrap();
        let find = |name| {
            report["checks"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["check"] == name)
                .unwrap()
                .clone()
        };
        ["compute", "mps", "vgpu"]
            .map(|name| format!("{} {}", find(name)["result"], find(name)["detail"]))
    };
    assert!(results("").iter().all(|it| it.starts_with("\"ok")), "{:?}", results(""));

    let _mps =
        node.start("ln -s /bin/sleep nvidia-cuda-mps-control && exec ./nvidia-cuda-mps-control 60");
    let [compute, _, vgpu] =
        eventually(|| results("SIMGPU_NODE=other"), |[_, mps, _]| mps.contains("side by side"));
    assert!(
        compute.starts_with("\"failed") && compute.contains("nvidia-smi -i 0 -c DEFAULT"),
        "{compute}"
    );
    assert!(vgpu.starts_with("\"warning") && vgpu.contains("this guest"), "{vgpu}");
}
