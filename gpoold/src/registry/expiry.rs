//! Shares that go back to what they were.

use std::time::Duration;

use gpool_api::quantity::Share;
use gpool_wire::sys::{self, Nanos};

use super::{Job, Place, Registry};

/// The two are kept apart, so that an owner cannot make an administrator's change last.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expiries {
    pub by_admin: Option<Expiry>,
    pub by_owner: Option<Expiry>,
}

/// When, and what the job then goes back to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expiry {
    /// Since boot, which no job outlasts.
    pub at: Nanos,
    pub share: Option<Share>,
    pub granted: Option<Share>,
    pub firm: bool,
}

impl Expiries {
    pub(super) fn next(&self) -> Option<Nanos> {
        self.by_admin.into_iter().chain(self.by_owner).map(|expiry| expiry.at).min()
    }
}

impl Job {
    /// Call it before the share changes. A second passing change goes back to what was before the first.
    pub(super) fn expect_share_change(&mut self, by_admin: bool, lasts: Option<Duration>) {
        let Expiries { by_admin: admins, by_owner: owners } = self.expiries;
        let current =
            Expiry { at: 0, share: self.terms.share, granted: self.granted.share, firm: self.firm };
        let before = admins.filter(|_| by_admin).or(owners).unwrap_or(current);
        let expiry =
            lasts.map(|lasts| Expiry { at: sys::now() + lasts.as_nanos() as Nanos, ..before });
        self.expiries = match by_admin {
            true => Expiries { by_admin: expiry, by_owner: None },
            false => Expiries { by_admin: admins, by_owner: expiry },
        };
    }
}

impl Registry {
    pub(super) fn expire_shares(&mut self) {
        let now = sys::now();
        let is_due = |job: &&Job| job.expiries.next().is_some_and(|at| at <= now);
        for mut job in self.jobs.values().filter(is_due).cloned().collect::<Vec<_>>() {
            if let Some(before) = job.expiries.by_admin.take_if(|it| it.at <= now) {
                (job.terms.share, job.granted.share, job.firm) =
                    (before.share, before.granted, before.firm);
                job.expiries.by_owner = None;
                let guests = job.gpus.values_mut().filter(|it| **it == Place::GuestWithShare);
                guests.filter(|_| !before.firm).for_each(|place| *place = Place::Guest);
            } else if let Some(before) = job.expiries.by_owner.take() {
                // What an owner gave up comes back when it is free again.
                if before.share.is_some_and(|share| self.check_share(&job, share).is_err()) {
                    continue;
                }
                job.terms.share = before.share;
            }
            tracing::info!(target: "audit", job = job.id, terms = %job.terms, "a share expired");
            self.commit_change(job);
        }
    }
}
