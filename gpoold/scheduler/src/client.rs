//! What the scheduler knows of one process.

use gpool_wire::page::Slot;
use gpool_wire::time::{Activity, Order, REPORT_PERIOD, Report};

use crate::average::Average;
use crate::track::Track;
use crate::{MOST_DEBT, Nanos, SECOND, Stall};

/// A process that has been silent for this long is stopped or frozen. Nobody waits for it.
const SILENCE: Nanos = 3 * REPORT_PERIOD;

#[derive(Debug, Default)]
pub struct Client {
    activity: Activity,
    pub track: Track,
    pub recent: Average,
    pub order: Order,
    /// When its work last ended, or it last had none.
    moved_at: Nanos,
    /// When it last reported a batch.
    pub reported_at: Nanos,
    /// Whether the process has gone, and only its last reports remain to be charged.
    pub has_ended: bool,
}

impl Client {
    /// All time before `settled` has been charged.
    pub fn read(&mut self, now: Nanos, settled: Nanos, slot: &Slot) {
        let activity = slot.activity();
        // No shim reports on the future. Noise must not pass for a job that others make way for.
        if activity.seen_at > now.saturating_add(SECOND) {
            self.activity = Activity::default();
            return;
        }
        if self.activity.in_flight == 0 {
            self.moved_at = activity.seen_at;
        }
        (self.activity, self.has_ended) = (activity, false);
        slot.drain(|report| {
            if let Report::Batch(batch) = report {
                (self.moved_at, self.reported_at) = (batch.end.min(now), now);
            }
            self.track.push(now, settled, report);
        });
    }

    pub fn end(&mut self) {
        (self.activity, self.has_ended) = (Activity::default(), true);
    }

    /// What it says that it is doing, unless it has fallen silent.
    pub fn heard(&self, now: Nanos) -> Activity {
        if now.abs_diff(self.activity.seen_at) < SILENCE {
            self.activity
        } else {
            Activity::default()
        }
    }

    /// The GPU time that its queued work still needs, at the least.
    pub fn backlog(&self, now: Nanos) -> Nanos {
        self.heard(now).busy_until.saturating_sub(now).min(MOST_DEBT)
    }

    pub fn stall(&self, now: Nanos, busy: u64, debt: Nanos) -> Stall {
        let Activity { seen_at, running, in_flight, .. } = self.heard(now);
        // Work on its other streams may go on ending while one of them is stuck.
        let since = running.map_or(self.moved_at, |(since, _)| since);
        let waited = if in_flight > 0 { seen_at.saturating_sub(since) } else { 0 };
        Stall::of(waited, running.map_or(0, |(_, expected)| expected), busy, debt)
    }

    /// Whether it has work on the GPU, or is waiting to launch some.
    pub fn is_active(&self, now: Nanos) -> bool {
        let activity = self.heard(now);
        activity.in_flight > 0 || activity.is_waiting
    }
}
