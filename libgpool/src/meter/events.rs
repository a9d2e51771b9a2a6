//! One context's events, and what time it was on the host when each of them happened.

use gpool_wire::sys::{MICROSECOND, MILLISECOND, Nanos};

use crate::abi::{Context, Event};
use crate::driver;

/// An event that is seen to happen within this long sets the clock.
pub const TIGHT: Nanos = 120 * MICROSECOND;

/// How long that lasts, given how far the GPU's clock drifts from the host's.
const TRUSTED_FOR: Nanos = 250 * MILLISECOND;

pub struct Events {
    pub context: Context,
    spare: Vec<Event>,
    /// The last event that was timed, and its time on the host's clock.
    anchor: Option<(Event, Nanos)>,
    set_at: Nanos,
}

impl Events {
    pub fn new(context: Context) -> Self {
        Self { context, spare: Vec::new(), anchor: None, set_at: 0 }
    }

    pub fn take(&mut self) -> Option<Event> {
        let create = || driver::read(|event| driver::cuEventCreate(event, 0));
        self.spare.pop().or_else(|| driver::within(self.context, create))
    }

    pub fn give_back(&mut self, event: Event) {
        self.spare.push(event);
    }

    pub fn needs_setting(&self, now: Nanos) -> bool {
        now > self.set_at + TRUSTED_FOR
    }

    /// When a completed event happened, which was between `not_before` and `now`. The driver gives
    /// only the time between events, so each is placed by the one before, and the whole chain moves
    /// whenever that would put an event outside of its bounds.
    pub fn time(&mut self, event: Event, not_before: Nanos, now: Nanos) -> Nanos {
        if now.saturating_sub(not_before) < TIGHT {
            self.set_at = now;
        }
        let by_chain = self.anchor.take().and_then(|(anchor, at)| {
            self.spare.push(anchor);
            let milliseconds =
                driver::read(|time| driver::cuEventElapsedTime(time, anchor, event))?;
            at.checked_add_signed((f64::from(milliseconds) * 1e6) as i64)
        });
        let time = by_chain.unwrap_or(now).max(not_before).min(now);
        self.anchor = Some((event, time));
        time
    }

    /// The context must still exist.
    pub fn destroy(self) {
        for event in self.spare.into_iter().chain(self.anchor.map(|(event, _)| event)) {
            driver::cuEventDestroy_v2(event);
        }
    }
}
