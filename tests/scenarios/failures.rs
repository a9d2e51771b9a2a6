//! What happens when the daemon or a job dies or hangs.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;

use crate::harness::{GIB, Node, eventually};
use crate::memory::{OK, REFUSED};

#[test]
fn terms_survive_kill_9_of_the_daemon_and_jobs_see_no_error() {
    let mut node = Node::alone();
    let mut a = node.burn("--name a --share 30% --memory 2G", "");
    let mut b = node.burn("--name b --share 70% --cap 90%", "");
    node.run("gpoolctl set-share b 20% && gpoolctl set-share a 80%").quiet();
    node.kill_daemon();
    node.expect_split(&[(&a, 49.0), (&b, 49.0)], 2.0);

    node.start_daemon();
    let (job_a, job_b) = (node.job("a"), node.job("b"));
    assert_eq!((&job_a["share"], &job_a["memory_limit_bytes"]), (&0.8.into(), &(2 * GIB).into()));
    assert_eq!((&job_b["share"], &job_b["cap"]), (&0.2.into(), &0.9.into()));
    node.expect_split(&[(&a, 80.0), (&b, 20.0)], 2.0);
    assert_eq!(node.job("a")["pids"][0], a.pid());
    a.assert_untroubled();
    b.assert_untroubled();
}

#[test]
fn a_hung_daemon_holds_nobody_and_takes_over_again_when_it_wakes() {
    let node = Node::alone();
    let mut job = node.burn("--name a", "");
    node.run("gpoolctl pause a").quiet();
    node.expect_split(&[(&job, 0.0)], 0.0);
    node.daemon.as_ref().unwrap().signal(Signal::SIGSTOP);
    node.expect_split(&[(&job, 100.0)], 3.0);
    node.daemon.as_ref().unwrap().signal(Signal::SIGCONT);
    node.expect_split(&[(&job, 0.0)], 0.0);
    job.assert_untroubled();
}

#[test]
fn a_stopped_or_killed_job_leaves_its_time_to_the_others() {
    let node = Node::alone();
    let (small, large) = (node.burn("--share 10%", ""), node.burn("--name large --share 90%", ""));
    large.signal(Signal::SIGSTOP);
    node.expect_split(&[(&small, 100.0)], 3.0);
    large.signal(Signal::SIGCONT);
    node.expect_split(&[(&small, 10.0), (&large, 90.0)], 2.0);
    drop(large);
    node.expect_split(&[(&small, 100.0)], 3.0);
    assert!(node.job("large").is_null());
}

#[test]
fn a_process_that_starts_while_the_daemon_is_down_keeps_its_limit_and_joins_later() {
    let mut node = Node::new();
    let mut job = node.start("exec gpoolctl run --name a --memory 2G -- sh -c 'read x; echo; read x; echo; exec $PYTHON -m allocator'");
    job.ask("are you there?");
    node.kill_daemon();
    job.ask("go on");
    assert_eq!(job.ask("allocate 1024"), OK);
    let said = job.stderr();
    assert!(said.lines().count() == 1 && said.contains("no gpoold answers"), "{said}");
    assert_eq!(job.ask("allocate 1024"), REFUSED);

    node.start_daemon();
    let held = node.record_of(job.pid()).unwrap().memory_bytes;
    eventually(|| node.job("a"), |a| a["pids"][0] == job.pid() && a["memory_used_bytes"] == held);
}

#[test]
fn a_job_that_ends_while_the_daemon_is_down_is_forgotten() {
    let mut node = Node::new();
    let job = node.burn("--name a --share 100%", "");
    node.kill_daemon();
    drop(job);
    node.start_daemon();
    node.run("gpoolctl run --name a --share 100% -- true").quiet();
}

#[test]
fn the_daemon_stops_cleanly_and_a_second_is_refused() {
    let mut node = Node::new();
    let second = node.run("gpoold");
    assert!(
        second.status.code() == Some(1) && second.stderr.contains("another gpoold"),
        "{second:?}"
    );
    node.run("gpoolctl status").quiet();

    let mut daemon = node.daemon.take().unwrap();
    daemon.signal(Signal::SIGTERM);
    daemon.finish().ok();
    assert!(!node.folder().join("gpoold.sock").exists());
}

#[test]
fn a_client_that_talks_nonsense_costs_only_itself() {
    let node = Node::new();
    let connect = |bytes: &[u8]| {
        let mut socket = UnixStream::connect(node.folder().join("gpoold.sock")).unwrap();
        socket.write_all(bytes).unwrap();
        socket
    };
    let _silent = [connect(b""), connect(b"gpool\0\x10\0half")];
    for nonsense in [&b"gpool\0\xff\xff"[..], b"gpool\0\x02\0\xff\xff", b"garbage!"] {
        assert_eq!(connect(nonsense).read(&mut [0]).unwrap(), 0);
    }
    let mut refusal = Vec::new();
    connect(b"gpool\0\x02\0\x08\x63").read_to_end(&mut refusal).unwrap();
    assert!(String::from_utf8_lossy(&refusal).contains("this shim speaks version 99"));
    node.run("gpoolctl run -- gpoolctl burn --for 10ms").quiet();
}
