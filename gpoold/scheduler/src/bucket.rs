//! GPU time that a job may use, which comes at a steady rate. It serves both shares and caps.

use crate::{MOST_DEBT, Nanos};

#[derive(Debug)]
pub struct Bucket {
    /// A part of the GPU's time.
    pub rate: f64,
    /// An empty bucket gives no token until it has this long's worth. So its job runs in stretches, and
    /// does not pay for a switch of context with every kernel. It holds a few times as much.
    round: Nanos,
    /// What has come, less what has been charged.
    level: f64,
    /// The level less the work that has been launched and not yet charged.
    spare: f64,
    is_empty: bool,
}

/// In rounds.
const DEPTH: f64 = 3.0;

impl Bucket {
    pub fn new(rate: f64, round: Nanos) -> Self {
        Self { rate, round, level: 0.0, spare: 0.0, is_empty: true }
    }

    pub fn charge(&mut self, time: f64) {
        self.level -= time;
    }

    pub fn fill(&mut self, passed: Nanos, uncharged: f64) {
        let round = self.rate * self.round as f64;
        self.level += self.rate * passed as f64;
        self.level = self.level.clamp(-(MOST_DEBT as f64), DEPTH * round + uncharged);
        self.spare = self.level - uncharged;
        self.is_empty = self.spare < if self.is_empty { round } else { round / 8.0 };
    }

    /// Forgives whatever has been charged beyond this debt.
    pub fn limit_debt(&mut self, most: f64) {
        self.level = self.level.max(-most);
    }

    /// The GPU time that the job may launch now.
    pub fn token(&self) -> Nanos {
        if self.is_empty { 0 } else { self.spare as Nanos }
    }

    /// With the work in flight.
    pub fn debt(&self) -> Nanos {
        -self.spare as Nanos
    }

    /// For how long it has been saving up, or is in debt.
    pub fn balance(&self) -> f64 {
        self.spare / self.rate.max(1e-6)
    }
}
