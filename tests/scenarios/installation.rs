//! Each way to install gpool, on a machine that has no checkout.

use std::process::Command;

use crate::harness::{Finished, Machine, eventually, tools};

/// As an ordinary user, on a machine with no driver.
#[track_caller]
fn assert_demo_runs(machine: &Machine) {
    let demo = machine.run_as("user1", "env -u SIMGPU_NODE gpoolctl demo --json").json();
    let small = demo["steps"][1]["small"].as_f64().unwrap();
    assert!(demo["simulated"] == true && (0.2..0.4).contains(&small), "{demo}");
}

#[track_caller]
fn assert_gone(machine: &Machine) {
    let files = "find /usr/bin /usr/lib /usr/share /usr/local/bin /usr/local/lib /usr/local/share /run \
                 /etc/systemd/system/*.wants -xdev -maxdepth 4 -name '*gpool*'";
    assert_eq!(machine.run(files).stdout, "");
    machine
        .run("! test -e /etc/ld.so.preload && ! systemctl --quiet is-active gpoold gpoold.socket")
        .quiet();
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn cargo_installs_from_git_and_one_command_starts_the_service() {
    let root = tempfile::tempdir().unwrap();
    let commit = "git init --quiet && git --work-tree \"$0\" add --all && \
                  git -c user.name=test -c user.email=test commit --quiet --message test";
    let mut git = Command::new("sh");
    Finished::of(git.args(["-c", commit]).arg(tools::workspace()).current_dir(&root)).ok();

    let mut install = Command::new("nice");
    install.args(["-n", "19"]).arg(env!("CARGO")).current_dir(&root);
    install.args(["install", "--locked", "--debug", "--git"]);
    install.arg(format!("file://{}", root.path().display())).args(["gpoold", "gpoolctl"]);
    install
        .arg("--root")
        .arg(root.path())
        .arg("--target-dir")
        .arg(tools::scratch().parent().unwrap());
    Finished::of(&mut install).ok();

    let machine = Machine::bare();
    let [_, gpoolctl] =
        ["gpoold", "gpoolctl"].map(|name| machine.bring(&root.path().join("bin").join(name)));
    machine.run_as("user1", &format!("{gpoolctl} install")).refused("sudo");
    machine.run(&format!("umask 077; {gpoolctl} install && rm /share/gpool*")).ok();
    assert_demo_runs(&machine);

    machine.load_driver();
    machine.run("gpoolctl node-wide on").quiet();
    eventually(|| machine.run_as("user1", "gpoolctl doctor"), |doctor| doctor.status.success());
    machine.run("gpoolctl uninstall").quiet();
    assert_gone(&machine);
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn the_deb_installs_before_the_driver_upgrades_under_jobs_and_goes_cleanly() {
    let machine = Machine::bare();
    machine.install();
    machine.run("systemctl is-active gpoold && systemctl is-enabled gpoold gpoold.socket").ok();
    machine.run("gpoolctl run -- true").refused("waiting for a GPU: no NVIDIA driver");
    machine.run("gpoolctl install").refused("from a package");
    assert_demo_runs(&machine);

    let daemon = machine.daemon_pid();
    machine.load_driver();
    eventually(|| machine.status(), |gpu| gpu.is_object());
    assert_eq!(machine.daemon_pid(), daemon);
    machine.run("gpoolctl node-wide on").quiet();
    machine.configure("log_level = 'warn'\n");

    let (mut a, pid_a) =
        machine.busy("user1", "exec gpoolctl run --name a --share 30% -- gpoolctl burn");
    let (mut b, pid_b) = machine.busy("user2", "exec gpoolctl burn");
    machine.expect_split(&[(pid_a, 30.0), (pid_b, 70.0)]);
    machine.run("gpoolctl set-share a 80%").quiet();

    let next_release = "dpkg-deb -R /share/*.deb next && sed -i '/^Version/s/$/.1/' next/DEBIAN/control && \
                        echo >>next/usr/lib/gpool/libgpool.so && dpkg-deb -Znone -b next && dpkg -i next.deb";
    for change in ["systemctl restart gpoold", next_release] {
        let before = machine.daemon_pid();
        machine.run(change).ok();
        assert_ne!(machine.daemon_pid(), before);
        machine.expect_split(&[(pid_a, 80.0), (pid_b, 20.0)]);
    }
    machine.run("grep warn /etc/gpool/gpoold.toml && gpoolctl node-wide | grep 'is on'").quiet();

    machine.run("dpkg --remove gpool").ok();
    assert_gone(&machine);
    machine.expect_split(&[(pid_a, 49.0), (pid_b, 49.0)]);
    machine.install();
    machine.expect_split(&[(pid_a, 80.0), (pid_b, 20.0)]);
    machine.run("dpkg --purge gpool && ! test -e /var/lib/gpool && ! test -e /etc/gpool").ok();
    a.assert_untroubled();
    b.assert_untroubled();
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn the_rpm_installs_upgrades_and_goes_cleanly() {
    let machine = Machine::bare();
    machine.load_driver();
    // This machine's glibc is not in rpm's database.
    let rpm = format!("rpm --nodeps {}", machine.bring(&Machine::package("rpm")));
    machine.run(&format!("{rpm} --install && gpoolctl node-wide on")).ok();
    let daemon = machine.daemon_pid();
    machine
        .run(&format!("{rpm} --upgrade --replacepkgs && gpoolctl node-wide | grep 'is on'"))
        .ok();
    assert_ne!(machine.daemon_pid(), daemon);
    machine.run_as("user1", "gpoolctl doctor").quiet();

    for page in ["gpoolctl", "gpoolctl-run", "gpoolctl-config-check", "gpoold", "gpoold.toml"] {
        assert!(machine.run(&format!("man {page}")).quiet().contains("SYNOPSIS"));
    }
    let complete = ". /usr/share/bash-completion/completions/gpoolctl; COMP_WORDS=(gpoolctl und); \
                    COMP_CWORD=1; _gpoolctl gpoolctl und gpoolctl; echo $COMPREPLY";
    assert_eq!(machine.run(&format!("bash -c '{complete}'")).quiet(), "undrain\n");
    machine.run("rpm --erase gpool").ok();
    assert_gone(&machine);
}
