//! The application's waits: for its own work, and for leave to launch. The daemon works out from them
//! how much of the GPU the job would use if it had it to itself.

use gpool_wire::page::{HEARTBEAT_TIMEOUT, Permit};
use gpool_wire::sys::{MICROSECOND, Nanos};
use gpool_wire::time::{Cause, Order, REPORT_PERIOD, Report, TICK, Wait};

use crate::stream::Stream;
use crate::{Host, Kind, Meter, Recording, StreamId};

/// A gap that is too short for another job to use, given the two switches of context.
const SHORT_GAP: Nanos = 150 * MICROSECOND;

/// After a run of short gaps, a process is expected to stay busy for this fraction of the run's length.
const CONTINUATION: Nanos = 32;

/// A yielding process launches a kernel only once the GPU has been left for this fraction of its length.
const GAP_BEFORE: Nanos = 16;

const SHORTEST_SLEEP: Nanos = 20 * MICROSECOND;

#[derive(Default)]
pub struct Waits {
    /// Since when a launch has been held, and by what.
    held: Option<(Nanos, Cause)>,
    /// How many threads are waiting for the GPU, and since when.
    synchronising: u32,
    synchronising_since: Nanos,
    /// When the application last found its work unfinished, if it has launched nothing since.
    polled_at: Option<Nanos>,
    /// When a wait for the GPU last ended, and since when the gaps between such waits have been short.
    returned_at: Nanos,
    short_gaps_since: Nanos,
}

impl Waits {
    pub fn is_waiting(&self) -> bool {
        self.held.is_some() || self.is_awaiting_gpu()
    }

    pub fn is_awaiting_gpu(&self) -> bool {
        self.synchronising > 0 || self.polled_at.is_some()
    }

    /// For how long it will probably go on launching as soon as its work ends.
    ///
    /// A job that waits for each result before its next launch is idle for microseconds at a time. If
    /// others were let in at each such gap, it would wait a whole turn for every kernel.
    pub fn continues_for(&self, now: Nanos) -> Nanos {
        let is_running = self.synchronising > 0 || now < self.returned_at + SHORT_GAP;
        let run = self.returned_at.saturating_sub(self.short_gaps_since);
        if is_running { (run / CONTINUATION).min(3 * TICK) } else { 0 }
    }

    pub fn launched(&mut self) {
        self.polled_at = None;
    }
}

impl Meter {
    /// The calling thread is about to wait for the GPU, or has found it unfinished. Record these until
    /// there are none, so that what it has launched is measured to its end.
    ///
    /// They are on the stream that it names, and on those that it launched on. Another thread might
    /// start to capture any other.
    pub fn before_waiting(
        &mut self,
        named: Option<StreamId>,
        host: &impl Host,
    ) -> Option<Recording> {
        let is_own = |stream: &&Stream| {
            stream.open().is_some() && (stream.thread == host.thread() || stream.id == named)
        };
        let id = self.streams.iter().find(is_own)?.id?;
        self.close_if_worthwhile(id, host)
    }

    /// [`Meter::end_synchronising`] follows.
    pub fn begin_synchronising(&mut self, host: &impl Host) {
        let (now, waits) = (host.now(), &mut self.waits);
        if waits.synchronising == 0 {
            waits.synchronising_since = now;
            if now > waits.returned_at + SHORT_GAP {
                waits.short_gaps_since = now;
            }
        }
        waits.synchronising += 1;
        if !host.slot().order().is_alone {
            self.update(host);
        }
    }

    pub fn end_synchronising(&mut self, host: &impl Host) {
        let now = host.now();
        self.report_synchronising(now, host);
        self.waits.synchronising = self.waits.synchronising.saturating_sub(1);
        self.waits.returned_at = now;
        if !host.slot().order().is_alone {
            self.update(host);
        }
    }

    /// The application has asked whether its work has ended. It is waiting if it asks again and again.
    pub fn polled(&mut self, has_ended: bool, host: &impl Host) {
        let now = host.now();
        if !self.streams.iter().any(|stream| stream.thread == host.thread()) {
            return;
        }
        match self.waits.polled_at {
            Some(since) if has_ended || now >= since + TICK => {
                self.report_wait(since, now, Cause::Gpu, host);
                self.waits.polled_at = (!has_ended).then_some(now);
                self.update(host);
            }
            None if !has_ended => self.waits.polled_at = Some(now),
            _ => {}
        }
    }

    /// Until when a launch must wait, if it must.
    pub(crate) fn hold(&mut self, kind: Kind, host: &impl Host) -> Option<Nanos> {
        let gate = host.gate();
        if gate.is_open() && self.waits.held.is_none() {
            return None;
        }
        let (now, order) = (host.now(), host.slot().order());
        let hold = match gate.permit() {
            _ if gate.is_open() || gate.silence(now) >= HEARTBEAT_TIMEOUT => None,
            Permit::Launch => None,
            Permit::Yield => {
                self.yields_until(now, kind, order, host).map(|until| (until, Cause::Share))
            }
            Permit::Stop => Some((Nanos::MAX, Cause::Limit)),
        };
        let cause = hold.map(|(_, cause)| cause);
        if cause != self.waits.held.map(|(_, cause)| cause) {
            self.report_hold(now, host);
            self.waits.held = cause.map(|cause| (now, cause));
            if cause.is_some() {
                self.update(host);
                // A daemon that took the job for idle looks seldom.
                if gate.silence(now) > 2 * TICK {
                    host.ring();
                }
            }
        }
        hold.map(|(until, _)| until.min(now + HEARTBEAT_TIMEOUT / 4))
    }

    fn yields_until(
        &mut self,
        now: Nanos,
        kind: Kind,
        order: Order,
        host: &impl Host,
    ) -> Option<Nanos> {
        // A long kernel cannot be taken back, so it is not launched into what may be a short gap.
        let length = (self.estimates.get(kind).time as f64 * order.scale) as Nanos;
        let gap_at = order.yield_until.saturating_add(length / GAP_BEFORE);
        if now < gap_at {
            return Some(gap_at);
        }
        if self.remaining(now, order.scale) < order.window {
            return None;
        }
        self.update(host);
        let remaining = Some(self.remaining(now, order.scale)).filter(|it| *it >= order.window)?;
        // Waiting for half of the window lets several launches through for each sleep. Other jobs' turns
        // make work late, and the later it is, the less often it is looked for.
        let waited = self.waits.held.map_or(0, |(since, _)| now.saturating_sub(since));
        let sleep = (remaining - order.window / 2).max(waited / 8);
        Some(now + sleep.clamp(SHORTEST_SLEEP, REPORT_PERIOD))
    }

    /// Reports the waits that are under way, as far as they have gone.
    pub(crate) fn report_waits(&mut self, now: Nanos, host: &impl Host) {
        self.report_hold(now, host);
        self.report_synchronising(now, host);
        self.waits.polled_at.take_if(|at| now > *at + 2 * TICK);
    }

    fn report_hold(&mut self, now: Nanos, host: &impl Host) {
        if let Some((since, cause)) = self.waits.held {
            self.report(Report::Wait(Wait { start: since, end: now, cause }), host);
            self.waits.held = Some((now, cause));
        }
    }

    fn report_synchronising(&mut self, now: Nanos, host: &impl Host) {
        if self.waits.synchronising > 0 {
            let since = std::mem::replace(&mut self.waits.synchronising_since, now);
            self.report_wait(since, now, Cause::Gpu, host);
        }
    }

    /// Leaves out a wait in which no other context can have had a turn.
    fn report_wait(&self, start: Nanos, end: Nanos, cause: Cause, host: &impl Host) {
        if end > start + SHORT_GAP && !host.slot().order().is_alone {
            self.report(Report::Wait(Wait { start, end, cause }), host);
        }
    }
}
