//! How long each kind of launch takes with the GPU to itself, learnt from probes.
//!
//! A probe's time includes any turns that the hardware gave to other contexts meanwhile. Those only add,
//! so on a shared GPU the probes to believe are those that are close to the shortest.

use gpool_wire::sys::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use gpool_wire::time::TURN;
use rustc_hash::FxHashMap;

use crate::Kind;

/// The estimates start again at this many kinds, so that they cannot grow without end.
const MOST_KINDS: usize = 1 << 15;

/// A kind is probed at every launch until this many sure measurements agree, or it has had this many in all.
const FIRST_PROBES: (u32, u32) = (3, 32);

/// The shortest measurement is remembered for one to two periods, each of at least this time and
/// this many measurements.
const PERIOD: (Nanos, u32) = (2 * SECOND, 16);

/// Less than any switch of context takes.
const SWITCH: Nanos = 10 * MICROSECOND;

/// How much of a probe's time may have been another context's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    /// None: the process was alone on the GPU.
    Absent,
    /// It followed the process's own work, so only if a turn ended while it ran.
    Interrupting,
    /// It was launched on an idle stream, so it may have waited for a switch, or for a whole turn.
    Ahead,
}

/// No launch is free.
const LEAST: Nanos = MICROSECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Estimate {
    /// Zero until it has been measured.
    pub time: Nanos,
    /// What a token pays for it until then.
    pub guess: Nanos,
    pub is_sure: bool,
    pub is_settled: bool,
    /// Whether it has never been launched before, so that the driver may have to load it.
    pub is_first: bool,
}

#[derive(Default)]
struct History {
    mean: Nanos,
    is_sure: bool,
    measurements: u32,
    /// How many are in the mean.
    believed: u32,
    /// Until it has been measured.
    launches: u32,
    /// The shortest measurement of the last period and of this one.
    shortest: [Option<Nanos>; 2],
    /// When this period began, and `measurements` at that time.
    period: (Nanos, u32),
}

#[derive(Default)]
pub struct Estimates(FxHashMap<Kind, History>);

impl Estimates {
    pub fn get(&self, kind: Kind) -> Estimate {
        let new = History::default();
        let history = self.0.get(&kind).unwrap_or(&new);
        Estimate {
            time: history.mean,
            // Each counts for more than the last, so a bounded job has few in flight before one ends.
            guess: if history.mean > 0 { 0 } else { MILLISECOND << (2 * history.launches.min(3)) },
            is_sure: history.is_sure,
            is_settled: history.is_sure && history.believed >= FIRST_PROBES.0
                || history.measurements >= FIRST_PROBES.1,
            is_first: history.mean == 0 && history.launches == 0,
        }
    }

    pub fn launch_unmeasured(&mut self, kind: Kind) {
        let history = self.history(kind);
        history.launches = history.launches.saturating_add(1);
    }

    pub fn forget(&mut self, kind: Kind) {
        self.0.remove(&kind);
    }

    pub fn learn(&mut self, now: Nanos, kind: Kind, took: Nanos, company: Company) {
        let (it, took) = (self.history(kind), took.max(LEAST));
        if now >= it.period.0 + PERIOD.0 && it.measurements - it.period.1 >= PERIOD.1 {
            (it.shortest, it.period) = ([it.shortest[1], None], (now, it.measurements));
        }
        it.measurements = it.measurements.saturating_add(1);
        let before = it.shortest.into_iter().flatten().min();
        it.shortest[1] = Some(it.shortest[1].map_or(took, |shortest| shortest.min(took)));
        let shortest = before.map_or(took, |before| before.min(took));
        let longest = |company| match company {
            Company::Absent => Nanos::MAX,
            // An interruption takes two switches and some work.
            Company::Interrupting => shortest + shortest / 8 + 8 * SWITCH,
            Company::Ahead => shortest + shortest / 8 + SWITCH,
        };
        let is_refuted =
            it.mean > longest(company) && (!it.is_sure || it.mean > longest(Company::Interrupting));
        if is_refuted || it.mean < shortest {
            (it.mean, it.believed, it.is_sure) = (shortest, 0, false);
        }
        if took <= longest(company) {
            it.believed = it.believed.saturating_add(1);
            let weight = Nanos::from(it.believed.min(8));
            it.mean = (it.mean * (weight - 1) + took) / weight;
            it.is_sure = match company {
                Company::Absent => true,
                _ if took >= TURN / 2 => false,
                Company::Interrupting => true,
                Company::Ahead => it.is_sure || took < 4 * SWITCH,
            };
        }
    }

    fn history(&mut self, kind: Kind) -> &mut History {
        if self.0.len() >= MOST_KINDS {
            self.0.clear();
        }
        self.0.entry(kind).or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Kind = Kind(7);

    fn after(was_alone: bool, microseconds: &[Nanos]) -> (Nanos, bool) {
        let mut estimates = Estimates::default();
        for (number, took) in (0..).zip(microseconds) {
            estimates.learn(number * SECOND / 10, KIND, took * MICROSECOND, was_alone);
        }
        let estimate = estimates.get(KIND);
        (estimate.time / MICROSECOND, estimate.is_sure)
    }

    #[test]
    fn an_unmeasured_kind_counts_for_more_each_time() {
        let mut estimates = Estimates::default();
        let guesses = [(); 5].map(|()| {
            let guess = estimates.get(KIND).guess;
            estimates.launch_unmeasured(KIND);
            guess / MILLISECOND
        });
        assert_eq!(guesses, [1, 4, 16, 64, 64]);
    }

    #[test]
    fn another_contexts_turn_is_left_out() {
        assert_eq!(after(false, &[2600, 500, 2600, 500]), (500, true));
        assert_eq!(after(false, &[2600, 2600]), (2600, false));
        assert_eq!(after(true, &[100, 500, 300]), (300, true));
    }

    #[test]
    fn a_kind_that_lengthens_is_believed_in_the_end() {
        let lengthening = |count| [&[20][..], &vec![900; count]].concat();
        assert_eq!(after(false, &lengthening(20)).0, 20);
        assert_eq!(after(false, &lengthening(50)).0, 900);
    }
}
