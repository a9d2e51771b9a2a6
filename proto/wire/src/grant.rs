//! What a cluster's scheduler has given to jobs on this node. Root's hooks keep it in files, so it
//! outlives the daemon, and a job lasts exactly as long as its file.
//!
//! A file is text with one fact a line. A reader skips lines that it does not know.

use std::path::Path;
use std::{fmt, fs, io};

/// Only root can write here, and everyone can read.
pub const FOLDER: &str = "/run/gpool-grants";
pub const EXTENSION: &str = "grant";
/// The file that lists, by UUID, the GPUs that the scheduler hands out.
pub const GPUS: &str = "gpus";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// New for each run, so that a job that is requeued starts afresh.
    pub key: u64,
    pub id: String,
    pub uid: u32,
    pub user: String,
    pub group: Option<String>,
    pub priority: Option<String>,
    /// In seconds since 1970.
    pub started: u64,
    /// Each name that [`crate::slurm::job_of`] may give for the job's processes.
    pub slurm_ids: Vec<String>,
    /// For a container, the name of its file in [`crate::container::GRANTS`].
    pub mount: Option<String>,
    pub slices: Vec<Slice>,
    /// Why its slices are not known.
    pub problem: Option<String>,
    /// How to get more memory, for the job to be told when it is refused some.
    pub advice: Option<String>,
}

/// A job's part of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    pub uuid: String,
    /// `None` for the whole GPU.
    pub shards: Option<u64>,
    /// How many shards the GPU has. It may have none.
    pub of: u64,
    /// The limit to keep while no daemon answers.
    pub memory: Option<u64>,
}

impl Grant {
    /// An error leaves it unknown which jobs there are.
    pub fn read_all(folder: &Path) -> io::Result<Vec<Self>> {
        let mut grants = Vec::new();
        for entry in unless_gone(fs::read_dir(folder))?.into_iter().flatten() {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == EXTENSION) {
                let text = unless_gone(fs::read(path))?.unwrap_or_default();
                grants.extend(Self::parse(&String::from_utf8_lossy(&text)));
            }
        }
        Ok(grants)
    }

    /// The grant of the job that this process is in.
    pub fn own() -> Option<Self> {
        if let Some(text) = crate::notice::read_small(Path::new(crate::container::GRANT)) {
            return Self::parse(&text);
        }
        let grants = Self::read_all(Path::new(FOLDER)).ok().filter(|all| !all.is_empty())?;
        let job = crate::slurm::job_of("self")?;
        grants.into_iter().find(|grant| grant.slurm_ids.contains(&job))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut grant = Self::default();
        for (fact, rest) in text.lines().filter_map(|line| line.split_once(' ')) {
            match (fact, &rest.split(' ').collect::<Vec<_>>()[..]) {
                ("key", _) => grant.key = rest.parse().ok()?,
                ("id", _) => grant.id = rest.into(),
                ("uid", _) => grant.uid = rest.parse().ok()?,
                ("user", _) => grant.user = rest.into(),
                ("group", _) => grant.group = Some(rest.into()),
                ("priority", _) => grant.priority = Some(rest.into()),
                ("started", _) => grant.started = rest.parse().ok()?,
                ("slurm", _) => grant.slurm_ids.push(rest.into()),
                ("mount", _) => grant.mount = Some(rest.into()),
                ("problem", _) => grant.problem = Some(rest.into()),
                ("advice", _) => grant.advice = Some(rest.into()),
                ("gpu", [uuid, shards, of, memory, ..]) => grant.slices.push(Slice {
                    uuid: (*uuid).into(),
                    shards: shards.parse().ok(),
                    of: of.parse().ok()?,
                    memory: memory.parse().ok(),
                }),
                _ => {}
            }
        }
        (grant.key != 0 && !grant.id.is_empty()).then_some(grant)
    }

    pub fn slice(&self, uuid: &str) -> Option<&Slice> {
        self.slices.iter().find(|slice| slice.uuid == uuid)
    }

    pub fn is_whole(&self) -> bool {
        !self.slices.is_empty() && self.slices.iter().all(|slice| slice.shards.is_none())
    }

    /// On a GPU that it was not given, a job is held to its largest limit.
    pub fn limit(&self, uuid: &str) -> Option<u64> {
        let largest = || self.slices.iter().filter_map(|slice| slice.memory).max();
        self.slice(uuid).map_or_else(largest, |slice| slice.memory)
    }
}

impl Slice {
    pub fn fraction(&self) -> f64 {
        self.shards.map_or(1.0, |shards| (shards as f64 / self.of.max(1) as f64).min(1.0))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "key {}\nuid {}\nstarted {}", self.key, self.uid, self.started)?;
        let texts = [
            ("id", Some(&self.id)),
            ("user", Some(&self.user)),
            ("group", self.group.as_ref()),
            ("priority", self.priority.as_ref()),
            ("problem", self.problem.as_ref()),
            ("mount", self.mount.as_ref()),
            ("advice", self.advice.as_ref()),
        ];
        for (fact, text) in
            texts.into_iter().chain(self.slurm_ids.iter().map(|id| ("slurm", Some(id))))
        {
            if let Some(text) = text {
                writeln!(f, "{fact} {}", text.replace(char::is_control, "\u{fffd}"))?;
            }
        }
        let number = |number: Option<u64>, or: &str| number.map_or(or.into(), |it| it.to_string());
        self.slices.iter().try_for_each(|Slice { uuid, shards, of, memory }| {
            writeln!(f, "gpu {uuid} {} {of} {}", number(*shards, "whole"), number(*memory, "none"))
        })
    }
}

/// The GPUs that the scheduler hands out, which is known from its first job since boot.
pub fn scheduled_gpus(folder: &Path) -> Vec<String> {
    let list = crate::notice::read_small(&folder.join(GPUS)).unwrap_or_default();
    list.lines().map(String::from).collect()
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASED: &str = "key 7\nuid 1000\nstarted 9\nid 5_1\nuser u\ngroup a b\npriority background\n\
                            problem p\nmount m\nadvice Ask.\nslurm 6\nslurm sEKNKTV3WPV500\n\
                            gpu GPU-a 25 100 4096\ngpu GPU-b whole 0 none\n";

    #[test]
    fn the_released_grant_keeps_its_text() {
        let grant = Grant::parse(&format!("from a later release\n{RELEASED}")).unwrap();
        assert_eq!(grant.to_string(), RELEASED);
        assert_eq!((&*grant.id, grant.group.as_deref()), ("5_1", Some("a b")));
        assert_eq!(grant.slices.iter().map(Slice::fraction).collect::<Vec<_>>(), [0.25, 1.0]);
        assert_eq!(
            ["GPU-a", "GPU-b", "GPU-c"].map(|it| grant.limit(it)),
            [Some(4096), None, Some(4096)]
        );
    }

    #[test]
    fn an_accounts_name_cannot_add_a_line() {
        let group = Some("a\ngpu GPU-a whole 0 none".into());
        let grant = Grant { key: 1, id: "1".into(), group, ..Grant::default() };
        assert_eq!(Grant::parse(&grant.to_string()).unwrap().slices, []);
    }
}
