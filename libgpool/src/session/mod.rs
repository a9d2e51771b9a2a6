//! The process's link to the daemon, for one GPU.

mod descriptor;
mod handshake;
mod seat;
mod site;

use std::path::Path;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use gpool_wire::page::UNBOUNDED;
use gpool_wire::sys::{self, Nanos, SECOND};

use self::handshake::Failure;
pub use self::seat::Seat;
pub use self::site::way_to_more;
use crate::process::{self, Gpu};
use crate::{lock, say};

/// How long to leave a daemon alone that has refused this process, or has not answered a query.
const BACK_OFF: Nanos = 3 * SECOND;

/// Whose thread would wait for the daemon. The application's waits for a silent one only once.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiter {
    Application,
    Keeper,
}

pub struct Session {
    uuid: String,
    socket: &'static Path,
    /// Whether the process may make no context on the GPU until a daemon has taken it on.
    denied: AtomicBool,
    /// Whether the last try to join timed out, as it does while systemd holds the socket of a daemon
    /// that cannot start.
    silent: AtomicBool,
    /// Never null. Seats are never freed, because another thread may still be using the last one.
    seat: AtomicPtr<Seat>,
    /// When it may next try to rejoin. The lock lets one thread try at a time.
    retry_at: Mutex<Nanos>,
}

impl Session {
    /// Joins the job. If no daemon answers, the process runs ungated until one does, unless the site
    /// forbids that and the process is not `running` on another GPU already.
    pub fn open(uuid: String, running: bool) -> Self {
        static ALONE: say::Once = say::Once::new();
        static NOTICE: say::Once = say::Once::new();
        site::notice().into_iter().for_each(|notice| NOTICE.say(format_args!("{notice}")));
        let (socket, mut denied, mut silent) = (site::socket(&uuid), false, false);
        let seat = handshake::join(socket, &uuid).unwrap_or_else(|failure| {
            denied = match failure {
                Failure::Unreachable(_) => !running && site::must_fail_alone(&uuid),
                Failure::Refused(_) => false,
                Failure::Denied(_) => true,
            };
            silent = failure.is_silence();
            let limit = site::limit_when_alone(&uuid, true);
            let fate = match limit {
                _ if denied => "cannot use the GPU",
                Some(_) => "runs held to its memory limit but no share",
                None => "runs unmanaged",
            };
            if !matches!(failure, Failure::Unreachable(_) if site::has_been_warned()) {
                let failure = failure.describe(socket);
                ALONE.say(format_args!("{failure}. Until that is put right this process {fate}"));
            }
            Seat::private(limit.unwrap_or(UNBOUNDED))
        });
        let seat = AtomicPtr::new(Box::leak(Box::new(seat)));
        let (denied, silent) = (denied.into(), silent.into());
        Self { uuid, socket, denied, silent, seat, retry_at: Mutex::new(0) }
    }

    pub fn has_leave(&self) -> bool {
        !self.denied.load(Relaxed)
    }

    #[inline]
    pub fn seat(&self) -> &'static Seat {
        // SAFETY: the pointer is always from `Box::leak`.
        unsafe { &*self.seat.load(Acquire) }
    }
}

impl Gpu {
    /// Whether the process is still to be kept off the GPU.
    pub fn is_denied(&self) -> bool {
        self.rejoin(Waiter::Application);
        !self.session.has_leave()
    }

    /// If the daemon has gone, tries to join its successor, and brings the process's books along.
    /// Until that works the old page stays in use: through it the job's processes share their limit.
    pub fn rejoin(&self, waiter: Waiter) {
        let session = &self.session;
        let would_stall = || waiter == Waiter::Application && session.silent.load(Relaxed);
        let Some(mut retry_at) = (!would_stall()).then(|| lock(&session.retry_at)) else { return };
        let old = session.seat();
        if would_stall() || old.check_connection() || sys::now() < *retry_at {
            return;
        }
        let joined = handshake::join(session.socket, &session.uuid);
        session.silent.store(joined.as_ref().is_err_and(Failure::is_silence), Relaxed);
        match joined {
            Ok(seat) => {
                let seat: &'static Seat = Box::leak(Box::new(seat));
                self.account.move_to(old, seat, || {
                    session.seat.store(ptr::from_ref(seat).cast_mut(), Release)
                });
                lock(&self.meter).publish(seat);
                session.denied.store(false, Relaxed);
            }
            Err(Failure::Unreachable(_)) => {}
            Err(_) => *retry_at = sys::now() + BACK_OFF,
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
pub fn slice(uuid: &str, for_cuda: bool) -> Option<Slice> {
    static SILENT_UNTIL: AtomicU64 = AtomicU64::new(0);
    if sys::now() >= SILENT_UNTIL.load(Relaxed) {
        match handshake::ask(uuid, for_cuda) {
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
        None => Some(Slice { limit: site::limit_when_alone(uuid, for_cuda)?, used: 0, pids: None }),
    }
}
