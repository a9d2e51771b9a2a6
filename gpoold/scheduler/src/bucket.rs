//! GPU time that a job may use, which comes at a steady rate. It serves both shares and caps.

use crate::{MOST_DEBT, Nanos};

/// How many rounds' worth a bucket holds.
const DEPTH: f64 = 3.0;

/// A job's work that has been launched and not yet charged.
#[derive(Clone, Copy, Debug)]
pub struct Outstanding {
    pub expected: f64,
    /// The part that has not been reported, and when the oldest of that was launched, if it is moving.
    pub in_flight: f64,
    pub oldest: Option<Nanos>,
}

#[derive(Debug)]
pub struct Bucket {
    /// A part of the GPU's time.
    pub rate: f64,
    /// An empty bucket gives no token until it has this long's worth. So its job runs in stretches, and
    /// does not pay for a switch of context with every kernel.
    round: Nanos,
    /// What has come, less what has been charged.
    level: f64,
    /// The level less the outstanding work.
    spare: f64,
    is_empty: bool,
    /// When it was made, for as long as the job has work queued from before that. Such work is no debt.
    draining: Option<Nanos>,
}

impl Bucket {
    pub fn new(now: Nanos, rate: f64, round: Nanos) -> Self {
        Self { rate, round, level: 0.0, spare: 0.0, is_empty: true, draining: Some(now) }
    }

    pub fn charge(&mut self, time: Nanos) {
        self.level -= time as f64;
    }

    pub fn fill(&mut self, passed: Nanos, work: Outstanding) {
        let round = self.rate * self.round as f64;
        self.is_empty |= self.level - work.expected < round / 8.0;
        match self.draining {
            Some(since) if work.oldest.is_some_and(|oldest| oldest < since) => {
                self.level = work.expected
            }
            Some(_) => (self.level, self.draining) = (work.expected + round, None),
            None => self.level += self.rate * passed as f64,
        }
        self.level = self.level.clamp(-(MOST_DEBT as f64), DEPTH * round + work.expected);
        self.spare = self.level - work.expected;
        self.is_empty &= self.spare < 0.99 * round;
    }

    /// Forgives whatever has been charged beyond this debt.
    pub fn limit_debt(&mut self, most: f64) {
        self.level = self.level.max(-most);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_some()
    }

    /// Whether the job is using less than comes.
    pub fn is_full(&self) -> bool {
        self.spare >= (DEPTH - 1.0) * self.rate * self.round as f64
    }

    /// The GPU time that the job may launch now.
    pub fn token(&self) -> Nanos {
        if self.is_empty { 0 } else { self.spare as Nanos }
    }

    /// With the outstanding work.
    pub fn debt(&self) -> f64 {
        (-self.spare).max(0.0)
    }

    /// For how long it has been saving up, or is in debt.
    pub fn balance(&self) -> f64 {
        self.spare / self.rate.max(1e-6)
    }
}
