//! Profiles, memory ceilings, shares that expire, and idle jobs.

use serde_json::json;

use crate::harness::{Node, eventually};

const OK: &str = "CUDA_SUCCESS";
const REFUSED: &str = "CUDA_ERROR_OUT_OF_MEMORY";

fn total(job: &mut crate::harness::Running) -> u64 {
    job.ask("info").split(' ').nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_default_profile_makes_one_card_four_smaller_ones() {
    let mut node = Node::new();
    node.configure("default_profile = 'quarter'");
    let quarter = node.status()["gpus"][0]["memory_usable_bytes"].as_u64().unwrap() / 4;
    let bare = format!("LD_PRELOAD={} exec $PYTHON -m allocator", node.shim());
    let mut jobs = [node.allocator(""), node.allocator(""), node.start(&bare), node.start(&bare)];
    for job in &mut jobs {
        assert_eq!([total(job)], [quarter]);
        assert_eq!([job.ask("allocate 3000"), job.ask("allocate 1000")], [OK, REFUSED]);
    }
    let status = node.status();
    let shares =
        status["gpus"][0]["jobs"].as_array().unwrap().iter().map(|job| &job["stated_share"]);
    assert_eq!(shares.collect::<Vec<_>>(), [0.25; 4]);
    node.run("gpoolctl run -- true").refused("0% of its time unreserved");
    node.run("gpoolctl run --profile none -- true").quiet();

    drop(jobs);
    node.kill_daemon();
    assert_eq!([total(&mut node.allocator("")), total(&mut node.start(&bare))], [quarter; 2]);
}

#[test]
fn options_override_a_profile() {
    let node = Node::new();
    node.configure(
        "[profiles.class]\nshare = 10\ncap = 25\nmemory = '1G'\npriority = 'interactive'",
    );
    let terms = |options: &str| {
        let line = format!("gpoolctl run {options} -- gpoolctl status --json");
        let job = &node.run(&line).json()["gpus"][0]["jobs"][0];
        json!([job["stated_share"], job["cap"], job["memory_limit_bytes"], job["priority"]])
    };
    assert_eq!(terms("--profile class"), json!([0.1, 0.25, 1 << 30, "interactive"]));
    let overrides = "--profile class --share 20% --cap none --memory none --priority normal";
    assert_eq!(terms(overrides), json!([0.2, null, null, "normal"]));
    assert_eq!(terms("--profile eighth --memory 1G"), json!([0.125, null, 1 << 30, "normal"]));
    node.run("gpoolctl run --profile clas -- true")
        .refused("are: class, eighth, half, quarter, none");
}

#[test]
fn a_ceiling_holds_over_all_of_a_users_or_a_groups_jobs() {
    let node = Node::new();
    let group = format!("[groups.lab]\nmembers = ['{}']", nix::unistd::getuid());
    for (table, whose) in [("[users]", "user"), (&group, "group")] {
        node.configure(&format!("{table}\nmemory_ceiling = '4G'"));
        let (mut a, mut b) = (node.allocator(""), node.allocator(&format!("--name {whose}")));
        assert_eq!([a.ask("allocate 2000"), b.ask("allocate 2000")], [OK, REFUSED]);
        assert!(b.stderr().contains(&format!("its {whose}'s jobs would pass")), "{}", b.stderr());
        node.run("gpoolctl run --memory 2G -- true")
            .refused(&format!("the {whose}'s jobs may hold 4 GiB"));
        let why = node.run(&format!("gpoolctl why {whose} --json")).json();
        assert_eq!(why["gpus"][0]["refused_by"], format!("{whose}_ceiling"));
        assert_eq!([a.ask("free"), b.ask("allocate 2000")], [OK, OK]);
    }
}

#[test]
fn a_share_expires_by_itself() {
    let mut node = Node::new();
    let _job = node.allocator("--name a --share 30%");
    assert!(node.run("gpoolctl set-share a 80% --for 12h").quiet().contains("for 12h 0m"));
    node.kill_daemon();
    node.start_daemon();
    assert!(node.run("gpoolctl status").quiet().contains("share expires in"));
    assert_eq!(node.job("a")["share"], 0.8);
    node.run("gpoolctl set-share a 60% --for 200ms").quiet();
    node.expect_log("a share expired");
    assert_eq!(
        json!([node.job("a")["share"], node.job("a")["share_expires_in_seconds"]]),
        json!([0.3, null])
    );
}

#[test]
fn a_job_that_holds_memory_and_launches_nothing_is_shown_as_idle() {
    let node = Node::new();
    node.configure("idle_after = '1s'");
    let (_busy, mut idle) = (node.burn("--name busy", ""), node.allocator("--name idle"));
    idle.ask("allocate 1748");
    eventually(|| node.job("idle"), |job| job["idle_seconds"].as_f64() > Some(1.5));
    let status = node.run("gpoolctl status").quiet();
    assert!(
        status.matches("idle for ").count() == 1 && status.contains("s, holding 2 GiB"),
        "{status}"
    );
}
