//! The shim's half of scheduling, for one process on one GPU: what to measure, and when a launch waits.
//!
//! It reaches the clock, the driver and the daemon only through [`Host`], and it never blocks: it
//! tells its caller to wait, or to record an event. So the shim and the tests drive the same code.
//!
//! Events are dear, so a stream's launches are gathered into batches with one event each. Now and then
//! a launch is a batch by itself, a *probe*, from which the meter learns how long its kind takes.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)
)]

mod counter;
mod estimates;
mod events;
mod kind;
mod launch;
mod meter;
mod report;
mod stream;
mod waits;

use gpool_wire::page::{Gate, Slot};
use gpool_wire::sys::Nanos;

pub use self::counter::{Counter, Table};
pub use self::kind::{Kind, volume};
pub use self::launch::{Recording, Step};
pub use self::meter::Meter;

/// The driver's handles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContextId(pub usize);
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventId(pub usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StreamId {
    pub context: ContextId,
    pub handle: usize,
    /// The one handle of the per-thread stream means a different stream on each thread.
    pub thread: usize,
}

/// What has become of a recorded event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    Pending,
    /// This many nanoseconds after the event that it was compared with, if there was one.
    Happened(i64),
    /// Its context has failed, and nothing in it will run again.
    Failed,
}

/// What the meter needs of the world. None of it blocks.
pub trait Host {
    fn now(&self) -> Nanos;
    /// Stands for the calling thread.
    fn thread(&self) -> usize;
    fn create_event(&self, context: ContextId) -> Option<EventId>;
    /// `earlier` has happened.
    fn query(&self, event: EventId, earlier: Option<EventId>) -> Query;
    fn gate(&self) -> &Gate;
    fn slot(&self) -> &Slot;
    /// Asks the daemon to look at the page now.
    fn ring(&self);
}
