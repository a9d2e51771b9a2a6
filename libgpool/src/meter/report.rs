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

/// Twice the time between an attentive daemon's looks.
const AMPLE: Nanos = 10 * MILLISECOND;

/// About how long another job needs to hear that it may launch, and to do so.
const NOTICE: Nanos = 300 * MICROSECOND;

impl Meter {
    /// Writes what the process is doing to its slot, and tells the daemon if it must know at once.
    pub fn publish(&mut self, seat: &Seat) {
        // An open batch by itself is too little work to hold other jobs back for.
        let has_work = self
            .lanes
            .iter()
            .filter_map(Lane::running)
            .any(|(_, entry)| entry.state != State::Open);
        let now = self.seen_at.max(self.used_at);
        let has_left =
            self.demand.is_leaving() && self.has_the_gpu() && self.ends_at() <= now + NOTICE;
        let wants = self.demand.wants(now, has_work && !has_left);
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

    /// Whether the work in flight may end before the daemon next looks without being asked to.
    pub fn would_soon_run_dry(&self, seat: &Seat) -> bool {
        !is_attentive(seat) || self.in_flight < AMPLE
    }

    /// When the shim's thread should next look at this GPU.
    pub fn next_look(&self, seat: &Seat) -> Nanos {
        let now = self.seen_at.max(self.used_at);
        let is_held = self.demand.waiters > 0;
        if self.is_idle() && (is_held || !self.said_wants && now > self.used_at + 10 * LAZY_LOOK) {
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
        // A process with a launch waiting wants the GPU whatever has ended.
        if !is_attentive(seat) || is_held {
            return now + LAZY_LOOK;
        }
        // Other jobs may be held until this one is seen to have finished.
        let notice = if self.demand.is_leaving() && self.said_wants { NOTICE } else { 0 };
        look_for(self.ends_at().saturating_sub(notice))
    }

    /// When the work in flight would end if it had the GPU to itself.
    fn ends_at(&self) -> Nanos {
        let entries = self.lanes.iter().flat_map(|lane| &lane.entries).take(64);
        self.oldest().map_or(0, |(since, _)| since)
            + entries.map(|entry| entry.alone).sum::<Nanos>()
    }

    /// Whether some of its present run of work has ended. Until then it may be waiting for a turn,
    /// which another job would put off by launching.
    fn has_the_gpu(&self) -> bool {
        self.oldest().is_some_and(|(since, entry)| since > entry.opened_at)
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
