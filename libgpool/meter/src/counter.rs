//! The usual launch of a job whose gate is open: a look-up and an addition, with no lock.
//!
//! Two threads that launch on one stream at the same moment may lose one of their additions. That costs
//! a batch one launch of its estimate, which is cheaper than a locked instruction on every launch.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpool_wire::sys::Nanos;

use crate::Kind;

const ENTRIES: usize = 4096;

/// A copy of the settled estimates. Each entry is half of a kind's hash, and its time.
pub struct Table([AtomicU64; ENTRIES]);

impl Default for Table {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; ENTRIES])
    }
}

impl Table {
    #[inline]
    fn entry(&self, kind: Kind) -> Option<&AtomicU64> {
        self.0.get(kind.0 as usize % ENTRIES)
    }

    #[inline]
    fn get(&self, kind: Kind) -> Option<Nanos> {
        let entry = self.entry(kind)?.load(Relaxed);
        (entry >> 32 == kind.0 >> 32).then_some(u64::from(entry as u32))
    }

    /// With no time, the kind's launches go to the meter.
    pub(crate) fn set(&self, kind: Kind, time: Option<Nanos>) {
        let time = time.and_then(|time| u32::try_from(time).ok());
        let value = time.map_or(0, |time| kind.0 >> 32 << 32 | u64::from(time));
        self.entry(kind).into_iter().for_each(|entry| entry.store(value, Relaxed));
    }
}

/// The expected time of a stream's open batch.
#[derive(Debug, Default)]
pub struct Counter {
    total: AtomicU64,
    launches: AtomicU64,
    /// Zero while no batch is open.
    limit: AtomicU64,
}

impl Counter {
    /// Counts a launch, or else says that it must go to [`Meter::admit`](crate::Meter::admit).
    #[inline]
    pub fn try_add(&self, table: &Table, kind: Kind) -> bool {
        let Some(time) = table.get(kind) else { return false };
        let total = self.total.load(Relaxed) + time;
        let fits = total < self.limit.load(Relaxed);
        if fits {
            self.total.store(total, Relaxed);
            self.launches.store(self.launches.load(Relaxed) + 1, Relaxed);
        }
        fits
    }

    pub(crate) fn total(&self) -> Nanos {
        self.total.load(Relaxed)
    }

    pub(crate) fn launches(&self) -> u64 {
        self.launches.load(Relaxed)
    }

    pub(crate) fn lower_limit(&self, limit: Nanos) {
        self.limit.fetch_min(limit, Relaxed);
    }

    pub(crate) fn set(&self, total: Nanos, launches: u64, limit: Nanos) {
        self.launches.store(launches, Relaxed);
        self.total.store(total, Relaxed);
        self.limit.store(limit, Relaxed);
    }
}
