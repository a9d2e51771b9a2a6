//! The page's protocol in every order that loom allows. Threads stand for the daemon and the shim,
//! and make their calls in the order in which those do.

use std::sync::Arc;

use loom::sync::mpsc;
use loom::thread::{self, JoinHandle};

use super::*;

/// Runs `body` on another thread.
fn beside<T: 'static, R: 'static>(
    shared: &Arc<T>,
    body: impl FnOnce(&T) -> R + 'static,
) -> JoinHandle<R> {
    let shared = shared.clone();
    thread::spawn(move || body(&shared))
}

fn pass(gate: &Gate, ask: impl Fn()) {
    while !gate.is_open() {
        gate.wait(Nanos::MAX, &ask);
    }
}

fn batch(n: u64) -> Batch {
    Batch { start: 10 * n + 1, end: 10 * n + 2, expected: 10 * n + 3 }
}

fn drained(slot: &Slot) -> Vec<Batch> {
    let mut batches = Vec::new();
    slot.drain(|batch| batches.push(batch));
    batches
}

#[test]
fn a_waiter_never_sleeps_through_a_grant() {
    loom::model(|| {
        let gate = Arc::new(Gate::default());
        let waiter = beside(&gate, |gate| pass(gate, || {}));
        gate.grant(gate.spent(), 0, 1);
        gate.grant(gate.spent(), 1, 1);
        waiter.join().unwrap();
    });
}

/// One grant is not enough here. A second waiter can set `asleep` again between the grant and the
/// first one's sleep. But it then asks, and the answer wakes the first.
#[test]
fn two_waiters_both_wake_if_the_daemon_answers_each_request() {
    let mut model = loom::model::Builder::new();
    // Three threads and a channel have too many orders: four preemptions take over a minute.
    model.preemption_bound = Some(2);
    model.check(|| {
        let gate = Arc::new(Gate::default());
        let (socket, heard) = mpsc::channel();
        let waiters = [socket.clone(), socket].map(|socket| {
            beside(&gate, move |gate| {
                pass(gate, || socket.send("look").unwrap());
                socket.send("passed").unwrap();
            })
        });
        for _ in &waiters {
            while heard.recv().unwrap() == "look" {
                gate.grant(gate.spent(), 1, 1);
            }
        }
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
            slot.publish_in_flight(12);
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
    loom::model(|| {
        let slot = Arc::new(Slot::default());
        let shim = beside(&slot, |slot| {
            // `push` answers alike for a batch that fills the ring and for one that it drops.
            let is_kept = |batch: &Batch| {
                let before = slot.written.load(Relaxed);
                slot.push(*batch);
                slot.written.load(Relaxed) != before
            };
            (0..RING as u64 + 2).map(batch).filter(is_kept).collect::<Vec<_>>()
        });
        let mut delivered = [drained(&slot), drained(&slot)].concat();
        let kept = shim.join().unwrap();
        delivered.extend(drained(&slot));
        assert_eq!(delivered, kept);
        assert_eq!(kept[..RING], [batch(0), batch(1)], "dropped before the ring was full");
    });
}

#[test]
fn no_batch_is_missing_from_both_the_activity_and_the_ring() {
    loom::model(|| {
        let done @ Batch { start, end, expected } = batch(1);
        let running = Some((start, expected));
        let busy = Activity { seen_at: start, running, in_flight: expected, wants: true };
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
