//! One stream's work in flight: closed batches, oldest first, and then the one that is open.

use std::collections::VecDeque;

use gpool_wire::sys::Nanos;
use gpool_wire::time::{Batch, TURN};

use crate::estimates::Estimate;
use crate::{ContextId, Counter, EventId, Kind, StreamId};

/// An unmeasured launch adds no time to a batch, so it fills one that has this many.
const MOST_UNMEASURED: u64 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    /// It takes more launches, or a thread is recording its event.
    #[default]
    Unknown,
    Event(EventId),
    /// It has no event, and is taken to last as long as expected.
    Assumed,
}

/// A batch in flight. One with no launches is a marker: its event says when the next could start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    pub number: u64,
    pub opened_at: Nanos,
    /// When it had all of its launches.
    pub closed_at: Nanos,
    /// Its event did not happen before this time.
    pub pending_at: Nanos,
    pub end: End,
    /// The sums of its launches' estimates and guesses.
    pub expected: Nanos,
    pub guessed: Nanos,
    pub launches: u64,
    pub is_unsure: bool,
    /// Whether the stream also waits in it for something other than the GPU.
    pub stalls: bool,
    /// Its one launch, if that is to be learnt from.
    pub probe: Option<Kind>,
    pub is_first_probe: bool,
}

impl Entry {
    pub fn add(&mut self, launch: Estimate, stalls: bool) {
        self.expected = self.expected.saturating_add(launch.time);
        self.guessed = self.guessed.saturating_add(launch.guess);
        self.launches += 1;
        self.is_unsure |= !launch.is_sure;
        self.stalls |= stalls;
    }

    /// `ready` is when the stream's earlier work ended.
    pub fn batch(&self, ready: Nanos, end: Nanos) -> Batch {
        let start = self.opened_at.max(ready).min(end);
        let is_measured = matches!(self.end, End::Event(_)) && !self.stalls;
        Batch {
            start,
            busy_from: if is_measured { self.closed_at.clamp(start, end) } else { end },
            end,
            expected: if self.guessed > 0 && is_measured { 0 } else { self.expected },
            is_sure: !self.is_unsure,
            is_awaited: false,
        }
    }

    /// The time that it may well take.
    pub fn longest(&self, scale: f64) -> Nanos {
        self.pace(scale).saturating_add(if self.is_unsure { self.launches * TURN / 2 } else { 0 })
    }

    /// The time that it counts for in tokens and windows.
    pub fn pace(&self, scale: f64) -> Nanos {
        ((self.expected as f64 * scale) as Nanos).saturating_add(self.guessed)
    }
}

pub struct Stream {
    /// `None` once the application has destroyed it, since its handle may then mean another.
    pub id: Option<StreamId>,
    pub context: ContextId,
    pub counter: &'static Counter,
    pub closed: VecDeque<Entry>,
    /// Its expected time is in the counter.
    open: Option<Entry>,
    /// The expected time at which the open batch is full. One that is closed early passes the rest on.
    pub limit: Nanos,
    /// The thread that opened a batch last.
    pub thread: usize,
    pub last_end: Nanos,
    /// Whether it has been made to wait since the last entry.
    pub is_stalled: bool,
    /// Whether a marker has just been recorded, and the next launch is to be a probe.
    pub is_marked: bool,
}

impl Stream {
    pub fn new(id: StreamId, counter: &'static Counter) -> Self {
        Self {
            id: Some(id),
            context: id.context,
            counter,
            closed: VecDeque::new(),
            open: None,
            limit: 0,
            thread: 0,
            last_end: 0,
            is_stalled: false,
            is_marked: false,
        }
    }

    pub fn open(&self) -> Option<Entry> {
        self.open.map(|entry| Entry {
            expected: self.counter.total(),
            launches: self.counter.launches(),
            ..entry
        })
    }

    pub fn is_filled_by(&self, time: Nanos) -> bool {
        self.counter.total() + time >= self.limit
            || time == 0 && self.counter.launches() >= MOST_UNMEASURED
    }

    /// The open batch, or else a new one.
    pub fn take_or_new(&mut self, now: Nanos) -> Entry {
        let stalls = std::mem::take(&mut self.is_stalled);
        let entry = self.take_open().unwrap_or(Entry { opened_at: now, ..Entry::default() });
        Entry { stalls: stalls || entry.stalls, closed_at: now, ..entry }
    }

    pub fn take_open(&mut self) -> Option<Entry> {
        let entry = self.open();
        self.limit = self.limit.saturating_sub(self.counter.total());
        self.open = None;
        self.counter.set(0, 0, 0);
        entry
    }

    pub fn put_open(&mut self, entry: Entry, limit: Nanos) {
        self.limit = limit;
        self.counter.set(entry.expected, entry.launches, limit);
        self.open = Some(entry);
    }

    pub fn shorten(&mut self, limit: Nanos) {
        self.limit = self.limit.min(limit);
        self.counter.lower_limit(limit);
    }

    /// The next launch goes to the meter, which notes the wait in its batch.
    pub fn stall(&mut self) {
        (self.is_stalled, self.is_marked) = (true, false);
        self.counter.lower_limit(0);
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.closed.iter().copied().chain(self.open())
    }

    pub fn is_idle(&self) -> bool {
        self.closed.is_empty() && self.open.is_none()
    }

    /// Since when its oldest batch has certainly had work for the GPU, and that batch.
    pub fn running(&self) -> Option<(Nanos, &Entry)> {
        let entry =
            self.closed.front().filter(|it| matches!(it.end, End::Event(_)) && !it.stalls)?;
        Some((entry.closed_at.max(self.last_end), entry))
    }

    /// The GPU time that its work still needs, at the least.
    pub fn remaining(&self, now: Nanos, pace: impl Fn(&Entry) -> Nanos) -> Nanos {
        let (mut ends_at, mut unstarted) = (self.last_end, 0 as Nanos);
        for (place, entry) in self.entries().enumerate() {
            ends_at = ends_at.max(entry.opened_at).saturating_add(pace(&entry));
            // Nothing is known of an unmeasured launch, so none of it is taken to be done.
            let waits = place > 0 || entry.guessed > 0 && !self.closed.is_empty();
            unstarted = unstarted.saturating_add(if waits { pace(&entry) } else { 0 });
        }
        ends_at.saturating_sub(now).max(unstarted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_busy_only_once_it_is_ready_and_has_all_of_its_launches() {
        let entry = Entry {
            opened_at: 100,
            closed_at: 300,
            end: End::Event(EventId(1)),
            ..Entry::default()
        };
        let span = |entry: Entry, ready| {
            let batch = entry.batch(ready, 900);
            (batch.start, batch.busy_from)
        };
        assert_eq!(span(entry, 0), (100, 300));
        assert_eq!(span(entry, 500), (500, 500));
        assert_eq!(span(Entry { stalls: true, ..entry }, 0), (100, 900));
        assert_eq!(span(Entry { end: End::Assumed, ..entry }, 0), (100, 900));
    }
}
