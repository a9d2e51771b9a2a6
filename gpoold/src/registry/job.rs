//! A job, and its name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_scheduler::JobId;
use gpool_wire::size::Bytes;

use super::Refusal;
use crate::process::Process;
use crate::users::Caller;

pub const LONGEST_NAME: usize = 64;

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
}

impl Job {
    pub fn new(id: String, owner: &Caller, terms: Terms) -> Self {
        Self {
            // Far above any limit on file locks that someone might mean.
            key: JobId(fastrand::u64(1 << 48..1 << 62)),
            id,
            uid: owner.uid,
            user: owner.user.clone(),
            terms,
            granted: terms,
            pause: None,
            gpus: BTreeMap::new(),
            processes: [owner.process].into(),
        }
    }

    /// The terms that are set aside for it on a GPU.
    pub fn reserved_on(&self, uuid: &str) -> Terms {
        match self.gpus.get(uuid) {
            Some(Place::Reserved) => self.terms,
            Some(Place::GuestWithShare) => Terms { memory: None, ..self.terms },
            Some(Place::Guest) | None => Terms::default(),
        }
    }
}

/// Names are typed as arguments and shown in tables and logs, so they hold nothing that a terminal
/// or an option parser would act on.
fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || "-_.:/@+=".contains(c)
}

pub fn check_name(name: &str) -> Result<(), Refusal> {
    let fits = (1..=LONGEST_NAME).contains(&name.chars().count());
    if !fits || name.starts_with('-') || !name.chars().all(is_name_char) {
        return Err(Refusal::BadName(name.chars().take(2 * LONGEST_NAME).collect()));
    }
    Ok(())
}

/// The command's name, and the lowest number that makes it unique.
pub fn default_name(command: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let file = command.rsplit('/').next().unwrap_or_default().trim_start_matches('-');
    let tamed = file.chars().map(|c| if is_name_char(c) { c } else { '_' });
    let stem: String = tamed.take(LONGEST_NAME / 2).collect();
    let stem = if stem.is_empty() { "job" } else { &stem };
    (1u64..).map(|n| format!("{stem}-{n}")).find(|name| !is_taken(name)).expect("jobs are finite")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain_text() {
        for name in ["train", "81234_7", "ns/pod:main", "données", &"x".repeat(64)] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        for name in ["", "a b", "-x", "a\nb", "\x1b[2J", "a\u{202e}b", &"x".repeat(65)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_default_name_is_valid_and_free() {
        assert_eq!(default_name("/usr/bin/python3", |name| name == "python3-1"), "python3-2");
        assert_eq!(default_name("./my job\n", |_| false), "my_job_-1");
        assert_eq!(default_name("-", |_| false), "job-1");
        assert!(check_name(&default_name(&"é".repeat(300), |_| false)).is_ok());
    }
}
