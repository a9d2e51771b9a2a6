use std::mem::offset_of;
use std::thread;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn page() -> Box<Page> {
    // SAFETY: all zeros is a new page.
    unsafe { Box::new_zeroed().assume_init() }
}

fn batch(n: u64) -> Batch {
    Batch { start: n, end: n + 1, expected: n + 2 }
}

fn drained(slot: &Slot) -> Vec<Batch> {
    let mut batches = Vec::new();
    slot.drain(|batch| batches.push(batch));
    batches
}

#[test]
fn the_released_layout_does_not_move() {
    macro_rules! offsets {
        ($type:ty: $($field:ident)*) => { [$(offset_of!($type, $field),)* size_of::<$type>()] };
    }
    assert_eq!(offsets!(Page: gate memory slots), [0, 128, 33_024, 4_292_864]);
    assert_eq!(
        offsets!(Gate: spent allowed heartbeat window batch asleep attentive),
        [0, 8, 16, 24, 32, 40, 44, 128]
    );
    assert_eq!(
        offsets!(Memory: limit room absent context asked answered slots_used holdings),
        [0, 8, 16, 24, 32, 36, 40, 128, 32_896]
    );
    assert_eq!(
        offsets!(Holding: allocated unlisted changed_at overhead unmeasured),
        [0, 8, 16, 24, 32, 64]
    );
    assert_eq!(
        offsets!(Slot: seen_at running_since running_expected in_flight wants written read ring),
        [0, 8, 16, 24, 32, 40, 48, 128, 8_320]
    );
}

#[test]
fn a_token_covers_launches_until_it_is_spent() {
    let gate = &page().gate;
    assert!(!gate.is_open());
    gate.grant(gate.spent(), 100, 1);
    gate.spend(99);
    assert!(gate.is_open());
    gate.spend(1);
    assert!(!gate.is_open());
    gate.grant(gate.spent(), UNBOUNDED, 1);
    assert!(gate.is_open());
}

#[test]
fn no_grant_is_slept_through() {
    let gate = &page().gate;
    let (ask, asked) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || asked.iter().for_each(|()| gate.grant(gate.spent(), 1, 1)));
        for _ in 0..2000 {
            while !gate.is_open() {
                // A lost wake-up would leave the test here for an hour.
                gate.wait(3600 * sys::SECOND, || ask.send(()).unwrap());
            }
            gate.spend(1);
        }
        drop(ask);
    });
    assert_eq!(gate.spent(), 2000);
}

#[test]
fn a_full_ring_keeps_the_oldest_batches() {
    let slot = &page().slots[0];
    for n in 0..RING as u64 + 5 {
        slot.push(batch(n));
    }
    assert_eq!(drained(slot), (0..RING as u64).map(batch).collect::<Vec<_>>());
    assert_eq!(slot.push(batch(7)), 1);
    assert_eq!(drained(slot), [batch(7)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn scribbled_counters_cost_one_ring_at_most(written: u64, read: u64) {
        let slot = &page().slots[0];
        slot.written.store(written, Relaxed);
        slot.read.store(read, Relaxed);
        prop_assert!(drained(slot).len() <= RING);
        slot.push(batch(1));
        prop_assert_eq!(drained(slot), [batch(1)]);
    }
}
