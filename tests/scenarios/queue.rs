//! Waiting for room.

use std::io::Read;
use std::os::unix::net::UnixListener;

use nix::sys::signal::Signal;

use crate::harness::{Node, Running, eventually};

fn line(node: &Node) -> Vec<String> {
    let queue = node.run("gpoolctl queue --json").json();
    queue["waiting"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["id"].as_str().unwrap().into())
        .collect()
}

#[track_caller]
fn expect_told(job: &Running, words: &str) {
    eventually(|| job.stderr(), |told| told.contains(words));
}

#[test]
fn requests_keep_their_places_over_a_restart_and_start_in_turn() {
    let mut node = Node::with("--gpus 2", false);
    let [first, second] = [0, 1].map(|gpu| node.allocator(&format!("--gpu {gpu} --memory 10G")));
    let wait = |name: &str, terms: &str, place: u32| {
        let command = "sh -c 'echo $CUDA_VISIBLE_DEVICES; cat; exit 7'";
        let job =
            node.start(&format!("exec gpoolctl run --wait --name {name} {terms} -- {command}"));
        expect_told(&job, &format!("{name} is number {place} in the queue"));
        job
    };
    let mut large = wait("large", "--gpus 2 --memory 15G", 1);
    let (leaving, mut small) = (wait("leaving", "--memory 1G", 2), wait("small", "--memory 1G", 3));
    node.run("gpoolctl run --memory 1G -- true").refused("kept for requests that came first");
    node.run("gpoolctl run --wait --memory 17G -- true").refused("usable memory free");
    node.run("gpoolctl why small").refused("still waiting");
    let shown = node.run("gpoolctl queue").quiet();
    assert!(
        shown.contains("any 2")
            && shown.contains("15 GiB")
            && shown.contains("small waits because"),
        "{shown}"
    );

    // A client that is stopped cannot be what puts its request back.
    large.signal(Signal::SIGSTOP);
    node.kill_daemon();
    expect_told(&small, "gpoold is not running");
    node.start_daemon();
    assert_eq!(line(&node), ["large", "leaving", "small"]);
    large.signal(Signal::SIGCONT);
    leaving.signal(Signal::SIGTERM);
    expect_told(&small, "small is number 2");

    drop(first);
    assert_eq!(line(&node), ["large", "small"]);
    drop(second);
    large.expect_output(",GPU-");
    assert_eq!(line(&node), ["small"]);
    assert_eq!(large.finish().status.code(), Some(7));
    assert_eq!(small.finish().stdout.matches("GPU-").count(), 1);
    assert_eq!(node.run("gpoolctl queue").quiet(), "Nobody is waiting.\n");
}

#[test]
fn a_request_that_the_daemon_broke_off_says_that_it_is_gone() {
    let node = Node::with("--gpus 1", false);
    let dying = UnixListener::bind(node.folder().join("dying.sock")).unwrap();
    let job = node.start("GPOOL_SOCKET=$PWD/dying.sock exec gpoolctl run --wait -- true");
    let (mut request, _) = dying.accept().unwrap();
    request.read_exact(&mut [0]).unwrap();
    drop((dying, request));
    expect_told(&job, "gpoold is not running");
}

#[test]
fn a_request_that_fits_starts_at_once_and_in_silence() {
    let node = Node::with("--gpus 3", false);
    let gpus = |options: &str| {
        let line = format!("gpoolctl run {options} -- printenv CUDA_VISIBLE_DEVICES");
        node.run(&line).quiet().trim().split(',').map(String::from).collect::<Vec<_>>()
    };
    let all = gpus("--wait --gpus 3 --profile half");
    let _busy = node.allocator("--gpu 1");
    assert_eq!(gpus("--gpus 2"), [&*all[0], &all[2]]);
    assert_eq!(gpus("--wait --gpu 2,1"), [&*all[2], &all[1]]);
    assert_eq!(gpus("--gpu 1,2 --gpus 1"), [&*all[2]]);
}
