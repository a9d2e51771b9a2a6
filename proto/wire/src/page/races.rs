//! The page's protocol in every order that loom allows. Threads stand for the daemon and the shim,
//! and make their calls in the order in which those do.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use loom::thread::{self, JoinHandle};

use super::*;
use crate::sys::Nanos;
use crate::sys::atomic::AtomicU64;
use crate::time::{Activity, Batch, Report, Token};

/// Runs `body` on another thread.
fn beside<T: 'static, R: 'static>(
    shared: &Arc<T>,
    body: impl FnOnce(&T) -> R + 'static,
) -> JoinHandle<R> {
    let shared = shared.clone();
    thread::spawn(move || body(&shared))
}

fn pass(gate: &Gate) {
    while let (changes, Permit::Stop | Permit::Yield) = (gate.changes(), gate.permit()) {
        gate.wait(changes, Nanos::MAX);
    }
}

fn grant(gate: &Gate, time: Nanos) {
    gate.grant(gate.spent(), Token { share: time, limit: time }, 1);
    gate.wake();
}

fn batch(n: u64) -> Report {
    let [start, busy_from, end, expected] = [1, 2, 3, 4].map(|it| 10 * n + it);
    Report::Batch(Batch { start, busy_from, end, expected, ..Batch::default() })
}

fn drained(slot: &Slot) -> Vec<Report> {
    let mut reports = Vec::new();
    slot.drain(|report| reports.push(report));
    reports
}

fn with_preemptions(most: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(most);
    model.check(test);
}

#[test]
fn a_waiter_never_sleeps_through_a_grant() {
    with_preemptions(3, || {
        let gate = Arc::new(Gate::default());
        let waiter = beside(&gate, pass);
        grant(&gate, 0);
        grant(&gate, 1);
        waiter.join().unwrap();
    });
}

#[test]
fn one_grant_wakes_two_waiters() {
    with_preemptions(2, || {
        let gate = Arc::new(Gate::default());
        let waiters = [(); 2].map(|()| beside(&gate, pass));
        grant(&gate, 1);
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}

/// A token starts from `spent`, so a launch that is in `spent` and in no report would be free.
#[test]
fn a_token_never_overlooks_a_launch() {
    loom::model(|| {
        let page = Arc::new((Gate::default(), Slot::default()));
        let shim = beside(&page, |(gate, slot)| {
            slot.publish(Activity { in_flight: 5, ..Activity::default() });
            gate.spend(5);
            slot.add_in_flight(7);
            gate.spend(7);
        });
        let (gate, slot) = &*page;
        let spent = gate.spent();
        let in_flight = slot.activity().in_flight;
        assert!(in_flight >= spent, "{spent} spent, but {in_flight} in flight");
        shim.join().unwrap();
    });
}

#[test]
fn the_ring_delivers_each_batch_whole_once_and_in_order() {
    with_preemptions(3, || {
        let slot = Arc::new(Slot::default());
        let shim = beside(&slot, |slot| {
            (0..RING as u64 + 2).for_each(|n| _ = slot.push(batch(n)));
        });
        let mut delivered = [drained(&slot), drained(&slot)].concat();
        shim.join().unwrap();
        delivered.extend(drained(&slot));
        // Either of the last two may have found the ring full.
        let kept = (0..RING as u64 + 2).map(batch).filter(|it| delivered.contains(it));
        assert_eq!(delivered, kept.collect::<Vec<_>>());
        assert_eq!(delivered[..RING], [batch(0), batch(1)], "dropped before the ring was full");
    });
}

#[test]
fn no_batch_is_missing_from_both_the_activity_and_the_ring() {
    with_preemptions(3, || {
        let (done, start, end, expected) = (batch(1), 11, 13, 14);
        let running = Some((start, expected));
        let busy = Activity {
            seen_at: start,
            running,
            in_flight: expected,
            oldest: Some(start),
            busy_until: end,
            is_waiting: true,
        };
        let slot = Arc::new(Slot::default());
        slot.publish(busy);
        let daemon = beside(&slot, |slot| (slot.activity(), drained(slot)));
        slot.push(done);
        slot.publish(Activity { seen_at: end, ..Activity::default() });
        let (activity, batches) = daemon.join().unwrap();
        assert!(activity == busy || batches == [done], "{activity:?} and {batches:?}");
    });
}

#[test]
fn two_processes_cannot_both_pass_the_limit() {
    const LIMIT: u64 = 100;
    fn fits(memory: &Memory, own: &AtomicU64) -> bool {
        own.fetch_add(60, SeqCst);
        memory.in_use().map(|(_, holding)| holding.total()).sum::<u64>() <= LIMIT
    }
    loom::model(|| {
        let memory = Arc::new(Memory::default());
        memory.slots_used.store(1, SeqCst);
        // It gets its slot and makes its context while the first allocates.
        let newcomer = beside(&memory, |memory| {
            memory.slots_used.fetch_max(2, SeqCst);
            fits(memory, &memory.holdings[1].overhead)
        });
        let first = fits(&memory, &memory.holdings[0].allocated);
        assert!(!(newcomer.join().unwrap() && first));
    });
}
