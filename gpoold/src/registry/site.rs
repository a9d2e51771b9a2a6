//! The site's settings: putting new ones into effect, and posting those that must outlive the daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use gpool_api::quantity::Size;
use gpool_config::{Config, Mode};
use gpool_wire::notice::Notice;

use super::{Gpu, Job, Registry, usable};
use crate::users::Roster;

/// The notice beside each socket.
pub(super) struct Posted {
    paths: Vec<PathBuf>,
    last: Option<Notice>,
}

impl Posted {
    pub fn at(paths: Vec<PathBuf>) -> Self {
        Self { paths, last: None }
    }

    fn post(&mut self, notice: Notice) {
        if self.last.as_ref() == Some(&notice) {
            return;
        }
        for path in &self.paths {
            let draft = path.with_added_extension("new");
            let _ = fs::remove_file(&draft);
            let posted = fs::File::create_new(&draft)
                .and_then(|mut file| {
                    std::io::Write::write_all(&mut file, notice.to_string().as_bytes())
                })
                .and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(0o644)))
                .and_then(|()| fs::rename(&draft, path));
            if let Err(error) = posted {
                tracing::warn!(?path, %error, "cannot leave the settings for when gpoold is down");
            }
        }
        self.last = Some(notice);
    }
}

impl Registry {
    pub fn roster(&self) -> Roster {
        Roster::of(&self.config)
    }

    /// The users who have jobs or wait for them.
    pub fn uids(&self) -> BTreeSet<u32> {
        self.live_or_waiting().map(|job| job.uid).collect()
    }

    /// Puts these users' jobs in their groups. A Slurm job's group is its account.
    pub fn regroup(&mut self, groups: &BTreeMap<u32, Option<String>>) {
        let moves = |job: &mut Job| match groups.get(&job.uid) {
            Some(group) if job.grant.is_none() && job.group != *group => {
                job.group = group.clone();
                true
            }
            _ => false,
        };
        for job in self.jobs.values_mut() {
            if moves(job) {
                self.store.put(job);
            }
        }
        for waiter in self.queue.waiters.values_mut() {
            if moves(&mut waiter.wish.job) {
                self.store.put_waiter(waiter);
            }
        }
        self.refresh();
    }

    /// A config that does not suit the GPUs changes nothing.
    pub fn reconfigure(&mut self, config: Config) -> anyhow::Result<()> {
        self.gpus.iter().try_for_each(|gpu| usable(&config, &gpu.card).map(drop))?;
        self.gpus.iter_mut().for_each(|gpu| gpu.size_up(&config));
        if config.mode != self.config.mode {
            self.findings = Default::default();
        }
        (self.config, self.failed_reload) = (config, None);
        self.strangers.reconfigure(&self.config);
        self.refresh();
        self.post_notice();
        Ok(())
    }

    pub fn note_failed_reload(&mut self, failure: String) {
        self.failed_reload = Some(failure);
    }

    pub fn note_failed_metrics(&mut self, failure: Option<String>) {
        self.failed_metrics = failure;
    }

    pub(super) fn is_observing(&self) -> bool {
        self.config.mode == Mode::Observe
    }

    /// A memory limit as a shim is to keep it.
    pub(super) fn enforced(&self, memory: Option<Size>, gpu: &Gpu) -> Option<u64> {
        memory.filter(|_| !self.is_observing()).map(|size| size.bytes(gpu.usable))
    }

    pub(super) fn post_notice(&mut self) {
        let ceiling = |gpu: &Gpu| (gpu.card.uuid.clone(), self.enforced(self.ceiling(gpu), gpu));
        let gpus = self.gpus.iter().map(ceiling).collect();
        let (fail_when_down, profiles) = (self.config.fails_when_down(), self.profile_limits());
        self.notice.post(Notice { fail_when_down, gpus, profiles });
    }
}
