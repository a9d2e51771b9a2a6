//! Memory: limits and reservations.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{GIB, MIB, Node, Running, eventually};

pub const OK: &str = "CUDA_SUCCESS";
pub const REFUSED: &str = "CUDA_ERROR_OUT_OF_MEMORY";

/// The free and the total memory that the job is told of.
fn info(job: &mut Running) -> (u64, u64) {
    let answer = job.ask("info");
    let (free, total) = answer.split_once(' ').unwrap();
    (free.parse().unwrap(), total.parse().unwrap())
}

#[test]
fn an_allocation_over_the_limit_is_refused_and_the_neighbour_is_unharmed() {
    let node = Node::new();
    let mut neighbour = node.burn("--memory 8G", "--allocate 7G");
    let mut job = node.allocator("--name a --memory 2G");

    let (free, total) = info(&mut job);
    assert_eq!(total, 2 * GIB);
    assert_eq!(total - free, node.record_of(job.pid()).unwrap().memory_bytes);
    assert_eq!(job.ask("allocate 1024"), OK);
    assert_eq!(job.ask("allocate 1024"), REFUSED);
    assert_eq!(job.ask("allocate 4096"), REFUSED);
    assert_eq!(info(&mut job), (free - GIB, total));
    assert_eq!(node.job("a")["memory_used_bytes"], total - free + GIB);

    assert_eq!(job.ask("free"), OK);
    assert_eq!(job.ask(&format!("allocate {}", free / MIB)), OK);
    assert_eq!(node.record_of(job.pid()).unwrap().peak_memory_bytes, 2 * GIB);

    let said = job.stderr();
    assert!(
        said.lines().count() == 1 && said.contains("the job's memory limit is 2 GiB"),
        "{said}"
    );
    let kernels = || node.record_of(neighbour.pid()).unwrap().kernels;
    let before = kernels();
    eventually(kernels, |now| *now > before);
    neighbour.assert_untroubled();
    drop(neighbour);
    assert_eq!(info(&mut job), (0, total));
}

#[test]
fn four_quarters_all_fill_their_limits() {
    let node = Node::new();
    let mut jobs = [(); 4].map(|()| node.allocator("--memory 25%"));
    for job in &mut jobs {
        let (free, total) = info(job);
        assert!(total > 3900 * MIB, "{total}");
        assert_eq!(job.ask(&format!("allocate {}", free / MIB / 2 * 2)), OK);
        assert_eq!(job.ask("allocate 2"), REFUSED);
    }
}

#[test]
fn a_job_with_no_limit_cannot_take_what_is_reserved() {
    let node = Node::new();
    let mut reserved = node.allocator("--memory 12G");
    let mut greedy = node.allocator("");
    assert_eq!(greedy.ask("allocate 4096"), REFUSED);
    assert!(greedy.stderr().contains("the card has run out"));
    let (free, total) = info(&mut greedy);
    assert!((3 * GIB..4 * GIB).contains(&free) && total > 15 * GIB, "{free} of {total}");
    assert_eq!(greedy.ask("allocate 3000"), OK);
    assert_eq!(reserved.ask("allocate 11980"), OK);

    drop(reserved);
    eventually(|| greedy.ask("allocate 12000"), |answer| answer == OK);
}

#[test]
fn a_full_card_is_told_from_a_limit() {
    let node = Node::new();
    let mut job = node.allocator("");
    assert_eq!(job.ask("allocate 17000"), REFUSED);
    assert!(job.stderr().contains("the card has run out of memory, not the job's limit"));
}

#[test]
fn a_limit_changes_live_and_frees_nothing_by_force() {
    let node = Node::new();
    let mut job = node.allocator("--name a");
    assert_eq!(job.ask("allocate 3000"), OK);
    assert!(node.run("gpoolctl set-memory a 2G").quiet().contains("Nothing is freed by force"));
    assert_eq!(job.ask("allocate 2"), REFUSED);
    assert_eq!(info(&mut job), (0, 2 * GIB));
    assert!(node.record_of(job.pid()).unwrap().memory_bytes > 3000 * MIB);
    assert!(node.run("gpoolctl status").quiet().contains("over its memory limit"));

    node.run("gpoolctl set-memory a 4G").quiet();
    assert_eq!(job.ask("allocate 500"), OK);
    node.run("gpoolctl set-memory a none").quiet();
    assert_eq!(job.ask("allocate 9000"), OK);
}

#[test]
fn a_jobs_processes_share_its_limit_with_or_without_the_daemon() {
    let mut node = Node::new();
    let mut job = node.allocator("--memory 4G");
    assert_eq!(job.ask("spawn"), OK);
    assert_eq!(job.ask("child allocate 2000"), OK);
    assert_eq!(job.ask("allocate 2000"), REFUSED);

    node.kill_daemon();
    assert_eq!(job.ask("allocate 2000"), REFUSED);
    for _ in 0..5 {
        node.kill_daemon();
        node.start_daemon();
        // The child moves to the new page first.
        assert_eq!(job.ask("child allocate 2"), OK);
        assert_eq!(job.ask("allocate 2000"), REFUSED);
    }
    eventually(
        || node.status(),
        |status| status["gpus"][0]["jobs"][0]["pids"].as_array().unwrap().len() == 2,
    );
    assert_eq!(job.ask("allocate 2000"), REFUSED);

    node.kill_daemon();
    assert_eq!(job.ask("kill"), OK);
    assert_eq!(job.ask("allocate 3500"), OK);
}

#[test]
fn an_unmanaged_process_is_shown_with_its_memory() {
    let node = Node::new();
    let stranger = node.busy("exec gpoolctl burn --allocate 10G");
    let look = || node.status()["gpus"][0]["unmanaged"][0].clone();
    let shown = eventually(look, |shown| shown["memory_used_bytes"].as_u64() > Some(10 * GIB));
    assert_eq!(shown["pid"], stranger.pid());
    assert!(shown["user"].is_string());
    assert_eq!(node.run("gpoolctl run --memory 8G -- true").status.code(), Some(1));
}

#[test]
fn a_limit_holds_for_a_process_that_slept_through_one_daemon_and_wakes_to_none() {
    let mut node = Node::new();
    let mut job = node.allocator("--name a --memory 2G");
    assert_eq!(job.ask("spawn"), OK);
    let pids = node.job("a")["pids"].clone();
    let child = Pid::from_raw(pids[1].as_i64().unwrap() as i32);
    kill(child, Signal::SIGSTOP).unwrap();
    node.kill_daemon();
    node.start_daemon();
    assert_eq!(job.ask("allocate 600"), OK);
    assert_eq!(node.job("a")["pids"], serde_json::json!([job.pid()]));
    node.kill_daemon();
    kill(child, Signal::SIGCONT).unwrap();

    // Two contexts and that allocation leave about 840 MiB.
    assert_eq!([job.ask("child allocate 900"), job.ask("child allocate 500")], [REFUSED, OK]);
    assert_eq!([job.ask("allocate 500"), job.ask("allocate 300")], [REFUSED, OK]);
    assert_eq!(job.ask("child allocate 100"), REFUSED);
}
