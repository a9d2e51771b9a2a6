//! What outlives the daemon: jobs, the queue, GPUs that are closed, and what jobs have used.
//!
//! All records are kept in memory, and a thread of the store's own copies changes to the `disk`. So
//! nothing waits for the disk but the answer to a change, and changes that come together share an fsync.

mod disk;
mod export;
mod history;
mod queue;
mod record;
mod run;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gpool_scheduler::JobId;
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use tokio::sync::watch;

use self::disk::{Disk, Records};
pub use self::export::Export;
pub use self::history::{Past, Stretch};
use self::record::{GpuRecord, Record};
use self::run::RunRecord;
pub use self::run::{GpuUse, Run};
use crate::process;
use crate::registry::{Closure, Job};

const JOBS: &[u8] = b"job/";
const GPUS: &[u8] = b"gpu/";
/// Then a number of eight bytes that counts up, and the job's id.
const RUNS: &[u8] = b"run/";
/// The oldest make way.
const MOST_RUNS: usize = 5000;

/// How often a disk that cannot be written is tried again.
const RETRY: Duration = Duration::from_secs(2);
/// How long an answer waits for the disk.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Store {
    shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
    boot: String,
    /// The records that could not be read.
    unreadable: Vec<String>,
}

/// A way to wait for the disk without holding the store.
#[derive(Clone)]
pub struct Receipts(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// The last version that the writer is done with.
    written: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    records: Records,
    unwritten: BTreeSet<Vec<u8>>,
    /// Counts changes.
    version: u64,
    /// What has been set aside.
    damage: Vec<String>,
    /// Why the disk is behind, while it is.
    failure: Option<String>,
    closing: bool,
}

impl Store {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let (disk, records) = Disk::open(dir)?;
        let mut state = State { records, ..State::default() };
        state.note(&disk);
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            changed: Condvar::new(),
            written: watch::Sender::new(0),
        });
        let writing = shared.clone();
        let writer =
            thread::Builder::new().name("store".into()).spawn(move || writing.write(disk))?;
        Ok(Self { shared, writer: Some(writer), boot: process::boot_id(), unreadable: Vec::new() })
    }

    /// The jobs of this boot. Of the rest, only what they used is kept.
    pub fn jobs(&mut self) -> Vec<Job> {
        let (boot, mut stretches) = (self.boot.clone(), Vec::new());
        let jobs = self.read_live(JOBS, |value| {
            let record = Record::decode(value)?;
            let own = record.stretches();
            let job = record.into_job(&boot)?;
            stretches.extend(own.into_iter().filter(|_| job.is_none()));
            Ok(job)
        });
        stretches.into_iter().for_each(|stretch| self.add_to_history(stretch));
        jobs
    }

    /// By UUID.
    pub fn closures(&mut self) -> BTreeMap<String, Closure> {
        let read = self.read(GPUS, |value| Ok(serde_json::from_slice::<GpuRecord>(value)?.into()));
        read.into_iter().map(|(uuid, it)| (String::from_utf8_lossy(&uuid).into(), it)).collect()
    }

    pub fn put(&mut self, job: &Job) {
        self.set(key(JOBS, job.key), Some(Record::new(job, &self.boot)));
    }

    /// What the job has used goes into the history.
    pub fn remove(&mut self, job: &Job) {
        job.stretches.values().for_each(|stretch| self.add_to_history(stretch.clone()));
        self.set(key(JOBS, job.key), None::<()>);
    }

    pub fn put_closure(&mut self, uuid: &str, closure: Option<&Closure>) {
        self.set([GPUS, uuid.as_bytes()].concat(), closure.map(GpuRecord::from));
    }

    pub fn put_run(&mut self, run: Run) {
        let state = self.shared.state.lock();
        let names = || under(&state.records, RUNS).map(|(name, _)| name);
        let last = names().next_back().and_then(|name| name.first_chunk().copied());
        let number = last.map_or(0, |number| u64::from_be_bytes(number).saturating_add(1));
        let oldest =
            names().next().filter(|_| names().count() >= MOST_RUNS).map(|it| [RUNS, it].concat());
        drop(state);
        oldest.into_iter().for_each(|key| self.set(key, None::<()>));
        self.set(
            [RUNS, &number.to_be_bytes(), run.id.as_bytes()].concat(),
            Some(RunRecord::V1(run)),
        );
    }

    /// The ended runs of a job, oldest first.
    pub fn runs(&self, id: &str) -> Vec<Run> {
        let state = self.shared.state.lock();
        let own =
            under(&state.records, RUNS).filter(|(name, _)| name.get(8..) == Some(id.as_bytes()));
        own.filter_map(|(_, value)| serde_json::from_slice(value).ok())
            .map(|RunRecord::V1(run)| run)
            .collect()
    }

    pub fn export(&self) -> Export {
        Export(self.shared.state.lock().records.clone())
    }

    pub fn warnings(&self) -> Vec<String> {
        let state = self.shared.state.lock();
        state.damage.iter().chain(&self.unreadable).chain(&state.failure).cloned().collect()
    }

    pub fn receipts(&self) -> Receipts {
        Receipts(self.shared.clone())
    }

    /// The records that `decode` makes nothing of are deleted.
    fn read_live<T>(
        &mut self,
        prefix: &[u8],
        decode: impl FnMut(&[u8]) -> anyhow::Result<Option<T>>,
    ) -> Vec<T> {
        let (live, ended): (Vec<_>, Vec<_>) =
            self.read(prefix, decode).into_iter().partition(|(_, it)| it.is_some());
        ended.into_iter().for_each(|(name, _)| self.set([prefix, &name].concat(), None::<()>));
        live.into_iter().filter_map(|(_, item)| item).collect()
    }

    /// A record that cannot be read is reported, and left where it is.
    fn read<T>(
        &mut self,
        prefix: &[u8],
        mut decode: impl FnMut(&[u8]) -> anyhow::Result<T>,
    ) -> Vec<(Vec<u8>, T)> {
        let mut read = Vec::new();
        for (name, value) in under(&self.shared.state.lock().records, prefix) {
            match decode(value) {
                Ok(item) => read.push((name.to_vec(), item)),
                Err(error) => {
                    let warning =
                        format!("a stored record cannot be read, and is ignored: {error}");
                    tracing::error!(warning);
                    self.unreadable.push(warning);
                }
            }
        }
        read
    }

    fn set(&mut self, key: Vec<u8>, record: Option<impl Serialize>) {
        let value = record.map(|it| serde_json::to_vec(&it).expect("keys are strings"));
        let mut state = self.shared.state.lock();
        if state.records.get(&key) == value.as_ref() {
            return;
        }
        match value {
            Some(value) => state.records.insert(key.clone(), value),
            None => state.records.remove(&key),
        };
        state.unwritten.insert(key);
        state.version += 1;
        self.shared.changed.notify_one();
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.shared.state.lock().closing = true;
        self.shared.changed.notify_one();
        let _ = self.writer.take().map(JoinHandle::join);
    }
}

impl Receipts {
    /// Waits until every change so far is on disk, or says why it is not.
    pub async fn on_disk(&self) -> Result<(), String> {
        let (version, mut written) = (self.0.state.lock().version, self.0.written.subscribe());
        let waited = tokio::time::timeout(PATIENCE, written.wait_for(|at| *at >= version));
        if waited.await.is_err() {
            return Err(format!("the disk has not taken this change in {PATIENCE:?}"));
        }
        self.0.state.lock().failure.clone().map_or(Ok(()), Err)
    }
}

impl Shared {
    fn write(&self, mut disk: Disk) {
        let mut state = self.state.lock();
        loop {
            while state.unwritten.is_empty() && !state.closing {
                if state.failure.is_none() {
                    self.changed.wait(&mut state);
                } else if self.changed.wait_for(&mut state, RETRY).timed_out() {
                    break;
                }
            }
            let (version, closing) = (state.version, state.closing);
            let keys = std::mem::take(&mut state.unwritten);
            let changes: Vec<_> =
                keys.into_iter().map(|key| (state.records.get(&key).cloned(), key)).collect();
            drop(state);
            disk.write(changes, || self.state.lock().records.clone());
            state = self.state.lock();
            state.note(&disk);
            self.written.send_replace(version);
            if closing {
                return;
            }
        }
    }
}

impl State {
    fn note(&mut self, disk: &Disk) {
        let failure = disk.failure().map(|error| {
            format!(
                "the store cannot be written ({error}). Until it can, changes take effect but will \
                 not survive a restart of gpoold"
            )
        });
        match (&self.failure, &failure) {
            (None, Some(failure)) => tracing::error!("{failure}"),
            (Some(_), None) => tracing::info!("the store can be written again, and is up to date"),
            _ => {}
        }
        disk.damage[self.damage.len()..].iter().for_each(|warning| tracing::error!("{warning}"));
        (self.damage, self.failure) = (disk.damage.clone(), failure);
    }
}

fn key(prefix: &[u8], job: JobId) -> Vec<u8> {
    [prefix, &job.0.to_be_bytes()].concat()
}

/// The records of one kind, each by the rest of its key.
fn under<'a>(
    records: &'a Records,
    prefix: &[u8],
) -> impl DoubleEndedIterator<Item = (&'a [u8], &'a Vec<u8>)> + use<'a> {
    let (length, mut next) = (prefix.len(), prefix.to_vec());
    next[length - 1] += 1;
    records.range(prefix.to_vec()..next).map(move |(key, value)| (&key[length..], value))
}
