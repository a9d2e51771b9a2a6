//! One process's reports, as spans of time in which it was doing something.

use gpool_wire::time::{Batch, Cause, Report, TURN, Wait};

use crate::{MOST_DEBT, Nanos};

/// How many unsettled reports of each kind are kept for a process.
const MOST_REPORTS: usize = 4096;

#[derive(Debug, Default)]
pub struct Track {
    batches: Vec<Batch>,
    waits: Vec<Wait>,
    /// Since when a batch that has not ended has been busy.
    pub running_since: Option<Nanos>,
    pub late: Late,
    pub carried: Carried,
}

/// What the time that has been settled says about a process's next.
#[derive(Debug, Default)]
pub struct Carried {
    /// For how long it has been busy without a break.
    pub busy_for: f64,
    /// A process that has just become busy may be last in line. This much of its equal part is in doubt.
    pub first_wait: f64,
    /// How much more of its queued work would be done, had it been alone.
    pub behind: f64,
    /// How much further its host would have got, had it not yielded since it last waited for its work.
    pub delay: f64,
}

/// What was reported after its time had been settled, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Late {
    pub work: f64,
    pub yielded: f64,
    pub limited: f64,
}

/// What one process is doing at a moment. Each report adds to this for a while.
#[derive(Clone, Copy, Default)]
pub struct State {
    /// The parts of the GPU that it is expected to be using: surely, and by all of its estimates.
    pub rate: f64,
    pub estimated_rate: f64,
    /// How many of its reports say each of these.
    pub present: i32,
    pub busy: i32,
    pub unsure: i32,
    /// Busy with work that may be little more than its wait for a turn.
    pub brief: i32,
    pub awaits: i32,
    pub yields: i32,
    pub is_limited: i32,
}

impl State {
    pub fn add(&mut self, other: &Self, sign: i32) {
        self.rate += other.rate * f64::from(sign);
        self.estimated_rate += other.estimated_rate * f64::from(sign);
        self.present += other.present * sign;
        self.busy += other.busy * sign;
        self.unsure += other.unsure * sign;
        self.brief += other.brief * sign;
        self.awaits += other.awaits * sign;
        self.yields += other.yields * sign;
        self.is_limited += other.is_limited * sign;
    }

    fn busy(is_sure: bool) -> Self {
        Self { present: 1, busy: 1, unsure: (!is_sure).into(), ..Self::default() }
    }
}

/// A batch's two parts, before and after it was certainly busy, each with its start and end.
/// The batch `is_last` if no other was queued behind it.
fn parts(batch: &Batch, is_last: bool) -> [(Nanos, Nanos, State); 2] {
    let Batch { start, busy_from, end, expected, is_sure, is_awaited } = *batch;
    let rate = |work: Nanos, length: Nanos| (work as f64 / length.max(1) as f64).min(1.0);
    let early = rate(expected.saturating_sub(end - busy_from), busy_from - start);
    let late = rate(expected, end - busy_from);
    let first = State { rate: early, estimated_rate: early, present: 1, ..State::default() };
    let second = State {
        rate: if is_sure { late } else { 0.0 },
        // Not held to the span, so that an estimate which is far too long is seen to be.
        estimated_rate: if start == busy_from {
            expected as f64 / (end - start).max(1) as f64
        } else {
            late
        },
        awaits: is_awaited.into(),
        brief: (is_last && expected < 2 * TURN).into(),
        ..State::busy(is_sure)
    };
    [(start, busy_from, first), (busy_from, end, second)]
}

impl Track {
    /// Any numbers are survivable. All time before `settled` has been divided.
    pub fn push(&mut self, now: Nanos, settled: Nanos, report: Report) {
        let late =
            |start: Nanos, end: Nanos| end.min(settled).saturating_sub(start).min(MOST_DEBT) as f64;
        match report {
            Report::Batch(batch) if self.batches.len() < MOST_REPORTS => {
                let end = batch.end.min(now);
                let (start, expected) = (batch.start.min(end), batch.expected.min(MOST_DEBT));
                let busy_from = batch.busy_from.clamp(start, end);
                let batch = Batch { start, busy_from, end, expected, ..batch };
                let [(_, _, early), _] = parts(&batch, false);
                self.late.work += early.rate * late(start, busy_from);
                self.batches.push(batch);
            }
            Report::Wait(wait) if self.waits.len() < MOST_REPORTS => {
                let end = wait.end.min(now);
                match wait.cause {
                    Cause::Gpu => {}
                    Cause::Share => self.late.yielded += late(wait.start, end),
                    Cause::Limit => self.late.limited += late(wait.start, end),
                }
                self.waits.push(Wait { end, ..wait });
            }
            _ => {}
        }
    }

    pub fn forget_before(&mut self, time: Nanos) {
        self.batches.retain(|batch| batch.end > time);
        self.waits.retain(|wait| wait.end > time);
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// The expected time of what has been reported and not yet settled.
    pub fn unsettled(&self, settled: Nanos) -> f64 {
        let left = |batch: &Batch| {
            let part =
                batch.end.saturating_sub(settled) as f64 / (batch.end - batch.start).max(1) as f64;
            batch.expected as f64 * part.min(1.0)
        };
        self.batches.iter().map(left).sum()
    }

    /// Each with its start and its end.
    pub fn spans(&self) -> impl Iterator<Item = (Nanos, Nanos, State)> {
        let wait = |wait: &Wait| {
            let is = |cause| i32::from(wait.cause == cause);
            let (awaits, yields, is_limited) = (is(Cause::Gpu), is(Cause::Share), is(Cause::Limit));
            (wait.start, wait.end, State { awaits, yields, is_limited, ..State::default() })
        };
        let running = self.running_since.map(|since| (since, Nanos::MAX, State::busy(false)));
        let next_starts = self
            .batches
            .iter()
            .skip(1)
            .map(|it| it.busy_from)
            .chain([self.running_since.unwrap_or(Nanos::MAX)]);
        let batches =
            self.batches.iter().zip(next_starts).flat_map(|(it, next)| parts(it, next > it.end));
        batches.chain(self.waits.iter().map(wait)).chain(running)
    }
}
