//! Measures this process's time on one GPU, and reports it on the page.
//!
//! Events are dear, so launches on a stream are gathered into batches with one event each. Events are
//! recorded only by launching threads, and only ever queried: nothing here waits for the GPU.

mod demand;
mod estimates;
mod events;
mod lane;
mod reap;
mod report;
mod window;

use std::sync::atomic::Ordering::Relaxed;

use gpool_wire::page::Batch;
use gpool_wire::sys::{self, Nanos};

use self::demand::Demand;
use self::estimates::Estimates;
pub use self::estimates::{Kind, volume};
use self::events::Events;
pub use self::lane::LaneId;
use self::lane::{Entry, Lane, State, this_thread};
use self::window::Window;
use crate::abi::{Context, Event};
use crate::session::Seat;

/// The most runs of launches in one batch.
const MOST_RUNS: usize = 128;

/// One launch in about this many batches is measured by itself. Otherwise a job whose host is slower
/// than its GPU would never correct its estimates. It is prime, to fall on different launches.
const PROBE_EVERY: u64 = 31;

#[derive(Default)]
pub struct Meter {
    pub window: Window,
    lanes: Vec<Lane>,
    events: Vec<Events>,
    estimates: Estimates,
    demand: Demand,
    /// The sum of the entries' paces.
    in_flight: Nanos,
    /// Everything that had ended by this time has been reported.
    seen_at: Nanos,
    /// When a batch was last opened.
    used_at: Nanos,
    said_wants: bool,
    entries_made: u64,
    /// Kept for reuse, so that launches do not allocate.
    spare_lists: Vec<Vec<(Kind, Nanos)>>,
    ended: Vec<Batch>,
}

/// What became of a launch.
pub struct Added {
    pub expected: Nanos,
    /// Whether it opened a batch on an idle lane.
    pub first: bool,
    /// Its batch's number, if that must be closed once it has been launched.
    pub filled: Option<u64>,
}

/// An event to record, with the meter unlocked, and then to hand to [`Meter::recorded`].
pub struct Recording {
    entry: u64,
    pub event: Option<Event>,
}

impl Meter {
    #[inline]
    pub fn in_flight(&self) -> Nanos {
        self.in_flight
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    /// Counts a launch that is about to be made.
    #[inline]
    pub fn add(&mut self, id: LaneId, kind: Kind, seat: &Seat) -> Added {
        let estimate = self.estimates.for_launch(kind);
        let alone = estimate.alone.unwrap_or(estimate.pace);
        let opens = self.lane(id).is_none_or(|lane| lane.open().is_none());
        let first = opens && self.push_entry(id, State::Open);
        self.in_flight += estimate.pace;

        let mut filled = None;
        if let Some(lane) = self.lane(id) {
            let singly = lane.singly > 0;
            (lane.singly, lane.thread) = (lane.singly.saturating_sub(1), this_thread());
            if let Some(entry) = lane.open() {
                if entry.launches.last() != Some(&(kind, alone)) {
                    entry.launches.push((kind, alone));
                }
                entry.alone += alone;
                entry.pace += estimate.pace;
                entry.unmeasured = estimate.alone.is_none();
                let full = singly
                    || entry.unmeasured
                    || entry.number % PROBE_EVERY == 0
                    || entry.pace >= seat.page.gate.batch.load(Relaxed)
                    || entry.launches.len() >= MOST_RUNS;
                if full {
                    (entry.state, filled) = (State::Closing, Some(entry.number));
                }
            }
        }
        if first {
            self.publish(seat)
        } else {
            seat.slot.publish_in_flight(self.in_flight)
        }
        Added { expected: estimate.pace, first, filled }
    }

    /// The lane's last launch failed.
    pub fn spoil(&mut self, id: LaneId) {
        if let Some(entry) = self.lane(id).and_then(|lane| lane.entries.back_mut()) {
            entry.spoiled = true;
            if let Some(&(kind, _)) = entry.launches.last() {
                self.estimates.forget_guess(kind);
            }
        }
    }

    /// Takes the batch that this thread has just filled, or else the lane's open one.
    pub fn close(&mut self, id: LaneId, filled: Option<u64>) -> Option<Recording> {
        let lane = self.lane(id)?;
        let entry = match filled {
            Some(number) => lane.entry(number)?,
            None => lane.open()?,
        };
        entry.state = State::Recording;
        let number = entry.number;
        Some(Recording { entry: number, event: self.event_for(id) })
    }

    pub fn stall(&mut self, id: LaneId) {
        if let Some(lane) = self.lane_or_new(id) {
            (lane.stalled, lane.used_at) = (true, sys::now());
        }
    }

    /// If the lane has been made to wait, the event that will say when the wait ended.
    #[inline]
    pub fn start_marker(&mut self, id: LaneId) -> Option<Recording> {
        self.lane(id).filter(|lane| lane.stalled)?.stalled = false;
        self.push_entry(id, State::Recording);
        Some(Recording { entry: self.entries_made, event: self.event_for(id) })
    }

    /// `at` is a time before the event was recorded, if it was.
    pub fn recorded(
        &mut self,
        id: LaneId,
        recording: Recording,
        recorded: bool,
        at: Nanos,
        seat: &Seat,
    ) {
        // If the entry has gone, so has its context, and the event with it.
        let Some(entry) = self.lane(id).and_then(|lane| lane.entry(recording.entry)) else {
            return;
        };
        entry.state = match recording.event {
            Some(event) if recorded => State::Recorded { event, at },
            _ => State::Unrecorded,
        };
        if let Some((event, events)) =
            recording.event.filter(|_| !recorded).zip(self.events(id.context))
        {
            events.give_back(event);
        }
        self.publish(seat);
    }

    pub fn open_lanes_of_this_thread(&self) -> impl Iterator<Item = LaneId> {
        let is_open =
            |lane: &Lane| lane.entries.back().is_some_and(|entry| entry.state == State::Open);
        self.lanes
            .iter()
            .filter(move |lane| is_open(lane) && lane.thread == this_thread())
            .map(|lane| lane.id)
    }

    pub fn begin_waiting(&mut self, seat: &Seat) {
        let now = sys::now();
        self.demand.launching(now);
        self.demand.waiters += 1;
        if self.is_idle() {
            self.seen_at = now;
        }
        self.publish(seat);
    }

    /// A thread is about to wait for the GPU. [`Meter::reap_after_wait`] follows.
    pub fn begin_synchronising(&mut self) {
        self.demand.synchronising += 1;
    }

    pub fn end_waiting(&mut self) {
        self.demand.waiters = self.demand.waiters.saturating_sub(1);
        // Its launch is moments away.
        self.demand.linger(sys::now());
    }

    /// How long a launch should sleep before it asks for room again, or `None` if it may go.
    pub fn pause_for_room(&mut self, id: LaneId, seat: &Seat) -> Option<Nanos> {
        self.reap(seat);
        let (now, size) = (self.seen_at, seat.page.gate.window.load(Relaxed));
        let progress = |(since, entry): (Nanos, &Entry)| {
            // Nothing is known of an unmeasured launch, so none of it is taken to be done.
            if entry.unmeasured {
                (0, 0)
            } else {
                let ran = now.saturating_sub(since).min(entry.alone);
                (entry.pace.saturating_sub(entry.alone) + ran, entry.pace)
            }
        };
        // Another stream that is stuck may be waiting for this one, and does not count against it.
        let is_stuck = |lane: &&Lane| lane.id != id && lane.is_stuck(now);
        let stuck = self.lanes.iter().filter(is_stuck).flat_map(|lane| &lane.entries);
        let stuck: Nanos = stuck.map(|entry| entry.pace).sum();
        let moving = self.lanes.iter().filter(|lane| !is_stuck(lane)).filter_map(Lane::running);
        let (done, oldest) =
            moving.min_by_key(|(since, _)| *since).map(progress).unwrap_or_default();
        self.window.pause(now, size, self.in_flight, (stuck + done, oldest))
    }

    /// Says whether the lane was idle.
    fn push_entry(&mut self, id: LaneId, state: State) -> bool {
        let now = sys::now();
        if self.is_idle() {
            self.seen_at = now;
        }
        self.demand.launching(now);
        self.used_at = now;
        self.entries_made += 1;
        let entry = Entry {
            number: self.entries_made,
            state,
            opened_at: now,
            launches: self.spare_lists.pop().unwrap_or_default(),
            alone: 0,
            pace: 0,
            unmeasured: false,
            spoiled: false,
        };
        self.lane_or_new(id).is_some_and(|lane| {
            // Another thread may have left a batch open, and only the last entry can be.
            lane.open().into_iter().for_each(|open| open.state = State::Unrecorded);
            lane.entries.push_back(entry);
            lane.used_at = now;
            lane.entries.iter().rev().skip(1).all(Entry::is_marker)
        })
    }

    #[inline]
    fn lane(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lanes.iter_mut().find(|lane| lane.id == id)
    }

    fn lane_or_new(&mut self, id: LaneId) -> Option<&mut Lane> {
        if self.lane(id).is_none() {
            self.lanes.push(Lane::new(id));
        }
        self.lane(id)
    }

    fn event_for(&mut self, id: LaneId) -> Option<Event> {
        self.lane(id).filter(|lane| lane.has_room_for_an_event())?;
        self.events(id.context)?.take()
    }

    fn events(&mut self, context: Context) -> Option<&mut Events> {
        if !self.events.iter().any(|events| events.context == context) {
            self.events.push(Events::new(context));
        }
        self.events.iter_mut().find(|events| events.context == context)
    }
}
