//! What the kernel says about processes.

use std::io;

use gpool_wire::container::{self, Container};
use procfs::process::{self, LimitValue, Stat};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

/// A process, told apart from any later one with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    pub pid: u32,
    /// In clock ticks since boot.
    pub started: u64,
}

impl Process {
    /// The live process that has this pid.
    pub fn find(pid: u32) -> Option<Self> {
        stat(pid).filter(is_running).map(|stat| Self { pid, started: stat.starttime })
    }

    /// Every live process of a user.
    pub fn all_of(uid: u32) -> impl Iterator<Item = Self> {
        let all = process::all_processes().into_iter().flatten().flatten();
        all.filter(move |entry| entry.uid().is_ok_and(|owner| owner == uid))
            .filter_map(|entry| Self::find(entry.pid as u32))
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    /// This process, its parent, and so on up.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        const DEEPEST: usize = 1024;
        let parent = |(child, ppid): &(Self, i32)| {
            let stat = stat(*ppid as u32).filter(is_running)?;
            let parent = Self { pid: *ppid as u32, started: stat.starttime };
            // A parent that is younger than its child has a reused pid.
            (parent.started <= child.started).then_some((parent, stat.ppid))
        };
        let first = (self, stat(self.pid).map_or(0, |stat| stat.ppid));
        std::iter::successors(Some(first), parent).map(|(process, _)| process).take(DEEPEST)
    }

    /// The mark that `gpoolctl run` gave it or an ancestor: its soft limit on file locks.
    pub fn mark(self) -> Option<u64> {
        match entry(self.pid)?.limits().ok()?.max_file_locks.soft_limit {
            LimitValue::Value(mark) => Some(mark),
            LimitValue::Unlimited => None,
        }
    }

    /// Signals this process, and no later one with its pid.
    pub fn signal(self, signal: Signal) -> io::Result<()> {
        let pid = Pid::from_raw(self.pid as i32).ok_or(io::ErrorKind::NotFound)?;
        // Before Linux 5.3 there is no pidfd, and the pid could be reused in the instant after the check.
        let handle = pidfd_open(pid, PidfdFlags::empty());
        match handle {
            _ if !self.is_alive() => Ok(()),
            Ok(handle) => Ok(pidfd_send_signal(handle, signal)?),
            Err(_) => Ok(kill_process(pid, signal)?),
        }
    }

    /// The user who started it. The owner of its folder in `/proc` can be root instead.
    pub fn uid(self) -> Option<u32> {
        Some(entry(self.pid)?.status().ok()?.ruid)
    }

    pub fn slurm_job(self) -> Option<String> {
        gpool_wire::slurm::job_of(&self.pid.to_string())
    }

    pub fn container(self) -> Option<Container> {
        container::of(self.pid)
    }

    /// Its pid as it knows it, if it is in a pid namespace below the daemon's.
    pub fn inner_pid(self) -> Option<u32> {
        let pids = entry(self.pid)?.status().ok()?.nspid?;
        pids.get(1..)?.last().map(|pid| *pid as u32)
    }

    /// The first process of the container that this one is in.
    pub fn init(self) -> Option<Self> {
        let (own, all) = (self.container()?, process::all_processes().ok()?.flatten());
        let mut all = all.filter_map(|entry| Self::find(entry.pid as u32));
        all.find(|it| it.inner_pid() == Some(1) && it.container().as_ref() == Some(&own))
    }

    pub fn name(self) -> Option<String> {
        Some(stat(self.pid)?.comm)
    }
}

/// Tells this boot from every other. Pids and start times mean nothing in another.
pub fn boot_id() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default().trim().to_owned()
}

fn entry(pid: u32) -> Option<process::Process> {
    process::Process::new(pid.try_into().ok()?).ok()
}

fn stat(pid: u32) -> Option<Stat> {
    entry(pid)?.stat().ok()
}

/// A process whose first thread has ended shows as a zombie while its other threads run on.
fn is_running(stat: &Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_descends_from_us_until_it_ends() {
        let us = Process::find(std::process::id()).unwrap();
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let found = Process::find(child.id()).unwrap();
        assert_eq!(found.lineage().take(2).collect::<Vec<_>>(), [found, us]);
        assert!(!Process { started: found.started + 1, ..found }.is_alive());
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!found.is_alive());
    }
}
