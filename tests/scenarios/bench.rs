//! The benchmark's reports and its loads. Its figures are not judged here.

use serde_json::Value;

use crate::harness::Node;

const BRIEFLY: &str = "gpoolctl bench --for 300ms --warm-up 50ms";

#[test]
fn a_mix_is_reported_beside_its_ideal_and_the_driver_alone() {
    let node = Node::new();
    let report = node.run(&format!("{BRIEFLY} --only train --repeats 2 --json")).json();
    assert_eq!((&report["simulated"], &report["repeats"]), (&true.into(), &2.into()));
    let [mix] = &report["parts"][0]["mixes"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(mix["mix"], "train-vs-hog");
    for (index, tool) in ["driver alone", "gpool"].into_iter().enumerate() {
        assert!((mix["jobs"][index]["ideal"].as_f64().unwrap() - 0.5).abs() < 1e-6, "{mix}");
        let outcome = &mix["outcomes"][index];
        let [min, max] = ["min", "max"].map(|end| outcome["total"][end].as_f64().unwrap());
        assert!(outcome["tool"] == tool && 0.0 < min && min <= max, "{outcome}");
    }

    let text = node.run(&format!("{BRIEFLY} --only even --repeats 1")).quiet();
    assert!(text.contains("simulated") && text.contains("30.0/70.0"), "{text}");
}

#[test]
fn each_probe_gives_its_figures() {
    let node = Node::new();
    let only = "--only delay --only set-share --only the --only 'a waiting' --only 'daemon, 0'";
    let parts = "priorities change launch cost";
    let report = node.run(&format!("{BRIEFLY} {parts} {only} --repeats 1 --json")).json();
    let counts = report["parts"].as_array().unwrap().iter().map(|part| {
        let figures = part["figures"].as_array().unwrap();
        figures.iter().filter(|figure| figure["value"]["mean"].is_f64()).count()
    });
    assert_eq!(counts.collect::<Vec<_>>(), [4, 2, 2, 4], "{report}");
}

#[test]
fn a_peer_is_preloaded_with_each_jobs_share_or_the_run_fails() {
    let node = Node::new();
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        __attribute__((constructor)) static void note(void) { fclose(fopen(getenv("NOTE"), "w")); }"#;
    std::fs::write(node.folder().join("peer.c"), source).unwrap();
    node.run("cc -shared -fPIC peer.c -o peer.so && mkdir notes").quiet();
    let bench = format!("{BRIEFLY} --only even --repeats 1 --json --peer");
    let report =
        node.run(&format!("{bench} \"peer.so NOTE=$PWD/notes/{{job}}-{{percent}}\"")).json();
    assert_eq!(report["parts"][0]["mixes"][0]["outcomes"][2]["tool"], "peer.so");
    assert_eq!(node.run("ls notes").quiet(), "job-0-30\njob-1-70\n");

    let launch =
        format!("{BRIEFLY} launch --repeats 1 --json --peer 'peer.so NOTE={{folder}}/note'");
    let figure = &node.run(&launch).json()["parts"][0]["figures"][1];
    assert_eq!(figure["measure"], "the shim's time in a launch: alone");
    assert_eq!(figure["tool"], "peer.so");

    for (library, complaint) in [("peer.c", "peer.c was not loaded"), ("absent.so", "absent.so")] {
        let failed = node.run(&format!("{bench} {library}"));
        assert!(!failed.status.success() && failed.stderr.contains(complaint), "{failed:?}");
    }
}

/// The benchmark knows only what the loads report.
#[test]
fn a_loads_own_account_agrees_with_the_gpus_record() {
    let node = Node::new();
    for route in ["", "--streams 8", "--graphs", "--kernel 20usx9,3ms --burst 10 --gap 1ms"] {
        let mut load = node.start(&format!("exec gpoolctl burn --for 200ms --progress {route}"));
        let pid = load.pid();
        let printed = load.finish().quiet();
        let done = printed.lines().filter_map(|line| line.split(' ').nth(1)?.parse::<u64>().ok());
        let (done, ran) = (done.max().unwrap(), node.record_of(pid).unwrap().run_ns);
        // What was still queued at the end goes unreported.
        assert!(done <= ran && ran <= done + 50_000_000, "{route}: {done} of {ran}");
    }
}

/// Kernels, a graph, a sync and a gap that is slept through.
const TABLE: &str = "op,host_us,function,blocks,gpu_us
kernel,20,0,80,150
kernel,20,1,900000,50
graph,30,2,1,800
sync,5,0,0,0
kernel,5000,0,80,1000
";

/// A launch of 300 µs and a wait for it, as the profiler saves them.
const PROFILE: &str = r#"{"schemaVersion": 1, "traceEvents": [
  {"ph": "X", "cat": "kernel", "name": "k", "ts": 15, "dur": 300, "args": {"correlation": 1, "grid": [2, 1, 1]}},
  {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 10, "dur": 5, "args": {"correlation": 1}},
  {"ph": "X", "cat": "cuda_runtime", "name": "cudaDeviceSynchronize", "ts": 900, "dur": 5, "args": {"correlation": 2}}
]}"#;

/// With `a=b.csv`, `step.json` and `packed.json.gz` in its folder.
fn node_with_traces() -> Node {
    let node = Node::new();
    std::fs::write(node.folder().join("a=b.csv"), TABLE).unwrap();
    std::fs::write(node.folder().join("step.json"), PROFILE).unwrap();
    node.run("gzip < step.json > packed.json.gz").quiet();
    node
}

#[test]
fn traces_are_reported_alone_under_the_driver_and_under_gpool() {
    let node = node_with_traces();
    let traces = "--trace a=b.csv=12.5% step.json=1/4 --trace packed.json.gz";
    let report =
        node.run(&format!("{BRIEFLY} --repeats 1 --json {traces} --host-times 0.5")).json();
    let [part] = &report["parts"].as_array().unwrap()[..] else { panic!("{report}") };
    let (recorded, number) = (&part["recorded"], |value: &Value| value.as_f64().unwrap());
    assert_eq!((&recorded["simulated"], &recorded["host_times"]), (&true.into(), &0.5.into()));
    let mix = &recorded["mixes"][0];
    assert_eq!(mix["mix"], "a=b 12.5%, step 25%, packed 62.5%");
    for (index, tool) in ["driver alone", "gpool"].into_iter().enumerate() {
        let outcome = &mix["outcomes"][index];
        assert_eq!(outcome["tool"], tool);
        for job in 0..3 {
            let [alone, due] = ["alone", "due"].map(|field| number(&mix["jobs"][job][field]));
            let got = number(&outcome["got"][job]["mean"]);
            assert!(0.0 < got && 0.0 < due && due <= alone, "{mix}");
            assert!((number(&outcome["speed"][job]) - got / alone).abs() < 1e-9, "{mix}");
        }
    }
    assert_eq!(mix["outcomes"][0]["throughput"], 1.0);

    node.run("cp step.json \"$(printf 'red\\033[31m.json')\"").quiet();
    let text = node.run(&format!("{BRIEFLY} --repeats 1 --trace red*")).quiet();
    assert!(text.contains("simulated") && text.contains("SPEED"), "{text}");
    assert!(text.contains(r"red\u{1b}[31m") && !text.contains('\x1b'), "{text}");
}

#[test]
fn pairs_of_traces_are_summed_up() {
    let node = node_with_traces();
    let bench =
        format!("{BRIEFLY} --repeats 1 --json --pairs --sample 2 --trace a=b.csv step.json");
    let report = node.run(&bench).json();
    let recorded = &report["parts"][0]["recorded"];
    let count = |list: &str| recorded[list].as_array().unwrap().len();
    assert_eq!((count("traces"), count("mixes")), (2, 2), "{report}");
    let throughput =
        |mix: usize| recorded["mixes"][mix]["outcomes"][1]["throughput"].as_f64().unwrap();
    let summary = &recorded["summaries"][1];
    assert_eq!((&summary["tool"], &summary["mixes"]), (&"gpool".into(), &2.into()));
    assert_eq!(summary["worst_throughput"], throughput(0).min(throughput(1)));
}

#[test]
fn bad_traces_and_shares_are_refused() {
    let node = node_with_traces();
    node.run("head -c 100 packed.json.gz > cut.gz && sed s/,150/,-1/ a=b.csv > bad.csv").quiet();
    for (arguments, complaint) in [
        ("--trace absent.csv=30%", r#""absent.csv": No such file"#),
        ("--trace cut.gz", r#""cut.gz": it ends too soon"#),
        ("--trace bad.csv", r#""bad.csv": line 2: gpu_us is "-1""#),
        ("--trace step.json=half", "it is not a share"),
        ("--trace step.json=70% a=b.csv=0.4", "add up to 110%"),
        ("--trace step.json=70% a=b.csv --pairs", "choose the shares"),
        ("--trace step.json --pairs", "need 2 traces"),
        ("--trace step.json --host-times nan", "from 0 to 100"),
        ("--pairs", "--trace"),
    ] {
        let failed = node.run(&format!("{BRIEFLY} {arguments}"));
        assert!(!failed.status.success() && failed.stderr.contains(complaint), "{failed:?}");
    }
}

#[test]
fn a_replays_own_account_agrees_with_its_trace_and_the_gpus_record() {
    let node = node_with_traces();
    node.run("grep -v sync a=b.csv > unsynced.csv").quiet();
    // Each one's time in a pass, on the GPU and on the host, in microseconds.
    for (file, gpu, host) in
        [("a=b.csv", 2000, 5075), ("unsynced.csv", 2000, 5070), ("packed.json.gz", 300, 895)]
    {
        let mut load =
            node.start(&format!("exec gpoolctl burn --trace {file} --work 60ms --progress"));
        let pid = load.pid();
        let printed = load.finish().quiet();
        let reports: Vec<Vec<u64>> = (printed.lines())
            .filter_map(|line| line.split(' ').map(|word| word.parse().ok()).collect())
            .collect();
        let (first, last) = (&reports[0], &reports[reports.len() - 1]);
        assert_eq!(
            (last[1], node.record_of(pid).unwrap().run_ns),
            (60_000_000, 60_000_000),
            "{file}"
        );
        assert!(
            reports.is_sorted_by_key(|report| (report[0], report[1])) && reports.len() >= 20,
            "{file}: {printed}"
        );
        // A busy machine can only make it slower. The first report comes part of the way in.
        let passes = (last[1] - first[1]) / (gpu * 1000) - 1;
        assert!(last[0] - first[0] >= passes * host * 990, "{file}: {printed}");
    }
}

#[test]
fn no_route_buys_time() {
    let node = Node::alone();
    let hog = node.burn("--share 70%", "");
    for route in ["--graphs", "--streams 8", "--kernel 20usx2,3ms,100us,800us", "--queue 300ms"] {
        let job = node.burn("--share 30%", route);
        node.expect_split(&[(&job, 29.5), (&hog, 69.0)], 3.0);
    }
}
