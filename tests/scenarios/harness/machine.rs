//! A throwaway machine with real systemd and real users. It needs root.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use serde_json::Value;
use simgpu::ProcessRecord;

use super::{Finished, Running, SETTLE, Span, assert_split, eventually, take_turn, tools};

/// How the simulated driver finds its GPUs. The real one needs no variable.
const NODE: &str = "SIMGPU_NODE=/share/node";

/// What Linux has gained since 4.18 that a program might try.
const NEWER_CALLS: &str = "pidfd_open pidfd_send_signal pidfd_getfd clone3 close_range openat2 \
                           faccessat2 epoll_pwait2 io_uring_setup futex_waitv";

pub struct Machine {
    pub gpu: simgpu::Node,
    folder: tempfile::TempDir,
    _turn: File,
}

impl Machine {
    /// With the package installed, the driver loaded, and the users `user1` and `user2`.
    pub fn new() -> Self {
        let machine = Self::bare();
        machine.load_driver();
        machine.install();
        machine
    }

    /// The same on cgroup v1, with a daemon that finds only Linux 4.18's system calls.
    pub fn old() -> Self {
        let machine = Self::boot(Self::has_v1().then_some("v1"), 1);
        let missing: Vec<_> =
            NEWER_CALLS.split_whitespace().map(|call| format!("{call}:ENOSYS")).collect();
        machine
            .drop_in("old", &format!("SystemCallFilter=\nSystemCallFilter=~{}", missing.join(" ")));
        machine.load_driver();
        machine.install();
        machine
    }

    /// With neither gpool nor a driver.
    pub fn bare() -> Self {
        Self::boot(None, 1)
    }

    pub(super) fn has_v1() -> bool {
        let has = |name| {
            Finished::of(Command::new("findmnt").args(["-t", "cgroup", "-O", name]))
                .status
                .success()
        };
        let has_all = ["name=systemd", "freezer", "devices"].into_iter().all(has);
        if !has_all {
            eprintln!("SKIPPED: cgroup v1, which this host lacks. The rest runs without it");
        }
        has_all
    }

    pub fn boot(hierarchy: Option<&str>, gpus: u32) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "`make test-system` needs root");
        let (turn, folder) =
            (take_turn(true), tempfile::Builder::new().prefix("box").tempdir().unwrap());
        let share = folder.path().join("share");
        fs::create_dir(&share).unwrap();
        let gpu = simgpu::Node::create(
            &share.join("node"),
            &simgpu::Config { gpus, ..Default::default() },
        )
        .unwrap();
        for (path, mode) in [(share.join("node"), 0o666), (share, 0o777)] {
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        let machine = Self { gpu, folder, _turn: turn };
        Finished::of(machine.script().arg("up").args(hierarchy)).ok();
        machine.run("useradd --create-home user1 && useradd --create-home user2").ok();
        machine.drop_in("simulated", &format!("Environment={NODE}\nReadWritePaths=/share"));
        machine
    }

    pub fn install(&self) {
        self.run(&format!("dpkg --install {}", self.bring(&Self::package("deb")))).ok();
    }

    pub fn package(kind: &str) -> PathBuf {
        let files =
            fs::read_dir(tools::workspace().join("dist")).unwrap().map(|it| it.unwrap().path());
        let ours = |path: &PathBuf| path.to_str().unwrap().contains(env!("CARGO_PKG_VERSION"));
        files.filter(ours).find(|path| path.extension() == Some(kind.as_ref())).unwrap()
    }

    pub fn load_driver(&self) {
        let mut sandbox = Command::new(tools::binary("gpoolctl"));
        let folder =
            Finished::of(sandbox.args(["sandbox", "--no-daemon", "printenv", "LD_LIBRARY_PATH"]))
                .ok();
        for library in ["libcuda.so.1", "libnvidia-ml.so.1"] {
            let path =
                self.bring(&Path::new(folder.trim().split(':').next().unwrap()).join(library));
            self.run(&format!("mv {path} /usr/lib/.new && mv /usr/lib/.new /usr/lib/{library}"))
                .ok();
        }
    }

    /// `/share`, as the host sees it.
    pub fn share(&self) -> PathBuf {
        self.folder.path().join("share")
    }

    /// Copies a file in, and gives its path there.
    pub fn bring(&self, file: &Path) -> String {
        let name = file.file_name().unwrap();
        fs::copy(file, self.share().join(name)).unwrap();
        format!("/share/{}", name.display())
    }

    /// Brings in a folder that `tests/system/fetch` has fetched, as `/share/NAME`.
    pub fn bring_fetched(&self, name: &str) {
        let copy = r#"cp -al "$0" "$1" 2>/dev/null || { rm -rf "$1" && cp -a "$0" "$1"; }"#;
        let mut command = Command::new("sh");
        Finished::of(
            command.args(["-c", copy]).arg(tools::fetched(name)).arg(self.share().join(name)),
        )
        .ok();
    }

    /// Makes `/tmp/image`, which has glibc 2.17 and the load, and makes the driver one that runs there.
    pub fn make_image(&self) {
        self.bring_fetched("glibc");
        self.run(&self.bring(&tools::workspace().join("tests/containers/image"))).ok();
    }

    pub fn drop_in(&self, name: &str, settings: &str) {
        let folder = "/etc/systemd/system/gpoold.service.d";
        self.run(&format!(
            "mkdir -p {folder} && echo '[Service]\n{settings}' >{folder}/{name}.conf"
        ))
        .ok();
    }

    #[track_caller]
    pub fn configure(&self, config: &str) {
        fs::write(self.share().join("config"), config).unwrap();
        self.run("cat /share/config >/etc/gpool/gpoold.toml && systemctl reload gpoold").quiet();
    }

    /// As root.
    pub fn run(&self, line: &str) -> Finished {
        self.run_as("root", line)
    }

    pub fn run_as(&self, user: &str, line: &str) -> Finished {
        Finished::of(&mut self.command(user, line))
    }

    pub fn start_as(&self, user: &str, line: &str) -> Running {
        Running::start(&mut self.command(user, line))
    }

    /// Starts a line that ends in `exec`, and gives its pid inside when its kernels run.
    #[track_caller]
    pub fn busy(&self, user: &str, line: &str) -> (Running, u32) {
        let job = self.start_as(user, &format!("echo $$; {line}"));
        job.expect_output("\n");
        let pid = job.stdout().lines().next().unwrap().parse().unwrap();
        eventually(|| (self.has_run(|it| it.pid == pid), job.stderr()), |(has_run, _)| *has_run);
        (job, pid)
    }

    /// Every job's row in gpool's status.
    pub fn jobs(&self) -> Vec<Value> {
        let status = self.run("gpoolctl status --json").json();
        status["gpus"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|gpu| gpu["jobs"].as_array().unwrap().clone())
            .collect()
    }

    pub fn job(&self, id: &str) -> Value {
        self.jobs().into_iter().find(|job| job["id"] == id).unwrap_or_default()
    }

    /// The first GPU's status.
    pub fn status(&self) -> Value {
        self.run("gpoolctl status --json").json()["gpus"][0].clone()
    }

    #[track_caller]
    pub fn expect_split(&self, expected: &[(u32, f64)]) {
        self.expect_parts(expected, |pid, process| process.pid == *pid);
    }

    /// For processes whose pids may be the same. Each is known by the whole GiB that it holds.
    #[track_caller]
    pub fn expect_split_by_memory(&self, expected: &[(u64, f64)]) {
        self.expect_parts(expected, |gib, process| {
            !process.exited && process.memory_bytes >> 30 == *gib
        });
    }

    #[track_caller]
    fn expect_parts<K>(&self, expected: &[(K, f64)], is: fn(&K, &ProcessRecord) -> bool) {
        // A container can take many seconds to start.
        let have_run = || expected.iter().map(|(key, _)| self.has_run(|it| is(key, it))).collect();
        eventually(have_run, |have_run: &Vec<bool>| !have_run.contains(&false));
        let span = Span::after(SETTLE, &self.gpu);
        let (got, percents): (Vec<_>, Vec<_>) = expected
            .iter()
            .map(|(key, percent)| (span.percent(|it| is(key, it)), *percent))
            .unzip();
        assert_split(&got, &percents, 3.0);
    }

    /// Waits until the daemon knows a process.
    #[track_caller]
    pub fn expect_registered(&self, pid: u32) {
        let has_it = |job: &Value| job["pids"].as_array().unwrap().contains(&pid.into());
        eventually(|| self.jobs(), |jobs| jobs.iter().any(has_it));
    }

    #[track_caller]
    pub fn expect_journal(&self, filter: &str, words: &str) {
        let journal = || self.run(&format!("journalctl --output cat {filter}")).ok();
        eventually(journal, |journal| journal.contains(words));
    }

    pub fn daemon_pid(&self) -> u32 {
        self.run("systemctl show --value --property MainPID gpoold").ok().trim().parse().unwrap()
    }

    pub(super) fn has_run(&self, is: impl Fn(&ProcessRecord) -> bool) -> bool {
        let record = self.gpu.record();
        record.gpus.iter().flat_map(|gpu| &gpu.processes).any(|it| is(it) && it.run_ns > 0)
    }

    fn command(&self, user: &str, line: &str) -> Command {
        let mut command = self.script();
        command.args(["exec", "setpriv", "--reuid", user, "--regid", user, "--init-groups"]);
        let home = if user == "root" { "HOME=/root".into() } else { format!("HOME=/home/{user}") };
        command.args(["env", "--chdir=/tmp", &home, NODE, "sh", "-c", line]);
        command
    }

    fn script(&self) -> Command {
        let mut command = Command::new(tools::workspace().join("tests/system/box"));
        command.arg(self.folder.path());
        command
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.run("journalctl --lines 40").stdout);
        }
        let _ = self.script().arg("down").status();
    }
}
