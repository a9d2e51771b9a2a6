//! What jobs have used, against the simulated GPU's own record.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{GIB, Node};

#[test]
fn ended_and_running_jobs_are_reported_in_every_view_and_form_after_a_restart() {
    let mut node = Node::with("--gpus 2", true);
    assert!(node.run("gpoolctl report").quiet().starts_with("No job has run"));
    node.configure(&format!("[groups.'a \"lab\", too']\nmembers = ['{}']", nix::unistd::getuid()));
    let mut jobs = [
        node.burn("--name =1+1 --gpu 0 --share 25%", "--work 500ms --allocate 1G"),
        node.burn("--name b --gpu 0 --share 75%", "--work 1500ms"),
    ];
    let ran = jobs.each_mut().map(|job| {
        job.finish().ok();
        node.record_of(job.pid()).unwrap().run_ns as f64 / 1e9
    });
    let _live = node.allocator("--name live --gpus 2");
    let daemon = node.daemon.as_mut().unwrap();
    daemon.signal(Signal::SIGTERM);
    daemon.finish().ok();
    node.start_daemon();

    let rows = |options: &str| {
        node.run(&format!("gpoolctl report --json {options}")).json()["rows"].clone()
    };
    let (by_job, number) = (rows(""), |it: &Value| it.as_f64().unwrap());
    for (row, ran) in by_job.as_array().unwrap().iter().zip(ran) {
        assert!((number(&row["gpu_seconds"]) / ran - 1.0).abs() < 0.05, "{row} {ran}");
        assert!(
            number(&row["reserved_seconds"]) > 0.9 * ran && number(&row["waiting_seconds"]) > 0.1,
            "{row}"
        );
    }
    assert!(by_job[0]["peak_memory_bytes"].as_u64() > Some(GIB) && by_job[0]["ended"].is_u64());
    assert_eq!(
        json!([by_job[2]["name"], by_job[2]["gpus"], by_job[2]["ended"]]),
        json!(["live", [0, 1], null])
    );
    let sum = number(&by_job[0]["gpu_seconds"]) + number(&by_job[1]["gpu_seconds"]);
    for by in ["user", "group", "gpu"] {
        let row = &rows(&format!("--by {by} --since 2000-01-01"))[0];
        assert!(row["jobs"] == 3 && (number(&row["gpu_seconds"]) - sum).abs() < 0.002, "{row}");
    }
    assert_eq!(rows("--since 1ms").as_array().unwrap().len(), 1);

    assert_eq!(node.run("gpoolctl report").quiet().lines().count(), 5);
    let read =
        "import csv, sys; row = next(csv.DictReader(sys.stdin)); print(row['name'], row['group'])";
    let csv = node.run(&format!("gpoolctl report --csv | $PYTHON -c \"{read}\"")).quiet();
    assert_eq!(csv, "'=1+1 a \"lab\", too\n");
}
