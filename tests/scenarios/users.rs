//! Who may do what, with real uids, on cgroup v1 and with Linux 4.18's system calls.

use serde_json::json;

use crate::harness::{Machine, eventually, tools};

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn users_change_only_their_own_jobs_and_never_undo_an_administrator() {
    let machine = Machine::old();
    let job =
        "exec gpoolctl run --name a --share 40% --memory 2G -- env SECRET=hunter2 gpoolctl burn";
    let (_a, pid) = machine.busy("user1", job);
    for form in ["status", "status --json"] {
        let status = machine.run_as("user2", &format!("gpoolctl {form}")).quiet();
        assert!(status.contains("user1") && !status.contains("hunter2"), "{status}");
    }
    for (user, line, refusal) in [
        ("user2", "pause a", "belongs to user1"),
        ("user2", "set-share a 10%", "belongs to user1"),
        ("user2", "run --share 51% -- true", "a user may reserve 50%"),
        ("user1", "set-share a 41%", "Only an administrator"),
        ("user1", "set-memory a none", "Only an administrator"),
        ("user1", "run --share 11% -- true", "a user may reserve 50%"),
        ("user1", "drain 0", "only an administrator"),
        ("user1", "config reload", "only an administrator"),
        ("user1", "export", "only an administrator"),
    ] {
        machine.run_as(user, &format!("gpoolctl {line}")).refused(refusal);
    }
    let own = "gpoolctl set-share a 5% && gpoolctl pause a && gpoolctl resume a && gpoolctl set-share a 40%";
    machine.run_as("user1", own).quiet();

    machine.run("groupadd operators && usermod --append --groups operators user2").quiet();
    machine.configure("admin_group = 'operators'\nlog_level = 'error'");
    machine.run_as("user2", "gpoolctl set-cap a 20% && gpoolctl pause a").quiet();
    machine.expect_journal("--unit gpoold", r#"changed a job by="user2""#);
    machine.run_as("user1", "gpoolctl resume a").refused("an administrator paused");
    machine.run_as("user1", "gpoolctl set-cap a none").refused("Only an administrator");
    machine.run_as("gpool", "gpoolctl resume a").quiet();
    machine.expect_split(&[(pid, 20.0)]);
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn neither_the_environment_nor_a_second_job_gains_anything() {
    let machine = Machine::old();
    let shell = "exec gpoolctl run --name a --share 50% -- sh -c 'export -p >/tmp/exports; echo; \
                 read x; gpoolctl run -- true 2>&1; read x'";
    let mut a = machine.start_as("user1", shell);
    a.expect_output("\n");

    // Another user copies the job's variables and its mark. Its owner forges a larger request.
    let copy = ". /tmp/exports; export LD_PRELOAD=/usr/lib/gpool/libgpool.so; mark=${GPOOL_REQUEST%% *}; \
                exec prlimit --locks=${mark#mark=}: gpoolctl burn";
    let forge = "export LD_PRELOAD=/usr/lib/gpool/libgpool.so GPOOL_REQUEST='mark=300000000000000 share=40%'; \
                 exec prlimit --locks=300000000000000: gpoolctl burn";
    let ((_copier, copier), (_forger, forger)) =
        (machine.busy("user2", copy), machine.busy("user1", forge));
    let jobs = machine.status()["jobs"].as_array().unwrap().clone();
    let job_of = |pid| jobs.iter().find(|job| job["pids"] == json!([pid])).unwrap();
    assert_eq!((&jobs[0]["id"], &jobs[0]["pids"]), (&json!("a"), &json!([])));
    assert_eq!(job_of(copier)["user"], "user2");
    assert_eq!(job_of(forger)["stated_share"], json!(null));

    machine.run("gpoolctl set-cap a 10%").quiet();
    assert!(a.ask("start another").contains("cannot leave it"));
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn a_flood_of_connections_costs_only_its_user() {
    let machine = Machine::old();
    tools::compile(&machine.share(), "nuisance.c", "nuisance", "");
    let flood = machine.start_as("user1", "exec /share/nuisance /run/gpool/gpoold.sock hold 3000");
    flood.expect_output("ready");
    let held =
        machine.run(&format!("ls /proc/{}/fd", machine.daemon_pid())).quiet().lines().count();
    assert!((512..600).contains(&held), "{held}");

    machine.run_as("user2", "gpoolctl run -- gpoolctl burn --for 10ms && gpoolctl status").quiet();
    let own = || machine.run_as("user1", "gpoolctl status");
    eventually(own, |status| status.stderr.contains("a user may have 512 such connections"));
    drop(flood);
    eventually(own, |status| status.status.success());
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn the_daemon_can_kill_any_users_unmanaged_process_but_those_allowed() {
    let machine = Machine::old();
    let (mut doomed, _) = machine.busy("user1", "exec gpoolctl burn");
    let (mut allowed, _) = machine.busy("user2", "exec gpoolctl burn");
    let users = |gpu: serde_json::Value| {
        gpu["unmanaged"].as_array().unwrap().iter().map(|it| it["user"].clone()).collect::<Vec<_>>()
    };
    eventually(|| users(machine.status()), |users| *users == ["user1", "user2"]);
    machine.configure("[unmanaged]\naction = 'kill'\ngrace = '0s'\nallow_users = ['user2']");
    assert!(!doomed.finish().status.success());
    eventually(|| users(machine.status()), |users| *users == ["user2"]);
    allowed.assert_untroubled();
}
