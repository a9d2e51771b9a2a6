//! The store's files. Only this module knows sled.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{panic, thread};

use anyhow::{anyhow, bail};

/// The layout of keys and records that this release writes. It is kept in a file beside the
/// database, so that an older release can refuse a newer store without opening it.
pub const FORMAT: u32 = 1;

/// sled gives space back slowly, so a database that outgrows this is written afresh.
pub const MOST_BYTES: u64 = 32 << 20;

/// sled's lock can outlast the process that held it by a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// The key, and the file, that count writes. sled takes a damaged log for one that was cut short, and
/// opens without a word on what is left. A database that is behind the file has lost something.
const WRITES: &str = "writes";

pub type Records = BTreeMap<Vec<u8>, Vec<u8>>;

pub struct Disk {
    dir: PathBuf,
    db: Result<sled::Db, Fault>,
    /// Whether the database holds records that have never been read.
    unread: bool,
    /// The size at which to write it afresh.
    bound: u64,
    writes: u64,
    /// What has been set aside, and why.
    pub damage: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("another gpoold has it")]
    Locked,
    #[error("the disk is full")]
    Full,
    #[error("{0}")]
    Io(io::Error),
    #[error("{0}")]
    Damaged(String),
}

impl Disk {
    /// A damaged store or a full disk is no error: scheduling must go on.
    pub fn open(dir: &Path) -> anyhow::Result<(Self, Records)> {
        let stated = fs::read_to_string(dir.join("format")).unwrap_or_default();
        if let Some(newer) = stated.trim().parse::<u64>().ok().filter(|it| *it > FORMAT.into()) {
            bail!(
                "the state in {} has format {newer}, and this gpoold reads format {FORMAT}. \
                 Upgrade gpoold, or choose another folder with --state-dir",
                dir.display()
            );
        }
        let mut disk = Self {
            dir: dir.into(),
            db: Err(Fault::Full),
            unread: false,
            bound: MOST_BYTES,
            writes: 0,
            damage: Vec::new(),
        };
        let opened = disk.recover();
        match opened {
            Ok((db, records)) => Ok((Self { db: Ok(db), ..disk }, records)),
            Err(Fault::Full) => Ok((Self { unread: disk.path().exists(), ..disk }, Records::new())),
            Err(Fault::Locked) => Err(anyhow!(
                "another gpoold keeps its state in {}. Stop it, or choose another folder with \
                 --state-dir",
                dir.display()
            )),
            Err(fault) => Err(anyhow!(
                "cannot keep state in {}: {fault}. Choose a folder that this user can write, with \
                 --state-dir",
                dir.display()
            )),
        }
    }

    pub fn failure(&self) -> Option<String> {
        self.db.as_ref().err().map(Fault::to_string)
    }

    /// Writes each value, or removes its key, and waits for the disk. After a failure, `all` is written.
    pub fn write(
        &mut self,
        changes: Vec<(Option<Vec<u8>>, Vec<u8>)>,
        all: impl FnOnce() -> Records,
    ) {
        self.writes += 1;
        let written = self.db.as_ref().ok().map(|db| apply(db, &self.path(), changes, self.writes));
        if !matches!(written, Some(Ok(size)) if size <= self.bound) {
            self.db = self.rewrite(all());
        }
        if self.db.is_ok() {
            self.count_writes();
        }
    }

    fn path(&self) -> PathBuf {
        self.dir.join("store")
    }

    /// The file may lag, so it needs no fsync. It is overwritten in place, which works on a full disk.
    fn count_writes(&self) {
        let file =
            File::options().write(true).create(true).truncate(false).open(self.dir.join(WRITES));
        let _ =
            file.and_then(|mut file| file.write_all(format!("{:020}\n", self.writes).as_bytes()));
    }

    /// Opens what an earlier daemon left, or sets it aside and starts afresh.
    fn recover(&mut self) -> Result<(sled::Db, Records), Fault> {
        let number = |text: &[u8]| str::from_utf8(text).ok()?.trim().parse::<u64>().ok();
        let existed = self.path().exists();
        let counted = fs::read(self.dir.join(WRITES)).ok().filter(|_| existed);
        // Opening changes the files, and what is set aside should be what was found.
        let found = self.path().with_extension("found");
        let is_copied = existed && copy_files(&self.path(), &found).is_ok();

        let mut opened = self.load().and_then(|(db, mut records)| {
            self.writes = records.remove(WRITES.as_bytes()).and_then(|it| number(&it)).unwrap_or(0);
            match counted.and_then(|it| number(&it)) > Some(self.writes) {
                true => Err(Fault::Damaged("it has lost its last changes".into())),
                false => Ok((db, records)),
            }
        });
        if let Err(Fault::Damaged(why)) = &opened {
            let aside = self.set_aside(&format!("was damaged ({why})"))?;
            for file in fs::read_dir(&found).into_iter().flatten().flatten().filter(|_| is_copied) {
                fs::rename(file.path(), aside.join(file.file_name()))?;
            }
            self.writes = 0;
            opened = self.load();
        }
        if opened.is_ok() {
            self.count_writes();
        }
        let _ = fs::remove_dir_all(found);
        opened
    }

    fn load(&self) -> Result<(sled::Db, Records), Fault> {
        fs::create_dir_all(&self.dir)?;
        let (format, stated) = (self.dir.join("format"), format!("{FORMAT}\n"));
        if fs::read(&format).ok().as_deref() != Some(stated.as_bytes()) {
            fs::write(&format, stated)?;
        }
        // A rewrite was cut short between its two renames, when the new database was already whole.
        let [new, old] = ["new", "old"].map(|age| self.path().with_extension(age));
        if !self.path().exists() && new.exists() && old.exists() {
            fs::rename(new, self.path())?;
        }
        let opened = open_db(&self.path())?;
        File::open(&self.dir)?.sync_all()?;
        Ok(opened)
    }

    /// The old database stays in place until the new one is whole.
    fn rewrite(&mut self, records: Records) -> Result<sled::Db, Fault> {
        self.db = Err(Fault::Full);
        let [new, old] = ["new", "old"].map(|age| self.path().with_extension(age));
        for leftover in [&new, &old] {
            let _ = fs::remove_dir_all(leftover);
        }
        let changes = records.into_iter().map(|(key, value)| (Some(value), key)).collect();
        let size = open_db(&new).and_then(|(db, _)| apply(&db, &new, changes, self.writes));
        self.bound = MOST_BYTES.max(2 * size.inspect_err(|_| drop(fs::remove_dir_all(&new)))?);

        if self.unread {
            self.set_aside("could not be read on a full disk")?;
            self.unread = false;
        } else if self.path().exists() {
            fs::rename(self.path(), &old)?;
        }
        fs::rename(&new, self.path())?;
        let (db, _) = self.load()?;
        let _ = fs::remove_dir_all(old);
        Ok(db)
    }

    fn set_aside(&mut self, why: &str) -> io::Result<PathBuf> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let aside = self.path().with_extension(format!("damaged-{}", now.as_millis()));
        fs::rename(self.path(), &aside)?;
        self.damage.push(format!(
            "the store {why}, and is set aside as {}. Jobs from before are back on the terms that \
             they started with, drained or faulty GPUs are open again, and the history starts afresh",
            aside.display()
        ));
        Ok(aside)
    }
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    let _ = fs::remove_dir_all(to);
    fs::create_dir(to)?;
    let mut files = fs::read_dir(from)?.flatten().filter(|file| file.path().is_file());
    let copied =
        files.try_for_each(|file| fs::copy(file.path(), to.join(file.file_name())).map(drop));
    copied.inspect_err(|_| drop(fs::remove_dir_all(to)))
}

/// Gives the database's size afterwards.
fn apply(
    db: &sled::Db,
    path: &Path,
    changes: Vec<(Option<Vec<u8>>, Vec<u8>)>,
    writes: u64,
) -> Result<u64, Fault> {
    guarded(|| {
        for (value, key) in changes {
            match value {
                Some(value) => db.insert(key, value)?,
                None => db.remove(key)?,
            };
        }
        db.insert(WRITES, writes.to_string().as_bytes())?;
        db.flush()?;
        // sled's flush is sync_file_range, which leaves the file's length and the drive's cache alone.
        File::open(path.join("db"))?.sync_data()?;
        db.size_on_disk()
    })
}

fn open_db(path: &Path) -> Result<(sled::Db, Records), Fault> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        let opened = guarded(|| {
            let db = sled::Config::new().path(path).cache_capacity(4 << 20).open()?;
            let entries = db.iter().map(|entry| entry.map(|(k, v)| (k.to_vec(), v.to_vec())));
            Ok((db.clone(), entries.collect::<Result<_, _>>()?))
        });
        match opened {
            Err(Fault::Locked) if Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(20))
            }
            opened => return opened,
        }
    }
}

/// sled can panic on a damaged store, and turns some of the system's errors into text.
fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T, Fault> {
    let done = panic::catch_unwind(panic::AssertUnwindSafe(work));
    done.map_err(|_| Fault::Damaged("sled panicked".into()))?.map_err(|error| {
        let says = |words: &str| error.to_string().contains(words);
        match () {
            () if says("could not acquire lock") => Fault::Locked,
            () if says("No space left") || says("quota exceeded") => Fault::Full,
            () => match error {
                sled::Error::Io(error) if error.raw_os_error().is_some() => error.into(),
                error => Fault::Damaged(error.to_string()),
            },
        }
    })
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io(error),
        }
    }
}
