//! One process's reports, and the daemon's order to it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sys::Nanos;
use crate::sys::atomic::AtomicU64;
use crate::time::{Activity, Batch, Cause, Order, Report, Wait};

/// How many reports a process can make before the daemon reads them.
pub const RING: usize = if cfg!(loom) { 2 } else { 256 };

#[repr(C, align(128))]
#[cfg_attr(loom, derive(Default))]
pub struct Slot {
    /// Daemon.
    order: [AtomicU64; 7],
    read: AtomicU64,
    /// Process, as is all that follows.
    seen_at: AtomicU64,
    running_since: AtomicU64,
    running_expected: AtomicU64,
    in_flight: AtomicU64,
    oldest: AtomicU64,
    busy_until: AtomicU64,
    is_waiting: AtomicU64,
    written: AtomicU64,
    ring: [[AtomicU64; 5]; RING],
}

impl Slot {
    /// Process: says how many reports now wait to be read. A full ring drops this one.
    pub fn push(&self, report: Report) -> usize {
        let written = self.written.load(Relaxed);
        let unread = written.wrapping_sub(self.read.load(Acquire));
        if unread >= RING as u64 {
            return RING;
        }
        store(&self.ring[written as usize % RING], encode(report));
        self.written.store(written.wrapping_add(1), Release);
        unread as usize + 1
    }

    /// Process: call it after pushing the batches that `activity` no longer counts.
    pub fn publish(&self, activity: Activity) {
        let (since, expected) = activity.running.unwrap_or_default();
        self.running_expected.store(expected, Release);
        self.running_since.store(since, Release);
        self.in_flight.store(activity.in_flight, Release);
        self.oldest.store(activity.oldest.unwrap_or(0), Release);
        self.busy_until.store(activity.busy_until, Release);
        self.is_waiting.store(activity.is_waiting.into(), Release);
        self.seen_at.store(activity.seen_at, Release);
    }

    /// Process: the part of [`Slot::publish`] that a token depends on.
    pub fn add_in_flight(&self, expected: Nanos) {
        self.in_flight.store(self.in_flight.load(Relaxed).saturating_add(expected), Release);
    }

    /// Process. Its fields may come from two orders, one after the other.
    pub fn order(&self) -> Order {
        match load(&self.order) {
            [0, ..] => Order { is_alone: false, ..Order::default() },
            [batch, scale, yield_until, window, tell_above, heard_until, flags] => Order {
                batch,
                scale: f64::from_bits(scale),
                is_alone: flags & 1 != 0,
                yield_until,
                window,
                tell_above,
                heard_until,
                has_priority: flags & 2 != 0,
            },
        }
    }

    /// Daemon.
    pub fn set_order(&self, order: Order) {
        let Order { batch, scale, yield_until, window, tell_above, heard_until, .. } = order;
        let flags = u64::from(order.is_alone) | u64::from(order.has_priority) << 1;
        let scale = scale.to_bits();
        store(&self.order, [batch, scale, yield_until, window, tell_above, heard_until, flags]);
    }

    /// Daemon: the process has gone, and its reports have been read.
    pub fn clear(&self) {
        self.publish(Activity::default());
        self.order[0].store(0, Release);
    }

    /// Daemon: call it before [`Slot::drain`], so that no batch is missing from both.
    pub fn activity(&self) -> Activity {
        let seen_at = self.seen_at.load(Acquire);
        let since = self.running_since.load(Acquire);
        Activity {
            seen_at,
            running: (since != 0).then(|| (since, self.running_expected.load(Acquire))),
            in_flight: self.in_flight.load(Acquire),
            oldest: Some(self.oldest.load(Acquire)).filter(|at| *at != 0),
            busy_until: self.busy_until.load(Acquire),
            is_waiting: self.is_waiting.load(Acquire) != 0,
        }
    }

    /// Daemon: takes the reports made since the last call, [`RING`] at most.
    pub fn drain(&self, mut each: impl FnMut(Report)) {
        let written = self.written.load(Acquire);
        let unread = written.wrapping_sub(self.read.load(Relaxed)).min(RING as u64);
        for back in (1..=unread).rev() {
            each(decode(load(&self.ring[written.wrapping_sub(back) as usize % RING])));
        }
        self.read.store(written, Release);
    }
}

fn load<const N: usize>(words: &[AtomicU64; N]) -> [u64; N] {
    words.each_ref().map(|word| word.load(Acquire))
}

/// Last word first, so that a reader who sees the first has all of them.
fn store<const N: usize>(words: &[AtomicU64; N], values: [u64; N]) {
    words.iter().zip(values).rev().for_each(|(word, value)| word.store(value, Release));
}

fn encode(report: Report) -> [u64; 5] {
    match report {
        Report::Batch(Batch { start, busy_from, end, expected, is_sure, is_awaited }) => {
            [u64::from(is_sure) | u64::from(is_awaited) << 1, start, end, busy_from, expected]
        }
        Report::Wait(Wait { start, end, cause }) => [4 + cause as u64, start, end, 0, 0],
    }
}

fn decode([kind, start, end, busy_from, expected]: [u64; 5]) -> Report {
    let cause = match kind {
        0..4 => {
            let (is_sure, is_awaited) = (kind & 1 != 0, kind & 2 != 0);
            return Report::Batch(Batch { start, busy_from, end, expected, is_sure, is_awaited });
        }
        4 => Cause::Gpu,
        5 => Cause::Share,
        _ => Cause::Limit,
    };
    Report::Wait(Wait { start, end, cause })
}
