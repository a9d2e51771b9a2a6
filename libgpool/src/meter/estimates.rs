//! How long each kind of launch takes. These figures pace the job; they are never what it is charged.

use std::ffi::c_uint;

use gpool_wire::sys::{MILLISECOND, Nanos, SECOND};
use rustc_hash::FxHashMap;

use crate::abi::{Function, GraphExec};

/// The table starts again when it has this many kinds, so that it cannot grow without end.
const MOST_KINDS: usize = 1 << 15;

/// On a crowded GPU few measurements are free of the others' turns, so the shortest is remembered for
/// one to two times this many.
const ERA: u32 = 32;

const FIRST_GUESS: Nanos = MILLISECOND;
const WILDEST_GUESS: Nanos = SECOND;

/// Launches that probably take about as long as each other: the same work, at a similar size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    what: usize,
    size: u32,
}

pub fn volume(extent: [usize; 3]) -> u64 {
    extent.iter().fold(1, |volume: u64, side| volume.saturating_mul(*side as u64))
}

impl Kind {
    #[inline]
    pub fn kernel(function: Function, grid: [c_uint; 3]) -> Self {
        Self::sized(function.0, volume(grid.map(|side| side as usize)))
    }

    pub fn graph(exec: GraphExec) -> Self {
        Self::sized(exec.0, 0)
    }

    // No function or graph has an address as low as these two.
    pub fn memset(extent: [usize; 3]) -> Self {
        Self::sized(1, volume(extent))
    }

    pub fn copy(bytes: u64) -> Self {
        Self::sized(2, bytes)
    }

    #[inline]
    fn sized(what: usize, size: u64) -> Self {
        Self { what, size: size.leading_zeros() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    /// The shortest of its recent measurements: one that no other job's turn fell into. `None` until
    /// it has been measured.
    pub alone: Option<Nanos>,
    /// The mean of the last few, which is the safer figure when one function takes very different times.
    pub pace: Nanos,
}

struct History {
    samples: [Nanos; 4],
    /// The shortest measurement of the last full era and of this one, and how many this one has had.
    shortest: [Nanos; 2],
    age: u32,
    estimate: Estimate,
    /// The last batch that it learned from.
    batch: u64,
}

#[derive(Default)]
pub struct Estimates(FxHashMap<Kind, History>);

impl Estimates {
    /// Each launch of a kind that has never been measured counts for more than the last, so only a
    /// few can be in flight before the first has ended.
    #[inline]
    pub fn for_launch(&mut self, kind: Kind) -> Estimate {
        match self.0.get_mut(&kind) {
            Some(History { estimate, .. }) => {
                if estimate.alone.is_none() {
                    estimate.pace = (4 * estimate.pace).min(WILDEST_GUESS);
                }
                *estimate
            }
            None => self.first_sight(kind),
        }
    }

    #[cold]
    fn first_sight(&mut self, kind: Kind) -> Estimate {
        if self.0.len() >= MOST_KINDS {
            self.0.clear();
        }
        let estimate = Estimate { alone: None, pace: FIRST_GUESS };
        self.0.insert(
            kind,
            History { samples: [0; 4], shortest: [Nanos::MAX; 2], age: 0, estimate, batch: 0 },
        );
        estimate
    }

    /// A batch of these launches, each with the estimate that it had, took `took`. All are taken to
    /// have been wrong by the same factor.
    pub fn learn(&mut self, batch: u64, launches: &[(Kind, Nanos)], expected: Nanos, took: Nanos) {
        for (kind, part) in launches {
            let Some(history) = self.0.get_mut(kind).filter(|history| history.batch != batch)
            else {
                continue;
            };
            let sample =
                (u128::from(*part) * u128::from(took) / u128::from(expected.max(1))) as Nanos;
            history.batch = batch;
            history.add(sample.max(200));
        }
    }

    /// The launch failed, so there is nothing to be cautious about yet.
    pub fn forget_guess(&mut self, kind: Kind) {
        if self.0.get(&kind).is_some_and(|history| history.estimate.alone.is_none()) {
            self.0.remove(&kind);
        }
    }
}

impl History {
    fn add(&mut self, sample: Nanos) {
        let [_, b, c, d] = if self.estimate.alone.is_some() { self.samples } else { [sample; 4] };
        self.samples = [b, c, d, sample];
        let pace = self.samples.iter().map(|sample| sample / 4).sum();
        if self.age == ERA {
            (self.shortest, self.age) = ([self.shortest[1], Nanos::MAX], 0);
        }
        (self.shortest[1], self.age) = (self.shortest[1].min(sample), self.age + 1);
        self.estimate = Estimate { alone: self.shortest.into_iter().min(), pace };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Kind = Kind { what: 7, size: 0 };

    #[test]
    fn an_unmeasured_kind_counts_for_more_each_time() {
        let mut estimates = Estimates::default();
        let paces = [0; 7].map(|_| estimates.for_launch(KIND).pace / MILLISECOND);
        assert_eq!(paces, [1, 4, 16, 64, 256, 1000, 1000]);
    }

    #[test]
    fn another_jobs_turn_does_not_change_the_time_alone() {
        let mut estimates = Estimates::default();
        estimates.for_launch(KIND);
        for (batch, took) in [(1, 1000), (2, 9000)] {
            estimates.learn(batch, &[(KIND, 1)], 1, took);
        }
        assert_eq!(estimates.for_launch(KIND), Estimate { alone: Some(1000), pace: 3000 });
        for batch in 3..=2 * u64::from(ERA) + 1 {
            estimates.learn(batch, &[(KIND, 1)], 1, 9000);
        }
        assert_eq!(estimates.for_launch(KIND).alone, Some(9000));
    }

    #[test]
    fn a_batch_is_shared_out_in_proportion() {
        let other = Kind::copy(1);
        let mut estimates = Estimates::default();
        estimates.for_launch(KIND);
        estimates.for_launch(other);
        estimates.learn(1, &[(KIND, 1000), (other, 3000), (KIND, 1000)], 5000, 10_000);
        assert_eq!([KIND, other].map(|kind| estimates.for_launch(kind).pace), [2000, 6000]);
    }
}
