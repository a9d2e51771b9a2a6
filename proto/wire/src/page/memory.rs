//! The part of the page that keeps the job within its memory limit.

use std::sync::atomic::Ordering::SeqCst;

use super::SLOTS;
use crate::sys::Nanos;
use crate::sys::atomic::{AtomicU32, AtomicU64, fence};

/// In [`Holding::changed_at`]: an allocation or a free is under way.
pub const CHANGING: Nanos = Nanos::MAX;

/// The job's device memory. Its processes check each other here, so the limit needs no daemon.
#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct Memory {
    /// Daemon: the job's limit, or [`UNBOUNDED`](super::UNBOUNDED).
    pub limit: AtomicU64,
    /// Daemon: the most that the job can hold without taking what is reserved for others or passing a
    /// ceiling, or [`UNBOUNDED`] if neither is in question.
    pub room: AtomicU64,
    /// Daemon: what the job's processes without a slot hold, as they do just after a restart.
    pub absent: AtomicU64,
    /// Daemon: what to count for a new context until it has been measured.
    pub context: AtomicU64,
    /// Job: counts its requests for a fresh `room`.
    pub asked: AtomicU32,
    /// Daemon, futex: the value of `asked` that `room` takes account of.
    pub answered: AtomicU32,
    /// Daemon: no slot from this one on has been given out.
    pub slots_used: AtomicU32,
    /// Job: the most that it has held, in MiB.
    pub peak: AtomicU32,
    /// Job: the most that it would have held if a refused allocation had been made, in MiB.
    pub refused: AtomicU32,
    /// Daemon: the [`Fence`](crate::fence::Fence) that `room` stands for.
    pub room_fence: AtomicU32,
    /// Job: counts the allocations that it has been refused.
    pub refusals: AtomicU32,
    /// Job: the fence that refused the last.
    pub refused_by: AtomicU32,
    pub holdings: [Holding; SLOTS],
}

/// One process's device memory. The process holds a POSIX lock on the byte of the page's file that
/// has its slot's number, so that the others can tell whether it is alive without the daemon.
#[repr(C, align(64))]
#[cfg_attr(loom, derive(Default))]
pub struct Holding {
    /// Process: what it has allocated, and what it is about to.
    pub allocated: AtomicU64,
    /// Process: the part of `allocated` that NVML does not count for it.
    pub unlisted: AtomicU64,
    /// Process: when its memory last changed, or [`CHANGING`].
    pub changed_at: AtomicU64,
    /// What the driver holds for the process beyond its allocations. The process estimates it when
    /// it makes or destroys a context, and the daemon corrects it from NVML.
    pub overhead: AtomicU64,
    /// Futex. The process sets it to 1 to have `overhead` corrected now, and the daemon clears it.
    pub unmeasured: AtomicU32,
    /// Process: once it has left this page for a later daemon's, a number that stands for that page.
    pub moved_to: AtomicU32,
}

impl Holding {
    pub fn total(&self) -> u64 {
        self.allocated.load(SeqCst).saturating_add(self.overhead.load(SeqCst))
    }

    /// Daemon: the process has gone.
    pub fn clear(&self) {
        for word in [&self.allocated, &self.unlisted, &self.changed_at, &self.overhead] {
            word.store(0, SeqCst);
        }
        self.unmeasured.store(0, SeqCst);
        self.moved_to.store(0, SeqCst);
    }
}

impl Memory {
    /// The slots that may hold something, with their numbers.
    pub fn in_use(&self) -> impl Iterator<Item = (usize, &Holding)> {
        // Orders a process's addition before its sum. `SeqCst` on both does too, but loom can check
        // only a fence.
        fence(SeqCst);
        self.holdings.iter().enumerate().take(self.slots_used.load(SeqCst) as usize)
    }

    /// What the job holds, less any process's figure that may include an allocation yet to be refused.
    pub fn settled(&self) -> u64 {
        let settled = self.in_use().filter(|(_, it)| it.changed_at.load(SeqCst) != CHANGING);
        settled.fold(0, |sum, (_, holding)| sum.saturating_add(holding.total()))
    }
}
