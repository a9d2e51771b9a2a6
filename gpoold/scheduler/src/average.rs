//! What has been used lately: sums in which older time counts for less and less.

use crate::Nanos;
use crate::division::Charge;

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

    /// A part of the GPU's time.
    pub fn used(&self) -> f64 {
        self.used / self.time.max(1.0)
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
