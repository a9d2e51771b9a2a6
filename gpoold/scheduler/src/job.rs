//! What the scheduler knows of one job and its processes.

use std::collections::BTreeMap;

use crate::cap::Cap;
use crate::rounds::Runner;
use crate::usage::{History, Total};
use crate::{Activity, Family, Grant, MILLISECOND, Nanos, Part, Priority, Stall, Terms};

/// A process that has been silent for this long is stopped or frozen. Nobody waits for it.
const SILENCE: Nanos = 60 * MILLISECOND;

#[derive(Debug, Default)]
pub struct Client {
    pub activity: Activity,
    /// When its work last ended, or it last had none.
    pub moved_at: Nanos,
    /// For how long it should have spoken and has not, and when it had last spoken by then.
    silence: (Nanos, Nanos),
}

impl Client {
    /// A process that is held with nothing in flight has nothing to say, and sleeps.
    pub fn listen(&mut self, now: Nanos, passed: Nanos, held: bool) {
        let ((silence, since), seen_at) = (self.silence, self.activity.seen_at);
        let more = if held && self.activity.in_flight == 0 { 0 } else { passed };
        let silence =
            if seen_at == since { silence.saturating_add(more) } else { now.abs_diff(seen_at) };
        self.silence = (silence, seen_at);
    }

    pub fn is_heard(&self) -> bool {
        self.silence.0 < SILENCE
    }

    pub fn stall(&self, now: Nanos, busy: u64) -> Stall {
        let expected = self.activity.running.map_or(0, |(_, expected)| expected);
        let waited =
            if self.activity.in_flight > 0 { now.saturating_sub(self.moved_at) } else { 0 };
        Stall::of(waited, expected, busy)
    }

    /// Whether it waits to launch and has nothing on the GPU.
    pub fn is_starved(&self) -> bool {
        self.is_heard() && self.activity.wants && self.activity.in_flight == 0
    }
}

#[derive(Debug)]
pub struct Job {
    pub paused: bool,
    pub priority: Priority,
    /// Its runner's weight is this, or more while its family leaves it time.
    pub share: Part,
    pub family: Family,
    pub runner: Runner,
    pub cap: Option<Cap>,
    pub clients: BTreeMap<usize, Client>,
    /// How many of its processes want the GPU.
    pub wanting: u64,
    /// Whether it had a process at the last poll.
    pub was_present: bool,
    pub stall: Stall,
    /// Whether it kept its window full when it last had leave to.
    pub fills: bool,
    /// When it last wanted or used the GPU.
    pub active_at: Option<Nanos>,
    /// When it last began to want the GPU, and the usual time from one such moment to the next.
    returned_at: Option<Nanos>,
    pub cycle: Option<Nanos>,
    pub history: History,
    /// Since it was last taken.
    pub total: Total,
    pub grant: Grant,
}

impl Job {
    pub fn new(now: Nanos, terms: Terms, runner: Runner) -> Self {
        Self {
            paused: false,
            priority: terms.priority,
            share: terms.weight,
            family: terms.family,
            runner,
            cap: None,
            clients: BTreeMap::new(),
            wanting: 0,
            was_present: false,
            stall: Stall::None,
            fills: false,
            active_at: None,
            returned_at: None,
            cycle: None,
            history: History::new(now),
            total: Total::default(),
            grant: Grant::default(),
        }
    }

    pub fn set_wanting(&mut self, now: Nanos, wanting: u64) {
        if wanting > 0 {
            self.active_at = Some(now);
            if self.wanting == 0
                && let Some(last) = self.returned_at.replace(now)
            {
                // It shortens at once and lengthens slowly, so one long pause does not hide a rhythm.
                let cycle = now.saturating_sub(last);
                let usual = self.cycle.unwrap_or(cycle);
                self.cycle = Some((usual / 2 + cycle / 2).min(usual + usual / 4 + 1));
            }
        }
        self.wanting = wanting;
    }

    /// The most that it may launch, whatever the others do.
    pub fn ceiling(&self) -> Nanos {
        if self.paused { 0 } else { self.cap.as_ref().map_or(Nanos::MAX, Cap::token) }
    }

    /// The part of the GPU's time that it would take now, to judge by the last half second.
    pub fn demand(&self, now: Nanos) -> f64 {
        let most = if self.paused { 0.0 } else { self.cap.as_ref().map_or(1.0, Cap::fraction) };
        self.history.latest(now, 5).demand().min(most)
    }

    pub fn is_background(&self) -> bool {
        self.priority == Priority::Background
    }

    /// How long it has been since it wanted or used the GPU.
    pub fn away(&self, now: Nanos) -> Nanos {
        self.active_at.map_or(Nanos::MAX, |time| now.saturating_sub(time))
    }
}
