//! Jobs and the daemon are killed, stopped and restarted at random.
//!
//! `GPOOL_CHAOS_SECONDS` makes the run longer, and `GPOOL_CHAOS_SEED` makes it another.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use nix::unistd::{Pid, getpgid};

use crate::harness::{GIB, MIB, Node, Running, eventually};

const MOST_JOBS: usize = 6;
/// What the driver takes by itself for a process's module. That is charged afterwards, from NVML, and
/// the job may have filled its limit by then.
const MODULE: u64 = 2 * MIB;
const STEPS_IN_A_ROUND: usize = 40;

struct Job {
    name: String,
    process: Running,
    limit: u64,
    /// Its descriptors and its resident memory when it was first seen at rest.
    footprint: Option<(usize, u64)>,
}

struct Chaos {
    jobs: Vec<Job>,
    node: Node,
    chance: fastrand::Rng,
    is_daemon_stopped: bool,
    /// Jobs started, and daemons.
    counts: [u64; 2],
}

#[test]
fn nothing_breaks_hangs_overdraws_or_leaks() {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seed, seconds) = (setting("GPOOL_CHAOS_SEED", 1), setting("GPOOL_CHAOS_SECONDS", 15));
    let (node, chance) = (Node::with("--gpus 2", false), fastrand::Rng::with_seed(seed));
    let fresh = footprint(node.daemon.as_ref().unwrap());
    let mut chaos =
        Chaos { jobs: Vec::new(), node, chance, is_daemon_stopped: false, counts: [0; 2] };

    let began = Instant::now();
    let part_done = || began.elapsed().as_secs_f64() / seconds as f64;
    // The last daemon lives through a third of the run, so that a leak in it has time to show.
    for (until, with_daemon) in [(0.66, true), (1.0, false)] {
        loop {
            (0..STEPS_IN_A_ROUND).for_each(|_| chaos.step(with_daemon));
            chaos.calm_down();
            if part_done() > until {
                break;
            }
        }
    }

    chaos.jobs.clear();
    let is_empty =
        |gpu: &serde_json::Value| gpu["jobs"][0].is_null() && gpu["memory_reserved_bytes"] == 0;
    eventually(
        || chaos.node.status(),
        |status| status["gpus"].as_array().unwrap().iter().all(is_empty),
    );
    assert_eq!(chaos.node.run("gpoolctl export").json()["jobs"], serde_json::json!([]));
    let daemon = chaos.node.daemon.as_ref().unwrap();
    let last = eventually(|| footprint(daemon), |(descriptors, _)| *descriptors <= fresh.0);
    assert!(last.1 < fresh.1 + (24 << 20), "{fresh:?}, then {last:?}");
    assert!(
        !fs::read_to_string(format!("/proc/{}/maps", daemon.pid()))
            .unwrap()
            .contains("memfd:gpool")
    );
    let store = chaos.node.run("du -sh state").ok();
    println!(
        "seed {seed}: {:?} jobs and daemons; the daemon had {fresh:?}, then {last:?}; {store}",
        chaos.counts
    );
}

impl Chaos {
    fn step(&mut self, with_daemon: bool) {
        let (action, pick) =
            (self.chance.usize(..if with_daemon { 16 } else { 11 }), self.chance.usize(..));
        let chosen = pick.checked_rem(self.jobs.len());
        let is_up = self.node.daemon.is_some() && !self.is_daemon_stopped;
        match (action, chosen) {
            (0..=3, _) if self.jobs.len() < MOST_JOBS => self.start_job(is_up),
            (4, Some(job)) => drop(self.jobs.remove(job)),
            (5, Some(job)) => self.jobs[job].process.signal_group(SIGSTOP),
            (6, Some(job)) => self.jobs[job].process.signal(SIGSTOP),
            (7 | 8, Some(job)) => self.jobs[job].process.signal_group(SIGCONT),
            (9 | 10, Some(job)) if is_up => {
                let (verb, value) =
                    [("set-share", "40%"), ("set-cap", "10%"), ("pause", ""), ("resume", "")]
                        [pick / 64 % 4];
                // It fails for a job that started while the daemon was down, and has yet to join.
                self.node.run(&format!("gpoolctl {verb} {} {value}", self.jobs[job].name));
            }
            (11, _) => (self.node.daemon, self.is_daemon_stopped) = (None, false),
            (12, _) if is_up => {
                let mut daemon = self.node.daemon.take().unwrap();
                daemon.signal(SIGTERM);
                daemon.finish().ok();
            }
            (13, _) if is_up => {
                self.node.daemon.as_ref().unwrap().signal(SIGSTOP);
                self.is_daemon_stopped = true;
            }
            (14 | 15, _) => self.revive_daemon(),
            _ => {}
        }
        thread::sleep(Duration::from_millis(self.chance.u64(..250)));
        self.check();
    }

    fn start_job(&mut self, is_up: bool) {
        self.counts[0] += 1;
        let (name, limit) = (format!("job-{}", self.counts[0]), self.chance.u64(1..=2) * GIB);
        // Processes that start while the daemon is down cannot count each other's memory.
        let processes = if self.chance.bool() && is_up { 2 } else { 1 };
        let terms = format!(
            "--name {name} --memory {limit}B --priority {}",
            ["normal", "background", "interactive"][self.chance.usize(..3)]
        );
        let load = format!("$PYTHON -m churn {} {processes}", self.chance.u32(..));
        let process = self.node.start(&format!("exec gpoolctl run {terms} -- {load}"));
        if processes > 1 {
            let look = || (self.node.job(&name), process.stderr());
            eventually(look, |(job, _)| job["pids"][1].is_u64());
        }
        self.jobs.push(Job { name, process, limit, footprint: None });
    }

    fn revive_daemon(&mut self) {
        match &self.node.daemon {
            Some(daemon) => daemon.signal(SIGCONT),
            None => {
                self.counts[1] += 1;
                self.node.start_daemon();
            }
        }
        self.is_daemon_stopped = false;
    }

    fn records(&self, job: &Job) -> Vec<simgpu::ProcessRecord> {
        let group = Pid::from_raw(job.process.pid() as i32);
        let all = self.node.gpu.record().gpus.into_iter().flat_map(|gpu| gpu.processes);
        all.filter(|it| !it.exited && getpgid(Some(Pid::from_raw(it.pid as i32))) == Ok(group))
            .collect()
    }

    fn check(&mut self) {
        for job in &mut self.jobs {
            let said = job.process.stderr();
            assert!(
                !job.process.has_ended() && !said.contains("Traceback"),
                "{}: {said}",
                job.name
            );
        }
        for job in &self.jobs {
            let records = self.records(job);
            let held: u64 = records.iter().map(|it| it.memory_bytes).sum();
            let most = records.iter().map(|it| it.peak_memory_bytes).fold(held, u64::max);
            let limit = job.limit + records.len() as u64 * MODULE;
            assert!(most <= limit, "{} has {records:?}: {}", job.name, job.process.stderr());
        }
    }

    /// Lets everything run. Each process must then make progress, and be charged what it holds.
    fn calm_down(&mut self) {
        self.revive_daemon();
        self.jobs.iter().for_each(|job| job.process.signal_group(SIGCONT));
        for job in &self.jobs {
            let Job { name, process, limit, .. } = job;
            let release = format!("gpoolctl resume {name} && gpoolctl set-priority {name} normal");
            eventually(
                || (self.node.run(&release), process.stderr()),
                |(it, _)| it.status.success(),
            );
            let before =
                eventually(|| (self.records(job), process.stderr()), |(it, _)| !it.is_empty()).0;
            let has_run = |now: &Vec<simgpu::ProcessRecord>| {
                before
                    .iter()
                    .all(|was| now.iter().any(|it| it.pid == was.pid && it.kernels > was.kernels))
            };
            eventually(|| self.records(job), has_run);

            // A pause brings it to rest.
            self.node.run(&format!("gpoolctl pause {name}")).quiet();
            let held = || self.records(job).iter().map(|it| it.memory_bytes).sum::<u64>();
            let (status, _) = eventually(
                || (self.node.job(name), held()),
                |(it, held)| it["memory_used_bytes"] == *held,
            );
            assert_eq!(status["memory_limit_bytes"], *limit);
            self.node.run(&format!("gpoolctl resume {name}")).quiet();
        }
        for job in &mut self.jobs {
            let (descriptors, memory) =
                *job.footprint.get_or_insert_with(|| footprint(&job.process));
            eventually(
                || footprint(&job.process),
                |now| now.0 <= descriptors && now.1 < memory + (16 << 20),
            );
        }
        self.check();
        assert_eq!(self.node.status()["warnings"], serde_json::json!([]));
    }
}

/// Descriptors, and resident bytes.
fn footprint(process: &Running) -> (usize, u64) {
    let folder = format!("/proc/{}", process.pid());
    let pages = fs::read_to_string(format!("{folder}/statm")).unwrap();
    let resident: u64 = pages.split(' ').nth(1).unwrap().parse().unwrap();
    (fs::read_dir(format!("{folder}/fd")).unwrap().count(), resident * 4096)
}
