//! gpool's scheduler for one GPU. Reports and the time go in; grants and the next deadline come out.
//!
//! It reads no clock and does no I/O, so the daemon and the tests drive the same code. It trusts no
//! report: any numbers are survivable.
//!
//! 1. `track`, `timeline` and `division` turn the processes' reports into charges.
//! 2. `dues` says which jobs are over their dues beside one that is under, and `bound` keeps their accounts.
//! 3. `grants` gives each job its token. `orders` and `window` say when it may launch beyond that.

#![forbid(unsafe_code)]

mod average;
mod bound;
mod bucket;
mod client;
mod division;
mod dues;
mod grants;
mod hierarchy;
mod job;
mod orders;
mod scheduler;
pub mod shares;
mod stall;
mod timeline;
mod track;
mod usage;
mod window;

pub use gpool_wire::sys::{MICROSECOND, MILLISECOND, Nanos, SECOND};
pub use grants::Grant;
pub use hierarchy::Family;
pub use job::{Priority, Terms};
pub use scheduler::Scheduler;
pub use stall::Stall;
pub use usage::{Total, Usage};

/// The most GPU time that a job can owe, or be believed to have in flight. It bounds the wait that
/// follows a kernel which ran for hours.
const MOST_DEBT: Nanos = 10 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// One of a job's processes. The hardware gives its turns to these, not to jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId {
    pub job: JobId,
    pub slot: usize,
}

/// A part of a GPU's time, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part(pub u32);

impl Part {
    pub const ALL: Self = Self(1_000_000);

    /// Never nothing, and never more than all.
    pub fn nearest(fraction: f64) -> Self {
        Self(((fraction * f64::from(Self::ALL.0)).round() as u32).clamp(1, Self::ALL.0))
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::ALL.0)
    }
}
