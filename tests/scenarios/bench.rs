//! The benchmark's reports and its loads. Its figures are not judged here.

use crate::harness::{Node, eventually};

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

#[test]
fn no_route_buys_time() {
    let node = Node::alone();
    let hog = node.burn("--share 70%", "");
    for route in ["--graphs", "--streams 8", "--kernel 20usx2,3ms,100us,800us", "--queue 2s"] {
        let job = node.burn("--share 30%", route);
        eventually(
            || node.split(&[&job, &hog]),
            |got| (got[0] - 30.0).abs() < 3.0 && got[1] > 66.0,
        );
    }
}
