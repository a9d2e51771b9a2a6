//! What happens when the daemon or a job dies or hangs.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use nix::sys::signal::Signal;

use crate::harness::{GIB, Node, eventually, tools};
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
    assert!(String::from_utf8_lossy(&refusal).contains("this shim speaks protocol version 99"));
    node.run("gpoolctl run -- gpoolctl burn --for 10ms").quiet();
}

#[test]
fn a_job_that_starts_while_the_daemon_is_down_runs_and_gets_its_terms_later() {
    let mut node = Node::new();
    node.kill_daemon();
    let mut job = node.allocator("--name a --share 30% --cap 40% --memory 2G");
    let said = job.stderr();
    assert!(said.lines().count() == 1 && said.contains("gpoold is not running"), "{said}");
    assert_eq!(job.ask("allocate 2048"), REFUSED);
    node.run("gpoolctl run --name 'a b' -- true").refused("cannot be a job's name");
    node.run("gpoolctl run --gpu 3 -- true").refused("no GPU \"3\"");

    node.start_daemon();
    let a = eventually(|| node.job("a"), |a| a["pids"][0] == job.pid());
    assert_eq!((&a["share"], &a["cap"]), (&0.3.into(), &0.4.into()));
    assert_eq!(
        (&a["memory_limit_bytes"], &a["memory_reserved"]),
        (&(2 * GIB).into(), &true.into())
    );
}

#[test]
fn a_site_can_have_new_jobs_fail_while_the_daemon_is_down() {
    let mut node = Node::new();
    node.configure("when_down = 'fail'");
    let (shim, mut running) = (node.shim(), node.allocator(""));
    node.kill_daemon();

    let by_run = node.run("gpoolctl run -- echo ran");
    assert_eq!((&*by_run.stdout, by_run.stderr.lines().count()), ("", 1));
    by_run.refused("lets no job start");
    let bare = node.run(&format!("LD_PRELOAD={shim} gpoolctl burn --for 0s"));
    assert_eq!(bare.stderr.matches("gpool: ").count(), 1, "{bare:?}");
    bare.refused("CUDA_ERROR_DEVICE_UNAVAILABLE");
    assert_eq!(running.ask("spawn"), OK);
}

#[test]
fn a_damaged_store_is_set_aside_and_jobs_come_back_on_their_first_terms() {
    let mut node = Node::alone();
    let mut a = node.burn("--name a --share 30% --memory 2G", "");
    let b = node.burn("--name b --share 70%", "");
    node.kill_daemon();
    node.run("echo garbage >state/store/db").quiet();
    node.start_daemon();

    node.expect_split(&[(&a, 30.0), (&b, 70.0)], 2.0);
    assert_eq!(node.job("a")["memory_limit_bytes"], 2 * GIB);
    assert!(node.run("gpoolctl status").quiet().contains("Warning: the store was damaged"));
    assert_eq!(node.run("cat state/store.damaged-*/db").quiet(), "garbage\n");
    a.assert_untroubled();
}

#[test]
fn a_client_that_rings_without_end_or_scribbles_on_its_page_costs_only_itself() {
    let node = Node::alone();
    tools::compile(&node.folder(), "nuisance.c", "nuisance", "");
    let uuid = node.gpu.record().gpus[0].uuid.clone();
    let nuisance = |terms, how| {
        let it = node
            .start(&format!("exec gpoolctl run {terms} -- ./nuisance $GPOOL_SOCKET {how} {uuid}"));
        it.expect_output("ready");
        it
    };
    let (a, b) = (node.burn("--share 15% --memory 1G", ""), node.burn("--share 35%", ""));
    nuisance("", "ring").expect_output("cut off");
    let _scribblers =
        ["--share 40% --priority interactive", "--memory 1G"].map(|it| nuisance(it, "scribble"));

    node.expect_split(&[(&a, 30.0), (&b, 70.0)], 2.0);
    assert_eq!(node.allocator("").ask("allocate 12000"), OK);
    node.run("gpoolctl run --memory 12G -- true").quiet();
}

/// systemd holds the socket like this while the daemon cannot start.
#[test]
fn a_socket_that_nobody_answers_does_not_stall_every_allocation() {
    let mut node = Node::new();
    let mut job = node.allocator("--name a --memory 2G");
    node.kill_daemon();
    std::fs::remove_file(node.folder().join("gpoold.sock")).unwrap();
    let silent = UnixListener::bind(node.folder().join("gpoold.sock")).unwrap();
    // The shim's own thread has given up once, and is waiting again.
    let [_first, waiting] = [(); 2].map(|()| silent.accept().unwrap().0);
    assert_eq!([job.ask("allocate 1000"), job.ask("allocate 1000")], [OK, REFUSED]);
    waiting.set_nonblocking(true).unwrap();
    let still_waiting = (&waiting).read_to_end(&mut Vec::new()).is_err();
    assert!(still_waiting, "the allocations waited for it");

    drop((silent, waiting));
    node.start_daemon();
    eventually(|| node.job("a"), |a| a["pids"][0] == job.pid());
}

/// The node fails the test if the driver is given a stale handle.
#[test]
fn a_stream_that_is_destroyed_while_the_daemon_is_down_is_not_used_again() {
    let mut node = Node::new();
    let mut job = node.start("exec gpoolctl run --name a -- $PYTHON -m destroying");
    job.ask("launch");
    node.kill_daemon();
    // The shim tries to rejoin once it has noticed.
    let socket = node.folder().join("gpoold.sock");
    std::fs::remove_file(&socket).unwrap();
    drop(UnixListener::bind(&socket).unwrap().accept().unwrap());
    job.ask("destroy");
    node.start_daemon();
    eventually(|| node.job("a"), |a| a["pids"][0] == job.pid());
    job.ask("wait");
    job.assert_untroubled();
}
