//! The process's link to the daemon, for one GPU.

mod descriptor;
mod handshake;
mod seat;

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use gpool_wire::page::UNBOUNDED;
use gpool_wire::sys::{self, Nanos, SECOND};

pub use self::seat::Seat;
use crate::process::{self, Gpu};
use crate::{lock, say};

/// How long to leave a daemon alone that has refused this process, or has not answered.
const BACK_OFF: Nanos = 3 * SECOND;

pub struct Session {
    uuid: String,
    /// Never null. Seats are never freed, because another thread may still be using the last one.
    seat: AtomicPtr<Seat>,
    /// When it may next try to rejoin. The lock lets one thread try at a time.
    retry_at: Mutex<Nanos>,
}

impl Session {
    /// Joins the job. If no daemon answers, the process runs ungated until one does.
    pub fn open(uuid: String) -> Self {
        static ALONE: say::Once = say::Once::new();
        let seat = handshake::join(&uuid).unwrap_or_else(|failure| {
            let limit = inherited_limit(&uuid);
            let held =
                if limit.is_some() { "held to its memory limit but no share" } else { "unmanaged" };
            ALONE.say(format_args!("{failure}. Until that is put right this process runs {held}"));
            Seat::private(limit.unwrap_or(UNBOUNDED))
        });
        Self { uuid, seat: AtomicPtr::new(Box::leak(Box::new(seat))), retry_at: Mutex::new(0) }
    }

    #[inline]
    pub fn seat(&self) -> &'static Seat {
        // SAFETY: the pointer is always from `Box::leak`.
        unsafe { &*self.seat.load(Acquire) }
    }
}

impl Gpu {
    /// If the daemon has gone, tries to join its successor, and brings the process's books along.
    /// Until that works the old page stays in use: through it the job's processes share their limit.
    pub fn rejoin(&self) {
        let (session, mut retry_at) = (&self.session, lock(&self.session.retry_at));
        let old = session.seat();
        if old.check_connection() || sys::now() < *retry_at {
            return;
        }
        match handshake::join(&session.uuid) {
            Ok(seat) => {
                let seat: &'static Seat = Box::leak(Box::new(seat));
                self.account.move_to(old, seat, || {
                    session.seat.store(ptr::from_ref(seat).cast_mut(), Release)
                });
                lock(&self.meter).publish(seat);
                old.close();
            }
            Err(failure) if failure.is_lasting() => *retry_at = sys::now() + BACK_OFF,
            Err(_) => {}
        }
    }
}

/// The part of a GPU's memory that a job with a limit has.
pub struct Slice {
    pub limit: u64,
    pub used: u64,
    /// The job's processes on the GPU, if the daemon could be asked.
    pub pids: Option<Vec<u32>>,
}

impl Slice {
    pub fn free(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    /// A job can hold more than a limit that was lowered, but no card shows more used than it has.
    pub fn shown_used(&self) -> u64 {
        self.used.min(self.limit)
    }
}

/// The job's slice of a GPU that this process may not be using. `None` if it has no limit.
pub fn slice(uuid: &str) -> Option<Slice> {
    static SILENT_UNTIL: AtomicU64 = AtomicU64::new(0);
    if sys::now() >= SILENT_UNTIL.load(Relaxed) {
        match handshake::ask(uuid) {
            Ok(job) => {
                return Some(Slice {
                    limit: job.memory_limit?,
                    used: job.memory_used,
                    pids: Some(job.pids),
                });
            }
            // A daemon that hangs must not cost every query the whole timeout.
            Err(failure) if failure.is_lasting() => {
                SILENT_UNTIL.store(sys::now() + BACK_OFF, Relaxed)
            }
            Err(_) => {}
        }
    }
    match process::existing()
        .and_then(|process| process.gpus().find(|gpu| gpu.session.uuid == uuid))
    {
        Some(gpu) => gpu.slice(),
        None => Some(Slice { limit: inherited_limit(uuid)?, used: 0, pids: None }),
    }
}

fn inherited_limit(uuid: &str) -> Option<u64> {
    gpool_wire::env::read_limit(&std::env::var(gpool_wire::env::MEMORY_LIMITS).ok()?, uuid)
}
