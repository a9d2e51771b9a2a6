//! Divides the time in which the GPU was busy among the processes that had work on it.
//!
//! Each starts with what it probably had. Whatever that leaves over, or short, is spread by how doubtful
//! each figure is. So expectations steer the division, but only measured time is handed out.

use crate::Nanos;
use crate::timeline::{Evidence, Summary};

/// How much less doubtful a sure estimate is than a guess from equal turns.
const DOUBT: f64 = 0.1;

/// One process's part of a stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Charge {
    pub used: Nanos,
    /// What it expected to use, and the part of `used` that it had no expectation of.
    pub estimated: Nanos,
    pub unestimated: Nanos,
    /// When a thread waited and the process was not running: time that it would not have lost alone.
    pub lost: Nanos,
    /// The part of that which was for its cap or its pause.
    pub limited: Nanos,
}

pub fn divide(evidence: &[Evidence], summary: &Summary) -> Vec<Charge> {
    let likely = |it: &Evidence| (it.expected + it.unsure).max(it.least);
    let mut times: Vec<f64> = evidence.iter().map(likely).collect();
    let left = summary.busy - times.iter().sum::<f64>();
    let mut left = left - left.clamp(0.0, summary.switching);

    // A process that reaches one of its bounds passes the rest on.
    for _ in evidence {
        let room =
            |it: &Evidence, time: f64| if left > 0.0 { it.most - time } else { time - it.least };
        let doubt = |(it, time): (&Evidence, &f64)| match room(it, *time) > 1.0 {
            true => likely(it) - (1.0 - DOUBT) * it.expected + DOUBT * DOUBT * it.most,
            false => 0.0,
        };
        let doubts: Vec<f64> = evidence.iter().zip(&times).map(doubt).collect();
        let all: f64 = doubts.iter().sum();
        if all <= 0.0 || left.abs() < 1.0 {
            break;
        }
        let mut moved = 0.0;
        for ((it, time), doubt) in evidence.iter().zip(&mut times).zip(doubts) {
            let step = (left.abs() * doubt / all).min(room(it, *time).max(0.0)).copysign(left);
            (*time, moved) = (*time + step, moved + step);
        }
        left -= moved;
    }

    let charge = |(it, time): (&Evidence, f64)| {
        let used = time + it.unchecked;
        let ran = used * it.while_waiting / (it.expected + it.unsure + it.unchecked).max(1.0);
        let held = it.yielded + it.limited;
        // A wait for its own work loses only the time that went to others.
        let lost = (held + it.awaited - ran).min(held + summary.busy - time).max(0.0);
        Charge {
            used: used as Nanos,
            estimated: it.estimated as Nanos,
            unestimated: it.unestimated.min(used) as Nanos,
            lost: lost as Nanos,
            limited: lost.min(it.limited) as Nanos,
        }
    };
    evidence.iter().zip(times).map(charge).collect()
}

#[cfg(test)]
mod tests;
