//! One stream's work in flight, as a queue of batches that each end in an event.

use std::collections::VecDeque;

use gpool_wire::page::Batch;
use gpool_wire::sys::Nanos;

use super::estimates::Kind;
use super::window::PATIENCE;
use crate::abi::{Context, Event, Stream};

/// Events take places in the driver's queue, which has about 1024. A job may need nearly all of them
/// for launches behind a kernel that waits for the host.
const MOST_EVENTS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneId {
    pub context: Context,
    pub stream: Stream,
    /// The one handle of the per-thread stream means a different stream on each thread.
    thread: usize,
}

impl LaneId {
    #[inline]
    pub fn new(context: Context, stream: Stream) -> Self {
        Self {
            context,
            stream,
            thread: if stream == Stream::PER_THREAD { this_thread() } else { 0 },
        }
    }
}

#[inline]
pub fn this_thread() -> usize {
    // SAFETY: it has no arguments and cannot fail.
    unsafe { libc::pthread_self() as usize }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It takes more launches. Only a lane's last entry can be open.
    Open,
    /// It is full, and its last launch is being made.
    Closing,
    /// A thread is recording its event.
    Recording,
    Recorded {
        event: Event,
        at: Nanos,
    },
    /// It has no event, and is taken to last as long as expected.
    Unrecorded,
}

/// A batch of launches. One with none is a marker: its event says when a stalled stream moved on.
pub struct Entry {
    pub number: u64,
    pub state: State,
    pub opened_at: Nanos,
    /// Each run of one kind, with one such launch's time alone.
    pub launches: Vec<(Kind, Nanos)>,
    /// The sums of the launches' estimates.
    pub alone: Nanos,
    pub pace: Nanos,
    /// Whether it ends in a kind of launch that has never been measured.
    pub unmeasured: bool,
    /// Whether a launch in it failed, so that its time says nothing of the others.
    pub spoiled: bool,
}

impl Entry {
    pub fn is_marker(&self) -> bool {
        self.launches.is_empty()
    }
}

pub struct Lane {
    pub id: LaneId,
    pub entries: VecDeque<Entry>,
    pub last_end: Nanos,
    /// When an event here was last found not to have happened.
    pub pending_at: Nanos,
    /// When it was last given an entry or made to wait.
    pub used_at: Nanos,
    /// The thread that launched last. Only it may record without a launch of its own: it is the one
    /// that could start a capture here.
    pub thread: usize,
    /// Whether the stream has been made to wait since the last entry.
    pub stalled: bool,
    /// How many of the next launches are each measured by themselves.
    pub singly: u32,
    /// What the open batch came to when it was last found unattended.
    pub last_seen: Option<(u64, Nanos)>,
}

impl Lane {
    pub fn new(id: LaneId) -> Self {
        let entries = VecDeque::new();
        Self {
            id,
            entries,
            last_end: 0,
            pending_at: 0,
            used_at: 0,
            thread: 0,
            stalled: false,
            singly: 0,
            last_seen: None,
        }
    }

    #[inline]
    pub fn open(&mut self) -> Option<&mut Entry> {
        self.entries.back_mut().filter(|entry| entry.state == State::Open)
    }

    pub fn entry(&mut self, number: u64) -> Option<&mut Entry> {
        self.entries.iter_mut().rev().find(|entry| entry.number == number)
    }

    pub fn has_room_for_an_event(&self) -> bool {
        let has_event = |entry: &&Entry| matches!(entry.state, State::Recorded { .. });
        self.entries.len() <= MOST_EVENTS
            || self.entries.iter().filter(has_event).nth(MOST_EVENTS - 1).is_none()
    }

    /// Whether its first entry should have ended long ago.
    pub fn is_stuck(&self, now: Nanos) -> bool {
        self.entries.front().is_some_and(|entry| {
            let patience = PATIENCE.max(entry.pace.saturating_mul(4));
            now.saturating_sub(entry.opened_at.max(self.last_end)) > patience
        })
    }

    /// The batch that is on the GPU or waiting for a turn, and since when.
    pub fn running(&self) -> Option<(Nanos, &Entry)> {
        let entry = self.entries.front().filter(|entry| !entry.is_marker())?;
        Some((entry.opened_at.max(self.last_end), entry))
    }
}

/// The span to report for a batch that could have begun at `ready`, had all of its launches by
/// `closed_at`, and ended at `end`; and whether that span is a measurement to learn from.
///
/// When the host launches more slowly than the GPU works, the GPU is idle for part of the time from
/// `ready`. It was certainly busy from `closed_at`. Between the two, the estimate decides.
pub fn span(entry: &Entry, ready: Nanos, closed_at: Nanos, end: Nanos) -> (Batch, bool) {
    let (earliest, latest) = (ready.min(end), closed_at.max(ready).min(end));
    let guess = if entry.unmeasured { earliest } else { end.saturating_sub(entry.alone) };
    let start = guess.clamp(earliest, latest);
    let measured = start == earliest || start == latest;
    let expected = if entry.unmeasured { end - start } else { entry.alone };
    (Batch { start, end, expected }, measured && !entry.spoiled)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(alone: Nanos, ready: Nanos, closed_at: Nanos, end: Nanos) -> (Nanos, bool) {
        let entry = Entry {
            number: 1,
            state: State::Closing,
            opened_at: 0,
            launches: Vec::new(),
            alone,
            pace: alone,
            unmeasured: false,
            spoiled: false,
        };
        let (batch, measured) = span(&entry, ready, closed_at, end);
        (batch.start, measured)
    }

    #[test]
    fn a_queued_batch_is_measured_whatever_was_expected() {
        assert_eq!(start(5, 1000, 200, 1500), (1000, true));
        assert_eq!(start(9000, 1000, 200, 1500), (1000, true));
    }

    #[test]
    fn the_hosts_gaps_are_not_the_jobs_time() {
        assert_eq!(start(200, 0, 995, 1000), (800, false));
        assert_eq!(start(200, 0, 300, 1000), (300, true));
    }
}
