use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::handshake::VERSION;
use crate::sys::SECOND;
use crate::time::{Activity, Batch, Cause, Order, Report, Token, Wait};

fn batch(n: u64) -> Report {
    Report::Batch(Batch {
        start: n,
        busy_from: n + 1,
        end: n + 2,
        expected: n + 3,
        is_sure: n & 1 != 0,
        is_awaited: n & 2 != 0,
    })
}

fn drained(slot: &Slot) -> Vec<Report> {
    let mut reports = Vec::new();
    slot.drain(|report| reports.push(report));
    reports
}

fn words<T>(part: &T) -> &[std::sync::atomic::AtomicU64] {
    // SAFETY: it is given only the gate and the slots of a zeroed page, which are aligned, and whose bytes
    // are atomics or zeroed padding. No other thread uses them.
    unsafe { std::slice::from_raw_parts(ptr::from_ref(part).cast(), size_of::<T>() / 8) }
}

fn first_words<const N: usize, T>(part: &T) -> [u64; N] {
    std::array::from_fn(|index| words(part)[index].load(Relaxed))
}

/// A running job keeps its shim through an upgrade. Any change to these figures needs a new `VERSION`.
#[test]
fn the_layout_is_that_of_its_version() {
    macro_rules! offsets {
        ($type:ty: $($field:ident)*) => { [$(offset_of!($type, $field),)* size_of::<$type>()] };
    }
    assert_eq!(VERSION, 2);
    assert_eq!(offsets!(Page: gate memory slots), [0, 128, 33_024, 5_341_440]);
    assert_eq!(
        offsets!(Memory: limit room absent context asked answered slots_used peak refused room_fence refusals refused_by holdings),
        [0, 8, 16, 24, 32, 36, 40, 44, 48, 52, 56, 60, 64, 32_896]
    );
    assert_eq!(
        offsets!(Holding: allocated unlisted changed_at overhead unmeasured moved_to),
        [0, 8, 16, 24, 32, 36, 64]
    );

    // The other fields are private, and are found by what is written to them.
    let page = Page::private();
    let (gate, slot) = (&page.gate, &page.slots[0]);
    gate.grant(0, Token { share: 4, limit: 5 }, 6);
    gate.spend(3);
    (0..2).for_each(|_| gate.wake());
    gate.wait(0, 0);
    assert_eq!(first_words(gate), [1 | 2 << 32, 0, 3, 4, 5, 6]);

    slot.set_order(Order {
        batch: 1,
        scale: f64::from_bits(2),
        yield_until: 3,
        window: 4,
        tell_above: 5,
        heard_until: 6,
        is_alone: false,
        has_priority: true,
    });
    slot.publish(Activity {
        seen_at: 7,
        running: Some((8, 9)),
        in_flight: 10,
        oldest: Some(12),
        busy_until: 11,
        is_waiting: true,
    });
    slot.push(batch(21));
    drained(slot);
    slot.push(Report::Wait(Wait { start: 30, end: 31, cause: Cause::Share }));
    assert_eq!(
        first_words(slot),
        [1, 2, 3, 4, 5, 6, 2, 1, 7, 8, 9, 10, 12, 11, 1, 2, 1, 21, 23, 22, 24, 5, 30, 31]
    );
}

#[test]
fn a_token_covers_launches_until_each_part_is_spent() {
    let gate = &Page::private().gate;
    assert!(gate.is_open());
    gate.grant(gate.spent(), Token { share: 100, limit: 101 }, 1);
    assert!(!gate.is_open());
    let permits = [99, 1, 1].map(|time| {
        gate.spend(time);
        gate.permit()
    });
    assert_eq!(permits, [Permit::Launch, Permit::Yield, Permit::Stop]);
    gate.grant(gate.spent(), Token::OPEN, 1);
    assert!(gate.is_open());
}

#[test]
fn no_grant_is_slept_through() {
    let gate = &Page::private().gate;
    let (ask, asked) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            for spent in asked {
                gate.grant(spent, Token { share: 1, limit: 1 }, 1);
                gate.wake();
            }
        });
        for _ in 0..2000 {
            ask.send(gate.spent()).unwrap();
            while let (changes, Permit::Stop | Permit::Yield) = (gate.changes(), gate.permit()) {
                // A lost wake-up would leave the test here for an hour.
                gate.wait(changes, 3600 * SECOND);
            }
            gate.spend(1);
        }
        drop(ask);
    });
}

#[test]
fn a_full_ring_keeps_the_oldest_reports() {
    let slot = &Page::private().slots[0];
    for n in 0..RING as u64 + 5 {
        slot.push(batch(n));
    }
    assert_eq!(drained(slot), (0..RING as u64).map(batch).collect::<Vec<_>>());
    for cause in [Cause::Gpu, Cause::Share, Cause::Limit] {
        let wait = Report::Wait(Wait { start: 1, end: 2, cause });
        assert_eq!((slot.push(wait), drained(slot)), (1, vec![wait]));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn a_scribbled_slot_costs_one_ring_at_most(scribbles: [u64; 32]) {
        let slot = &Page::private().slots[0];
        words(slot).iter().zip(scribbles).for_each(|(word, value)| word.store(value, Relaxed));
        prop_assert!(drained(slot).len() <= RING);
        slot.push(batch(1));
        prop_assert_eq!(drained(slot), [batch(1)]);
    }
}
