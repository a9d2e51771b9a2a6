//! One trial's GPU, its daemon if it has one, and its jobs. All of them end with it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use anyhow::{Context, bail, ensure};
use gpool_wire::sys::{self, Nanos};

use super::catalogue::Job;
use super::trace::Trace;
use super::{Bench, Peer};
use crate::client::Client;
use crate::embedded;
use crate::private_daemon::{Dependant, Environment, Home};

/// How long a job is given to start, and then to report on the end of the trial.
const TO_START: Duration = Duration::from_secs(120);
const TO_REPORT: Duration = Duration::from_secs(10);

pub enum Gpu {
    /// By UUID.
    Real(String),
    Simulated(simgpu::Config),
    /// A driver whose calls take no time.
    Null,
}

/// What shares the GPU out.
#[derive(Clone, Copy)]
pub enum Tool<'a> {
    Driver,
    Gpool,
    Peer(&'a Peer),
}

impl fmt::Display for Tool<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver => f.write_str("driver alone"),
            Self::Gpool => f.write_str("gpool"),
            Self::Peer(peer) => peer.library.file_name().unwrap_or_default().display().fmt(f),
        }
    }
}

pub struct Running {
    pub name: String,
    pub process: Dependant,
    processes: usize,
    output: PathBuf,
}

pub struct Rig<'a> {
    pub jobs: Vec<Running>,
    pub daemon: Option<Dependant>,
    home: Home,
    environment: Environment,
    /// By index.
    uuids: Vec<String>,
    tool: Tool<'a>,
    blocks: u32,
}

impl<'a> Rig<'a> {
    pub fn new(bench: &Bench, gpu: Gpu, tool: Tool<'a>) -> anyhow::Result<Self> {
        let home = bench.home.room()?;
        let simulated = |config: &simgpu::Config| {
            let uuid = |index| simgpu::Identity::of(simgpu::GpuId(index)).uuid_text();
            anyhow::Ok((home.simulate(config)?, (0..config.gpus).map(uuid).collect()))
        };
        let (mut environment, uuids) = match &gpu {
            Gpu::Real(uuid) => (home.environment(), vec![uuid.clone()]),
            Gpu::Simulated(config) => simulated(config)?,
            Gpu::Null => simulated(&Default::default())?,
        };
        let daemon = matches!(tool, Tool::Gpool).then(|| home.start_daemon(&environment));
        let daemon = daemon.transpose()?;
        if let Gpu::Null = gpu {
            // A peer may need NVML, which is still the simulated one.
            let folders = [embedded::null_driver()?, embedded::simulated_driver()?];
            environment.push(("LD_LIBRARY_PATH", env::join_paths(folders)?));
        }
        Ok(Self { jobs: Vec::new(), daemon, home, environment, uuids, tool, blocks: bench.blocks })
    }

    pub fn client(&self) -> Client {
        Client::at(self.home.socket())
    }

    /// Starts more jobs, and waits until the kernels of each have run.
    pub fn start(&mut self, jobs: &[Job]) -> anyhow::Result<()> {
        jobs.iter().try_for_each(|job| self.spawn(job))?;
        let deadline = Instant::now() + TO_START;
        for job in &mut self.jobs {
            ensure!(job.wait_past(0, deadline)?.is_ok(), "a job ran nothing in {TO_START:?}");
            if let Tool::Peer(peer) = self.tool {
                job.check_has_loaded(peer)?;
            }
        }
        Ok(())
    }

    /// Lets the jobs run for a time, and says from when to when that was.
    pub fn pass(&self, time: Duration) -> (Nanos, Nanos) {
        let from = sys::now();
        thread::sleep(time);
        (from, sys::now())
    }

    /// What each job has done, once it has reported on `time` or is plainly being starved.
    pub fn traces(&mut self, time: Nanos) -> anyhow::Result<Vec<Trace>> {
        let deadline = Instant::now() + TO_REPORT;
        let trace =
            |job: &mut Running| Ok(job.wait_past(time, deadline)?.unwrap_or_else(|so_far| so_far));
        self.jobs.iter_mut().map(trace).collect()
    }

    fn spawn(&mut self, job: &Job) -> anyhow::Result<()> {
        let (name, uuid) = (format!("job-{}", self.jobs.len()), &self.uuids[job.gpu as usize]);
        let own = env::current_exe()?;
        let mut command = Command::new(&own);
        command.envs(self.environment.iter().cloned()).env("CUDA_VISIBLE_DEVICES", uuid);
        match self.tool {
            Tool::Driver => {}
            Tool::Gpool => {
                command.args(["run", "--name", &name, "--gpu", uuid]);
                command.arg(format!("--priority={}", job.priority));
                command.args((job.percent > 0.0).then(|| format!("--share={}%", job.percent)));
                command.args(job.capped.then(|| format!("--cap={}%", job.percent)));
                command.arg("--").arg(own);
            }
            Tool::Peer(peer) => {
                command.envs(peer.environment(&name, job.percent, self.home.path()));
            }
        }
        command.args(["burn", "--progress"]);
        match &job.trace {
            Some(trace) => command.arg("--trace").arg(trace),
            None => command
                .args(["--blocks", &self.blocks.to_string()])
                .args(job.load().split_whitespace()),
        };

        // A file, because reading a pipe would take the processor from the jobs.
        let output = self.home.path().join(&name);
        let file = File::options().create(true).append(true).open(&output)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let process = Dependant::spawn(&mut command).context("cannot start a job")?;
        self.jobs.push(Running { name, process, processes: job.processes, output });
        Ok(())
    }
}

impl Running {
    /// Its trace when each of its processes has passed `time`, or as an `Err` at the deadline.
    fn wait_past(
        &mut self,
        time: Nanos,
        deadline: Instant,
    ) -> anyhow::Result<Result<Trace, Trace>> {
        loop {
            let ended = self.process.0.try_wait()?;
            let text = String::from_utf8_lossy(&fs::read(&self.output)?).into_owned();
            if let Some(status) = ended {
                bail!(
                    "a job ended ({status}), saying {:?}",
                    text.lines().last().unwrap_or_default()
                );
            }
            let trace = Trace::read(&text);
            if trace.processes_past(time) >= self.processes {
                return Ok(Ok(trace));
            } else if Instant::now() > deadline {
                return Ok(Err(trace));
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// The loader only warns of a library that it cannot preload, and the figures would be the driver's.
    fn check_has_loaded(&self, peer: &Peer) -> anyhow::Result<()> {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.process.0.id()))?;
        let library = peer.library.display().to_string();
        ensure!(maps.contains(&library), "{library} was not loaded. See `ldd {library}` for why");
        Ok(())
    }
}
