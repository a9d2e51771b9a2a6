//! Many processes at once. The times that this prints are not judged.

use crate::harness::{Node, eventually, tools};

#[test]
fn three_hundred_processes_register_and_status_answers_meanwhile() {
    let node = Node::with("--gpu-memory 200G", true);
    tools::compile(&node.folder(), "crowd.c", "crowd", "");
    let preloaded = format!("env LD_PRELOAD={}", node.shim());
    for (prefix, jobs) in
        [("gpoolctl run --", 1), ("gpoolctl run --memory 150G --", 1), (&preloaded, 300)]
    {
        let mut crowd = node.start(&format!("exec {prefix} ./crowd 300"));
        let registered = || {
            let jobs = node.status()["gpus"][0]["jobs"].as_array().unwrap().clone();
            (
                jobs.len(),
                jobs.iter().map(|job| job["pids"].as_array().unwrap().len()).sum::<usize>(),
            )
        };
        eventually(registered, |counts| *counts == (jobs, 300));
        crowd.expect_output("\n");
        println!("{prefix}: {} s", crowd.finish().quiet().trim());
        eventually(registered, |counts| *counts == (0, 0));
    }
}
