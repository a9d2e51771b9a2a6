//! Lays the processes' reports side by side, and finds what each could have had of a stretch of time.
//!
//! A batch's span includes the turns that the hardware gave to others, so no report says what its work
//! took. Two things do say. Most batches take as long as expected. And whatever was expected, processes
//! that stay busy get equal turns. This gathers both, and [`division`](crate::division) reconciles them.

use gpool_wire::time::{Batch, Cause, Report, TURN, Wait};

use crate::{MILLISECOND, MOST_DEBT, Nanos};

/// While processes take turns, up to this part of the time is taken to go on switches of context. It is
/// charged to nobody, where nobody's work accounts for it.
const SWITCHING: f64 = 0.03;

/// A process that stays busy for this long is waiting for the GPU, whether or not it says so.
const BOUND_BY_GPU: f64 = 400.0 * MILLISECOND as f64;

/// About the furthest that the driver's queue lets a host get ahead of the GPU.
const MOST_DELAY: f64 = 100.0 * MILLISECOND as f64;

/// How many unsettled reports of each kind are kept for a process.
const MOST_REPORTS: usize = 4096;

/// One process's reports, until their time has been settled.
#[derive(Debug, Default)]
pub struct Track {
    batches: Vec<Batch>,
    waits: Vec<Wait>,
    /// The batch that has not ended, as [`Activity::running`](gpool_wire::time::Activity::running).
    pub running: Option<(Nanos, Nanos)>,
    /// For how long it has been busy without a break.
    busy_for: f64,
    /// How much more of its queued work would be done, had it been alone.
    behind: f64,
    /// How much further its host would have got, had it not yielded since it last waited for its work.
    delay: f64,
    /// A process that has just become busy may be last in line. This much of its equal part is in doubt.
    in_doubt: f64,
    /// Time that was reported after it had been settled.
    late: Evidence,
}

/// What is known of one process in a stretch of time. All are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// Its expected work while no process was known to be busy. Nothing can check this.
    pub unchecked: f64,
    /// Its expected work, where that is sure, while some process was busy.
    pub expected: f64,
    /// Its equal part of the time in which it was busy with other work.
    pub unsure: f64,
    /// The least that equal turns can have given it, and the most that it can have had.
    pub least: f64,
    pub most: f64,
    /// What it expected of all this work, sure or not; and its equal part where it expected nothing.
    pub estimated: f64,
    pub unestimated: f64,
    /// When a thread was held, for others or by a limit; and when one waited for work on a busy GPU.
    pub yielded: f64,
    pub limited: f64,
    pub awaited: f64,
    /// The part of `expected` and `unsure` that fell in those waits.
    pub while_waiting: f64,
}

/// What is known of the whole GPU in that stretch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub length: f64,
    /// When some process certainly had work there, and how much of that may have gone on switches.
    pub busy: f64,
    pub switching: f64,
    /// When it was idle because a process was yielding, or had been and so had nothing queued.
    pub wasted: f64,
}

/// What one process is doing at a moment. Each report adds to this for a while.
#[derive(Clone, Copy, Default)]
struct State {
    /// The parts of the GPU that it is expected to be using: surely, and by all of its estimates.
    rate: f64,
    estimated_rate: f64,
    /// How many of its reports say each of these.
    present: i32,
    busy: i32,
    unsure: i32,
    /// Busy with unsure work that may be little more than its wait for a turn.
    brief: i32,
    awaits: i32,
    yields: i32,
    is_limited: i32,
}

impl State {
    fn add(&mut self, other: &Self, sign: i32) {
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

    fn busy_with(expected: Nanos, is_sure: bool) -> Self {
        let (unsure, brief) = (i32::from(!is_sure), i32::from(!is_sure && expected < 2 * TURN));
        Self { present: 1, busy: 1, unsure, brief, ..Self::default() }
    }
}

/// A batch's two parts, before and after it was certainly busy, each with its start and end.
fn parts(batch: &Batch) -> [(Nanos, Nanos, State); 2] {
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
        ..State::busy_with(expected, is_sure)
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
                let [(_, _, early), _] = parts(&batch);
                self.late.unchecked += early.rate * late(start, busy_from);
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

    fn spans(&self) -> impl Iterator<Item = (Nanos, Nanos, State)> {
        let wait = |wait: &Wait| {
            let is = |cause| i32::from(wait.cause == cause);
            let (awaits, yields, is_limited) = (is(Cause::Gpu), is(Cause::Share), is(Cause::Limit));
            (wait.start, wait.end, State { awaits, yields, is_limited, ..State::default() })
        };
        let running =
            self.running.map(|(since, it)| (since, Nanos::MAX, State::busy_with(it, false)));
        self.batches.iter().flat_map(parts).chain(self.waits.iter().map(wait)).chain(running)
    }
}

/// The evidence for each track, in order, from `from` to `to`. The tracks forget that time.
pub fn settle(tracks: &mut [&mut Track], from: Nanos, to: Nanos) -> (Vec<Evidence>, Summary) {
    let mut spans = Vec::new();
    let mut edges = Vec::new();
    for (index, track) in tracks.iter_mut().enumerate() {
        for (start, end, state) in track.spans() {
            let (start, end) = (start.max(from), end.min(to));
            if start < end {
                edges.extend([(start, spans.len(), 1), (end, spans.len(), -1)]);
                spans.push((index, state));
            }
        }
        track.batches.retain(|batch| batch.end > to);
        track.waits.retain(|wait| wait.end > to);
    }
    edges.sort_unstable_by_key(|(time, ..)| *time);

    let mut evidence: Vec<_> = tracks.iter_mut().map(|it| std::mem::take(&mut it.late)).collect();
    let mut summary = Summary { length: (to - from) as f64, ..Summary::default() };
    let (mut states, mut reached) = (vec![State::default(); tracks.len()], from);
    for edge in edges.into_iter().map(Some).chain([None]) {
        let time = edge.map_or(to, |(time, ..)| time);
        if time > reached {
            pass((time - reached) as f64, tracks, &states, &mut evidence, &mut summary);
            reached = time;
        }
        if let Some((_, span, sign)) = edge {
            states[spans[span].0].add(&spans[span].1, sign);
        }
    }
    (evidence, summary)
}

/// Takes account of a piece of time in which nothing changes.
fn pass(
    length: f64,
    tracks: &mut [&mut Track],
    states: &[State],
    evidence: &mut [Evidence],
    summary: &mut Summary,
) {
    let count = |is: fn(&State) -> i32| states.iter().filter(|state| is(state) > 0).count() as f64;
    let (busy, rates) = (count(|it| it.busy), states.iter().map(|it| it.rate).sum::<f64>());
    // Those who are not busy take less than an equal part, and the rest share what that leaves.
    let light: f64 = states.iter().filter(|it| it.busy <= 0).map(|it| it.rate).sum();
    let switching = if count(|it| it.present) > 1.0 { SWITCHING } else { 0.0 };
    let equal_part = ((1.0 - switching - light) / busy.max(1.0))
        .max((1.0 - switching) / count(|it| it.present).max(1.0));
    if busy > 0.0 {
        summary.busy += length;
        summary.switching += length * switching;
    }
    let idle = if busy > 0.0 { 0.0 } else { length * (1.0 - rates).max(0.0) };
    let delay =
        |(track, state): (&&mut Track, &State)| if state.yields > 0 { length } else { track.delay };
    summary.wasted += idle.min(tracks.iter().zip(states).map(delay).fold(0.0, f64::max));

    for ((track, state), evidence) in tracks.iter_mut().zip(states).zip(evidence) {
        let when = |count: i32| if count > 0 { length } else { 0.0 };
        if state.busy > 0 && track.busy_for == 0.0 {
            track.in_doubt = TURN as f64 * (busy - 1.0) / busy;
        }
        track.busy_for = if state.busy > 0 { track.busy_for + length } else { 0.0 };
        track.delay = if state.awaits > 0 {
            0.0
        } else {
            (track.delay + when(state.yields) - idle).clamp(0.0, MOST_DELAY)
        };
        let equal = when(state.busy) * equal_part;
        let doubted = if busy > 1.0 { equal.min(track.in_doubt) } else { 0.0 };
        track.in_doubt -= doubted;

        let unsure = if state.unsure == 0 {
            0.0
        } else if state.brief > 0 {
            equal - doubted
        } else {
            equal
        };
        let mut expected = if state.unsure > 0 { 0.0 } else { length * state.rate.clamp(0.0, 1.0) };
        if busy > 0.0 {
            evidence.expected += expected;
            evidence.most += when(state.present);
        } else {
            expected /= rates.max(1.0);
            evidence.unchecked += expected;
        }
        evidence.unsure += unsure;
        evidence.unestimated += if state.estimated_rate < 1e-9 { equal } else { 0.0 };
        evidence.least += equal - doubted;
        evidence.estimated += length * state.estimated_rate.max(0.0);

        let is_held = state.yields > 0 || state.is_limited > 0;
        let is_awaited =
            !is_held && (state.awaits > 0 && state.busy > 0 || track.busy_for > BOUND_BY_GPU);
        evidence.yielded += when(state.yields);
        evidence.limited += when(state.is_limited);
        evidence.awaited += when(is_awaited.into());
        // Work that it would already have done alone is no reason to wait.
        let ran = expected + unsure;
        if is_held || is_awaited {
            evidence.while_waiting += ran - ran.min(track.behind);
            track.behind -= ran.min(track.behind);
        } else {
            track.behind =
                if state.busy > 0 { (track.behind + length - ran).min(MOST_DELAY) } else { 0.0 };
        }
    }
}
