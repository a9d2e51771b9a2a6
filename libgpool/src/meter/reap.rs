//! Finding out which batches have ended. The caller is in relaxed capture mode.

use gpool_wire::page::{Batch, RING};
use gpool_wire::sys::{self, Nanos, SECOND};

use super::Meter;
use super::events::Events;
use super::lane::{self, Lane, State};
use crate::abi::{Context, NOT_READY, SUCCESS};
use crate::driver;
use crate::session::Seat;

/// After a batch has gone unmeasured, this many launches on its stream are each measured.
const WARY_LAUNCHES: u32 = 8;

/// An idle lane is kept for this long, so that a stream in steady use allocates nothing.
const KEEP_LANE: Nanos = SECOND;

impl Meter {
    pub(super) fn reap(&mut self, seat: &Seat) {
        self.collect(seat);
        self.publish(seat);
    }

    /// The application has just waited for the GPU.
    pub fn reap_after_wait(&mut self, seat: &Seat) {
        self.demand.synchronising = self.demand.synchronising.saturating_sub(1);
        self.collect(seat);
        if self.is_idle() {
            self.demand.drained(self.seen_at);
        }
        self.publish(seat);
    }

    /// For the shim's own thread, which cannot record. A batch that the application has left open is
    /// taken to have lasted as long as expected, which is less than one batch's worth.
    pub fn reap_unattended(&mut self, seat: &Seat) {
        for lane in &mut self.lanes {
            let open = lane.entries.front_mut().filter(|entry| entry.state == State::Open);
            let seen = open.as_ref().map(|entry| (entry.number, entry.pace));
            if let Some(entry) = open.filter(|_| seen == lane.last_seen) {
                entry.state = State::Unrecorded;
                lane.singly = WARY_LAUNCHES;
            }
            lane.last_seen = seen;
        }
        self.reap(seat);
        let now = self.seen_at;
        self.lanes.retain(|lane| !lane.entries.is_empty() || now < lane.used_at + KEEP_LANE);
    }

    /// Reports what can be known of a context's work, and gives up its events while they are valid.
    pub fn forget_context(&mut self, context: Context, seat: &Seat) {
        self.collect(seat);
        let Some(index) = self.events.iter().position(|events| events.context == context) else {
            return self.drop_lanes(context, &mut Events::new(context), seat);
        };
        let mut events = self.events.swap_remove(index);
        self.drop_lanes(context, &mut events, seat);
        events.destroy();
    }

    fn drop_lanes(&mut self, context: Context, events: &mut Events, seat: &Seat) {
        for lane in self.lanes.extract_if(.., |lane| lane.id.context == context) {
            for entry in lane.entries {
                self.in_flight = self.in_flight.saturating_sub(entry.pace);
                if let State::Recorded { event, .. } = entry.state {
                    events.give_back(event);
                }
            }
        }
        self.window.something_ended();
        self.publish(seat);
    }

    fn collect(&mut self, seat: &Seat) {
        let now = sys::now();
        let mut lanes = std::mem::take(&mut self.lanes);
        for lane in &mut lanes {
            while self.collect_one(lane, now).is_some() {
                self.window.something_ended();
            }
        }
        self.lanes = lanes;
        self.seen_at = now;

        self.ended.sort_unstable_by_key(|batch| batch.end);
        for batch in self.ended.drain(..) {
            if seat.slot.push(batch) == RING / 2 {
                seat.ring();
            }
        }
    }

    /// Takes the lane's first entry, if it has ended.
    fn collect_one(&mut self, lane: &mut Lane, now: Nanos) -> Option<()> {
        let entry = lane.entries.front()?;
        let ready = entry.opened_at.max(lane.last_end);
        // The guess for an unmeasured launch is made to be far too long, and must not be charged.
        let expected = if entry.unmeasured { 0 } else { entry.alone };
        let assumed = Batch { start: ready, end: ready + expected, expected };
        let batch = match entry.state {
            State::Open | State::Closing | State::Recording => return None,
            State::Unrecorded => Some(assumed).filter(|batch| batch.end <= now)?,
            State::Recorded { event, at } => match driver::cuEventQuery(event) {
                NOT_READY => {
                    lane.pending_at = now;
                    return None;
                }
                SUCCESS => {
                    let not_before = at.max(lane.pending_at);
                    let end = self.events(lane.id.context)?.time(event, not_before, sys::now());
                    let (batch, measured) = lane::span(entry, ready, at, end);
                    if measured {
                        self.estimates.learn(
                            entry.number,
                            &entry.launches,
                            entry.alone,
                            end - batch.start,
                        );
                    }
                    batch
                }
                // The context has failed, and nothing in it will run again.
                _ => Batch { start: ready.min(now), end: assumed.end.min(now), ..assumed },
            },
        };
        let mut entry = lane.entries.pop_front()?;
        lane.last_end = batch.end;
        self.in_flight = self.in_flight.saturating_sub(entry.pace);
        if !entry.is_marker() {
            self.ended.push(batch);
        }
        entry.launches.clear();
        self.spare_lists.push(entry.launches);
        Some(())
    }
}
