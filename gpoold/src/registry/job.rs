//! A job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpool_api::asked::MARKS;
use gpool_api::quantity::{Share, Size};
use gpool_config::Terms;
use gpool_scheduler::JobId;
use gpool_wire::grant::{Grant, Slice};
use gpool_wire::sys::Nanos;

use super::Expiries;
use crate::engine::Tally;
use crate::process::Process;
use crate::store::Stretch;
use crate::users::Caller;

pub fn terms_of_grant(grant: &Grant) -> Terms {
    let largest = grant.slices.iter().map(terms_of_slice).max_by_key(|terms| terms.share);
    let priority = grant.priority.as_ref().filter(|_| !grant.is_whole());
    let priority = priority.and_then(|name| name.parse().ok()).unwrap_or_default();
    Terms { priority, ..largest.unwrap_or_default() }
}

fn terms_of_slice(slice: &Slice) -> Terms {
    let share = Share::at_most(slice.fraction());
    Terms {
        share: Some(share),
        memory: slice.shards.map(|_| Size::Part(share)),
        ..Terms::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pause {
    ByOwner,
    ByAdmin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The job's share and memory are set aside on this GPU.
    Reserved,
    /// The job went to this GPU by itself, and its terms did not fit there. Its cap and its memory
    /// limit hold, but it has no stated share and nothing is set aside.
    Guest,
    /// A guest to which an administrator has since given a share. Its memory is still not set aside.
    GuestWithShare,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// Never reused. It is also the mark that the job's processes inherit.
    pub key: JobId,
    /// Its name, unique among live jobs.
    pub id: String,
    pub uid: u32,
    pub user: String,
    /// A Slurm job's account, a pod's namespace, or else its user's group.
    pub group: Option<String>,
    pub terms: Terms,
    /// What it started with, or an administrator has since set. Its owner cannot go above these.
    pub granted: Terms,
    pub pause: Option<Pause>,
    /// By UUID.
    pub gpus: BTreeMap<String, Place>,
    /// The processes that are known to be its own. So are their descendants.
    pub processes: BTreeSet<Process>,
    /// Whether its memory limit is the site's ceiling, which it did not ask for. That is not set aside.
    pub has_ceiling: bool,
    /// Whether an administrator has changed it.
    pub overseen: bool,
    /// Whether its share is one that an administrator set. That does not make way for a quota.
    pub firm: bool,
    pub expiries: Expiries,
    /// The id of the mount that marks its container, if that has a CDI device.
    pub container: Option<u32>,
    /// What Slurm or Kubernetes gave it. Such a job lasts as long as its grant, with or without processes.
    pub grant: Option<Grant>,
    /// Each way in which its terms have not held.
    pub lapses: Vec<String>,
    /// What it has used, by UUID.
    pub tallies: BTreeMap<String, Tally>,
    /// For how long a daemon has been counting that.
    pub measured: Duration,
    /// What it has used that is not yet in the history, by UUID.
    pub stretches: BTreeMap<String, Stretch>,
    /// When it last wanted each GPU, or else first had a process there.
    pub active_at: BTreeMap<String, Nanos>,
}

impl Job {
    pub fn new(id: String, owner: &Caller, terms: Terms) -> Self {
        let job = Self::empty(id, owner.uid, owner.user.clone(), terms);
        Self { processes: [owner.process].into(), group: owner.group.clone(), ..job }
    }

    pub fn empty(id: String, uid: u32, user: String, terms: Terms) -> Self {
        Self {
            key: JobId(fastrand::u64(MARKS)),
            id,
            uid,
            user,
            group: None,
            terms,
            granted: terms,
            pause: None,
            gpus: BTreeMap::new(),
            processes: BTreeSet::new(),
            has_ceiling: false,
            overseen: false,
            firm: false,
            expiries: Expiries::default(),
            container: None,
            grant: None,
            lapses: Vec::new(),
            tallies: BTreeMap::new(),
            measured: Duration::ZERO,
            stretches: BTreeMap::new(),
            active_at: BTreeMap::new(),
        }
    }

    /// Slurm can give a job more shards on one GPU than on another. Its terms are then those of the
    /// largest slice, and each GPU has its own until they are changed.
    pub fn terms_on(&self, uuid: &str) -> Terms {
        let Some(grant) = &self.grant else { return self.terms };
        let Some(here) = grant.slice(uuid).map(terms_of_slice) else { return self.terms };
        let (terms, largest) = (self.terms, terms_of_grant(grant));
        Terms {
            share: if terms.share == largest.share { here.share } else { terms.share },
            memory: if terms.memory == largest.memory { here.memory } else { terms.memory },
            ..terms
        }
    }

    /// Whether Slurm gave it all of a GPU, and nobody has since chosen to hold it back.
    pub fn has_whole(&self, uuid: &str) -> bool {
        let slice = self.grant.as_ref().and_then(|grant| grant.slice(uuid));
        self.pause.is_none()
            && slice.is_some_and(|it| it.shards.is_none() && self.terms == terms_of_slice(it))
    }

    /// Records a way in which its terms have not held. Says whether that is news.
    pub fn note_lapse(&mut self, lapse: String) -> bool {
        const MOST: usize = 8;
        let is_news = self.lapses.len() < MOST && !self.lapses.contains(&lapse);
        if is_news {
            tracing::warn!(target: "audit", job = self.id, user = self.user, lapse, "not enforced");
            self.lapses.push(lapse);
        }
        is_news
    }

    /// The terms that are set aside for it on a GPU.
    pub fn reserved_on(&self, uuid: &str) -> Terms {
        let terms = self.terms_on(uuid);
        match self.gpus.get(uuid) {
            Some(Place::Reserved) if !self.has_ceiling => terms,
            Some(Place::Reserved | Place::GuestWithShare) => Terms { memory: None, ..terms },
            Some(Place::Guest) | None => Terms::default(),
        }
    }
}
