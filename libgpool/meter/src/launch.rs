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
        let stream = self.stream(id)?;
        if stream.open().is_none() {
            (stream.limit, stream.thread) = (stream.limit.min(2 * size), host.thread());
        }
        let (is_full, is_marked) = (stream.is_filled_by(estimate.time), stream.is_marked);
        let is_probe = is_marked || !stalls && self.is_worth_a_probe(now, estimate, size, is_full);
        if is_probe && !self.has_start_event(id, now, estimate.time >= size / 2)? {
            self.marked_at = now;
            let stream = self.stream(id)?;
            let marker = stream.take_or_new(now);
            stream.is_marked = true;
            if let Some(recording) = self.push(id, marker, host) {
                return Some(Step::Record(recording));
            }
        }

        // An open job pays for nothing, and its batch need only show that it has a guess in it.
        let is_bounded = !host.gate().is_open();
        let guess = if is_bounded { estimate.guess } else { estimate.guess.min(1) };
        // At random, so that no rhythm in the job's launches hides a kind from the probes.
        let next_limit = self.random.u64(size / 2..=size + size / 2);
        let stream = self.stream(id)?;
        let limit = stream.limit;
        let mut entry = stream.take_or_new(now);
        let before = entry.pace(order.scale);
        entry.add(Estimate { guess, ..estimate }, stalls);
        stream.is_marked = false;
        let recording = if is_probe || is_full {
            stream.limit = next_limit;
            entry.probe = is_probe.then_some(kind);
            entry.is_first_probe = is_probe && !estimate.is_settled;
            self.push(id, entry, host)
        } else {
            stream.put_open(entry, limit);
            None
        };

        if is_probe {
            self.probed_at = now;
        }
        if estimate.time == 0 {
            self.estimates.launch_unmeasured(kind, is_bounded);
        }
        self.table.set(kind, (estimate.is_settled && !stalls).then_some(estimate.time));
        self.waits.launched();
        if is_bounded {
            let time = entry.pace(order.scale) - before;
            host.slot().add_in_flight(time);
            host.gate().spend(time);
        }
        let follows_first_launch = estimate.is_first;
        Some(Step::Launch(recording.map(|it| Recording { follows_first_launch, ..it })))
    }

    /// In expected time.
    pub(crate) fn batch_size(&self, order: Order) -> Nanos {
        let in_flight = self.closed.saturating_sub(2 * self.first_probes);
        let size = order.batch as f64 / order.scale * (in_flight as f64 / DOUBLING as f64).exp2();
        (size as Nanos).min(Nanos::MAX / 4)
    }

    /// The launch that fills a batch is likely to be of a kind that takes much of the job's time.
    fn is_worth_a_probe(
        &mut self,
        now: Nanos,
        estimate: Estimate,
        size: Nanos,
        is_full: bool,
    ) -> bool {
        if !estimate.is_settled {
            return self.first_probes < MOST_FIRST_PROBES / if estimate.time == 0 { 1 } else { 2 };
        }
        estimate.time >= size / 2
            || is_full && (now >= self.probed_at + TICK || self.random.u8(..4) == 0)
    }

    /// Whether a probe could be timed from a marker just before it. A long one can be timed from the host's
    /// clock too.
    fn has_start_event(&mut self, id: StreamId, now: Nanos, is_long: bool) -> Option<bool> {
        let has_clock = is_long && now < self.marked_at + CLOCK_LASTS;
        let stream = self.stream(id)?;
        Some(stream.open().is_none() && !stream.is_stalled && (stream.is_marked || has_clock))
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
            // Or else the call blocked until the kernel had run, so there is nothing to learn from it.
            (entry.opened_at, entry.closed_at) = (at - LAUNCH_CALL, at - LAUNCH_CALL);
            entry.probe = None;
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
