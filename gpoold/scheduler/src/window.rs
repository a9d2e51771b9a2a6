//! How much work the GPU may have queued before a yielding job adds to it.
//!
//! The less it is, the sooner an owed job has the GPU, and the likelier that the GPU runs dry before a
//! held thread wakes. How likely depends on the jobs and on the host, so it is found by trial: the window
//! narrows while little time is wasted, and widens when too much is.

use gpool_wire::time::TURN;

use crate::dues::knob;
use crate::{MICROSECOND, Nanos, SECOND};

/// The part of the GPU's time that may go idle under holds.
const ALLOWANCE: f64 = 0.007;

/// Twice the time that a sleeping thread needs to wake and launch, and so wide that it holds nothing.
const NARROWEST: Nanos = 200 * MICROSECOND;
const WIDEST: Nanos = 32 * TURN;

/// With no waste at all, the window narrows to about a third in this time.
const PACE: Nanos = SECOND / 4;

#[derive(Debug)]
pub struct Window(f64);

impl Default for Window {
    fn default() -> Self {
        Self(TURN as f64)
    }
}

impl Window {
    pub fn size(&self) -> Nanos {
        self.0 as Nanos
    }

    pub fn adjust(&mut self, passed: f64, wasted: f64, gain: f64, debt: Nanos) {
        let excess = wasted
            / (knob("ALLOW", ALLOWANCE) + knob("GAIN", 0.12) * gain).min(knob("MAXW", 0.03))
            - passed * if debt as f64 > knob("DEBT", 20.0) * 1e6 { 1.0 } else { knob("IDLE", 1.0) };
        self.0 = (self.0 * (excess / PACE as f64 / knob("PACE", 1.0)).exp())
            .clamp(knob("NARROW", 1.0) * NARROWEST as f64, WIDEST as f64);
    }
}
