//! What the scheduler knows of one job.

use std::collections::BTreeMap;

use gpool_wire::time::TICK;

use crate::average::{Average, LONG_MEMORY, SHORT_MEMORY};
use crate::bound::Bound;
use crate::bucket::{Bucket, Outstanding};
use crate::client::Client;
use crate::division::Charge;
use crate::usage::{History, Total};
use crate::{Family, MOST_DEBT, Nanos, Part, SECOND, Stall};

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

#[derive(Debug)]
pub struct Job {
    pub terms: Terms,
    pub clients: BTreeMap<usize, Client>,
    pub cap: Option<Bucket>,
    /// What it has used, in the last moments and over several of its phases.
    pub recent: Average,
    pub lasting: Average,
    /// A part of the GPU's time.
    pub due: f64,
    /// While others are bounded for its sake: the least that it has been left.
    pub owed: Option<f64>,
    pub bound: Option<Bound>,
    /// Its window, while it is beside a job of higher priority.
    pub outranked: Option<Nanos>,
    /// Whether the last poll shortened the wait of one of its processes.
    pub is_released: bool,
    /// When it last used or wanted the GPU.
    pub active_at: Option<Nanos>,
    pub stall: Stall,
    /// How long its debt would have taken to repay when its work last moved.
    debt_before_stall: Nanos,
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
            debt_before_stall: 0,
            history: History::new(now),
            total: Total::default(),
        };
        job.set_terms(now, terms);
        job
    }

    /// A change of cap keeps any debt.
    pub fn set_terms(&mut self, now: Nanos, terms: Terms) {
        let terms =
            if terms.is_exempt { Terms { cap: None, paused: false, ..terms } } else { terms };
        self.terms = terms;
        match (&mut self.cap, terms.cap) {
            (Some(cap), Some(rate)) => cap.rate = rate.fraction(),
            (cap, rate) => *cap = rate.map(|rate| Bucket::new(now, rate.fraction(), 2 * TICK)),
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
        self.cap.iter_mut().for_each(|cap| cap.charge(sum.used));
        self.bound.iter_mut().for_each(|bound| bound.bucket.charge(sum.used));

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

    /// The most that its terms let it take.
    pub fn ceiling(&self) -> f64 {
        if self.terms.paused { 0.0 } else { self.cap.as_ref().map_or(1.0, |cap| cap.rate) }
    }

    /// How long its worst debt would take to repay.
    pub fn debt(&self) -> Nanos {
        let buckets = self.cap.iter().chain(self.bound.iter().map(|bound| &bound.bucket));
        buckets.map(|bucket| -bucket.balance() as Nanos).max().unwrap_or(0)
    }

    /// `busy` processes are taking turns on the GPU.
    pub fn note_stall(&mut self, now: Nanos, busy: u64) {
        if self.stall == Stall::None {
            self.debt_before_stall = self.debt();
        }
        let stalls = self.clients.values().map(|it| it.stall(now, busy, self.debt_before_stall));
        self.stall = stalls.max().unwrap_or_default();
    }

    /// All time before `settled` has been charged.
    pub fn fill_buckets(&mut self, now: Nanos, passed: Nanos, settled: Nanos) {
        if self.cap.is_none() && self.bound.is_none() {
            return;
        }
        let clients = self.clients.values();
        let in_flight =
            clients.clone().map(|it| it.heard(now).in_flight.min(MOST_DEBT) as f64).sum();
        let reported: f64 =
            clients.clone().map(|it| it.track.unsettled(settled) * it.order.scale).sum();
        let oldest = clients
            .filter_map(|it| it.heard(now).oldest)
            .min()
            .filter(|_| self.stall != Stall::Stuck);
        let work = Outstanding { expected: in_flight + reported, in_flight, oldest };
        self.cap.iter_mut().for_each(|cap| cap.fill(passed, work));
        self.bound.iter_mut().for_each(|bound| bound.fill(passed, work, self.stall != Stall::None));
    }

    /// A job is idle until it first launches.
    pub fn is_idle(&self, now: Nanos) -> bool {
        self.active_at.is_none_or(|at| now >= at + IDLE)
    }

    /// Whether it is bounded for an owed job's sake, and not for a priority's.
    pub fn is_over_its_due(&self) -> bool {
        self.bound.is_some() && self.outranked.is_none()
    }

    pub fn is_background(&self) -> bool {
        self.terms.priority == Priority::Background
    }
}
