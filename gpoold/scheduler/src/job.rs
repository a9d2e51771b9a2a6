//! What the scheduler knows of one job and its processes.

use std::collections::BTreeMap;

use gpool_wire::time::{Activity, Order, TICK};

use crate::average::Average;
use crate::bucket::Bucket;
use crate::division::Charge;
use crate::dues::{Bound, LONG_MEMORY, SHORT_MEMORY};
use crate::timeline::Track;
use crate::usage::{History, Total};
use crate::{Family, MILLISECOND, MOST_DEBT, Nanos, Part, SECOND, Stall};

/// A process that has been silent for this long is stopped or frozen. Nobody waits for it.
const SILENCE: Nanos = 60 * MILLISECOND;

/// A job that has done nothing for this long starts afresh when it returns.
const IDLE: Nanos = SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// It takes only time that nobody else wants. Its weight counts among other such jobs.
    Background,
    Normal,
    /// While it wants no more than its due, the rest yield to it.
    Interactive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub weight: Part,
    pub cap: Option<Part>,
    pub priority: Priority,
    pub paused: bool,
    /// Whether it is only measured, and never held.
    pub is_exempt: bool,
    pub family: Family,
}

#[derive(Debug, Default)]
pub struct Client {
    pub activity: Activity,
    pub track: Track,
    pub recent: Average,
    pub order: Order,
    /// When its work last ended, or it last had none.
    pub moved_at: Nanos,
    pub reported_at: Nanos,
    /// Whether the process has gone, and only its last reports remain to be charged.
    pub has_ended: bool,
}

impl Client {
    /// What it says that it is doing, unless it has fallen silent.
    pub fn heard(&self, now: Nanos) -> Activity {
        if now.abs_diff(self.activity.seen_at) < SILENCE {
            self.activity
        } else {
            Activity::default()
        }
    }

    /// The GPU time that its queued work still needs, at the least.
    pub fn backlog(&self, now: Nanos) -> Nanos {
        self.heard(now).busy_until.saturating_sub(now).min(MOST_DEBT)
    }

    pub fn stall(&self, now: Nanos, busy: u64) -> Stall {
        let Activity { seen_at, running, in_flight, .. } = self.heard(now);
        let waited = if in_flight > 0 { seen_at.saturating_sub(self.moved_at) } else { 0 };
        Stall::of(waited, running.map_or(0, |(_, expected)| expected), busy)
    }

    /// Whether it has work on the GPU, or is waiting to launch some.
    pub fn is_active(&self, now: Nanos) -> bool {
        let activity = self.heard(now);
        activity.in_flight > 0 || activity.is_waiting
    }
}

#[derive(Debug)]
pub struct Job {
    pub terms: Terms,
    pub clients: BTreeMap<usize, Client>,
    pub cap: Option<Bucket>,
    pub recent: Average,
    pub lasting: Average,
    pub due: f64,
    /// Since when it has been short of its due, and what it was using then.
    pub owed: Option<(Nanos, f64)>,
    pub bound: Option<Bound>,
    /// Its window, while it is beside a job of higher priority.
    pub outranked: Option<Nanos>,
    /// Whether the last poll shortened the wait of one of its processes.
    pub is_released: bool,
    /// When it last used or wanted the GPU.
    pub active_at: Option<Nanos>,
    pub stall: Stall,
    pub history: History,
    /// Since it was last taken.
    pub total: Total,
}

impl Job {
    pub fn new(now: Nanos, terms: Terms) -> Self {
        let mut job = Self {
            terms,
            clients: BTreeMap::new(),
            cap: None,
            recent: Average::default(),
            lasting: Average::default(),
            due: 0.0,
            owed: None,
            bound: None,
            outranked: None,
            is_released: false,
            active_at: None,
            stall: Stall::None,
            history: History::new(now),
            total: Total::default(),
        };
        job.set_terms(terms);
        job
    }

    /// A change of cap keeps any debt.
    pub fn set_terms(&mut self, terms: Terms) {
        let terms =
            if terms.is_exempt { Terms { cap: None, paused: false, ..terms } } else { terms };
        self.terms = terms;
        match (&mut self.cap, terms.cap) {
            (Some(cap), Some(rate)) => cap.rate = rate.fraction(),
            (cap, rate) => *cap = rate.map(|rate| Bucket::new(rate.fraction(), 2 * TICK)),
        }
    }

    /// Takes its processes' charges for a stretch of time, in order.
    pub fn charge(&mut self, now: Nanos, passed: Nanos, charges: impl Iterator<Item = Charge>) {
        let mut sum = Charge::default();
        for (client, charge) in self.clients.values_mut().zip(charges) {
            client.recent.add(passed, charge, SHORT_MEMORY);
            sum.used += charge.used;
            // Its processes wait side by side.
            sum.lost = sum.lost.max(charge.lost + charge.used);
            sum.limited = sum.limited.max(charge.limited);
        }
        sum.lost = sum.lost.saturating_sub(sum.used);
        self.recent.add(passed, sum, SHORT_MEMORY);
        self.lasting.add(passed, sum, LONG_MEMORY);
        self.cap.iter_mut().for_each(|cap| cap.charge(sum.used as f64));
        self.bound.iter_mut().for_each(|bound| bound.bucket.charge(sum.used as f64));

        let wanted = sum.used + sum.lost;
        self.history.add(now, sum.used, wanted);
        self.total += Total {
            used: sum.used,
            wanted,
            present: if self.clients.is_empty() { 0 } else { passed },
            capped: if self.terms.paused { 0 } else { sum.limited },
            rationed: if self.is_rationed() { wanted } else { 0 },
        };
        self.clients.retain(|_, client| !client.has_ended || !client.track.is_empty());
    }

    /// The part of the GPU's time that it would take.
    pub fn demand(&self) -> f64 {
        self.recent.demand().min(self.ceiling())
    }

    pub fn ceiling(&self) -> f64 {
        if self.terms.paused { 0.0 } else { self.cap.as_ref().map_or(1.0, |cap| cap.rate) }
    }

    pub fn backlog(&self, now: Nanos) -> Nanos {
        self.clients.values().map(|client| client.backlog(now)).sum()
    }

    /// Whether its share sets its pace.
    pub fn is_rationed(&self) -> bool {
        self.demand() > self.due + crate::dues::LIGHT_SHORTFALL
    }

    /// The expected time of what it has launched and not reported.
    pub fn in_flight(&self, now: Nanos) -> f64 {
        self.clients.values().map(|it| it.heard(now).in_flight.min(MOST_DEBT) as f64).sum()
    }

    /// The same, with what it has reported on the time after `settled`.
    pub fn uncharged(&self, now: Nanos, settled: Nanos) -> f64 {
        let reported = self.clients.values().map(|it| it.track.unsettled(settled) * it.order.scale);
        self.in_flight(now) + reported.sum::<f64>()
    }

    pub fn is_idle(&self, now: Nanos) -> bool {
        self.active_at.is_none_or(|at| now >= at + IDLE)
    }

    pub fn is_background(&self) -> bool {
        self.terms.priority == Priority::Background
    }
}
