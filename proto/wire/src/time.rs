//! What the two halves of scheduling say to each other: a process's reports of its time on the GPU,
//! and the daemon's tokens and orders. The page carries them.

use crate::page::UNBOUNDED;
use crate::sys::{MILLISECOND, Nanos};

/// About one of the turns that the hardware gives to contexts. It need not match the hardware's.
pub const TURN: Nanos = 2 * MILLISECOND;

/// The time between the daemon's looks at a job that is bounded.
pub const TICK: Nanos = 10 * MILLISECOND;

/// The longest that a process with work in flight goes without reporting.
pub const REPORT_PERIOD: Nanos = 20 * MILLISECOND;

/// A run of launches on one stream, measured as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// When its first launch could have started.
    pub start: Nanos,
    /// From here to its end it certainly had work for the GPU. Before, it may have been waiting for
    /// the host or for a transfer.
    pub busy_from: Nanos,
    pub end: Nanos,
    /// How long it would probably take with the GPU to itself, or zero if that is unknown.
    pub expected: Nanos,
    /// Whether `expected` comes from measurements that had no other context's turn in them.
    pub is_sure: bool,
    /// Whether launches were waiting for it to make room in the driver's queue.
    pub is_awaited: bool,
}

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The work that it has launched.
    Gpu,
    /// Other jobs' work, or room in its window.
    Share,
    /// Its cap, or the end of a pause.
    Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub start: Nanos,
    pub end: Nanos,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Batch(Batch),
    Wait(Wait),
}

/// What a process is doing on the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// Everything that had ended by this time has been reported.
    pub seen_at: Nanos,
    /// Since when its oldest unfinished batch has been busy, and the GPU time that it may well take.
    pub running: Option<(Nanos, Nanos)>,
    /// The expected time of all that it has launched and not yet reported.
    pub in_flight: Nanos,
    /// When the oldest of that work was launched.
    pub oldest: Option<Nanos>,
    /// Until when it would keep the GPU busy if it had it to itself.
    pub busy_until: Nanos,
    /// Whether a thread is waiting, to launch or for its work.
    pub is_waiting: bool,
}

/// The expected GPU time that a job may launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    /// Whatever the other jobs do. Beyond it the job yields: see [`Order`].
    pub share: Nanos,
    /// At all, given its cap or its pause.
    pub limit: Nanos,
}

impl Token {
    pub const OPEN: Self = Self { share: UNBOUNDED, limit: UNBOUNDED };
}

/// How one process is to measure its work, and to yield.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    /// The expected time that one measurement should span.
    pub batch: Nanos,
    /// What its work has lately been charged, for each nanosecond that it expected.
    pub scale: f64,
    /// Whether no other process is using the GPU.
    pub is_alone: bool,
    /// While it yields, it launches nothing before this time,
    pub yield_until: Nanos,
    /// and nothing while it has this much in flight.
    pub window: Nanos,
    /// Others yield to it, so it tells the daemon at once when it has more than this in flight,
    pub tell_above: Nanos,
    /// unless the daemon has already heard that it is busy until about then.
    pub heard_until: Nanos,
    /// Whether it also tells the daemon of any work that a thread waits for.
    pub has_priority: bool,
}

/// For a process that has the GPU to itself.
impl Default for Order {
    fn default() -> Self {
        Self {
            batch: 4 * TURN,
            scale: 1.0,
            is_alone: true,
            yield_until: 0,
            window: UNBOUNDED,
            tell_above: UNBOUNDED,
            heard_until: 0,
            has_priority: false,
        }
    }
}
