//! The kit's folder, its daemon, its clock and its tally.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, bail, ensure};
use tempfile::TempDir;

/// The whole run, and one command in it.
const BUDGET: Duration = Duration::from_secs(450);
const PATIENCE: Duration = Duration::from_secs(90);

/// A check that does not give one of these has failed.
pub enum Verdict {
    Passed(String),
    Skipped(String),
}

pub struct Output {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// What it printed, if it succeeded, or else its last words.
    pub fn text(&self) -> anyhow::Result<&str> {
        let last =
            self.stdout.lines().chain(self.stderr.lines()).next_back().unwrap_or("no message");
        ensure!(self.status == Some(0), "{last}");
        Ok(self.stdout.trim())
    }

    pub fn json(&self) -> anyhow::Result<serde_json::Value> {
        Ok(serde_json::from_str(self.text()?)?)
    }
}

/// A process that is killed when this is dropped.
pub struct Background(Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Kit {
    pub folder: PathBuf,
    pub card: String,
    /// The UUIDs of the GPUs that are used: the first, and a second for what needs two.
    gpus: String,
    daemon: Option<Background>,
    scratch: TempDir,
    started: Instant,
    /// Passed, failed and skipped.
    tally: Cell<[u32; 3]>,
}

impl Kit {
    pub fn open() -> anyhow::Result<Self> {
        let gpus = gpool_load::visible_gpus()?;
        let mut kit = Self {
            folder: env::current_exe()?.parent().context("the kit has no folder")?.into(),
            card: String::new(),
            gpus: gpus[..gpus.len().min(2)].join(","),
            daemon: None,
            scratch: tempfile::tempdir()?,
            started: Instant::now(),
            tally: Cell::default(),
        };
        let log = kit.scratch.path().join("log");
        let mut daemon = kit.command(None, kit.folder.join("gpoold"));
        daemon.args(["--config", "/dev/null", "--state-dir"]).arg(kit.scratch.path());
        kit.daemon = Some(kit.start(daemon.stderr(File::create(&log)?))?);
        let status = loop {
            match kit.run(&mut kit.gpoolctl(None, "status --json"))?.json() {
                Ok(status) => break status,
                Err(_) if kit.started.elapsed().as_secs() < 30 => {
                    thread::sleep(Duration::from_millis(100))
                }
                Err(_) => bail!("gpoold did not start: {}", fs::read_to_string(&log)?),
            }
        };
        let card = status["gpus"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|gpu| gpus.first().is_some_and(|first| gpu["uuid"] == **first));
        let card = card.context("NVML does not list the GPU that CUDA does; is it in MIG mode?")?;
        let version =
            fs::read_to_string("/sys/module/nvidia/version").unwrap_or_else(|_| "unknown".into());
        kit.card =
            format!("{}, driver {}", card["name"].as_str().unwrap_or_default(), version.trim());
        Ok(kit)
    }

    /// A program to run bare, or as a job with these options of `gpoolctl run`.
    pub fn command(&self, terms: Option<&str>, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(&program);
        if let Some(terms) = terms {
            command = Command::new(self.folder.join("gpoolctl"));
            command.arg("run").args(terms.split_whitespace()).arg("--").arg(program);
        }
        command
            .env("GPOOL_SOCKET", self.scratch.path().join("socket"))
            .env("XDG_CACHE_HOME", self.scratch.path());
        command.env("CUDA_VISIBLE_DEVICES", &self.gpus).stdin(Stdio::null());
        command
    }

    pub fn gpoolctl(&self, terms: Option<&str>, line: &str) -> Command {
        let mut command = self.command(terms, self.folder.join("gpoolctl"));
        command.args(line.split_whitespace());
        command
    }

    pub fn start(&self, command: &mut Command) -> anyhow::Result<Background> {
        Ok(Background(command.spawn()?))
    }

    pub fn run(&self, command: &mut Command) -> anyhow::Result<Output> {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.scratch.path().join(name));
        let mut process =
            self.start(command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?))?;
        let deadline = (Instant::now() + PATIENCE).min(self.started + BUDGET);
        loop {
            if let Some(status) = process.0.try_wait()? {
                let read =
                    |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into());
                return Ok(Output {
                    status: status.code(),
                    stdout: read(&stdout)?,
                    stderr: read(&stderr)?,
                });
            }
            ensure!(Instant::now() < deadline, "it did not finish in time");
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn check(&self, name: &str, check: impl FnOnce() -> anyhow::Result<Verdict>) {
        let in_time = self.started.elapsed() < BUDGET;
        let (column, word, detail) =
            match if in_time { check() } else { Ok(Verdict::Skipped("out of time".into())) } {
                Ok(Verdict::Passed(detail)) => (0, "ok", detail),
                Err(error) => (1, "FAIL", format!("{error:#}")),
                Ok(Verdict::Skipped(why)) => (2, "skip", why),
            };
        let mut tally = self.tally.get();
        tally[column] += 1;
        self.tally.set(tally);
        println!("{word:<5} {name}: {detail}");
    }

    /// Says whether nothing failed.
    pub fn finish(self) -> bool {
        let [passed, failed, skipped] = self.tally.get();
        println!(
            "\nIn {} s:\n{passed} passed, {failed} failed, {skipped} skipped",
            self.started.elapsed().as_secs()
        );
        failed == 0
    }
}
