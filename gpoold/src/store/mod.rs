//! Jobs on disk. Only this module knows sled.
//!
//! The store exists so that jobs keep their terms when the daemon restarts. No job outlives the
//! machine, so a change is safe once the kernel has it, and nothing here waits for an fsync.

mod record;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, panic, thread};

use anyhow::{anyhow, bail};

use self::record::Record;
use crate::process;
use crate::registry::Job;

/// The layout of keys and records that this release writes. It is kept in a file beside the
/// database, so that an older release can refuse a newer store without opening it.
const FORMAT: u32 = 1;

/// sled's lock can outlast the process that held it by a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

const JOBS: &[u8] = b"job/";

pub struct Store {
    db: sled::Db,
    boot: String,
    /// What was lost when the store was opened.
    damage: Vec<String>,
    /// Why the last write failed.
    failure: Option<String>,
}

impl Store {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let unusable = |error: io::Error| {
            anyhow!(
                "cannot keep state in {}: {error}. Choose a folder that this user can write, with \
                 --state-dir",
                dir.display()
            )
        };
        fs::create_dir_all(dir).map_err(unusable)?;
        let format_file = dir.join("format");
        match fs::read_to_string(&format_file).ok().and_then(|text| text.trim().parse().ok()) {
            Some(FORMAT) => {}
            Some(newer) => bail!(
                "the state in {} has format {newer}, and this gpoold reads format {FORMAT}. \
                 Upgrade gpoold, or choose another folder with --state-dir",
                dir.display()
            ),
            None => fs::write(&format_file, format!("{FORMAT}\n")).map_err(unusable)?,
        }

        let path = dir.join("store");
        let mut damage = Vec::new();
        let opened = open_db(&path).or_else(|fault| match fault {
            Fault::Damaged(why) => {
                let aside = set_aside(&path).map_err(Fault::Io)?;
                damage.push(format!(
                    "the store was damaged ({why}) and is set aside as {}; jobs from before have \
                     lost their names, shares and limits",
                    aside.display()
                ));
                open_db(&path)
            }
            fault => Err(fault),
        });
        let db = opened.map_err(|fault| match fault {
            Fault::Locked => anyhow!(
                "another gpoold keeps its state in {}. Stop it, or choose another folder with \
                 --state-dir",
                dir.display()
            ),
            Fault::Io(error) => unusable(error),
            Fault::Damaged(why) => unusable(io::Error::other(why)),
        })?;
        damage.iter().for_each(|warning| tracing::error!("{warning}"));
        Ok(Self { db, boot: process::boot_id(), damage, failure: None })
    }

    /// The jobs of this boot. A record that cannot be read is left where it is.
    pub fn jobs(&mut self) -> Vec<Job> {
        let mut jobs = Vec::new();
        for entry in self.db.scan_prefix(JOBS) {
            let Ok((key, value)) = entry else { break };
            match Record::decode(&value).and_then(|record| record.into_job(&self.boot)) {
                Ok(Some(job)) => jobs.push(job),
                Ok(None) => self.note(self.db.remove(key).map(drop)),
                Err(error) => {
                    let warning = format!("a stored job cannot be read, and is ignored: {error}");
                    tracing::error!("{warning}");
                    self.damage.push(warning);
                }
            }
        }
        jobs
    }

    /// Writes within half a second, or at the next [`Store::flush`].
    pub fn put(&mut self, job: &Job) {
        let record = Record::new(job, &self.boot).encode();
        self.note(self.db.insert(key(job), record).map(drop));
    }

    pub fn remove(&mut self, job: &Job) {
        self.note(self.db.remove(key(job)).map(drop));
    }

    pub fn flush(&mut self) {
        self.note(self.db.flush().map(drop));
    }

    pub fn warnings(&self) -> Vec<String> {
        self.damage.iter().chain(&self.failure).cloned().collect()
    }

    /// A failed write must not stop scheduling, so it becomes a warning. The warning stays: a later
    /// write that works does not bring back the one that was lost.
    fn note(&mut self, written: sled::Result<()>) {
        if let (Err(error), None) = (written, &self.failure) {
            let warning = format!(
                "the store cannot be written ({error}); changes take effect but will not survive \
                 a restart of gpoold"
            );
            tracing::error!("{warning}");
            self.failure = Some(warning);
        }
    }
}

fn key(job: &Job) -> Vec<u8> {
    [JOBS, &job.key.0.to_be_bytes()].concat()
}

enum Fault {
    Locked,
    Io(io::Error),
    Damaged(String),
}

fn open_db(path: &Path) -> Result<sled::Db, Fault> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        // sled can panic on a damaged store, when it opens it or when it first reads a page.
        let opened = panic::catch_unwind(|| {
            let db = sled::Config::new().path(path).cache_capacity(4 << 20).open()?;
            db.iter().try_for_each(|entry| entry.map(drop))?;
            Ok(db)
        });
        match opened.map_err(|_| Fault::Damaged("sled panicked".into()))? {
            Ok(db) => return Ok(db),
            Err(sled::Error::Io(error)) if error.to_string().contains("could not acquire lock") => {
                if Instant::now() > deadline {
                    return Err(Fault::Locked);
                }
                thread::sleep(Duration::from_millis(20));
            }
            Err(sled::Error::Io(error)) if error.raw_os_error().is_some() => {
                return Err(Fault::Io(error));
            }
            Err(error) => return Err(Fault::Damaged(error.to_string())),
        }
    }
}

fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let aside = path.with_extension(format!("damaged-{}", now.as_millis()));
    fs::rename(path, &aside)?;
    Ok(aside)
}

#[cfg(test)]
mod tests {
    use super::record::tests::released_job;
    use super::*;

    #[test]
    fn jobs_are_kept_until_they_are_removed() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = Store::open(dir.path()).unwrap();
        store.put(&released_job());
        drop(store);

        let mut store = Store::open(dir.path()).unwrap();
        assert_eq!(store.jobs(), [released_job()]);
        store.remove(&released_job());
        assert_eq!(store.jobs(), []);
        assert_eq!(store.warnings(), [""; 0]);
    }

    #[test]
    fn a_damaged_store_is_set_aside() {
        let dir = tempfile::tempdir().unwrap();
        drop(Store::open(dir.path()).unwrap());
        fs::write(dir.path().join("store/conf"), "not what sled wrote").unwrap();

        let store = Store::open(dir.path()).unwrap();
        assert!(store.warnings()[0].contains("set aside"));
        let mut entries = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().path());
        let aside = entries.find(|path| path.to_str().unwrap().contains("damaged")).unwrap();
        assert_eq!(fs::read(aside.join("conf")).unwrap(), b"not what sled wrote");
    }

    #[test]
    fn an_unreadable_record_is_reported_and_kept() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = Store::open(dir.path()).unwrap();
        store.db.insert(b"job/x", &b"{\"version\":\"9\"}"[..]).unwrap();
        store.put(&released_job());
        assert_eq!(store.jobs(), [released_job()]);
        assert!(store.warnings()[0].contains("cannot be read"));
        assert!(store.db.contains_key(b"job/x").unwrap());
    }

    #[test]
    fn a_newer_store_is_refused_untouched() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("format"), "2\n").unwrap();
        let refusal = Store::open(dir.path()).err().unwrap().to_string();
        assert!(refusal.contains("has format 2") && refusal.contains("Upgrade"), "{refusal}");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}
