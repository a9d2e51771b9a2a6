//! Stands in for a Prolog that got no answer, and for either hook if it never ran. It asks the controller
//! only about such jobs, and less and less often.

use std::collections::BTreeMap;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::folder::{self, Entry, Folder};
use super::record::Record;
use super::{latecomers, prolog};

pub const UNIT: &str = "gpool-slurm.service";
const LOCK: &str = "watch";

const TICK: Duration = Duration::from_secs(2);
/// Long enough for the job's own hook to have finished.
const FIRST_WAIT: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// A job that looks as if a hook has missed it.
struct Suspect {
    since: Instant,
    ask_at: Instant,
}

pub fn is_running() -> bool {
    folder::lock_file(LOCK).is_ok_and(|file| file.try_lock_shared().is_err())
}

pub fn run() -> anyhow::Result<()> {
    let lock = folder::lock_file(LOCK)?;
    ensure!(lock.try_lock().is_ok(), "another `gpoolctl slurm watch` is running");
    let listener = latecomers::listen()?;
    thread::spawn(move || latecomers::serve(&listener));
    let (mut suspects, mut epilogs) = (BTreeMap::new(), Vec::<Child>::new());
    let mut witnesses = Witnesses::default();
    loop {
        epilogs.retain_mut(|epilog| matches!(epilog.try_wait(), Ok(None)));
        let mut entries = Folder::lock()?.all();
        witnesses.update(&entries);
        entries.retain(|entry| entry.grant.problem.is_some() || !witnesses.has(entry));
        suspects.retain(|key, _| entries.iter().any(|entry| entry.grant.key == *key));
        for entry in entries {
            let now = Instant::now();
            let suspect = suspects
                .entry(entry.grant.key)
                .or_insert(Suspect { since: now, ask_at: now + FIRST_WAIT });
            if now >= suspect.ask_at {
                suspect.ask_at = now + (now - suspect.since).min(LONGEST_WAIT);
                let done = ask_about(entry).map(|epilog| epilogs.extend(epilog));
                done.unwrap_or_else(|error| eprintln!("gpoolctl: {error:#}"));
            }
        }
        thread::sleep(TICK);
    }
}

/// An allocation can be alive with no process on the node, so only the controller can say that it is over.
fn ask_about(entry: Entry) -> anyhow::Result<Option<Child>> {
    let is_here = |record: &Record| {
        let alive = [
            "RUNNING",
            "SUSPENDED",
            "STOPPED",
            "CONFIGURING",
            "COMPLETING",
            "SIGNALING",
            "RESIZING",
        ];
        // Slurm stops listing a job's nodes while their Epilogs run.
        alive.contains(&&*record.state) && (record.gpus.is_some() || record.state != "RUNNING")
    };
    match entry.note.controller.job(entry.note.job).map(|record| record.filter(is_here)).transpose()
    {
        Some(record) if entry.grant.problem.is_some() => {
            prolog::complete(entry, record).map(|()| None)
        }
        Some(record) => record.map(|_| None),
        None => {
            eprintln!("gpoolctl: job {} is over, and no Epilog has said so", entry.grant.id);
            let mut epilog = Command::new("/proc/self/exe");
            epilog.args(["slurm", "epilog", "--key", &entry.grant.key.to_string()]);
            Ok(Some(epilog.env("SLURM_JOB_ID", entry.note.job.to_string()).spawn()?))
        }
    }
}

/// One process of each Slurm job on the node, so that `/proc` is searched only when one has ended.
#[derive(Default)]
struct Witnesses(BTreeMap<String, String>);

impl Witnesses {
    fn update(&mut self, entries: &[Entry]) {
        self.0.retain(|job, pid| gpool_wire::slurm::job_of(pid).as_ref() == Some(job));
        if !entries.iter().all(|entry| self.has(entry)) {
            let pids = procfs::process::all_processes()
                .into_iter()
                .flatten()
                .flatten()
                .map(|it| it.pid.to_string());
            for (job, pid) in pids.filter_map(|pid| Some((gpool_wire::slurm::job_of(&pid)?, pid))) {
                self.0.entry(job).or_insert(pid);
            }
        }
    }

    fn has(&self, entry: &Entry) -> bool {
        entry.grant.slurm_ids.iter().any(|id| self.0.contains_key(id))
    }
}
