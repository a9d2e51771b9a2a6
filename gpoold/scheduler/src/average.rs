//! What has been used lately: sums in which older time counts for less and less.

use gpool_wire::time::TURN;

use crate::division::Charge;
use crate::{MILLISECOND, Nanos, SECOND};

/// How far back use and demand are judged: to follow a change, and to see through a job's phases.
pub const SHORT_MEMORY: Nanos = 300 * MILLISECOND;
pub const LONG_MEMORY: Nanos = 2 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub struct Average {
    time: f64,
    used: f64,
    /// What was expected of the work that had an estimate, and what that work used.
    estimated: (f64, f64),
    lost: f64,
}

impl Average {
    /// Time counts for a third as much, roughly, with each `memory` that passes.
    pub fn add(&mut self, passed: Nanos, charge: Charge, memory: Nanos) {
        let kept = (-(passed as f64) / memory as f64).exp();
        self.time = self.time * kept + passed as f64;
        self.used = self.used * kept + charge.used as f64;
        self.estimated.0 = self.estimated.0 * kept + charge.estimated as f64;
        self.estimated.1 = self.estimated.1 * kept + (charge.used - charge.unestimated) as f64;
        self.lost = self.lost * kept + charge.lost as f64;
    }

    /// For any time that is to be had as a part of the whole.
    pub fn add_time(&mut self, passed: f64, time: f64) {
        self.add(
            passed as Nanos,
            Charge { used: time as Nanos, ..Charge::default() },
            SHORT_MEMORY,
        );
    }

    /// A part of the GPU's time.
    pub fn used(&self) -> f64 {
        self.used / self.time.max(1.0)
    }

    /// How far that may be from the long run, just by whose turns fell within so short a time.
    pub fn noise(&self) -> f64 {
        (3 * TURN) as f64 / self.time.max(1.0)
    }

    /// The part that would have been used with nothing lost to waiting.
    pub fn demand(&self) -> f64 {
        match self.lost < self.time * 0.99 {
            true => (self.used / (self.time - self.lost)).min(1.0),
            false => f64::from(self.time > 0.0),
        }
    }

    /// What was used, for each nanosecond that was expected.
    pub fn scale(&self) -> f64 {
        let little = self.time / 100.0 + 1.0;
        ((self.estimated.1 + little) / (self.estimated.0 + little)).clamp(1e-3, 1e3)
    }
}
