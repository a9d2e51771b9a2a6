//! Processes that are on a GPU without the shim, and what the site does about them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gpool_config::{Action, Config};
use rustix::process::Signal;

use super::{Gpu, Job, Registry};
use crate::process::Process;
use crate::users;

/// A process that has the shim can look unmanaged for this long, after the daemon starts.
const TIME_TO_REJOIN: Duration = Duration::from_millis(1500);

pub(super) struct Strangers {
    seen: BTreeMap<Process, Stranger>,
    allowed_users: BTreeSet<u32>,
}

struct Stranger {
    since: Instant,
    allowed: bool,
    /// What was last done about it, and whether that worked.
    dealt: Option<(Action, bool)>,
}

impl Strangers {
    pub fn new(config: &Config) -> Self {
        let mut strangers = Self { seen: BTreeMap::new(), allowed_users: BTreeSet::new() };
        strangers.reconfigure(config);
        strangers
    }

    pub fn reconfigure(&mut self, config: &Config) {
        let find = |user: &String| {
            let uid = users::find(user);
            uid.or_else(|| {
                tracing::warn!(user, "unmanaged.allow_users names a user who cannot be found");
                None
            })
        };
        self.allowed_users = config.unmanaged.allow_users.iter().filter_map(find).collect();
    }

    pub fn state(&self, process: Process) -> &'static str {
        match self.seen.get(&process) {
            Some(Stranger { allowed: true, .. }) => "allowed",
            Some(Stranger { dealt: Some((Action::Stop, true)), .. }) => "stopped",
            _ => "reported",
        }
    }
}

impl Registry {
    /// The live processes that NVML lists on a GPU and that no job accounts for, with their memory.
    pub(super) fn unmanaged(&self, gpu: &Gpu) -> Vec<(Process, Option<u64>)> {
        let attached = self.engine.pids(gpu.number);
        let listed = gpu.sample.processes.iter().filter(|(pid, _)| !attached.contains(pid));
        let is_awaited = |process: &Process| {
            gpu.awaited.contains(process)
                && self.jobs_on(gpu).any(|job| job.processes.contains(process))
        };
        listed
            .filter_map(|(pid, bytes)| Some((Process::find(*pid)?, *bytes)))
            .filter(|(process, _)| !is_awaited(process))
            .collect()
    }

    pub(super) fn granted_job_of_stranger(&self, process: Process) -> Option<&Job> {
        self.granted_job_of(process, process.uid()?)
    }

    /// Marks each Slurm job that has a stranger, and gives the strangers that have a whole GPU by right.
    fn trace_strangers(&mut self, found: &[(Process, usize)]) -> BTreeSet<Process> {
        let mut entitled = BTreeSet::new();
        for &(process, gpu) in found {
            let Some(mut job) = self.granted_job_of_stranger(process).cloned() else { continue };
            let card = &self.gpus[gpu].card;
            let is_whole = job.has_whole(&card.uuid);
            entitled.extend(is_whole.then_some(process));
            let lost =
                if is_whole { "its use was not counted" } else { "no share or limit held for it" };
            let (name, index) = (process.name().unwrap_or_default(), card.index);
            let lapse = format!("{name:?} used GPU {index} without gpool's shim, so {lost}");
            let is_settled = |it: &Stranger| it.since.elapsed() > TIME_TO_REJOIN;
            if self.strangers.seen.get(&process).is_some_and(is_settled) && job.note_lapse(lapse) {
                self.commit(job);
            }
        }
        entitled
    }

    pub(super) fn deal_with_strangers(&mut self) {
        let on = |gpu: &Gpu| {
            let number = gpu.number;
            self.unmanaged(gpu).into_iter().map(move |(process, _)| (process, number))
        };
        let found: Vec<_> = self.gpus.iter().flat_map(on).collect();
        let entitled = self.trace_strangers(&found);
        let present: BTreeSet<_> = found.into_iter().map(|(process, _)| process).collect();
        let (policy, observing) = (&self.config.unmanaged, self.is_observing());
        let Strangers { seen, allowed_users } = &mut self.strangers;
        // NVML can fail to answer for a moment, and one that was stopped must still be let go later.
        seen.retain(|process, it| {
            present.contains(process) || it.is_stopped() && process.is_alive()
        });

        for process in present {
            let new = || Stranger { since: Instant::now(), allowed: false, dealt: None };
            let stranger = seen.entry(process).or_insert_with(new);
            let (name, uid) = (process.name().unwrap_or_default(), process.uid());
            // The kernel keeps 15 bytes of a name.
            let is_named = |allowed: &String| allowed.bytes().take(15).eq(name.bytes());
            stranger.allowed = policy.allow.iter().any(is_named)
                || uid.is_some_and(|uid| allowed_users.contains(&uid))
                || entitled.contains(&process)
                || process.pid == std::process::id();
            if stranger.since.elapsed() < policy.grace {
                continue;
            }
            let wanted = if stranger.allowed { Action::Report } else { policy.action };
            let action = if observing { Action::Report } else { wanted };
            let signal = match action {
                Action::Report => stranger.is_stopped().then_some(Signal::CONT),
                // Again and again, since its owner can continue it.
                Action::Stop => Some(Signal::STOP),
                Action::Kill => Some(Signal::KILL),
            };
            let error = signal.and_then(|signal| process.signal(signal).err());
            let dealt = Some((action, error.is_none()));
            if std::mem::replace(&mut stranger.dealt, dealt) != dealt && !stranger.allowed {
                let (pid, error) = (process.pid, error.map(|error| error.to_string()));
                let not_done = (action != wanted).then(|| format!("{wanted:?}"));
                tracing::warn!(target: "audit", pid, uid, name, ?action, not_done, error, "a process is unmanaged");
            }
        }
    }
}

impl Stranger {
    fn is_stopped(&self) -> bool {
        self.dealt == Some((Action::Stop, true))
    }
}
