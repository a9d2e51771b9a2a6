//! Real users and groups, in node-wide mode.

use nix::sys::signal::Signal;

use crate::harness::{Machine, eventually};

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn users_get_equal_time_until_a_group_has_a_quota() {
    let machine = Machine::new();
    machine
        .run("gpoolctl node-wide on && groupadd lab && usermod --append --groups lab user1")
        .ok();
    let (_own, one) = machine.busy("user1", "exec gpoolctl burn");
    let mut three: Vec<_> = (0..3).map(|_| machine.busy("user2", "exec gpoolctl burn")).collect();
    let pids: Vec<_> = three.iter().map(|(_, pid)| *pid).collect();
    machine.expect_split(&[(one, 49.0), (pids[0], 16.3), (pids[1], 16.3), (pids[2], 16.3)]);

    // Jobs that stop launching still have their part, and their user's other job gets it.
    let signal = |signal: Signal, pids: &[u32]| {
        pids.iter()
            .for_each(|pid| drop(machine.run(&format!("kill -{} {pid}", signal as i32)).ok()));
    };
    signal(Signal::SIGSTOP, &pids[1..]);
    machine.expect_split(&[(one, 49.0), (pids[0], 49.0)]);
    signal(Signal::SIGKILL, &pids[1..]);
    three.truncate(1);

    machine.configure("[groups.lab]\nquota = '80%'");
    machine.expect_split(&[(one, 78.5), (pids[0], 19.5)]);
    signal(Signal::SIGSTOP, &[one]);
    machine.expect_split(&[(pids[0], 100.0)]);
    signal(Signal::SIGCONT, &[one]);
    machine.expect_split(&[(one, 78.5), (pids[0], 19.5)]);

    let jobs = machine.status()["jobs"].as_array().unwrap().clone();
    let job = jobs.iter().find(|job| job["user"] == "user2").unwrap()["id"].as_str().unwrap();
    let why = || machine.run_as("user2", &format!("gpoolctl why {job}")).quiet();
    eventually(why, |why| why.contains("would help: it is slowed by sharing"));
    let report = machine.run_as("user2", "gpoolctl report --by group --json").json();
    assert!(
        report["rows"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["name"] == "lab" && it["user"] == "user1")
    );
}
