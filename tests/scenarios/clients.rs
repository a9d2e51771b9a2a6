//! Other people's CUDA clients, unmodified, each held to its share and its limit.

use std::process::Command;

use serde_json::json;

use crate::harness::{Finished, GIB, MIB, Node, tools};

#[test]
fn cuda_bindings_is_held_to_its_share_and_its_limit() {
    let node = Node::alone();
    let mut python =
        node.busy("exec gpoolctl run --share 30% --memory 2G -- $PYTHON -m load kernels");
    let neighbour = node.burn("--share 70%", "");
    node.expect_split(&[(&python, 30.0), (&neighbour, 70.0)], 2.0);
    python.assert_untroubled();

    let mut allocator = node.allocator("--memory 2G");
    assert_eq!(allocator.ask("allocate 1500"), "CUDA_SUCCESS");
    assert_eq!(allocator.ask("allocate 500"), "CUDA_ERROR_OUT_OF_MEMORY");
}

#[test]
fn cudarc_is_held_to_its_share_and_its_limit() {
    let client = tools::example("cudarc");
    let node = Node::alone();
    let cudarc =
        node.busy(&format!("exec gpoolctl run --share 30% --memory 2G -- '{}'", client.display()));
    let neighbour = node.burn("--share 70%", "");
    node.expect_split(&[(&cudarc, 30.0), (&neighbour, 70.0)], 2.0);
    assert_eq!(cudarc.stdout(), "2048 2\n");
}

#[test]
fn pynvml_and_cuda_show_a_limited_job_the_same_card_with_only_itself_on_it() {
    let node = Node::new();
    let _neighbour = node.burn("", "--allocate 5G");
    let seen = node.run("gpoolctl run --memory 2G -- $PYTHON -m views").json();
    let (limit, used) = (2 * GIB, 800 * MIB);
    let view = |used, own| {
        let memory = [limit, limit - used, used];
        json!({"v1": memory, "v2": memory, "own": own, "others": 0})
    };
    let expected = json!({"before": view(0, 0), "device": limit, "after": view(used, 1), "cuda": [limit - used, limit]});
    assert_eq!(seen, expected);

    let unlimited = node.run("gpoolctl run -- $PYTHON -m views").json();
    assert_eq!(
        (&unlimited["after"]["v1"][0], &unlimited["after"]["others"]),
        (&json!(16 * GIB), &json!(1))
    );
}

#[test]
fn nvidias_assembler_accepts_the_kernels() {
    for kernel in ["burn", "rendezvous"] {
        for architecture in ["sm_50", "sm_70", "sm_80", "sm_90", "sm_120"] {
            let mut ptxas = Command::new(tools::nvidia("cuda_nvcc/bin/ptxas"));
            ptxas.args(["--warning-as-error", "--gpu-name", architecture, "--output-file"]);
            ptxas.arg(tools::scratch().join(format!("{kernel}.cubin")));
            Finished::of(ptxas.arg(tools::workspace().join(format!("load/src/{kernel}.ptx"))))
                .quiet();
        }
    }
}

#[test]
fn the_driver_conforms_with_and_without_the_shim() {
    let mut node = Node::with("--gpus 2", true);
    node.may_fault = true;
    let suite = tools::binary("gpool-conformance");
    node.run(&format!("'{}'", suite.display())).ok();
    node.run(&format!("gpoolctl run --gpu 0,1 -- '{}'", suite.display())).ok();
}
