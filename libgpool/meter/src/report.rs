//! Finding out which batches have ended, and telling the daemon.

use gpool_wire::page::RING;
use gpool_wire::sys::Nanos;
use gpool_wire::time::{Activity, Batch, Order, REPORT_PERIOD, Report, TICK};

use crate::estimates::Company;
use crate::stream::{End, Entry, Stream};
use crate::{Host, Meter, Query};

/// The driver's queue has about 1024 places. With this many taken, launches probably wait for room.
const NEARLY_FULL: u64 = 896;

impl Meter {
    /// For the shim's own thread, which calls it every [`Meter::period`] until the meter is idle.
    ///
    /// That thread cannot record, so a batch that the application has left open is taken to have lasted
    /// as long as expected.
    pub fn look(&mut self, host: &impl Host) {
        let now = host.now();
        self.collect(host);
        self.report_waits(now, host);
        // A batch that was opened behind a deep queue must not be left open when that has drained.
        let size = self.batch_size(host.slot().order());
        self.streams.iter_mut().for_each(|stream| stream.shorten(2 * size));
        let mut streams = std::mem::take(&mut self.streams);
        for stream in streams.iter_mut().filter(|stream| stream.closed.is_empty()) {
            let is_over = |open: &Entry| {
                now >= open.opened_at.max(stream.last_end) + open.expected.max(REPORT_PERIOD / 2)
            };
            if let Some(open) = stream.open().filter(is_over) {
                stream.take_open();
                // Its kinds may have grown far longer than was measured, so a probe comes sooner.
                stream.limit /= 2;
                self.report(Report::Batch(open.batch(stream.last_end, now)), host);
            }
        }
        self.streams = streams;
        if let Some(orphaned) = self.orphaned.take() {
            self.report(Report::Batch(orphaned.batch(0, now)), host);
        }
        self.publish(host);
    }

    /// A bounded job's work may be waiting for a launch that is held elsewhere, and the daemon must see that
    /// soon.
    pub fn period(&self, host: &impl Host) -> Nanos {
        if host.gate().is_open() || self.closed == 0 { REPORT_PERIOD } else { TICK / 2 }
    }

    pub fn is_idle(&self) -> bool {
        self.streams.iter().all(Stream::is_idle)
            && self.orphaned.is_none()
            && !self.waits.is_waiting()
    }

    pub(crate) fn update(&mut self, host: &impl Host) {
        self.collect(host);
        self.publish(host);
    }

    pub(crate) fn report(&self, report: Report, host: &impl Host) {
        if host.slot().push(report) == RING / 2 {
            host.ring();
        }
    }

    /// The GPU time that its work still needs, at the least.
    pub(crate) fn remaining(&self, now: Nanos, scale: f64) -> Nanos {
        let each = self.streams.iter().map(|it| it.remaining(now, |entry| entry.pace(scale)));
        each.fold(
            self.orphaned.map_or(0, |it| it.pace(scale).saturating_sub(now - it.opened_at)),
            Nanos::saturating_add,
        )
    }

    /// Writes what the process is doing to its slot.
    pub fn publish(&mut self, host: &impl Host) {
        let (now, order) = (host.now(), host.slot().order());
        let entries = self.streams.iter().flat_map(Stream::entries).chain(self.orphaned);
        let in_flight = entries.map(|entry| entry.pace(order.scale)).fold(0, Nanos::saturating_add);
        let running = self.streams.iter().filter_map(Stream::running);
        let side_by_side = running.clone().count() as Nanos;
        let running = running.min_by_key(|(since, _)| *since);
        // Others must not make way for work that is waiting for something else, or only guessed at.
        let pace = |entry: &Entry| entry.pace(order.scale) - entry.guessed;
        let moving =
            self.streams.iter().filter(|it| !it.closed.front().is_some_and(|it| it.stalls));
        let ends_at = moving.map(|it| it.remaining(now, pace)).fold(now, Nanos::saturating_add);
        let busy_until = ends_at.saturating_add(self.waits.continues_for(now));
        host.slot().publish(Activity {
            seen_at: self.seen_at,
            running: running.map(|(since, entry)| {
                (since, entry.longest(order.scale).saturating_mul(side_by_side))
            }),
            in_flight,
            oldest: self
                .streams
                .iter()
                .filter_map(|it| it.entries().next())
                .map(|it| it.opened_at)
                .min(),
            busy_until,
            is_waiting: self.waits.is_waiting(),
        });
        if self.is_news(now, ends_at, busy_until, order) {
            self.told_until = busy_until;
            host.ring();
        }
    }

    /// Whether others would yield to this process for much too long, or much too briefly, by what the
    /// daemon last heard.
    fn is_news(&self, now: Nanos, ends_at: Nanos, busy_until: Nanos, order: Order) -> bool {
        let heard = self.told_until.max(order.heard_until).saturating_sub(now);
        let (work, claim) = (ends_at - now, busy_until - now);
        let is_awaited = self.waits.is_awaiting_gpu();
        let least = if is_awaited && order.has_priority { 0 } else { order.tell_above };
        // While it goes on launching, it tells of each doubling. What it then waits for is all.
        let has_grown =
            claim > least && claim / 2 > heard || is_awaited && work > heard.saturating_add(least);
        let has_ended = claim == 0 && heard > order.tell_above;
        order.tell_above < Nanos::MAX && (has_grown && heard < TICK + TICK / 2 || has_ended)
    }

    fn collect(&mut self, host: &impl Host) {
        let (now, is_alone) = (host.now(), host.slot().order().is_alone);
        let mut streams = std::mem::take(&mut self.streams);
        // Streams that run side by side share the process's turns.
        let side_by_side = streams.iter().filter_map(Stream::running).count().max(1) as Nanos;
        let queued: u64 = streams.iter().flat_map(Stream::entries).map(|it| it.launches + 1).sum();
        for stream in &mut streams {
            while let Some((entry, batch)) = self.take_ended(stream, now, host) {
                if let Some(kind) = entry.probe.filter(|_| !entry.stalls) {
                    let took = (batch.end - batch.start) / side_by_side;
                    let company = match () {
                        () if is_alone => Company::Absent,
                        () if batch.start > entry.closed_at => Company::Interrupting,
                        () => Company::Ahead,
                    };
                    self.estimates.learn(now, kind, took, company);
                    self.table.set(kind, None);
                }
                if batch.expected > 0 || batch.end > batch.busy_from {
                    let is_sure = batch.is_sure && side_by_side == 1;
                    self.report(
                        Report::Batch(Batch { is_sure, is_awaited: queued > NEARLY_FULL, ..batch }),
                        host,
                    );
                }
            }
        }
        self.streams = streams;
        self.drop_streams(|stream| stream.id.is_none() && stream.is_idle());
        self.seen_at = now;
    }

    /// Takes the stream's oldest batch, if it has ended.
    fn take_ended(
        &mut self,
        stream: &mut Stream,
        now: Nanos,
        host: &impl Host,
    ) -> Option<(Entry, Batch)> {
        let entry = stream.closed.front_mut()?;
        let assumed = entry.opened_at.max(stream.last_end).saturating_add(entry.expected);
        let end = match entry.end {
            End::Unknown => return None,
            End::Assumed => Some(assumed).filter(|end| *end <= now)?,
            End::Event(event) => {
                let events = self.events(stream.context)?;
                match events.time(event, entry.pending_at, host) {
                    Ok(end) => end,
                    Err(Query::Pending) => {
                        entry.pending_at = now;
                        return None;
                    }
                    Err(_) => {
                        events.spare.push(event);
                        (entry.end, entry.probe) = (End::Assumed, None);
                        assumed.min(now)
                    }
                }
            }
        };
        let entry = stream.closed.pop_front()?;
        self.closed -= 1;
        self.first_probes -= usize::from(entry.is_first_probe);
        let ready = std::mem::replace(&mut stream.last_end, end);
        Some((entry, entry.batch(ready, end)))
    }
}
