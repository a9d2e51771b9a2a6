//! Changes to a live job, and who may make them.
//!
//! An administrator's change becomes what the job was granted. The job's owner may go below that and
//! come back, and whatever they take back must still be free.

use std::time::Duration;

use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_wire::size::Bytes;

use super::recent::Recent;
use super::{Job, Pause, Place, Refusal, Registry, Terms};
use crate::logging::audit;
use crate::users::Caller;

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// For a time, or for good.
    Share(Share, Option<Duration>),
    Cap(Option<Share>),
    Memory(Option<Size>),
    Priority(Priority),
    Paused(bool),
}

impl Change {
    fn apply(self, terms: &mut Terms) {
        match self {
            Self::Share(share, _) => terms.share = Some(share),
            Self::Cap(cap) => terms.cap = cap,
            Self::Memory(memory) => terms.memory = memory,
            Self::Priority(priority) => terms.priority = priority,
            Self::Paused(_) => {}
        }
    }
}

impl Registry {
    pub fn change(&mut self, caller: &Caller, name: &str, change: Change) -> Result<(), Refusal> {
        let mut job = self.job(name)?.clone();
        if !caller.is_admin && caller.uid != job.uid {
            return Err(Refusal::NotYours { job: job.id, user: job.user });
        }
        match change {
            // An administrator's share always takes effect, on all of the job's GPUs.
            Change::Share(_, lasts) if caller.is_admin => {
                job.expect_share_change(true, lasts);
                job.firm = true;
                let guests = job.gpus.values_mut().filter(|place| **place == Place::Guest);
                guests.for_each(|place| *place = Place::GuestWithShare);
            }
            Change::Share(share, lasts) => {
                self.check_share(&job, share)?;
                job.expect_share_change(false, lasts);
            }
            Change::Cap(cap) if !caller.is_admin => {
                within_grant(&job, "a cap", cap, job.granted.cap)?
            }
            Change::Priority(priority) if !caller.is_admin => {
                within_grant(&job, "a priority", Some(priority), Some(job.granted.priority))?
            }
            Change::Cap(_) | Change::Priority(_) => {}
            Change::Memory(memory) => {
                self.check_memory(&job, memory, caller)?;
                job.has_ceiling &= !caller.is_admin;
            }
            Change::Paused(paused) => job.pause = pause(&job, paused, caller)?,
        }
        change.apply(&mut job.terms);
        if caller.is_admin {
            change.apply(&mut job.granted);
            job.overseen = true;
        }
        let paused = job.pause.is_some();
        let for_seconds = if let Change::Share(_, lasts) = change { lasts } else { None };
        let for_seconds = for_seconds.map(|lasts| lasts.as_secs_f64());
        audit!(caller, job = job.id, terms = %job.terms, paused, for_seconds, "changed a job");
        self.commit_change(job);
        Ok(())
    }

    /// What the job did on its old terms says nothing of why it is slow on the new.
    pub(super) fn commit_change(&mut self, job: Job) {
        self.gpus.iter_mut().filter_map(|gpu| gpu.recent.get_mut(&job.key)).for_each(Recent::cut);
        self.commit(job);
    }

    /// Whether the job's owner may give it this share.
    pub(super) fn check_share(&self, job: &Job, share: Share) -> Result<(), Refusal> {
        within_grant(job, "a share", Some(share), job.granted.share)?;
        if job.terms.share.is_some_and(|current| share <= current) {
            return Ok(());
        }
        let asked = Terms { share: Some(share), ..Terms::default() };
        let mut reserved = self.gpus_of(job).filter(|gpu| job.gpus[&gpu.card.uuid] != Place::Guest);
        reserved.try_for_each(|gpu| self.admit(gpu, &self.ledger(gpu), job, asked, false))
    }

    fn check_memory(
        &self,
        job: &Job,
        memory: Option<Size>,
        caller: &Caller,
    ) -> Result<(), Refusal> {
        for gpu in self.gpus_of(job) {
            let bytes = |size: Option<Size>| size.map(|size| Bytes(size.bytes(gpu.usable)));
            if !caller.is_admin {
                within_grant(job, "a memory limit", bytes(memory), bytes(job.granted.memory))?;
            }
            let Some(limit) = bytes(memory) else { continue };
            gpu.check_fits_context(limit.0)?;
            // An administrator's limit is set aside, where the ceiling that it replaces was not.
            let grows = match job.has_ceiling {
                true => caller.is_admin,
                false => bytes(job.terms.memory).is_none_or(|current| limit > current),
            };
            if grows && job.gpus[&gpu.card.uuid] == Place::Reserved {
                let asked = Terms { memory, ..Terms::default() };
                self.admit(gpu, &self.ledger(gpu), job, asked, caller.is_admin)?;
            }
        }
        Ok(())
    }
}

/// `None` is no bound, whether asked or granted.
fn within_grant<T: Ord + ToString>(
    job: &Job,
    what: &'static str,
    asked: Option<T>,
    granted: Option<T>,
) -> Result<(), Refusal> {
    match granted {
        Some(granted) if asked.is_none_or(|asked| asked > granted) => {
            Err(Refusal::AboveGrant { job: job.id.clone(), what, granted: granted.to_string() })
        }
        _ => Ok(()),
    }
}

fn pause(job: &Job, paused: bool, caller: &Caller) -> Result<Option<Pause>, Refusal> {
    let by = Some(if caller.is_admin { Pause::ByAdmin } else { Pause::ByOwner });
    match paused {
        true => Ok(job.pause.max(by)),
        false if job.pause > by => Err(Refusal::PausedByAdmin(job.id.clone())),
        false => Ok(None),
    }
}
