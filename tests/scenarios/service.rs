//! The daemon under real systemd.

use crate::harness::{GIB, Machine, eventually, tools};

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn the_unit_is_sound_starts_on_demand_reloads_and_logs() {
    let machine = Machine::new();
    machine.run("systemd-analyze verify gpoold.service gpoold.socket").quiet();
    println!("{}", machine.run("systemd-analyze security --threshold=30 gpoold").ok());
    assert_eq!(
        machine.run(&format!("stat -c %U /proc/{}", machine.daemon_pid())).quiet(),
        "gpool\n"
    );
    // The driver's device files must be within reach, even those that come later.
    let policy = machine
        .run("systemctl show --property DevicePolicy,DeviceAllow,PrivateDevices gpoold")
        .quiet();
    assert_eq!(policy, "DevicePolicy=auto\nPrivateDevices=no\n");

    machine.drop_in("device", "ExecStartPre=/bin/sh -c \": <>/dev/nvidia0\"");
    machine.run("mknod -m 666 /dev/nvidia0 c 1 3 && systemctl daemon-reload").quiet();

    machine.run("systemctl stop gpoold").ok();
    assert_eq!(machine.daemon_pid(), 0);
    machine.run_as("user1", "gpoolctl run --name a -- gpoolctl burn --for 10ms").quiet();
    machine.expect_journal("--unit gpoold", r#"started a job by="user1""#);
    machine.run("gpoold --state-dir other").refused("gpoold.socket");

    let daemon = machine.daemon_pid();
    machine.configure("mode = 'observe'");
    assert!(
        !machine
            .run("echo 'mod = 1' >/etc/gpool/gpoold.toml; systemctl reload gpoold")
            .status
            .success()
    );
    machine
        .expect_journal("--unit gpoold --priority err", "gpoold.toml, line 1: unknown field `mod`");
    assert_eq!(machine.run("gpoolctl status --json").json()["mode"], "observe");
    assert_eq!(machine.daemon_pid(), daemon);
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn the_watchdog_replaces_a_hung_daemon_and_leaves_an_idle_one() {
    let machine = Machine::new();
    machine.drop_in("quick", "WatchdogSec=1");
    machine.run("systemctl daemon-reload && systemctl restart gpoold").quiet();
    let daemon = machine.daemon_pid();
    let mut feeds = std::collections::BTreeSet::new();
    let fed = || {
        feeds.insert(
            machine.run("systemctl show --property WatchdogTimestampMonotonic gpoold").ok(),
        );
        feeds.len()
    };
    eventually(fed, |feeds| *feeds > 5);
    assert_eq!(machine.daemon_pid(), daemon);

    let (mut job, pid) = machine.busy("user1", "exec gpoolctl run --cap 30% -- gpoolctl burn");
    machine.run(&format!("kill -STOP {daemon}")).quiet();
    machine.expect_journal("--unit gpoold", "Watchdog timeout");
    eventually(|| machine.daemon_pid(), |pid| ![0, daemon].contains(pid));
    machine.expect_registered(pid);
    machine.expect_split(&[(pid, 30.0)]);
    job.assert_untroubled();
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn grpcurl_finds_the_api_and_its_health() {
    let machine = Machine::bare();
    machine.install();
    let grpcurl = machine.bring(&tools::fetched("grpcurl/bin/grpcurl"));
    let call = |what| {
        machine
            .run_as("user1", &format!("{grpcurl} -plaintext unix:///run/gpool/gpoold.sock {what}"))
    };
    assert!(call("list").quiet().contains("gpool.v1.Gpool\ngrpc.health.v1.Health\n"));
    assert_eq!(call("grpc.health.v1.Health/Check").json()["status"], "NOT_SERVING");

    machine.load_driver();
    eventually(
        || call("grpc.health.v1.Health/Check").json(),
        |health| health["status"] == "SERVING",
    );
    assert_eq!(call("gpool.v1.Gpool/GetStatus").json()["gpus"][0]["name"], simgpu::GPU_NAME);
    assert!(call("gpool.v1.Gpool/Export").stderr.contains("PermissionDenied"));
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn scheduling_goes_on_when_the_disk_is_full_and_the_store_catches_up() {
    let machine = Machine::bare();
    machine.run("mkdir /var/lib/gpool && mount -t tmpfs -o size=8m full /var/lib/gpool").quiet();
    machine.load_driver();
    machine.install();
    let (mut job, pid) =
        machine.busy("user1", "exec gpoolctl run --name a --cap 50% -- gpoolctl burn");
    let warnings = || machine.run("gpoolctl status --json").json()["warnings"].to_string();
    let kill = || {
        let before = machine.daemon_pid();
        machine.run("systemctl kill --signal KILL gpoold").quiet();
        eventually(|| machine.daemon_pid(), |pid| ![0, before].contains(pid));
    };

    for restart_while_full in [false, true] {
        machine.run("cat /dev/zero >/var/lib/gpool/filler");
        if restart_while_full {
            kill();
        }
        // The last page of the store's file has some room left.
        let change = || machine.run("gpoolctl set-cap a 21%; gpoolctl set-cap a 20%").stderr;
        eventually(change, |said| said.contains("the disk is full"));
        machine.expect_split(&[(pid, 20.0)]);
        assert!(warnings().contains("cannot be written"));

        machine.run("rm /var/lib/gpool/filler").quiet();
        eventually(warnings, |warnings| !warnings.contains("cannot be written"));
        kill();
        assert_eq!(machine.status()["jobs"][0]["cap"], 0.2);
        machine.run("gpoolctl set-cap a 50%").ok();
    }
    job.assert_untroubled();
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn node_wide_mode_manages_every_cuda_process_and_no_other() {
    let machine = Machine::new();
    let whole =
        |line: &str| machine.run_as("user1", line).json()["memory_total_bytes"].as_u64().unwrap();
    let burn = "/usr/bin/gpoolctl burn --for 0s --json";
    let (card, usable) = (whole(burn), machine.status()["memory_usable_bytes"].as_u64().unwrap());
    machine.run_as("user1", "gpoolctl node-wide on").refused("only root");
    machine
        .run("echo '# theirs' >/etc/ld.so.preload; gpoolctl node-wide on; systemctl restart gpoold")
        .quiet();
    machine.expect_journal("--identifier gpoolctl", "turned node-wide mode on");

    for prefix in
        ["", "env -i SIMGPU_NODE=$SIMGPU_NODE", "LD_PRELOAD=libm.so.6", "GPOOL_SOCKET=/nowhere"]
    {
        assert_eq!(whole(&format!("{prefix} {burn}")), usable / 2, "{prefix}");
    }
    assert_eq!(whole(&format!("gpoolctl run -- {burn}")), card);
    assert_eq!(whole(&format!("gpoolctl run --memory 2G -- {burn} --allocate 1500M")), 2 * GIB);
    let entry =
        format!("@reboot user2 SIMGPU_NODE=/share/node {burn} >/tmp/new && mv /tmp/new /tmp/cron");
    machine
        .run(&format!("rm -f /etc/cron.d/* /etc/crontab; echo '{entry}' >/etc/cron.d/job; cron"))
        .quiet();
    eventually(|| machine.run("test -e /tmp/cron"), |found| found.status.success());
    assert_eq!(whole("cat /tmp/cron"), usable / 2);

    tools::compile(&machine.share(), "lookups.c", "lookups", "-fsanitize=address");
    tools::compile(
        &machine.share(),
        "lookups.c",
        "old.so",
        "-shared -DOLD_DRIVER -Wl,-soname,libcuda.so.1",
    );
    // A sanitised program, one of 32 bits, one that is set-user-ID, and the threads and files of a plain one.
    let others = "env ASAN_OPTIONS=detect_leaks=0 /share/lookups /share/old.so && /lib32/libc.so.6 && \
                  passwd --status && ls /proc/self/fd && ls /proc/self/task | wc -l";
    let [on, by_run] = ["", "gpoolctl run -- "]
        .map(|it| machine.run_as("user1", &format!("{it}{others}")).quiet());
    machine.run_as("user1", "gpoolctl selftest").quiet();
    machine.run_as("user1", "gpoolctl demo").refused("node-wide mode is on");

    assert_eq!(
        machine.run("gpoolctl node-wide off >/dev/null; cat /etc/ld.so.preload").quiet(),
        "# theirs\n"
    );
    assert_eq!(whole(burn), card);
    let off = machine.run_as("user1", others).quiet();
    assert_eq!((&on, &by_run), (&off, &off));
}
