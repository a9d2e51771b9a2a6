//! A job.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use gpool_api::asked::MARKS;
use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_scheduler::JobId;
use gpool_wire::size::Bytes;

use crate::process::Process;
use crate::users::Caller;

/// What a job has on each of its GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Terms {
    pub share: Option<Share>,
    pub cap: Option<Share>,
    pub memory: Option<Size>,
    pub priority: Priority,
}

impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [share, cap] = [self.share, self.cap].map(|part| part.map(|part| part.to_string()));
        let memory = self.memory.map(|size| match size {
            Size::Bytes(bytes) => Bytes(bytes).to_string(),
            Size::Part(part) => part.to_string(),
        });
        let [share, cap, memory] = [share, cap, memory].map(|text| text.unwrap_or("none".into()));
        write!(f, "[share {share}, cap {cap}, memory {memory}, priority {}]", self.priority)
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
}

impl Job {
    pub fn new(id: String, owner: &Caller, terms: Terms) -> Self {
        Self {
            key: JobId(fastrand::u64(MARKS)),
            id,
            uid: owner.uid,
            user: owner.user.clone(),
            terms,
            granted: terms,
            pause: None,
            gpus: BTreeMap::new(),
            processes: [owner.process].into(),
            has_ceiling: false,
            overseen: false,
        }
    }

    /// The terms that are set aside for it on a GPU.
    pub fn reserved_on(&self, uuid: &str) -> Terms {
        match self.gpus.get(uuid) {
            Some(Place::Reserved) if !self.has_ceiling => self.terms,
            Some(Place::Reserved | Place::GuestWithShare) => Terms { memory: None, ..self.terms },
            Some(Place::Guest) | None => Terms::default(),
        }
    }
}
