//! What every job has used, in stretches of up to an hour. sled is slow and wasteful with many small
//! records, so they are kept in chunks.

use serde::{Deserialize, Serialize, Serializer};

use super::{Store, under};
use crate::nvml::Card;
use crate::registry::Job;

/// Then two numbers of eight bytes: how many stretches came before the chunk, and when its first ended.
pub(super) const HISTORY: &[u8] = b"history/";
const CHUNK: usize = 64;
/// No stretch in a chunk ends this many milliseconds after its first.
const DAY: u64 = 86_400_000;

/// One job on one GPU. It is stored as an array, in this order.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Stretch {
    pub job: u64,
    pub id: String,
    pub user: String,
    pub group: Option<String>,
    pub gpu: u32,
    pub uuid: String,
    /// In milliseconds since 1970.
    pub start: u64,
    pub end: u64,
    /// In nanoseconds.
    pub used: u64,
    pub wanted: u64,
    pub reserved: u64,
    /// The most bytes that the job had held by its end.
    pub peak: u64,
    /// In milliseconds. Only a job's first stretch has it.
    pub queued: u64,
}

impl Stretch {
    /// An empty one.
    pub fn of(job: &Job, card: &Card, now: u64) -> Self {
        Self {
            job: job.key.0,
            id: job.id.clone(),
            user: job.user.clone(),
            group: job.group.clone(),
            gpu: card.index,
            uuid: card.uuid.clone(),
            start: now,
            end: now,
            ..Self::default()
        }
    }
}

impl Serialize for Stretch {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self {
            job,
            id,
            user,
            group,
            gpu,
            uuid,
            start,
            end,
            used,
            wanted,
            reserved,
            peak,
            queued,
        } = self;
        (job, id, user, group, gpu, uuid, start, end, used, wanted, reserved, peak, queued)
            .serialize(to)
    }
}

/// Not an enum with a tag, which serde would read twice.
#[derive(Serialize, Deserialize)]
struct Chunk {
    version: Version,
    stretches: Vec<Stretch>,
}

#[derive(Serialize, Deserialize)]
enum Version {
    #[serde(rename = "1")]
    V1,
}

/// Chunks that have yet to be read, so that reading them holds no lock.
pub struct Past(Vec<Vec<u8>>);

impl Past {
    /// Gives how many chunks could not be read.
    pub fn read(self, mut each: impl FnMut(Stretch)) -> usize {
        let chunks = self.0.into_iter().map(|bytes| serde_json::from_slice::<Chunk>(&bytes));
        chunks
            .map(|chunk| chunk.map(|it| it.stretches.into_iter().for_each(&mut each)))
            .filter(Result::is_err)
            .count()
    }
}

impl Store {
    pub fn add_to_history(&mut self, stretch: Stretch) {
        let state = self.shared.state.lock();
        let last = under(&state.records, HISTORY).next_back().and_then(|(name, bytes)| {
            Some((numbers(name)?, serde_json::from_slice::<Chunk>(bytes).ok()))
        });
        drop(state);
        let (name, mut stretches) = match last {
            Some(([before, first], Some(Chunk { stretches, .. })))
                if stretches.len() < CHUNK && stretch.end < first.saturating_add(DAY) =>
            {
                ([before, first], stretches)
            }
            Some(([before, _], chunk)) => {
                let count = chunk.map_or(CHUNK, |chunk| chunk.stretches.len().max(1));
                ([before.saturating_add(count as u64), stretch.end], Vec::new())
            }
            None => ([0, stretch.end], Vec::new()),
        };
        stretches.push(stretch);
        self.set(key(name), Some(Chunk { version: Version::V1, stretches }));
    }

    /// Deletes whole chunks, so it keeps up to two more of them than `most` records would fill.
    pub fn prune_history(&mut self, oldest: u64, most: u64) {
        let state = self.shared.state.lock();
        let names: Vec<_> =
            under(&state.records, HISTORY).filter_map(|(it, _)| numbers(it)).collect();
        drop(state);
        let newest = names.last().map_or(0, |[before, _]| *before);
        for (at, name) in names.iter().enumerate() {
            let is_surplus = names.get(at + 1).is_some_and(|[before, _]| newest - before >= most);
            if is_surplus || name[1].saturating_add(DAY) < oldest {
                self.set(key(*name), None::<()>);
            }
        }
    }

    /// The chunks that may hold something from `since` on.
    pub fn past(&self, since: u64) -> Past {
        let state = self.shared.state.lock();
        let reaches =
            |name| numbers(name).is_none_or(|[_, first]| first.saturating_add(DAY) >= since);
        let chunks = under(&state.records, HISTORY).filter(|(name, _)| reaches(name));
        Past(chunks.map(|(_, bytes)| bytes.clone()).collect())
    }
}

fn key(numbers: [u64; 2]) -> Vec<u8> {
    [HISTORY, numbers.map(u64::to_be_bytes).as_flattened()].concat()
}

fn numbers(name: &[u8]) -> Option<[u64; 2]> {
    let ([before, first], []) = name.as_chunks() else { return None };
    Some([*before, *first].map(u64::from_be_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(store: &Store, since: u64) -> Vec<u64> {
        let mut ends = Vec::new();
        assert_eq!(store.past(since).read(|stretch| ends.push(stretch.end)), 0);
        ends
    }

    #[test]
    fn the_released_chunk_keeps_its_text() {
        let released =
            r#"{"version":"1","stretches":[[1,"id","user",null,2,"GPU-a",3,4,5,6,7,8,9]]}"#;
        let chunk: Chunk = serde_json::from_str(released).unwrap();
        let Stretch { job, gpu, start, end, used, wanted, reserved, peak, queued, .. } =
            chunk.stretches[0];
        assert_eq!(
            [job, gpu.into(), start, end, used, wanted, reserved, peak, queued],
            [1, 2, 3, 4, 5, 6, 7, 8, 9]
        );
        assert_eq!(serde_json::to_string(&chunk).unwrap(), released);
    }

    #[test]
    fn the_history_outlives_the_daemon_within_its_bounds() {
        let dir = tempfile::tempdir().unwrap();
        let all: Vec<_> = (0..500).chain([2 * DAY, 4 * DAY]).collect();
        for part in all.chunks(100) {
            let mut store = Store::open(dir.path()).unwrap();
            part.iter()
                .for_each(|&end| store.add_to_history(Stretch { end, ..Stretch::default() }));
        }
        let mut store = Store::open(dir.path()).unwrap();
        assert_eq!((ends(&store, 0), ends(&store, 4 * DAY)), (all.clone(), vec![4 * DAY]));
        store.prune_history(0, 100);
        assert_eq!(ends(&store, 0), all[384..]);
        store.prune_history(2 * DAY, 100);
        assert_eq!(ends(&store, 0), [2 * DAY, 4 * DAY]);
    }
}
