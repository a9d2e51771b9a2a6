//! A launch that its stream's [`Counter`](crate::Counter) did not take: it may have to wait, to open or
//! close a batch, or to be a probe.

use gpool_wire::sys::{MICROSECOND, Nanos};
use gpool_wire::time::TICK;

use crate::estimates::Estimate;
use crate::stream::{End, Entry};
use crate::{EventId, Host, Kind, Meter, StreamId};

/// Events take places in the driver's queue, which has about 1024, and the job may need nearly all.
const MOST_EVENTS: usize = 64;

/// A deep queue is measured in about this many batches.
const BATCHES_IN_FLIGHT: Nanos = 16;

/// Longer than a launch takes the host when there is nothing to load.
const LAUNCH_CALL: Nanos = 10 * MICROSECOND;

/// What a launching thread is to do next, with the meter unlocked.
#[derive(Debug)]
pub enum Step {
    /// Sleep on the gate until this time, and ask again.
    Wait(Nanos),
    /// Record this, and ask again.
    Record(Recording),
    /// Launch, and then record this.
    Launch(Option<Recording>),
}

/// An event to record and then to hand to [`Meter::recorded`]. Recording can block, as a launch can when
/// the driver's queue is full.
#[derive(Debug)]
#[must_use]
pub struct Recording {
    pub stream: StreamId,
    pub event: EventId,
    entry: u64,
    /// Whether the call before it may have loaded a module.
    follows_first_launch: bool,
}

impl Meter {
    /// `stalls` says that the work waits, in part, for something other than the GPU.
    pub fn admit(&mut self, id: StreamId, kind: Kind, stalls: bool, host: &impl Host) -> Step {
        if let Some(until) = self.hold(host) {
            // The wait may be long, and what has been launched should be measured to its end.
            return self.close(id, host).map_or(Step::Wait(until), Step::Record);
        }
        self.count(id, kind, stalls, host).unwrap_or(Step::Launch(None))
    }

    fn count(&mut self, id: StreamId, kind: Kind, stalls: bool, host: &impl Host) -> Option<Step> {
        let (now, order, estimate) = (host.now(), host.slot().order(), self.estimates.get(kind));
        let size =
            (order.batch.max(self.in_flight / BATCHES_IN_FLIGHT) as f64 / order.scale) as Nanos;
        let is_long = estimate.time >= size / 2;
        // At random, so that no rhythm in the job's launches hides a kind from the probes.
        let (limit, is_drawn) =
            (self.random.u64(size / 2..=size.saturating_add(size / 2)), self.random.u8(..4) == 0);
        let (spare_events, is_due) =
            (MOST_EVENTS.saturating_sub(self.closed), now >= self.probed_at + TICK);
        let has_clock = self.recorded_at > 0;

        let stream = self.stream(id)?;
        let open = stream.open();
        if open.is_none() {
            (stream.limit, stream.thread) = (stream.limit.min(2 * size), host.thread());
        }
        let is_full = open.map_or(0, |open| open.expected) + estimate.time >= stream.limit;
        let is_marked = stream.is_marked;
        let is_probe = is_marked
            || match estimate.is_settled {
                _ if stalls => false,
                true => spare_events >= 2 && (is_long || is_full && (is_due || is_drawn)),
                false => spare_events > MOST_EVENTS / 2,
            };
        // A short probe needs an event just before it, to be timed by the GPU's clock alone.
        let follows_event = open.is_none() && !stream.is_stalled;
        let is_timed = stream.closed.back().is_some_and(|last| last.end != End::Assumed);
        if is_probe && !(follows_event && (is_marked || is_timed || is_long && has_clock)) {
            let entry = stream.take_or_new(now);
            stream.is_marked = true;
            if let Some(recording) = self.push(id, entry, host) {
                return Some(Step::Record(recording));
            }
        }

        let stream = self.stream(id)?;
        let old_limit = stream.limit;
        let mut entry = stream.take_or_new(now);
        let before = entry.pace(order.scale);
        entry.expected = entry.expected.saturating_add(estimate.time);
        entry.guessed = entry.guessed.saturating_add(if host.gate().is_open() {
            estimate.guess.min(1)
        } else {
            estimate.guess
        });
        entry.launches += 1;
        entry.is_unsure |= !estimate.is_sure;
        entry.stalls |= stalls;
        stream.is_marked = false;
        let recording = if is_probe || is_full && spare_events > 0 {
            entry.probe = Some(kind).filter(|_| is_probe);
            stream.limit = limit;
            self.push(id, entry, host)
        } else {
            stream.put_open(
                entry,
                if is_full { entry.expected.saturating_add(limit) } else { old_limit },
            );
            None
        };
        self.note_launch(kind, estimate, stalls, is_probe.then_some(now));
        self.spend(entry.pace(order.scale) - before, host);
        let follows_first_launch = estimate.is_first;
        Some(Step::Launch(recording.map(|it| Recording { follows_first_launch, ..it })))
    }

    fn note_launch(
        &mut self,
        kind: Kind,
        estimate: Estimate,
        stalls: bool,
        probed_at: Option<Nanos>,
    ) {
        self.probed_at = probed_at.unwrap_or(self.probed_at);
        self.table.set(kind, Some(estimate.time).filter(|_| estimate.is_settled && !stalls));
        if estimate.time == 0 {
            self.estimates.launch_unmeasured(kind);
        }
    }

    fn spend(&mut self, time: Nanos, host: &impl Host) {
        self.waits.launched();
        if !host.gate().is_open() {
            host.slot().add_in_flight(time);
            host.gate().spend(time);
        }
    }

    /// `at` is a time between the launch, if there was one, and the event. `succeeded` is of both.
    pub fn recorded(&mut self, recording: Recording, at: Nanos, succeeded: bool, host: &impl Host) {
        let Recording { stream: id, event, entry: number, follows_first_launch } = recording;
        let mut entries = self.streams.iter_mut().flat_map(|stream| stream.closed.iter_mut().rev());
        // If the entry has gone, so has its context, and the event with it.
        let Some(entry) = entries.find(|entry| entry.number == number) else { return };
        (entry.end, entry.pending_at) = (End::Event(event), at);
        if follows_first_launch && at > entry.closed_at + LAUNCH_CALL {
            // The driver loaded its module inside the call, and the GPU had nothing to do meanwhile.
            (entry.opened_at, entry.closed_at) = (at - LAUNCH_CALL, at - LAUNCH_CALL);
        }
        if !succeeded {
            (entry.end, entry.guessed, entry.probe) = (End::Assumed, 0, None);
            self.events(id.context).into_iter().for_each(|events| events.spare.push(event));
        }
        // A marker's probe is about to be launched, and must not wait for this.
        if !self.streams.iter().any(|stream| stream.id == Some(id) && stream.is_marked) {
            self.update(host);
        }
    }

    /// Ends the stream's open batch, if it has one.
    pub(crate) fn close(&mut self, id: StreamId, host: &impl Host) -> Option<Recording> {
        let has_room = self.closed < MOST_EVENTS;
        let stream = self.streams.iter_mut().find(|it| it.id == Some(id) && has_room)?;
        stream.open()?;
        let entry = stream.take_or_new(host.now());
        self.push(id, entry, host)
    }

    /// The same, unless that would record events more often than full batches do by far.
    pub(crate) fn close_if_worthwhile(
        &mut self,
        id: StreamId,
        host: &impl Host,
    ) -> Option<Recording> {
        let (least, expected) = (host.slot().order().batch / 4, self.stream(id)?.counter.total());
        let is_worthwhile = expected >= least || host.now() >= self.recorded_at + least;
        is_worthwhile.then(|| self.close(id, host))?
    }

    fn push(&mut self, id: StreamId, entry: Entry, host: &impl Host) -> Option<Recording> {
        let event = self.events(id.context)?.take(host);
        (self.entries_made, self.recorded_at) = (self.entries_made + 1, entry.closed_at);
        let number = self.entries_made;
        let end = if event.is_some() { End::Unknown } else { End::Assumed };
        self.stream(id)?.closed.push_back(Entry { number, end, ..entry });
        self.closed += 1;
        Some(Recording { stream: id, event: event?, entry: number, follows_first_launch: false })
    }
}
