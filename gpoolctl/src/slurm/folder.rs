//! The grants on this node. Beside each is a note, for root alone, of how to ask Slurm about the job.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use gpool_wire::grant::{self, FOLDER, Grant};
use gpool_wire::grant_writer::{list_gpus, make_folder, replace};
use serde::{Deserialize, Serialize};

use super::controller::Controller;

const NOTE: &str = "slurm";
const CONTROLLER: &str = "controller";

#[derive(Clone)]
pub struct Entry {
    pub grant: Grant,
    pub note: Note,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Note {
    /// Slurm's own number for it, which differs from its id in an array.
    pub job: u32,
    pub controller: Controller,
    pub stderr: Option<PathBuf>,
}

/// While one of these lasts, no other hook changes the folder.
pub struct Folder {
    _lock: File,
}

impl Folder {
    pub fn lock() -> anyhow::Result<Self> {
        let lock = lock_file("lock")?;
        lock.lock()?;
        Ok(Self { _lock: lock })
    }

    pub fn get(&self, job: u32) -> Option<Entry> {
        Some(Entry {
            grant: Grant::parse(&fs::read_to_string(path(job, grant::EXTENSION)).ok()?)?,
            note: serde_json::from_slice(&fs::read(path(job, NOTE)).ok()?).ok()?,
        })
    }

    pub fn all(&self) -> Vec<Entry> {
        let grants = Grant::read_all(Path::new(FOLDER)).unwrap_or_default();
        grants.iter().filter_map(|grant| self.get(grant.slurm_ids.first()?.parse().ok()?)).collect()
    }

    /// Whether this run of the job is still the one in the folder.
    pub fn has(&self, entry: &Entry) -> bool {
        self.get(entry.note.job).is_some_and(|it| it.grant.key == entry.grant.key)
    }

    pub fn put(&self, Entry { grant, note }: &Entry) -> anyhow::Result<()> {
        replace(&path(note.job, NOTE), &serde_json::to_string(note)?, 0o600)?;
        replace(&path(note.job, grant::EXTENSION), &grant.to_string(), 0o644)
    }

    pub fn remove(&self, job: u32) {
        for kind in [grant::EXTENSION, NOTE] {
            let _ = fs::remove_file(path(job, kind));
        }
    }

    /// As the last Prolog found it.
    pub fn controller(&self) -> Option<Controller> {
        serde_json::from_slice(&fs::read(Path::new(FOLDER).join(CONTROLLER)).ok()?).ok()
    }

    pub fn put_controller(&self, controller: &Controller) -> anyhow::Result<()> {
        replace(&Path::new(FOLDER).join(CONTROLLER), &serde_json::to_string(controller)?, 0o600)
    }

    pub fn put_gpus<'a>(&self, uuids: impl Iterator<Item = &'a str>) -> anyhow::Result<()> {
        list_gpus(uuids)
    }
}

/// A file that only root can open, since whoever can open it can hold its lock.
pub fn lock_file(name: &str) -> anyhow::Result<File> {
    make_folder(FOLDER, 0o755)?;
    let opened =
        File::options().append(true).create(true).mode(0o600).open(Path::new(FOLDER).join(name));
    opened.with_context(|| format!("cannot write in {FOLDER}, as only root can"))
}

fn path(job: u32, kind: &str) -> PathBuf {
    Path::new(FOLDER).join(format!("{job}.{kind}"))
}
