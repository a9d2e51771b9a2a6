//! What the daemon is told, and how soon the shim's thread must look again for that to stay true.

use std::sync::atomic::Ordering::Relaxed;

use gpool_wire::page::Activity;
use gpool_wire::sys::{MICROSECOND, MILLISECOND, Nanos};

use super::Meter;
use super::events::TIGHT;
use super::lane::{Entry, Lane, State};
use crate::abi::Context;
use crate::session::Seat;

/// The longest between looks at the GPU, when the daemon is attentive and when it is not.
const CLOSE_LOOK: Nanos = 2 * MILLISECOND;
const LAZY_LOOK: Nanos = 15 * MILLISECOND;

impl Meter {
    /// Writes what the process is doing to its slot, and tells the daemon if it must know at once.
    pub fn publish(&mut self, seat: &Seat) {
        // An open batch by itself is too little work to hold other jobs back for.
        let has_work = self
            .lanes
            .iter()
            .filter_map(Lane::running)
            .any(|(_, entry)| entry.state != State::Open);
        let wants = self.demand.wants(self.seen_at.max(self.used_at), has_work);
        let running = self.oldest().map(|(since, entry)| (since, entry.alone));
        seat.slot.publish(Activity {
            seen_at: self.seen_at,
            running,
            in_flight: self.in_flight,
            wants,
        });
        if std::mem::replace(&mut self.said_wants, wants) != wants && is_attentive(seat) {
            seat.ring();
        }
    }

    /// When the shim's thread should next look at this GPU.
    pub fn next_look(&self, seat: &Seat) -> Nanos {
        let now = self.seen_at.max(self.used_at);
        if self.is_idle() && !self.said_wants && now > self.used_at + 10 * LAZY_LOOK {
            return Nanos::MAX;
        }
        let look_for = |time: Nanos| {
            let wait = if time > now { time - now } else { (now - time) / 4 };
            now + wait.clamp(50 * MICROSECOND, CLOSE_LOOK)
        };
        let Some((since, oldest)) = self.oldest() else {
            return match is_attentive(seat) {
                true if self.is_idle() => self.demand.lingers_until(now).unwrap_or(now + LAZY_LOOK),
                // All of its work is behind a wait.
                true => now + CLOSE_LOOK / 4,
                false => now + LAZY_LOOK,
            };
        };
        if oldest.state != State::Open
            && self
                .events
                .iter()
                .any(|events| events.needs_setting(now) && self.is_busy(events.context))
        {
            // Look just before and just after an event, to learn what time it is on the GPU.
            return look_for(
                (since + if oldest.unmeasured { 0 } else { oldest.alone })
                    .saturating_sub(TIGHT / 2),
            );
        }
        if !is_attentive(seat) {
            return now + LAZY_LOOK;
        }
        // Other jobs may be held until this one is seen to have finished.
        let entries = self.lanes.iter().flat_map(|lane| &lane.entries).take(64);
        look_for(since + entries.map(|entry| entry.alone).sum::<Nanos>())
    }

    fn is_busy(&self, context: Context) -> bool {
        self.lanes.iter().any(|lane| lane.id.context == context && !lane.entries.is_empty())
    }

    fn oldest(&self) -> Option<(Nanos, &Entry)> {
        self.lanes.iter().filter_map(Lane::running).min_by_key(|(since, _)| *since)
    }
}

fn is_attentive(seat: &Seat) -> bool {
    seat.page.gate.attentive.load(Relaxed) != 0
}
