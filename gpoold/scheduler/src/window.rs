//! How much work the GPU may have queued before a yielding job adds to it.
//!
//! The less it is, the sooner an owed job has the GPU, and the likelier that the GPU runs dry before a
//! held thread wakes. How likely depends on the jobs and on the host, so it is found by trial: the window
//! narrows while little time is wasted, and widens when too much is.

use gpool_wire::time::TURN;

use crate::average::Average;
use crate::timeline::{SWITCHING, Summary};
use crate::{MICROSECOND, Nanos, SECOND};

/// The part of the GPU's time that holds may waste: this much, this much more for each part that the owed
/// jobs gain by them, and this much at most.
const ALLOWANCE: [f64; 3] = [0.007, 0.3, 0.04];

/// Twice the time that a sleeping thread needs to wake and launch, and so wide that it holds nothing.
pub const NARROWEST: Nanos = 200 * MICROSECOND;
const WIDEST: Nanos = SECOND;

/// With no waste at all, the window narrows to about a third in this time.
const PACE: Nanos = SECOND / 4;

#[derive(Debug)]
pub struct Window {
    size: f64,
    /// How much of the time the jobs took turns, when they were last all open.
    contended: Average,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: TURN as f64, contended: Average::default() }
    }
}

impl Window {
    pub fn size(&self) -> Nanos {
        self.size as Nanos
    }

    /// What was learnt of other jobs, or other shares, no longer holds.
    pub fn restart(&mut self) {
        self.size = self.size.min(TURN as f64);
    }

    /// `gain` is the part of the GPU's time that the owed jobs have gained, or `None` if all jobs are open.
    pub fn adjust(&mut self, summary: &Summary, gain: Option<f64>) {
        let Some(gain) = gain else {
            return self.contended.add_time(summary.length, summary.contended);
        };
        // Holds also save switches of context.
        let saved =
            SWITCHING * (self.contended.used() * summary.length - summary.contended).max(0.0);
        let [least, per_gain, most] = ALLOWANCE;
        let excess = (summary.wasted - saved) / (least + per_gain * gain).clamp(least, most)
            - summary.length;
        self.size =
            (self.size * (excess / PACE as f64).exp()).clamp(NARROWEST as f64, WIDEST as f64);
    }
}
