//! A ceiling on a job's time: a bucket that fills at the cap's rate.

use crate::{MILLISECOND, MOST_DEBT, Nanos, Part};

/// The bucket holds this long's worth.
const DEPTH: i128 = 50 * MILLISECOND as i128;

/// An empty bucket reopens with this long's worth, so that a capped job runs in stretches and does
/// not pay for a switch of context with every kernel.
const REFILL: i128 = 10 * MILLISECOND as i128;

/// A bucket with less than this long's worth counts as empty. Otherwise a job of short kernels could
/// sip each drop as it came, never run dry, and keep the others held while the GPU stood idle.
const DREGS: i128 = 3 * MILLISECOND as i128;

const ALL: i128 = Part::ALL.0 as i128;

#[derive(Debug)]
pub struct Cap {
    rate: i128,
    /// In millionths of a nanosecond, so that filling drops no remainder.
    level: i128,
    filled_at: Nanos,
    /// The level less the work in flight, as of `filled_at`.
    spare: i128,
    dry: bool,
}

impl Cap {
    pub fn new(rate: Part, now: Nanos) -> Self {
        Self { rate: rate.0.max(1).into(), level: 0, filled_at: now, spare: 0, dry: true }
    }

    /// Changes the rate and keeps any debt.
    pub fn set_rate(&mut self, rate: Part) {
        self.rate = rate.0.max(1).into();
    }

    pub fn fraction(&self) -> f64 {
        self.rate as f64 / ALL as f64
    }

    pub fn charge(&mut self, time: Nanos) {
        self.level -= i128::from(time) * ALL;
    }

    pub fn fill(&mut self, now: Nanos, in_flight: Nanos) {
        let in_flight = i128::from(in_flight) * ALL;
        self.level += i128::from(now.saturating_sub(self.filled_at)) * self.rate;
        self.level = self.level.clamp(-i128::from(MOST_DEBT) * ALL, DEPTH * self.rate + in_flight);
        self.filled_at = now;
        self.spare = self.level - in_flight;
        self.dry = self.spare < self.rate * if self.dry { REFILL } else { DREGS };
    }

    /// The GPU time that the job may launch now.
    pub fn token(&self) -> Nanos {
        if self.dry { 0 } else { (self.spare / ALL) as Nanos }
    }

    pub fn debt(&self) -> Nanos {
        Nanos::try_from(-self.spare / ALL).unwrap_or(0)
    }

    /// When a dry bucket will reopen.
    pub fn reopens_at(&self) -> Option<Nanos> {
        let wait = REFILL - self.spare / self.rate + 1;
        self.dry.then(|| self.filled_at.saturating_add(wait.max(1) as Nanos))
    }
}
