//! The memory that the daemon shares with one job's processes on one GPU.
//!
//! Every word is atomic and every value is valid, so whatever a job writes here it cannot crash
//! the daemon. There are no locks, so a process may die or stop at any instruction. A new page is
//! all zeros.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sys::atomic::{AtomicU32, AtomicU64, fence};
use crate::sys::{self, MILLISECOND, Nanos};

/// How many of a job's processes can use one GPU at once.
pub const SLOTS: usize = if cfg!(loom) { 2 } else { 512 };
/// How many finished batches a process can report before the daemon reads them.
pub const RING: usize = if cfg!(loom) { 2 } else { 256 };
/// A daemon that has been silent for this long holds nobody back.
pub const HEARTBEAT_TIMEOUT: Nanos = 600 * MILLISECOND;
/// A token or an amount of memory without a bound.
pub const UNBOUNDED: u64 = u64::MAX;
/// In [`Holding::changed_at`]: an allocation or a free is under way.
pub const CHANGING: Nanos = Nanos::MAX;

#[repr(C)]
pub struct Page {
    pub gate: Gate,
    pub memory: Memory,
    pub slots: [Slot; SLOTS],
}

/// The job's leave to launch.
#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct Gate {
    /// Job: the expected GPU time of all that it has launched.
    spent: AtomicU64,
    /// Daemon: the job may launch while `spent` is below this.
    allowed: AtomicU64,
    /// Daemon: when it last looked at this page.
    heartbeat: AtomicU64,
    /// Daemon: how much expected time each process may have in flight.
    pub window: AtomicU64,
    /// Daemon: how much expected time one measurement may span.
    pub batch: AtomicU64,
    /// Futex. The job sets it to 1 before it sleeps, and the daemon to 0 when it wakes the job.
    asleep: AtomicU32,
    /// Daemon: 1 if it must hear at once when a process starts or stops wanting the GPU.
    pub attentive: AtomicU32,
    _reserved: [AtomicU64; 10],
}

impl Gate {
    /// Job: whether it may launch now.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.spent.load(Relaxed) < self.allowed.load(SeqCst)
    }

    /// Job: takes a launch's expected time from the token, once its slot counts the launch.
    #[inline]
    pub fn spend(&self, expected: Nanos) {
        self.spent.fetch_add(expected, Release);
    }

    /// Job: whether the daemon still looks at this page.
    pub fn is_tended(&self, now: Nanos) -> bool {
        now.abs_diff(self.heartbeat.load(Relaxed)) < HEARTBEAT_TIMEOUT
    }

    /// Job: sleeps until the gate may have opened, or for `timeout`. The first to find the gate
    /// shut calls `ask`, which tells the daemon.
    pub fn wait(&self, timeout: Nanos, ask: impl FnOnce()) {
        let first = self.asleep.swap(1, SeqCst) == 0;
        if first {
            ask();
        }
        // The daemon writes `allowed` and then reads `asleep`; this is the mirror image, so at
        // least one of the two sees the other's write and no wake-up is lost.
        if !self.is_open() {
            sys::wait(&self.asleep, 1, timeout);
        }
    }

    /// Daemon: read this before the slots, so that a token never overlooks a launch.
    pub fn spent(&self) -> u64 {
        self.spent.load(Acquire)
    }

    /// Daemon: lets the job launch `token` more than it had when [`Gate::spent`] gave `spent`.
    pub fn grant(&self, spent: u64, token: Nanos, now: Nanos) {
        self.heartbeat.store(now, Relaxed);
        self.allowed.store(spent.saturating_add(token), SeqCst);
        if token > 0 && self.asleep.swap(0, SeqCst) != 0 {
            sys::wake(&self.asleep);
        }
    }
}

/// The job's device memory. Its processes check each other here, so the limit needs no daemon.
#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct Memory {
    /// Daemon: the job's limit, or [`UNBOUNDED`].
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
    _reserved: [AtomicU32; 16],
    pub holdings: [Holding; SLOTS],
}

/// One process's device memory. The process holds a POSIX lock on the byte of the page's file that
/// has its slot's number, so that the others can tell whether it is alive without the daemon.
#[repr(C)]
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
    _reserved: [AtomicU32; 6],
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

/// A run of launches on one stream, measured as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    /// When it was ready to run.
    pub start: Nanos,
    pub end: Nanos,
    /// How long it would probably take with the GPU to itself.
    pub expected: Nanos,
}

/// What a process is doing on the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// Everything that had finished by this time has been reported.
    pub seen_at: Nanos,
    /// The start and the expected time of its oldest unfinished batch that is ready to run.
    pub running: Option<(Nanos, Nanos)>,
    /// The expected time of all that it has launched and not yet reported.
    pub in_flight: Nanos,
    /// Whether it would use the GPU if the others were held back.
    pub wants: bool,
}

/// One process's reports. The process writes all but `read`.
#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct Slot {
    seen_at: AtomicU64,
    running_since: AtomicU64,
    running_expected: AtomicU64,
    in_flight: AtomicU64,
    wants: AtomicU64,
    written: AtomicU64,
    read: AtomicU64,
    _reserved: [AtomicU64; 9],
    ring: [[AtomicU64; 4]; RING],
}

impl Slot {
    /// Process: reports a batch, and says how many now wait to be read. A full ring drops it.
    pub fn push(&self, batch: Batch) -> usize {
        let written = self.written.load(Relaxed);
        let unread = written.wrapping_sub(self.read.load(Acquire));
        if unread >= RING as u64 {
            return RING;
        }
        let [start, end, expected, _reserved] = &self.ring[written as usize % RING];
        start.store(batch.start, Relaxed);
        end.store(batch.end, Relaxed);
        expected.store(batch.expected, Relaxed);
        self.written.store(written.wrapping_add(1), Release);
        unread as usize + 1
    }

    /// Process: call it after pushing the batches that `activity` no longer counts.
    pub fn publish(&self, activity: Activity) {
        let (since, expected) = activity.running.unwrap_or_default();
        self.running_expected.store(expected, Release);
        self.running_since.store(since, Release);
        self.in_flight.store(activity.in_flight, Release);
        self.wants.store(activity.wants.into(), Release);
        self.seen_at.store(activity.seen_at, Release);
    }

    /// Process: the part of [`Slot::publish`] that changes with every launch.
    #[inline]
    pub fn publish_in_flight(&self, in_flight: Nanos) {
        self.in_flight.store(in_flight, Release);
    }

    /// Daemon: call it before [`Slot::drain`], so that no batch is missing from both.
    pub fn activity(&self) -> Activity {
        let seen_at = self.seen_at.load(Acquire);
        let since = self.running_since.load(Acquire);
        Activity {
            seen_at,
            running: (since != 0).then(|| (since, self.running_expected.load(Acquire))),
            in_flight: self.in_flight.load(Acquire),
            wants: self.wants.load(Acquire) != 0,
        }
    }

    /// Daemon: takes the batches reported since the last call, [`RING`] at most.
    pub fn drain(&self, mut each: impl FnMut(Batch)) {
        let written = self.written.load(Acquire);
        let unread = written.wrapping_sub(self.read.load(Relaxed)).min(RING as u64);
        for back in (1..=unread).rev() {
            let [start, end, expected, _reserved] =
                &self.ring[written.wrapping_sub(back) as usize % RING];
            each(Batch {
                start: start.load(Relaxed),
                end: end.load(Relaxed),
                expected: expected.load(Relaxed),
            });
        }
        self.read.store(written, Release);
    }
}

/// A [`Page`] mapped from its file.
pub struct Mapping(NonNull<Page>);

// SAFETY: a page holds only atomics, and the mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the file, which must be sealed against shrinking: touching a mapping beyond the end of
    /// its file raises `SIGBUS`.
    pub fn new(file: BorrowedFd<'_>) -> io::Result<Self> {
        let fd = file.as_raw_fd();
        // SAFETY: these calls take no pointers.
        let (seals, length) =
            unsafe { (libc::fcntl(fd, libc::F_GET_SEALS), libc::lseek(fd, 0, libc::SEEK_END)) };
        if seals < 0 || seals & libc::F_SEAL_SHRINK == 0 || length < size_of::<Page>() as _ {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the page is not whole"));
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so nothing that is mapped is replaced.
        let address = unsafe {
            libc::mmap(ptr::null_mut(), size_of::<Page>(), access, libc::MAP_SHARED, fd, 0)
        };
        match NonNull::new(address.cast()) {
            Some(page) if address != libc::MAP_FAILED => Ok(Self(page)),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Deref for Mapping {
    type Target = Page;

    #[inline]
    fn deref(&self) -> &Page {
        // SAFETY: the mapping is aligned, whole and alive until drop, and any bytes are a `Page`.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<Page>()) };
    }
}

#[cfg(all(test, loom))]
mod races;
#[cfg(all(test, not(loom)))]
mod tests;
