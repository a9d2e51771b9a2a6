//! Divides the time in which the GPU was busy among the processes that had work on it.
//!
//! Each starts with what it probably had. Whatever that leaves over, or short, is spread by how doubtful
//! each figure is. So expectations steer the division, but only measured time is handed out.

use crate::timeline::{Evidence, SWITCHING, Summary};
use crate::{Nanos, SECOND};

/// More of the time than switches take beside a busy job.
const MOST_SWITCHING: f64 = 0.05;

/// Turns are equal only on the whole. A busy process has had at least this much of an equal part.
const LEAST_OF_EQUAL: f64 = 0.8;

/// How doubtful a sure estimate is, and a wait for a first turn, against a guess from equal turns.
const DOUBT_OF_ESTIMATE: f64 = 0.03;
const DOUBT_OF_WAIT: f64 = 0.2;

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

#[derive(Debug)]
pub struct Division {
    /// The part of the time that goes on switches of context while processes take turns. It is charged to
    /// nobody, and it is learnt from the time that sure estimates leave unexplained.
    switching: f64,
}

impl Default for Division {
    fn default() -> Self {
        Self { switching: SWITCHING }
    }
}

impl Evidence {
    fn least(&self) -> f64 {
        self.equal * LEAST_OF_EQUAL
    }

    fn likely(&self) -> f64 {
        (self.expected + self.unsure).max(self.least())
    }

    /// Work that expects less than its turns gave it is taking longer than it expects.
    fn doubt(&self) -> f64 {
        (self.unsure + DOUBT_OF_WAIT * self.first_wait).max(self.least() - self.expected)
            + DOUBT_OF_ESTIMATE * (self.expected + DOUBT_OF_ESTIMATE * self.most)
    }

    /// Given its part of the `busy` time.
    fn charge(&self, time: f64, busy: f64) -> Charge {
        let used = time + self.unchecked;
        let ran =
            used * self.while_waiting / (self.expected + self.unsure + self.unchecked).max(1.0);
        let held = self.yielded + self.limited;
        // A wait for its own work loses only the time that went to others.
        let lost = (held + self.awaited - ran).min(held + busy - time).max(0.0);
        Charge {
            used: used as Nanos,
            estimated: self.estimated as Nanos,
            unestimated: self.unestimated.min(used) as Nanos,
            lost: lost as Nanos,
            limited: lost.min(self.limited) as Nanos,
        }
    }
}

impl Division {
    /// One charge for each process, in order.
    pub fn divide(&mut self, evidence: &[Evidence], summary: &Summary) -> Vec<Charge> {
        let mut times: Vec<f64> = evidence.iter().map(Evidence::likely).collect();
        let left = summary.busy - times.iter().sum::<f64>() - self.switching * summary.contended;
        if summary.contended > 0.0 {
            let unsure: f64 = evidence.iter().map(|it| it.unsure + it.first_wait).sum();
            let weight = (1.0 - 4.0 * unsure / summary.busy).max(0.0);
            self.switching =
                (self.switching + weight * left / SECOND as f64).clamp(0.0, MOST_SWITCHING);
        }
        spread(left, evidence, &mut times);
        evidence.iter().zip(times).map(|(it, time)| it.charge(time, summary.busy)).collect()
    }
}

/// A process that reaches one of its bounds passes the rest on.
fn spread(left: f64, evidence: &[Evidence], times: &mut [f64]) {
    let room = |index: usize| {
        let (it, time) = (&evidence[index], times[index]);
        if left > 0.0 { it.most - time } else { time - it.least() }
    };
    let mut takers: Vec<_> =
        (0..evidence.len()).map(|index| (index, room(index), evidence[index].doubt())).collect();
    takers.retain(|(_, room, doubt)| *room > 0.0 && *doubt > 0.0);
    takers.sort_by(|a, b| (a.1 / a.2).total_cmp(&(b.1 / b.2)));
    let (mut rest, mut doubts) = (left.abs(), takers.iter().map(|(.., doubt)| doubt).sum::<f64>());
    for (index, room, doubt) in takers {
        let step = (rest * doubt / doubts.max(doubt)).min(room);
        times[index] += step.copysign(left);
        (rest, doubts) = (rest - step, doubts - doubt);
    }
}

#[cfg(test)]
mod tests;
