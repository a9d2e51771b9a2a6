//! What would have been limited, while the daemon only observes.

use std::collections::BTreeMap;

use gpool_api::priority::Priority;
use gpool_api::quantity::Percent;
use gpool_scheduler::{JobId, Usage};
use gpool_wire::size::Bytes;

use super::{Job, Registry};
use crate::engine::{SeatTerms, SeatView};

/// Time is only estimated while nobody's queue is bounded, so a difference must be this large to count.
const MARGIN: f64 = 0.05;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Admission,
    Memory,
    Pause,
    Cap,
    Share,
}

/// The latest finding of each kind for each job. Only the first is logged.
#[derive(Default)]
pub(super) struct Findings(BTreeMap<JobId, BTreeMap<Kind, String>>);

impl Findings {
    pub fn note(&mut self, job: &Job, kind: Kind, finding: String) {
        if self.0.entry(job.key).or_default().insert(kind, finding.clone()).is_none() {
            tracing::info!(target: "audit", job = job.id, user = job.user, finding, "observed");
        }
    }

    pub fn of(&self, job: JobId) -> Vec<String> {
        self.0.get(&job).into_iter().flat_map(|findings| findings.values().cloned()).collect()
    }

    pub fn forget(&mut self, job: JobId) {
        self.0.remove(&job);
    }
}

impl Registry {
    pub(super) fn note_what_would_be_limited(&mut self) {
        if !self.is_observing() {
            return;
        }
        for gpu in &self.gpus {
            let (seats, views) = (self.seats(gpu), self.engine.view(gpu.number));
            let seated =
                || views.iter().filter_map(|(key, view)| Some((key, seats.get(key)?, view)));
            let is_short = |terms: &SeatTerms, Usage { used, waiting }| {
                waiting > MARGIN && used + MARGIN < terms.time.weight.fraction()
            };
            let anyone_is_short = seated().any(|(key, terms, view)| {
                self.jobs[key].terms.priority != Priority::Background
                    && view.usage.is_some_and(|usage| is_short(terms, usage))
            });
            for (key, terms, view) in seated() {
                for (kind, finding) in findings(terms, view, anyone_is_short) {
                    let finding = format!("{finding} on GPU {}", gpu.card.index);
                    self.findings.note(&self.jobs[key], kind, finding);
                }
            }
        }
    }
}

fn findings(terms: &SeatTerms, view: &SeatView, anyone_is_short: bool) -> Vec<(Kind, String)> {
    let mut found = Vec::new();
    if let Some(limit) = terms.memory_limit.filter(|limit| view.peak_memory > *limit) {
        let (peak, limit) = (Bytes(view.peak_memory), Bytes(limit));
        found.push((
            Kind::Memory,
            format!("would have been refused memory: it held {peak} of {limit}"),
        ));
    }
    let used = view.usage.map_or(0.0, |usage| usage.used);
    let is_background = terms.time.priority == gpool_scheduler::Priority::Background;
    let share = if is_background { 0.0 } else { terms.time.weight.fraction() };
    let bounds = [
        (Kind::Pause, "pause at", terms.time.paused.then_some(0.0)),
        (Kind::Cap, "cap of", terms.time.cap.map(|cap| cap.fraction())),
        (Kind::Share, "share of", anyone_is_short.then_some(share)),
    ];
    for (kind, name, bound) in bounds {
        if let Some(bound) = bound.filter(|bound| used > bound + MARGIN).map(Percent) {
            let used = Percent(used);
            found.push((
                kind,
                format!("would have been held by its {name} {bound}: it used {used}"),
            ));
        }
    }
    found
}
