//! What gpool assumes of a CUDA driver, as named checks.
//!
//! They run on whichever `libcuda.so.1` and `libnvidia-ml.so.1` the dynamic loader finds, on the first
//! visible GPU. That GPU should be idle and have 2 GiB free.

mod api;
mod bench;
mod checks;

use std::fmt;

use bench::{Bench, Failure, Machine};

#[derive(Clone, Debug)]
pub struct Outcome {
    pub name: &'static str,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed(String),
    /// The check cannot be made here, for the reason given.
    Skipped(String),
}

impl Outcome {
    pub fn failed(&self) -> bool {
        matches!(self.verdict, Verdict::Failed(_))
    }

    fn new(name: &'static str, result: Result<(), Failure>) -> Outcome {
        let verdict = match result {
            Ok(()) => Verdict::Passed,
            Err(Failure::Skip(reason)) => Verdict::Skipped(reason.into()),
            Err(failure) => Verdict::Failed(failure.to_string()),
        };
        Outcome { name, verdict }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = self.name.replace('_', " ");
        match &self.verdict {
            Verdict::Passed => write!(out, "ok    {name}"),
            Verdict::Failed(reason) => write!(out, "FAIL  {name}: {reason}"),
            Verdict::Skipped(reason) => write!(out, "skip  {name}: {reason}"),
        }
    }
}

/// Runs every check, each in a new context. If the driver does not start, that is the only outcome.
pub fn run() -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    run_each(|outcome| outcomes.push(outcome));
    outcomes
}

/// Like [`run`], but reports each outcome as soon as it is known.
pub fn run_each(mut report: impl FnMut(Outcome)) {
    let started = "the_driver_starts";
    let machine = match Machine::start() {
        Ok(machine) => machine,
        Err(failure) => return report(Outcome::new(started, Err(failure))),
    };
    report(Outcome::new(started, Ok(())));
    for (name, check) in checks::ALL.iter().copied().flatten() {
        report(Outcome::new(name, Bench::new(&machine).and_then(|bench| check(&bench))));
    }
}
