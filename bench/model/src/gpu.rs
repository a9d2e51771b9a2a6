//! A GPU that gives turns to contexts, each with one stream.

use std::collections::VecDeque;

use gpool_wire::sys::Nanos;

use crate::Hardware;

/// How many operations a context can have queued, events included.
const DEPTH: usize = 1024;

#[derive(Clone, Copy)]
pub enum Work {
    Kernel(Nanos),
    /// Runs until its context's `releases` have caught up with its `arrivals`.
    Spin,
    Event(usize),
}

#[derive(Default)]
pub struct Context {
    pub queue: VecDeque<Work>,
    /// When each event happened.
    pub events: Vec<Option<Nanos>>,
    pub ran: Nanos,
    /// How many of its spinning kernels have started, and how many have been released.
    pub arrivals: u64,
    pub releases: u64,
    is_spinning: bool,
}

impl Context {
    pub fn is_full(&self) -> bool {
        self.queue.len() >= DEPTH
    }

    pub fn submit(&mut self, now: Nanos, work: Work) {
        if let Work::Event(event) = work {
            self.events[event] = None;
        }
        self.queue.push_back(work);
        self.pass_events(now);
    }

    /// An event takes no time, and needs no turn.
    fn pass_events(&mut self, now: Nanos) {
        while let Some(&Work::Event(event)) = self.queue.front() {
            self.events[event] = Some(now);
            self.queue.pop_front();
        }
    }

    fn time_left(&self) -> Option<Nanos> {
        match self.queue.front()? {
            Work::Kernel(left) => Some(*left),
            _ if self.is_spinning && self.releases < self.arrivals => Some(Nanos::MAX / 2),
            _ => Some(1),
        }
    }

    fn run(&mut self, time: Nanos, until: Nanos) {
        self.ran += time;
        let has_ended = match self.queue.front_mut() {
            Some(Work::Kernel(left)) => {
                *left -= time;
                *left == 0
            }
            _ => {
                self.arrivals += u64::from(!self.is_spinning);
                self.is_spinning = self.releases < self.arrivals;
                !self.is_spinning
            }
        };
        if has_ended {
            self.queue.pop_front();
            self.pass_events(until);
        }
    }
}

#[derive(Default)]
pub struct Gpu {
    pub contexts: Vec<Context>,
    /// The context that is loaded, and when its turn starts and ends.
    resident: usize,
    turn: (Nanos, Nanos),
}

impl Gpu {
    /// Runs until something changes, or until `limit`, and says when that was.
    pub fn step(&mut self, now: Nanos, limit: Nanos, hardware: &Hardware) -> Nanos {
        if now < self.turn.0 {
            return self.turn.0.min(limit);
        }
        let has_work =
            |index: &usize| self.contexts.get(*index).is_some_and(|it| !it.queue.is_empty());
        if now >= self.turn.1 || !has_work(&self.resident) {
            let count = self.contexts.len();
            let Some(next) = (1..=count).map(|step| (self.resident + step) % count).find(has_work)
            else {
                self.turn.1 = 0;
                return limit;
            };
            let start = now + if next == self.resident { 0 } else { hardware.switch };
            (self.resident, self.turn) = (next, (start, start + hardware.turn));
            if start > now {
                return start.min(limit);
            }
        }
        let context = &mut self.contexts[self.resident];
        let until = (now + context.time_left().unwrap_or(0)).min(self.turn.1).min(limit);
        context.run(until - now, until);
        until
    }
}
