//! The job's token, and the futex on which its launches wait.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sys::atomic::{AtomicU32, AtomicU64, fence};
use crate::sys::{self, MILLISECOND, Nanos};
use crate::time::Token;

/// A daemon that has been silent for this long holds nobody back.
pub const HEARTBEAT_TIMEOUT: Nanos = 600 * MILLISECOND;

#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct Gate {
    /// Daemon: 1 unless the token is [`Token::OPEN`].
    bounded: AtomicU32,
    /// Daemon, futex: counts the changes that may let a waiting launch go.
    changes: AtomicU32,
    /// Job: how many of its threads are asleep. One that dies there only costs the daemon wake-up calls.
    asleep: AtomicU32,
    /// Job: the expected GPU time of all that it has launched while bounded.
    spent: AtomicU64,
    /// Daemon: the values of `spent` at which the two parts of the token run out.
    share_ends: AtomicU64,
    limit_ends: AtomicU64,
    /// Daemon: when it last looked at this page.
    heartbeat: AtomicU64,
}

/// What is left of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    Launch,
    Yield,
    Stop,
}

impl Gate {
    /// Job: whether launches need no token.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.bounded.load(Relaxed) == 0
    }

    /// Job, while the gate is not open.
    pub fn permit(&self) -> Permit {
        let spent = self.spent.load(Relaxed);
        match () {
            () if spent >= self.limit_ends.load(Relaxed) => Permit::Stop,
            () if spent >= self.share_ends.load(Relaxed) => Permit::Yield,
            () => Permit::Launch,
        }
    }

    /// Job: takes a launch's expected time from the token, once its slot counts the launch.
    pub fn spend(&self, expected: Nanos) {
        self.spent.fetch_add(expected, Release);
    }

    /// Job: how long it is since the daemon looked at this page.
    pub fn silence(&self, now: Nanos) -> Nanos {
        now.abs_diff(self.heartbeat.load(Relaxed))
    }

    /// Job: read this before finding that a launch must wait, and give it to [`Gate::wait`].
    pub fn changes(&self) -> u32 {
        self.changes.load(Acquire)
    }

    /// Job: sleeps until there has been another change, or for `timeout`.
    pub fn wait(&self, changes: u32, timeout: Nanos) {
        self.asleep.fetch_add(1, SeqCst);
        // This is the mirror image of `wake`, so at least one of the two sees the other's write.
        fence(SeqCst);
        sys::wait(&self.changes, changes, timeout);
        self.asleep.fetch_sub(1, SeqCst);
    }

    /// Daemon: read this before the slots, so that a token never overlooks a launch.
    pub fn spent(&self) -> u64 {
        self.spent.load(Acquire)
    }

    /// Daemon: lets the job launch `token` more than it had when [`Gate::spent`] gave `spent`.
    pub fn grant(&self, spent: u64, token: Token, now: Nanos) {
        self.heartbeat.store(now, Relaxed);
        self.share_ends.store(spent.saturating_add(token.share), Relaxed);
        self.limit_ends.store(spent.saturating_add(token.limit), Relaxed);
        self.bounded.store((token != Token::OPEN).into(), Release);
    }

    /// Daemon: has waiting launches look again at the token and at their orders.
    pub fn wake(&self) {
        self.changes.fetch_add(1, SeqCst);
        fence(SeqCst);
        if self.asleep.load(SeqCst) != 0 {
            sys::wake(&self.changes);
        }
    }
}
