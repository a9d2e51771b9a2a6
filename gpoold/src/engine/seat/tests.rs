//! The page's reader, on pages that hold anything.

use std::mem::offset_of;
use std::os::unix::net::UnixStream;

use gpool_scheduler::{Part, Priority, Stall};
use gpool_wire::page::{Memory, Slot};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const CARD: u64 = 16 << 30;

/// The offsets of the words that the daemon reads for a job's first two processes.
fn offset() -> impl Strategy<Value = usize> {
    let holdings = offset_of!(Page, memory) + offset_of!(Memory, holdings);
    let slot = |slot: usize| offset_of!(Page, slots) + slot * size_of::<Slot>();
    prop_oneof![0..holdings + 128, slot(0)..slot(0) + 512, slot(1)..slot(1) + 512]
        .prop_map(|offset| offset / 8 * 8)
}

/// A number, or else a distance from the present.
fn word() -> impl Strategy<Value = Result<u64, i64>> {
    let numbers = prop_oneof![any::<u64>(), 0..300u64, u64::MAX - 300.., Just(1 << 63)];
    prop_oneof![numbers.prop_map(Ok), (-50_000_000..50_000_000i64).prop_map(Err)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_page_is_survivable(rounds in vec(vec((offset(), word()), 0..60), 1..12)) {
        let (job, mut scheduler, mut seat) = (JobId(1), Scheduler::default(), Seat::new()?);
        let terms = Terms { weight: Part(1000), cap: Some(Part(1000)), priority: Priority::Interactive, paused: false, is_exempt: false, family: Default::default() };
        scheduler.handle_terms(sys::now(), job, terms);
        let mut ends = Vec::new();
        for pid in [1, 2] {
            let (ours, theirs) = UnixStream::pair()?;
            seat.attach("", pid, Link::new(ours, None))?;
            ends.push(theirs);
        }
        for writes in rounds {
            for (offset, word) in writes {
                let word = word.unwrap_or_else(|distance| sys::now().saturating_add_signed(distance));
                rustix::io::pwrite(&seat.file, &word.to_ne_bytes(), offset as u64)?;
            }
            seat.report(job, &mut scheduler);
            let now = sys::now();
            prop_assert!(scheduler.poll(now) <= now + gpool_scheduler::SECOND);
            seat.grant(&scheduler.grant(job, Stall::Late).unwrap(), now);
            seat.measure(&Sample { taken_at: now, processes: [(1, Some(5))].into(), ..Sample::default() });
            prop_assert!(seat.held(CARD) <= CARD);
            prop_assert!(scheduler.usage(job).is_none_or(|usage| (0.0..=1.0).contains(&usage.used)));
        }
    }
}
