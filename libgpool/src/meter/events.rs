//! One context's events, and what time it was on the host when each of them happened.

use gpool_wire::sys::Nanos;

use crate::abi::{Context, Event};
use crate::driver;

/// The GPU's clock is taken to run fast by this much, so that drift is always in the direction that
/// the next observation corrects.
const DRIFT: f64 = 1.0001;

pub struct Events {
    pub context: Context,
    spare: Vec<Event>,
    /// The last event that was timed, and its time on the host's clock.
    anchor: Option<(Event, Nanos)>,
}

impl Events {
    pub fn new(context: Context) -> Self {
        Self { context, spare: Vec::new(), anchor: None }
    }

    pub fn take(&mut self) -> Option<Event> {
        let create = || driver::read(|event| driver::cuEventCreate(event, 0));
        self.spare.pop().or_else(|| driver::within(self.context, create))
    }

    pub fn give_back(&mut self, event: Event) {
        self.spare.push(event);
    }

    /// When a completed event happened, which was between `recorded_at` and `now`. The driver gives
    /// only the time between events, so the first is placed at `now`, which is too late. Every event
    /// that is seen more promptly moves the whole chain earlier.
    pub fn time(&mut self, event: Event, recorded_at: Nanos, now: Nanos) -> Nanos {
        let by_chain = self.anchor.take().and_then(|(anchor, at)| {
            self.spare.push(anchor);
            let milliseconds =
                driver::read(|time| driver::cuEventElapsedTime(time, anchor, event))?;
            at.checked_add_signed((f64::from(milliseconds) * 1e6 * DRIFT) as i64)
        });
        let time = by_chain.unwrap_or(now).max(recorded_at).min(now);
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
