//! Deficit weighted round-robin, with tokens as credit and not as a lock.
//!
//! Each job has a position: the GPU time that it has been charged, divided by its weight. A round
//! is a stretch of [`ROUND`] on that scale, so it holds `weight × ROUND` of GPU time for each job.
//! The current round is the one that the hindmost contender is in, and a job's token is what takes
//! it to the end of that round. So only a job that is ahead of a contender is held, an overrun
//! comes out of later rounds, and a job that returns from idleness is served first.

use crate::{MILLISECOND, MOST_DEBT, Nanos, Part};

/// Long enough that a stall of the host does not drain the GPU, and short enough that shares are right
/// over a second.
const ROUND: i128 = 40 * MILLISECOND as i128;

/// How far an idle job may fall behind: the credit that lets a bursty job reach its share.
const BANK: i128 = 60 * MILLISECOND as i128;

const ALL: i128 = Part::ALL.0 as i128;

/// One job's place in the rounds.
#[derive(Debug)]
pub struct Runner {
    weight: i128,
    position: i128,
    /// How far it has come since the last [`Rounds::advance`].
    stride: i128,
    /// GPU time that it has launched and not yet been charged.
    pub in_flight: Nanos,
    /// Whether it wants the GPU and only its share could hold it.
    pub contends: bool,
}

impl Runner {
    pub fn charge(&mut self, time: Nanos) {
        let step = self.scaled(time);
        self.position += step;
        self.stride += step;
    }

    /// Whether it is so far behind that it would probably have the other held.
    pub fn is_well_behind(&self, other: &Self) -> bool {
        self.position + ROUND / 2 < other.position
    }

    fn scaled(&self, time: Nanos) -> i128 {
        i128::from(time) * ALL / self.weight
    }

    /// Where it will be when the work in flight is done.
    pub fn committed(&self) -> i128 {
        self.position + self.scaled(self.in_flight)
    }
}

#[derive(Debug, Default)]
pub struct Rounds {
    /// The position of a job that has had exactly its share. It never goes back.
    par: i128,
    /// Where the two hindmost contenders will be when their work in flight is done.
    hindmost: [Option<i128>; 2],
}

impl Rounds {
    /// A newcomer has neither credit nor debt.
    pub fn join(&self, weight: Part) -> Runner {
        let weight = weight.0.max(1).into();
        Runner { weight, position: self.par, stride: 0, in_flight: 0, contends: false }
    }

    /// Changes a weight. The job owes the same GPU time as before, and repays it at the new rate.
    pub fn reweigh(&self, runner: &mut Runner, weight: Part) {
        let weight = weight.0.max(1).into();
        let lead = (runner.position - self.par).max(0);
        runner.position += lead * runner.weight / weight - lead;
        runner.weight = weight;
    }

    /// Takes over a job from other rounds, with its debt and without its credit.
    pub fn adopt(&self, runner: &mut Runner, from: &Self) {
        runner.position = self.par + (runner.position - from.par).max(0);
    }

    /// Finds the current round, after charges and demands have been brought up to date.
    pub fn advance(&mut self, runners: &mut [&mut Runner]) {
        let served = runners.iter().filter(|runner| runner.contends || runner.stride > 0);
        if let Some(hindmost) = served.map(|runner| runner.position).min() {
            // Par follows the hindmost job, but no faster than work is done. If it leapt, a debtor
            // would be forgiven whenever its creditor paused for breath.
            let pace = runners.iter().map(|runner| runner.stride).max().unwrap_or(0);
            self.par = hindmost.clamp(self.par, self.par + 2 * pace);
        }
        for runner in runners.iter_mut() {
            runner.stride = 0;
            let furthest = self.par + runner.scaled(MOST_DEBT);
            runner.position = runner.position.clamp(self.par - BANK, furthest);
        }
        self.hindmost = [None; 2];
        for runner in runners.iter().filter(|runner| runner.contends) {
            let ([first, second], position) = (self.hindmost, runner.committed());
            self.hindmost = match first {
                Some(first) if first <= position => {
                    [Some(first), Some(second.map_or(position, |second| second.min(position)))]
                }
                _ => [Some(position), first],
            };
        }
    }

    /// The GPU time that the job has had, or launched, beyond its share.
    pub fn debt(&self, runner: &Runner) -> Nanos {
        Nanos::try_from((runner.committed() - self.par) * runner.weight / ALL).unwrap_or(0)
    }

    /// Whether the job contends with another and has used up its credit, so that its weight sets its pace.
    pub fn is_rationed(&self, runner: &Runner) -> bool {
        runner.contends && self.hindmost[1].is_some() && runner.position > self.par - BANK / 3
    }

    pub fn has_contenders(&self) -> bool {
        self.hindmost[0].is_some()
    }

    /// The GPU time that the job may launch now: to the end of its hindmost rival's round. Without a
    /// rival there is no bound.
    pub fn token(&self, runner: &Runner) -> Option<Nanos> {
        let is_hindmost = runner.contends && self.hindmost[0] == Some(runner.committed());
        let end = (self.hindmost[usize::from(is_hindmost)]?.div_euclid(ROUND) + 1) * ROUND;
        // Rounded up, so that the hindmost contender always has something.
        let token = ((end - runner.committed()).max(0) * runner.weight + ALL - 1) / ALL;
        Some(Nanos::try_from(token).unwrap_or(Nanos::MAX))
    }
}
