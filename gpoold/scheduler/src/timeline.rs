//! Lays the processes' reports side by side, and finds what each could have had of a stretch of time.
//!
//! A batch's span includes the turns that the hardware gave to others, so no report says what its work
//! took. Two things do say. Most batches take as long as expected. And whatever was expected, processes
//! that stay busy get equal turns. This gathers both, and [`division`](crate::division) reconciles them.

use gpool_wire::time::TURN;

use crate::track::{Carried, Late, State, Track};
use crate::{MILLISECOND, Nanos};

/// About the part of the time that goes on switches of context while processes take turns.
pub const SWITCHING: f64 = 0.025;

/// A process that stays busy for this long is waiting for the GPU, whether or not it says so.
const BOUND_BY_GPU: f64 = 400.0 * MILLISECOND as f64;

/// About the furthest that the driver's queue lets a host get ahead of the GPU.
const MOST_DELAY: f64 = 100.0 * MILLISECOND as f64;

/// What is known of one process in a stretch of time. All are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// Its expected work while no process was known to be busy. Nothing can check this.
    pub unchecked: f64,
    /// Its expected work, where that is sure, while some process was busy.
    pub expected: f64,
    /// Its equal part of the time in which it was busy with other work.
    pub unsure: f64,
    /// The rest of that part, which was probably its wait for a first turn.
    pub first_wait: f64,
    /// What equal turns gave it, if it did not wait for a first one, and the most that it can have had.
    pub equal: f64,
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
    /// When some process certainly had work there, and the part of that in which another may have too.
    pub busy: f64,
    pub contended: f64,
    /// When it was idle because a process was yielding, or had been and so had nothing queued.
    pub wasted: f64,
}

/// The evidence for each track, in order, from `from` to `to`. The tracks forget that time.
pub fn settle(tracks: &mut [&mut Track], from: Nanos, to: Nanos) -> (Vec<Evidence>, Summary) {
    let (mut spans, mut edges) = (Vec::new(), Vec::new());
    for (index, track) in tracks.iter_mut().enumerate() {
        for (start, end, state) in track.spans() {
            let (start, end) = (start.max(from), end.min(to));
            if start < end {
                edges.extend([(start, Some((spans.len(), 1))), (end, Some((spans.len(), -1)))]);
                spans.push((index, state));
            }
        }
        track.forget_before(to);
    }
    edges.sort_unstable_by_key(|(time, _)| *time);
    edges.push((to, None));

    let mut evidence = vec![Evidence::default(); tracks.len()];
    let mut summary = Summary { length: (to - from) as f64, ..Summary::default() };
    let (mut states, mut reached) = (vec![State::default(); tracks.len()], from);
    for (time, change) in edges {
        if time > reached {
            let piece = Piece::new((time - reached) as f64, &states);
            summary.add(&piece, tracks, &states);
            for ((track, state), evidence) in tracks.iter_mut().zip(&states).zip(&mut evidence) {
                let ran = evidence.add_work(&piece, state, &mut track.carried);
                evidence.add_waits(&piece, state, &mut track.carried, ran);
            }
            reached = time;
        }
        if let Some((span, sign)) = change {
            let (index, state) = &spans[span];
            states[*index].add(state, sign);
        }
    }
    for (track, evidence) in tracks.iter_mut().zip(&mut evidence) {
        evidence.add_late(std::mem::take(&mut track.late), &summary);
    }
    (evidence, summary)
}

/// A piece of time in which nothing changes.
struct Piece {
    length: f64,
    /// How many processes are certainly busy, and how many may have work.
    busy: f64,
    present: f64,
    /// The part of the GPU that all sure estimates come to.
    rates: f64,
    /// What each busy process gets, if they get the same.
    equal_part: f64,
    idle: f64,
}

impl Piece {
    fn new(length: f64, states: &[State]) -> Self {
        let (mut busy, mut present, mut rates, mut light) = (0.0_f64, 0.0_f64, 0.0, 0.0);
        for state in states {
            busy += f64::from(state.busy > 0);
            present += f64::from(state.present > 0);
            rates += state.rate;
            light += if state.busy > 0 { 0.0 } else { state.rate };
        }
        // Those who are not busy take less than an equal part, and the rest share what that leaves.
        let whole = if present > 1.0 { 1.0 - SWITCHING } else { 1.0 };
        let equal_part = length * ((whole - light) / busy.max(1.0)).max(whole / present.max(1.0));
        let idle = if busy > 0.0 { 0.0 } else { length * (1.0 - rates).max(0.0) };
        Self { length, busy, present, rates, equal_part, idle }
    }

    fn when(&self, is_so: bool) -> f64 {
        if is_so { self.length } else { 0.0 }
    }
}

impl Summary {
    fn add(&mut self, piece: &Piece, tracks: &[&mut Track], states: &[State]) {
        self.busy += piece.when(piece.busy > 0.0);
        self.contended += piece.when(piece.busy > 0.0 && piece.present > 1.0);
        let delays = tracks
            .iter()
            .zip(states)
            .map(|(it, state)| it.carried.delay + piece.when(state.yields > 0));
        self.wasted += piece.idle.min(delays.fold(0.0, f64::max));
    }
}

impl Evidence {
    /// Gives what the process probably ran for in the piece.
    fn add_work(&mut self, piece: &Piece, state: &State, carried: &mut Carried) -> f64 {
        let (is_busy, is_unsure) = (state.busy > 0, state.unsure > 0);
        if is_busy && carried.busy_for == 0.0 {
            carried.first_wait = TURN as f64 * (piece.busy - 1.0) / piece.busy;
        }
        carried.busy_for = if is_busy { carried.busy_for + piece.length } else { 0.0 };
        let equal = if is_busy { piece.equal_part } else { 0.0 };
        let waited = if piece.busy > 1.0 { equal.min(carried.first_wait) } else { 0.0 };
        carried.first_wait -= waited;
        self.equal += equal - waited;
        self.estimated += piece.length * state.estimated_rate.max(0.0);
        self.unestimated += if state.estimated_rate < 1e-9 { equal } else { 0.0 };

        if piece.busy == 0.0 {
            let expected = piece.length * state.rate.max(0.0) / piece.rates.max(1.0);
            self.unchecked += expected;
            return expected;
        }
        self.most += piece.when(state.present > 0);
        if !is_unsure {
            let expected = piece.length * state.rate.clamp(0.0, 1.0);
            self.expected += expected;
            return expected;
        }
        // Over a longer run, the wait for a first turn and the shortness of the last cancel out.
        let waited = if state.brief > 0 { waited } else { 0.0 };
        self.first_wait += waited;
        self.unsure += equal - waited;
        equal - waited
    }

    fn add_waits(&mut self, piece: &Piece, state: &State, carried: &mut Carried, ran: f64) {
        let is_held = state.yields > 0 || state.is_limited > 0;
        let is_awaited = state.awaits > 0 && state.busy > 0 || carried.busy_for > BOUND_BY_GPU;
        self.yielded += piece.when(state.yields > 0);
        self.limited += piece.when(state.is_limited > 0);
        self.awaited += piece.when(is_awaited && !is_held);
        if is_held || is_awaited {
            // Work that it would already have done alone is no reason to wait.
            let caught_up = ran.min(carried.behind);
            self.while_waiting += ran - caught_up;
            carried.behind -= caught_up;
        } else {
            let behind = (carried.behind + piece.length - ran).min(MOST_DELAY);
            carried.behind = if state.busy > 0 { behind } else { 0.0 };
        }
        let delay =
            (carried.delay + piece.when(state.yields > 0) - piece.idle).clamp(0.0, MOST_DELAY);
        carried.delay = if state.awaits > 0 { 0.0 } else { delay };
    }

    /// Late work is taken to have found the GPU as busy as it is now.
    fn add_late(&mut self, late: Late, summary: &Summary) {
        self.expected += late.work * summary.busy / summary.length;
        self.unchecked += late.work * (1.0 - summary.busy / summary.length);
        self.yielded += late.yielded;
        self.limited += late.limited;
    }
}
