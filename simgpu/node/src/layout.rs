//! The node's file. It is large but sparse, and holds nothing but atomic words.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::MAX_GPUS;
use crate::calls::CallCounters;
use crate::engine::{Finished, Op, Ops, Totals, Work};
use crate::ids::{GpuId, SeatId, Seq, SlotId};
use crate::inject::Requests;
use crate::versioned::Versioned;

/// Identifies the format. Change it whenever the layout or a stored struct changes.
pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"simgpu04");
pub(crate) const SEATS: usize = 1024;
/// The operations that one process can have queued, over all its contexts.
pub(crate) const SLOTS: usize = 16 * 1024;
/// Marks a slot's outcome as the number of an unfinished operation, not a time.
const PENDING: u64 = 1 << 63;

#[repr(C)]
pub(crate) struct Layout {
    pub magic: AtomicU64,
    pub config: [AtomicU64; 23],
    pub next_sweep_ns: AtomicU64,
    pub requests: Requests,
    /// Not zero while a seat has, or a dead process has left, work or memory.
    pub occupied: [AtomicU64; SEATS],
    pub engine: Versioned,
    pub ledger: Versioned,
    seats: [SeatArea; SEATS],
}

#[repr(C)]
struct SeatArea {
    last_seq: AtomicU64,
    calls: CallCounters,
    /// Run time and kernels for each GPU, of all who have sat here, while the engine has no tally.
    totals: [[AtomicU64; 2]; MAX_GPUS as usize],
    slots: [Slot; SLOTS],
}

#[repr(C)]
struct Slot {
    seq: AtomicU64,
    work: [AtomicU64; 3],
    /// The slot of the stream's next operation.
    next: AtomicU64,
    outcome: AtomicU64,
}

impl Layout {
    fn slot(&self, seat: SeatId, slot: SlotId) -> &Slot {
        &self.seats[seat.0 as usize].slots[slot.0 as usize % SLOTS]
    }

    pub fn calls(&self, seat: SeatId) -> &CallCounters {
        &self.seats[seat.0 as usize].calls
    }

    /// Stores an operation in a free slot, behind `previous` if its stream has one queued.
    pub fn store(&self, seat: SeatId, slot: SlotId, previous: Option<SlotId>, work: Work) -> Op {
        let seq = self.seats[seat.0 as usize].last_seq.fetch_add(1, Relaxed) + 1;
        let cell = self.slot(seat, slot);
        cell.seq.store(seq, Relaxed);
        cell.work.iter().zip(work.to_words()).for_each(|(cell, word)| cell.store(word, Relaxed));
        cell.outcome.store(PENDING | seq, Release);
        if let Some(previous) = previous {
            self.slot(seat, previous).next.store(u64::from(slot.0), Relaxed);
        }
        Op { slot, seq: Seq(seq), work }
    }

    /// Tells an operation's owner when it finished. Repeating this, however late, changes nothing.
    pub fn announce(&self, done: &Finished) {
        let outcome = &self.slot(done.seat, done.slot).outcome;
        outcome.compare_exchange(PENDING | done.seq.0, done.at_ns, AcqRel, Relaxed).ok();
    }

    pub fn finished_at(&self, seat: SeatId, slot: SlotId) -> Option<u64> {
        Some(self.slot(seat, slot).outcome.load(Acquire)).filter(|outcome| outcome & PENDING == 0)
    }

    /// Totals only grow, so repeating this, however late, changes nothing.
    pub fn save_totals(&self, seat: SeatId, gpu: GpuId, totals: Totals) {
        let [run_ns, kernels] = &self.seats[seat.0 as usize].totals[gpu.index()];
        run_ns.fetch_max(totals.run_ns, AcqRel);
        kernels.fetch_max(totals.kernels, AcqRel);
    }
}

impl Ops for Layout {
    fn behind(&self, seat: SeatId, slot: SlotId) -> Op {
        // With an outdated engine these words may belong to other operations. That result is never published.
        let slot = SlotId(self.slot(seat, slot).next.load(Relaxed) as u32);
        let cell = self.slot(seat, slot);
        let work = Work::from_words(cell.work.each_ref().map(|word| word.load(Relaxed)));
        Op { slot, seq: Seq(cell.seq.load(Relaxed)), work }
    }

    fn saved_totals(&self, seat: SeatId, gpu: GpuId) -> Totals {
        let [run_ns, kernels] = &self.seats[seat.0 as usize].totals[gpu.index()];
        Totals { run_ns: run_ns.load(Acquire), kernels: kernels.load(Acquire) }
    }
}

/// The file, mapped.
pub(crate) struct Mapping(*mut Layout);

// SAFETY: the mapping is reached only as `&Layout`, which holds nothing but atomics.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub const BYTES: usize = size_of::<Layout>();

    /// The file must be [`Mapping::BYTES`] long.
    pub fn of(file: &File) -> io::Result<Mapping> {
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: a mapping at an address of the kernel's choice disturbs no existing memory.
        let base = unsafe {
            libc::mmap(std::ptr::null_mut(), Self::BYTES, access, libc::MAP_SHARED, fd, 0)
        };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the range is the new mapping. The advice only stops read-ahead through its holes.
        unsafe { libc::madvise(base, Self::BYTES, libc::MADV_RANDOM) };
        Ok(Mapping(base.cast()))
    }
}

impl Deref for Mapping {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and any bytes are valid atomics.
        unsafe { &*self.0 }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own mapping, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.0.cast(), Self::BYTES) };
    }
}
