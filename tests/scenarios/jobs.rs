//! What `gpoolctl run` makes a job, and what status says of it.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{GIB, Node, eventually};

#[test]
fn streams_status_and_signals_pass_through() {
    let node = Node::new();
    let ran = node.run("echo in | gpoolctl run -- sh -c 'cat; echo \"$1\" >&2; exit 7' sh '--a b'");
    assert_eq!((ran.status.code(), &*ran.stdout, &*ran.stderr), (Some(7), "in\n", "--a b\n"));

    let mut job = node.burn("", "");
    job.signal(Signal::SIGUSR1);
    assert_eq!(job.finish().status.signal(), Some(Signal::SIGUSR1 as i32));

    let missing = node.run("gpoolctl run --name a -- no-such-program");
    assert!(missing.status.code() == Some(127) && missing.stderr.contains("no-such-program"));
    assert!(node.job("a").is_null());
}

#[test]
fn status_has_the_promised_fields() {
    let node = Node::new();
    let job = node.burn("--name train --share 0.3 --memory 2G", "");
    let _other = node.burn("", "");
    let status = node.run("gpoolctl status train --json").json();
    let gpu = &status["gpus"][0];
    assert_eq!(
        (&gpu["index"], &gpu["memory_total_bytes"], &gpu["unmanaged"]),
        (&json!(0), &json!(16 * GIB), &json!([]))
    );
    assert!(
        gpu["uuid"].as_str().unwrap().starts_with("GPU-")
            && gpu["name"].is_string()
            && gpu["memory_used_bytes"].is_u64()
    );

    let [shown] = &gpu["jobs"].as_array().unwrap()[..] else { panic!("{gpu}") };
    let user = node.run("id -un").ok();
    let expected = json!({"id": "train", "user": user.trim(), "pids": [job.pid()], "share": 0.3, "cap": null, "memory_limit_bytes": 2 * GIB});
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(shown.get(field), Some(value), "{field}");
    }
    assert!(
        ["used", "waiting", "memory_used_bytes"].iter().all(|field| shown.get(field).is_some())
    );
    assert_eq!(node.job("gpoolctl-1")["share"], 0.7);
}

#[test]
fn a_job_lasts_as_long_as_its_last_process_even_an_orphan() {
    let node = Node::new();
    // The load starts only after its parent and its grandparent have gone, and with no environment of gpool's.
    let script = "mkfifo go; gpoolctl run --name a --memory 2G -- sh -c '(read x <go; unset GPOOL_JOB GPOOL_MEMORY_LIMITS; exec gpoolctl burn --for 1s --json >result) &'";
    node.run(script).quiet();
    assert_eq!(node.job("a")["memory_limit_bytes"], 2 * GIB);
    node.run("echo >go").quiet();
    eventually(|| node.job("a"), |job| job.is_null());
    assert_eq!(node.run("cat result").json()["memory_total_bytes"], 2 * GIB);
}

#[test]
fn the_environment_joins_no_job() {
    let node = Node::new();
    let mut a = node.start("exec gpoolctl run --name a --share 50% -- sh -c 'read x; export -p >exports; echo; read x'");
    a.ask("write it");
    let impostor = node.busy(". ./exports; exec gpoolctl burn");
    assert_eq!(node.job("a")["pids"], json!([]));
    assert_eq!(node.job("gpoolctl-1")["pids"], json!([impostor.pid()]));
}

#[test]
fn a_job_that_goes_to_a_full_gpu_takes_nothing_that_is_reserved_there() {
    let node = Node::with("--gpus 2", false);
    let _resident = node.allocator("--gpu 1 --share 90% --memory 14G");
    let full = node.gpu.record().gpus[1].uuid.clone();
    let terms = "--name guest --gpu 0 --share 50% --memory 8G";
    let mut guest = node.start(&format!(
        "exec gpoolctl run {terms} -- env CUDA_VISIBLE_DEVICES={full} $PYTHON -m allocator"
    ));
    let share = || {
        node.run("gpoolctl status guest --json").json()["gpus"][1]["jobs"][0]["stated_share"]
            .clone()
    };
    assert_eq!(guest.ask("allocate 4000"), "CUDA_ERROR_OUT_OF_MEMORY");
    assert_eq!(share(), json!(null));

    node.run("gpoolctl set-share guest 10%").quiet();
    assert_eq!(share(), 0.1);
    assert_eq!(guest.ask("allocate 4000"), "CUDA_ERROR_OUT_OF_MEMORY");
    assert_eq!(guest.ask("allocate 1000"), "CUDA_SUCCESS");
}

#[test]
fn a_job_that_goes_to_another_gpu_takes_its_limit_along() {
    let node = Node::with("--gpus 2", false);
    let other = node.gpu.record().gpus[1].uuid.clone();
    let line = format!(
        "gpoolctl run --gpu 0 --memory 2G -- env CUDA_VISIBLE_DEVICES={other} gpoolctl burn --for 0s --json"
    );
    assert_eq!(node.run(&line).json()["memory_total_bytes"], 2 * GIB);
    assert_eq!(node.gpu.record().gpus[1].processes.len(), 1);
}
