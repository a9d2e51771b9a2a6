//! How long each kind of launch takes with the GPU to itself, learnt from probes.
//!
//! A probe's time includes any turns that the hardware gave to other contexts meanwhile. Those only add,
//! so on a shared GPU the probes to believe are those that are close to the shortest.

use gpool_wire::sys::{MICROSECOND, Nanos, SECOND};
use gpool_wire::time::TURN;
use rustc_hash::FxHashMap;

use crate::Kind;

/// The estimates start again at this many kinds, so that they cannot grow without end.
const MOST_KINDS: usize = 1 << 15;

/// A kind is probed at every launch until this many sure measurements agree, or it has had this many in all.
const FIRST_PROBES: (u32, u32) = (3, 64);

/// The shortest measurement is remembered for one to two periods, each of at least this time and this
/// many measurements. One that followed the process's own work is likelier to be clean, and counts as 16.
const PERIOD: (Nanos, u32) = (2 * SECOND, 256);

/// Less than any switch of context takes.
const SWITCH: Nanos = 10 * MICROSECOND;

/// What a token pays for a kind's first launch.
const FIRST_GUESS: Nanos = 250 * MICROSECOND;

/// No launch is free.
const LEAST: Nanos = MICROSECOND;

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
    /// Of the recent ones that followed the process's own work: their mean, and the part left out of `mean`.
    raw_mean: Nanos,
    rejected: f64,
    /// How often it has been launched on a token before it was measured.
    guesses: u32,
    /// The shortest measurement of the last period and of this one.
    shortest: [Option<Nanos>; 2],
    /// When this period began, and the measurements in it.
    period: (Nanos, u32),
}

#[derive(Default)]
pub struct Estimates {
    kinds: FxHashMap<Kind, History>,
    /// About the median of what a switch adds to a probe on an idle stream.
    switch: Nanos,
}

impl Estimates {
    pub fn get(&self, kind: Kind) -> Estimate {
        let new = History::default();
        let history = self.kinds.get(&kind).unwrap_or(&new);
        // A turn ends inside a kernel only so often. Beyond that, it is the kernel's own time that varies.
        let variation =
            ((history.rejected - history.mean as f64 / TURN as f64) * 5.0 - 1.0).clamp(0.0, 1.0);
        // As much as half of what was left out may still have been a neighbour's.
        let more =
            ((history.raw_mean / 2).saturating_sub(history.mean) as f64 * variation) as Nanos;
        Estimate {
            time: match () {
                () if history.is_sure || more > 0 => history.mean + more,
                () => history.mean.saturating_sub(self.switch).max(history.mean / 8),
            },
            // Each counts for more than the last, so a bounded job has few in flight before one ends.
            guess: if history.mean > 0 { 0 } else { FIRST_GUESS << (2 * history.guesses.min(4)) },
            is_sure: history.is_sure && more == 0,
            is_settled: history.is_sure && history.believed >= FIRST_PROBES.0
                || history.measurements >= FIRST_PROBES.1,
            is_first: !self.kinds.contains_key(&kind),
        }
    }

    pub fn launch_unmeasured(&mut self, kind: Kind, is_bounded: bool) {
        let history = self.history(kind);
        history.guesses = history.guesses.saturating_add(is_bounded.into());
    }

    pub fn forget(&mut self, kind: Kind) {
        self.kinds.remove(&kind);
    }

    pub fn learn(&mut self, now: Nanos, kind: Kind, took: Nanos, company: Company) {
        let known = self.get(kind);
        let added = took.saturating_sub(known.time);
        if known.is_sure && company == Company::Ahead && (SWITCH..20 * SWITCH).contains(&added) {
            self.switch =
                if added > self.switch { self.switch + LEAST } else { self.switch - LEAST };
        }
        self.history(kind).add(now, took.max(LEAST), company);
    }

    fn history(&mut self, kind: Kind) -> &mut History {
        if self.kinds.len() >= MOST_KINDS {
            self.kinds.clear();
        }
        self.kinds.entry(kind).or_default()
    }
}

impl History {
    fn add(&mut self, now: Nanos, took: Nanos, company: Company) {
        if now >= self.period.0 + PERIOD.0 && self.period.1 >= PERIOD.1 {
            (self.shortest, self.period) = ([self.shortest[1], None], (now, 0));
        }
        self.period.1 =
            self.period.1.saturating_add(if company == Company::Ahead { 1 } else { 16 });
        self.measurements = self.measurements.saturating_add(1);
        let before = self.shortest.into_iter().flatten().min();
        self.shortest[1] = Some(self.shortest[1].map_or(took, |shortest| shortest.min(took)));
        let shortest = before.map_or(took, |before| before.min(took));
        let longest = |company| match company {
            Company::Absent => Nanos::MAX,
            // An interruption takes two switches and some work.
            Company::Interrupting => shortest + shortest / 8 + 8 * SWITCH,
            Company::Ahead => shortest + shortest / 8 + SWITCH,
        };
        let is_refuted = self.mean > longest(company)
            && (!self.is_sure || self.mean > longest(Company::Interrupting));
        if is_refuted || self.mean < shortest {
            (self.mean, self.believed, self.is_sure) = (shortest, 0, false);
        }
        if company != Company::Ahead {
            self.raw_mean = (self.raw_mean.max(self.mean) * 15 + took) / 16;
            self.rejected += (f64::from(took > longest(company)) - self.rejected) / 16.0;
        }
        if took <= longest(company) {
            self.believed = self.believed.saturating_add(1);
            let weight = Nanos::from(self.believed.min(8));
            self.mean = (self.mean * (weight - 1) + took) / weight;
            self.is_sure = match company {
                Company::Absent => true,
                _ if took >= TURN / 2 => false,
                Company::Interrupting => true,
                Company::Ahead => self.is_sure || took < 4 * SWITCH,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Kind = Kind(7);

    fn after(company: Company, microseconds: &[Nanos]) -> (Nanos, bool) {
        let mut estimates = Estimates::default();
        for (number, took) in (0..).zip(microseconds) {
            estimates.learn(number * SECOND / 10, KIND, took * MICROSECOND, company);
        }
        let estimate = estimates.get(KIND);
        (estimate.time / MICROSECOND, estimate.is_sure)
    }

    #[test]
    fn an_unmeasured_kind_counts_for_more_each_time() {
        let mut estimates = Estimates::default();
        let guesses = [(); 5].map(|()| {
            let guess = estimates.get(KIND).guess;
            estimates.launch_unmeasured(KIND, true);
            guess / MICROSECOND
        });
        assert_eq!(guesses, [250, 1000, 4000, 16_000, 64_000]);
    }

    #[test]
    fn another_contexts_turn_is_left_out() {
        assert_eq!(after(Company::Interrupting, &[2600, 500, 2600, 500]), (500, true));
        assert_eq!(after(Company::Interrupting, &[2600, 2600]), (2600, false));
        assert_eq!(after(Company::Ahead, &[600, 600]), (600, false));
        assert_eq!(after(Company::Absent, &[100, 500, 300]), (300, true));
    }

    #[test]
    fn a_kind_that_varies_is_unsure_and_not_taken_for_its_shortest() {
        let (time, is_sure) = after(Company::Interrupting, &[20, 3000, 20, 800].repeat(10));
        assert!((300..1000).contains(&time) && !is_sure, "{time}");
    }

    #[test]
    fn a_kind_that_lengthens_is_believed_in_the_end() {
        assert_eq!(after(Company::Interrupting, &[&[20][..], &[900; 60]].concat()), (900, true));
    }
}
