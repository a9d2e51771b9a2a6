//! Times `gpoolctl report` on a store that holds 100,000 jobs.

#[allow(dead_code, unused_imports, reason = "the scenarios use the rest")]
#[path = "../scenarios/harness/mod.rs"]
mod harness;

use std::time::{Instant, UNIX_EPOCH};

use serde_json::json;

use crate::harness::{Node, eventually};

const JOBS: u64 = 100_000;
const CHUNK: u64 = 64;

fn main() {
    // `alone` would keep the CPUs awake, and flatter the figures.
    let mut node = Node::with("", false);
    node.kill_daemon();
    let state = node.folder().join("filled");
    fill(&sled::open(state.join("store")).unwrap());
    let began = Instant::now();
    node.daemon = Some(node.start(&format!("exec gpoold --state-dir {}", state.display())));
    eventually(|| node.run("gpoolctl status"), |status| status.status.success());
    println!("The daemon opened the store in {:.2} s.", began.elapsed().as_secs_f64());

    let rows = node.run("gpoolctl report --csv").quiet().lines().count();
    assert_eq!(rows as u64, JOBS + 1);
    for options in ["", "--json", "--csv", "--by user", "--by group", "--by gpu"] {
        let time = |_| {
            let began = Instant::now();
            assert!(
                node.command(&format!("gpoolctl report {options} >report"))
                    .status()
                    .unwrap()
                    .success()
            );
            began.elapsed().as_secs_f64()
        };
        println!(
            "report {options:<10}  {:.2} s at worst in 5",
            (0..5).map(time).fold(0.0, f64::max)
        );
    }
}

/// Running so many would take too long, so they are written as the daemon writes them: one every 5 s.
fn fill(store: &sled::Db) {
    let (now, mut random) =
        (UNIX_EPOCH.elapsed().unwrap().as_millis() as u64, fastrand::Rng::with_seed(1));
    let end = |job: u64| now - (JOBS - job) * 5000;
    for first in (0..JOBS).step_by(CHUNK as usize) {
        let stretch = |job: u64| {
            let (user, gpu, length) =
                (random.u32(..50), random.u32(..8), random.u64(1000..600_000));
            let (id, uuid) = (format!("python3-{job}"), format!("GPU-{gpu:036}"));
            let (user, group) = (format!("user{user}"), format!("group{}", user % 6));
            let [used, wanted, reserved] = [200_000, 500_000, 250_000].map(|it| it * length);
            let (key, start, peak) =
                (random.u64(1 << 48..1 << 62), end(job) - length, random.u64(..16 << 30));
            json!([
                key,
                id,
                user,
                group,
                gpu,
                uuid,
                start,
                end(job),
                used,
                wanted,
                reserved,
                peak,
                0
            ])
        };
        let stretches: Vec<_> = (first..JOBS.min(first + CHUNK)).map(stretch).collect();
        let key = [&b"history/"[..], &first.to_be_bytes(), &end(first).to_be_bytes()].concat();
        store.insert(key, &*json!({"version": "1", "stretches": stretches}).to_string()).unwrap();
    }
    store.flush().unwrap();
}
