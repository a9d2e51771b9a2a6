//! The meter's state, and the lives of streams and contexts.

use gpool_wire::sys::Nanos;

use crate::estimates::{Company, Estimates};
use crate::events::Events;
use crate::stream::{End, Entry, Stream};
use crate::waits::Waits;
use crate::{ContextId, Counter, EventId, Host, Kind, Recording, StreamId, Table};

pub struct Meter {
    pub(crate) table: &'static Table,
    pub(crate) estimates: Estimates,
    pub(crate) streams: Vec<Stream>,
    pub(crate) events: Vec<Events>,
    pub(crate) waits: Waits,
    /// The unmeasured work of streams that have been destroyed.
    pub(crate) orphaned: Option<Entry>,
    /// How many batches are closed and not yet reported, and how many of them probe kinds that have not settled.
    pub(crate) closed: usize,
    pub(crate) first_probes: usize,
    pub(crate) entries_made: u64,
    /// When it last recorded any event, recorded a marker, made a probe, and looked at its events.
    pub(crate) recorded_at: Nanos,
    pub(crate) marked_at: Nanos,
    pub(crate) probed_at: Nanos,
    pub(crate) seen_at: Nanos,
    /// When it last told the daemon of its work, and until when it then had some.
    pub(crate) told_until: Nanos,
    pub(crate) random: fastrand::Rng,
    /// Threads keep references to counters, so they are reused and never freed.
    spare_counters: Vec<&'static Counter>,
}

impl Meter {
    pub fn new(table: &'static Table) -> Self {
        Self {
            table,
            estimates: Estimates::default(),
            streams: Vec::new(),
            events: Vec::new(),
            waits: Waits::default(),
            orphaned: None,
            closed: 0,
            first_probes: 0,
            entries_made: 0,
            recorded_at: 0,
            marked_at: 0,
            probed_at: 0,
            seen_at: 0,
            told_until: 0,
            random: fastrand::Rng::with_seed(1),
            spare_counters: Vec::new(),
        }
    }

    /// It is the stream's until [`Meter::destroy_stream`] or [`Meter::forget_context`].
    pub fn counter(&mut self, id: StreamId) -> Option<&'static Counter> {
        self.stream(id).map(|stream| stream.counter)
    }

    /// The stream is about to be made to wait for something other than the GPU.
    pub fn stall(&mut self, id: StreamId, host: &impl Host) -> Option<Recording> {
        let launches = self.stream(id)?.open().map_or(0, |open| open.launches);
        let recording = self.close_if_worthwhile(id, host);
        let stream = self.stream(id)?;
        stream.stall();
        // A batch with a wait in it cannot be measured, so it ends with its first launch. That takes one
        // more event, which the driver's queue cannot spare for every few launches.
        if recording.is_some() && launches >= 8 {
            stream.shorten(0);
        }
        recording
    }

    /// Nothing can be recorded on the stream for a while, because it is about to be captured.
    pub fn suspend_stream(&mut self, id: StreamId, host: &impl Host) -> Option<Recording> {
        self.stream(id)?.is_marked = false;
        self.close(id, host)
    }

    pub fn destroy_stream(&mut self, id: StreamId, host: &impl Host) -> Option<Recording> {
        let recording = self.close_if_worthwhile(id, host);
        let stream = self.streams.iter_mut().find(|stream| stream.id == Some(id))?;
        stream.id = None;
        if let Some(open) = stream.take_open() {
            let orphaned = self.orphaned.get_or_insert(Entry { expected: 0, ..open });
            orphaned.expected = orphaned.expected.saturating_add(open.expected);
        }
        self.drop_streams(|stream| stream.id.is_none() && stream.is_idle());
        recording
    }

    /// The kind's handle may come to mean other work.
    pub fn forget_kind(&mut self, kind: Kind) {
        self.estimates.forget(kind);
        self.table.set(kind, None);
    }

    /// Takes a measurement, made in some other way, of work that [`Meter::admit`] is told stalls.
    pub fn learn(&mut self, kind: Kind, took: Nanos, host: &impl Host) {
        let company = if host.slot().order().is_alone { Company::Absent } else { Company::Ahead };
        self.estimates.learn(host.now(), kind, took, company);
    }

    /// Reports what can be known of a context's work, and gives up its events for destruction.
    pub fn forget_context(&mut self, context: ContextId, host: &impl Host) -> Vec<EventId> {
        self.look(host);
        let entries =
            self.streams.iter().filter(|it| it.context == context).flat_map(|it| &it.closed);
        let in_use = entries.filter_map(|entry| match entry.end {
            End::Event(event) => Some(event),
            _ => None,
        });
        let spare = self.events.extract_if(.., |events| events.context == context);
        let events = in_use.chain(spare.flat_map(Events::into_all)).collect();
        self.drop_streams(|stream| stream.context == context);
        self.publish(host);
        events
    }

    pub(crate) fn drop_streams(&mut self, is_gone: impl Fn(&Stream) -> bool) {
        for mut stream in self.streams.extract_if(.., |stream| is_gone(stream)) {
            stream.take_open();
            self.closed -= stream.closed.len();
            self.first_probes -= stream.closed.iter().filter(|it| it.is_first_probe).count();
            self.spare_counters.push(stream.counter);
        }
    }

    /// A stream that is new to the meter has no work.
    pub(crate) fn stream(&mut self, id: StreamId) -> Option<&mut Stream> {
        match self.streams.iter().position(|stream| stream.id == Some(id)) {
            Some(index) => self.streams.get_mut(index),
            None => {
                let counter =
                    self.spare_counters.pop().unwrap_or_else(|| Box::leak(Box::default()));
                self.streams.push(Stream::new(id, counter));
                self.streams.last_mut()
            }
        }
    }

    pub(crate) fn events(&mut self, context: ContextId) -> Option<&mut Events> {
        if !self.events.iter().any(|events| events.context == context) {
            self.events.push(Events::new(context));
        }
        self.events.iter_mut().find(|events| events.context == context)
    }
}
