//! One context's events, and what time it was on the host when each of them happened.

use gpool_wire::sys::Nanos;

use crate::{ContextId, EventId, Host, Query};

/// More than the GPU's clock drifts from the host's: one part in this many.
const DRIFT: i64 = 1 << 14;

pub struct Events {
    pub context: ContextId,
    pub spare: Vec<EventId>,
    /// The last event that was timed, and its time on the host's clock.
    anchor: Option<(EventId, Nanos)>,
}

impl Events {
    pub fn new(context: ContextId) -> Self {
        Self { context, spare: Vec::new(), anchor: None }
    }

    pub fn take(&mut self, host: &impl Host) -> Option<EventId> {
        self.spare.pop().or_else(|| host.create_event(self.context))
    }

    /// When an event happened, which was not before `earliest`, or else why that cannot be said.
    ///
    /// The driver gives only the time between events, so each is placed by the one before, and the whole
    /// chain moves whenever that would put an event outside its bounds. It is made to drift early,
    /// because `earliest` is often exact and the present seldom is.
    pub fn time(
        &mut self,
        event: EventId,
        earliest: Nanos,
        host: &impl Host,
    ) -> Result<Nanos, Query> {
        let after = match host.query(event, self.anchor.map(|(anchor, _)| anchor)) {
            Query::Happened(after) => after,
            other => return Err(other),
        };
        let by_chain = self.anchor.map(|(anchor, at)| {
            self.spare.push(anchor);
            at.saturating_add_signed(after - after / DRIFT)
        });
        let time = by_chain.unwrap_or(earliest).max(earliest).min(host.now());
        self.anchor = Some((event, time));
        Ok(time)
    }

    pub fn into_all(self) -> impl Iterator<Item = EventId> {
        self.spare.into_iter().chain(self.anchor.map(|(event, _)| event))
    }
}
