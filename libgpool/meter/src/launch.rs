//! A launch that its stream's [`Counter`](crate::Counter) did not take: it may have to wait, to open or
//! close a batch, or to be a probe.

use gpool_wire::sys::{MICROSECOND, Nanos};
use gpool_wire::time::{Order, TICK};

use crate::estimates::Estimate;
use crate::stream::{End, Entry};
use crate::{EventId, Host, Kind, Meter, StreamId};

/// Events take places in the driver's queue, and the job may need nearly all. So batches double in size
/// with each of this many that are in flight.
const DOUBLING: usize = 5;

/// The most first probes in flight. Half of them are kept for kinds that have never been measured.
const MOST_FIRST_PROBES: usize = 24;

/// An unmeasured launch adds no time to a batch, so it ends one that has this many.
const MOST_UNMEASURED: u64 = 64;

/// A marker on an idle stream says what time it is on the GPU, well enough for a long probe for this long.
const CLOCK_LASTS: Nanos = 10 * TICK;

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
        if let Some(until) = self.hold(kind, host) {
            // The wait may be long, and what has been launched should be measured to its end.
            return self.close(id, host).map_or(Step::Wait(until), Step::Record);
        }
        self.count(id, kind, stalls, host).unwrap_or(Step::Launch(None))
    }

    fn count(&mut self, id: StreamId, kind: Kind, stalls: bool, host: &impl Host) -> Option<Step> {
        let (now, order, estimate) = (host.now(), host.slot().order(), self.estimates.get(kind));
        let size = self.batch_size(order);
        let is_long = estimate.time >= size / 2;
        // At random, so that no rhythm in the job's launches hides a kind from the probes.
        let (limit, is_drawn) =
            (self.random.u64(size / 2..=size.saturating_add(size / 2)), self.random.u8(..4) == 0);
        let (has_room, is_due) = (
            self.first_probes < MOST_FIRST_PROBES / if estimate.time == 0 { 1 } else { 2 },
            now >= self.probed_at + TICK,
        );
        let has_clock = now < self.marked_at + CLOCK_LASTS;

        let stream = self.stream(id)?;
        let open = stream.open();
        if open.is_none() {
            (stream.limit, stream.thread) = (stream.limit.min(2 * size), host.thread());
        }
        let (expected, launches) = open.map_or((0, 0), |open| (open.expected, open.launches));
        let is_full = expected + estimate.time >= stream.limit
            || estimate.time == 0 && launches >= MOST_UNMEASURED;
        let is_marked = stream.is_marked;
        let is_probe = is_marked
            || match estimate.is_settled {
                _ if stalls => false,
                true => is_long || is_full && (is_due || is_drawn),
                false => has_room,
            };
        // A short probe needs an event just before it, to be timed by the GPU's clock alone.
        let follows_event = open.is_none() && !stream.is_stalled;
        let is_timed = stream.closed.back().is_some_and(|last| last.end != End::Assumed);
        if is_probe && !(follows_event && (is_marked || is_timed || is_long && has_clock)) {
            let entry = stream.take_or_new(now);
            stream.is_marked = true;
            self.marked_at = now;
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
        let recording = if is_probe || is_full {
            entry.probe = Some(kind).filter(|_| is_probe);
            entry.is_first_probe = is_probe && !estimate.is_settled;
            stream.limit = limit;
            self.push(id, entry, host)
        } else {
            stream.put_open(
                entry,
                if is_full { entry.expected.saturating_add(limit) } else { old_limit },
            );
            None
        };
        if estimate.time == 0 {
            self.estimates.launch_unmeasured(kind, !host.gate().is_open());
        }
        self.note_launch(kind, estimate, stalls, is_probe.then_some(now));
        self.spend(entry.pace(order.scale) - before, host);
        let follows_first_launch = estimate.is_first;
        Some(Step::Launch(recording.map(|it| Recording { follows_first_launch, ..it })))
    }

    /// In expected time.
    fn batch_size(&self, order: Order) -> Nanos {
        let size = order.batch as f64 / order.scale
            * (self.closed.saturating_sub(2 * self.first_probes) as f64 / DOUBLING as f64).exp2();
        (size as Nanos).min(Nanos::MAX / 4)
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
        let stream = self.streams.iter_mut().find(|it| it.id == Some(id))?;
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
        let least = self.batch_size(host.slot().order()) / 4;
        let is_due = host.now() >= self.recorded_at + least;
        let stream = self.stream(id)?;
        let open = stream.open()?;
        // While the GPU is behind, an event costs the job no time.
        let is_behind = !stream.closed.is_empty() && !host.slot().order().is_alone;
        let is_worthwhile = is_due || is_behind || open.expected >= least || open.guessed > 0;
        is_worthwhile.then(|| self.close(id, host))?
    }

    fn push(&mut self, id: StreamId, entry: Entry, host: &impl Host) -> Option<Recording> {
        let event = self.events(id.context)?.take(host);
        (self.entries_made, self.recorded_at) = (self.entries_made + 1, entry.closed_at);
        let number = self.entries_made;
        let end = if event.is_some() { End::Unknown } else { End::Assumed };
        self.stream(id)?.closed.push_back(Entry { number, end, ..entry });
        self.closed += 1;
        self.first_probes += usize::from(entry.is_first_probe);
        Some(Recording { stream: id, event: event?, entry: number, follows_first_launch: false })
    }
}
