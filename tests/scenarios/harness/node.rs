//! A sandbox, held open, in which the tests start the daemon and the jobs themselves.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use serde_json::Value;

use super::awake::Awake;
use super::{Finished, Running, SETTLE, Span, assert_split, eventually, take_turn, tools};

pub struct Node {
    pub daemon: Option<Running>,
    pub gpu: simgpu::Node,
    /// For a test that misuses the driver on purpose.
    pub may_fault: bool,
    environment: BTreeMap<String, String>,
    sandbox: Running,
    _awake: Option<Awake>,
    _turn: File,
}

impl Node {
    pub fn new() -> Self {
        Self::with("", false)
    }

    /// For a test that judges timing. No other test's node exists while this does.
    pub fn alone() -> Self {
        Self::with("", true)
    }

    pub fn with(sandbox_args: &str, alone: bool) -> Self {
        let mut command = Command::new(tools::binary("gpoolctl"));
        tools::python();
        let turn = take_turn(alone);

        command.args(["sandbox", "--no-daemon"]).args(sandbox_args.split_whitespace());
        let sandbox =
            Running::start(command.args(["--", "sh", "-c", "env -0; echo END; exec cat"]));
        let (printed, _) =
            eventually(|| (sandbox.stdout(), sandbox.stderr()), |(out, _)| out.ends_with("END\n"));
        let variables = printed.split('\0').filter_map(|entry| entry.split_once('='));
        let mut environment: BTreeMap<_, _> =
            variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        if !sandbox_args.contains("--config") {
            let config = format!("{}/gpoold.toml", environment["GPOOL_SANDBOX"]);
            File::create(&config).unwrap();
            environment.insert("GPOOL_CONFIG".into(), config);
        }

        let gpu = simgpu::Node::open(Path::new(&environment[simgpu::NODE_ENV])).unwrap();
        let mut node = Self {
            daemon: None,
            gpu,
            may_fault: false,
            environment,
            sandbox,
            _awake: alone.then(Awake::keep),
            _turn: turn,
        };
        node.start_daemon();
        node
    }

    pub fn start_daemon(&mut self) {
        self.daemon = Some(self.start("exec gpoold"));
        eventually(|| self.run("gpoolctl status"), |status| status.status.success());
    }

    /// Writes the config, and has the daemon reload it.
    #[track_caller]
    pub fn configure(&self, config: &str) {
        std::fs::write(&self.environment["GPOOL_CONFIG"], config).unwrap();
        self.run("gpoolctl config reload").quiet();
    }

    #[track_caller]
    pub fn expect_log(&self, words: &str) {
        eventually(|| self.daemon.as_ref().unwrap().stderr(), |log| log.contains(words));
    }

    /// With `SIGKILL`.
    pub fn kill_daemon(&mut self) {
        self.daemon = None;
    }

    /// The sandbox's folder, which is the commands' working folder.
    pub fn folder(&self) -> PathBuf {
        self.environment["GPOOL_SANDBOX"].clone().into()
    }

    /// The folder that holds the simulated driver.
    pub fn driver_folder(&self) -> &str {
        self.environment["LD_LIBRARY_PATH"].split(':').next().unwrap()
    }

    pub fn shim(&self) -> String {
        self.run("gpoolctl run -- printenv LD_PRELOAD").quiet().trim().into()
    }

    /// A line for the shell. `$PYTHON` has NVIDIA's packages, and finds the modules in `tests/clients`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", line]).env_clear().envs(&self.environment).current_dir(self.folder());
        command
            .env("PYTHON", tools::python())
            .env("PYTHONPATH", tools::workspace().join("tests/clients"));
        command.env("PTX", include_str!("../../../load/src/burn.ptx"));
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(&mut self.command(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.start(line).finish()
    }

    /// Starts a job of `gpoolctl burn`, and waits until its kernels run.
    #[track_caller]
    pub fn burn(&self, terms: &str, load: &str) -> Running {
        self.busy(&format!("exec gpoolctl run {terms} -- gpoolctl burn {load}"))
    }

    /// Starts a process, and waits until its kernels run.
    #[track_caller]
    pub fn busy(&self, line: &str) -> Running {
        let job = self.start(line);
        eventually(
            || (self.record_of(job.pid()).map(|record| record.run_ns), job.stderr()),
            |(ran, _)| *ran > Some(0),
        );
        job
    }

    /// Starts a job that allocates when it is asked to, and waits until it has a context.
    #[track_caller]
    pub fn allocator(&self, terms: &str) -> Running {
        let mut job = self.start(&format!("exec gpoolctl run {terms} -- $PYTHON -m allocator"));
        job.ask("info");
        job
    }

    pub fn status(&self) -> Value {
        self.run("gpoolctl status --json").json()
    }

    /// A job's status on its first GPU, or null.
    pub fn job(&self, id: &str) -> Value {
        let status = self.status();
        let mut jobs = status["gpus"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|gpu| gpu["jobs"].as_array().unwrap());
        jobs.find(|job| job["id"] == id).cloned().unwrap_or_default()
    }

    pub fn record_of(&self, pid: u32) -> Option<simgpu::ProcessRecord> {
        let mut processes = self.gpu.record().gpus.into_iter().flat_map(|gpu| gpu.processes);
        processes.find(|process| process.pid == pid)
    }

    /// Lets the jobs settle, and gives the percentage of one span for which the GPU runs each.
    pub fn split(&self, jobs: &[&Running]) -> Vec<f64> {
        let span = Span::after(SETTLE, &self.gpu);
        // A test's output is shown if it fails.
        jobs.iter().for_each(|job| eprint!("{}", job.stderr()));
        jobs.iter().map(|job| span.percent(|process| job.owns(process))).collect()
    }

    /// Each job must get its percentage, within `points`.
    #[track_caller]
    pub fn expect_split(&self, expected: &[(&Running, f64)], points: f64) {
        let (jobs, percents): (Vec<_>, Vec<_>) = expected.iter().copied().unzip();
        assert_split(&self.split(&jobs), &percents, points);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.daemon = None;
        self.sandbox.finish();
        // Stale handles and broken captures, in any process of any test.
        let faults: u64 =
            self.gpu.record().gpus.iter().flat_map(|gpu| &gpu.processes).map(|p| p.faults).sum();
        assert!(
            faults == 0 || self.may_fault || thread::panicking(),
            "the driver saw {faults} faults"
        );
    }
}
