use gpool_wire::time::{Batch, Report, TURN};

use super::*;
use crate::timeline::settle;
use crate::track::Track;

/// A batch that is busy throughout: its start, its end, and what it surely expects. In microseconds.
fn busy(start: Nanos, end: Nanos, sure_of: Option<Nanos>) -> Batch {
    let (start, end, expected) = (start * 1000, end * 1000, sure_of.unwrap_or(0) * 1000);
    Batch { start, busy_from: start, end, expected, is_sure: sure_of.is_some(), is_awaited: false }
}

#[track_caller]
fn assert_charges(processes: &[&[Batch]], expected: &[Nanos], within: Nanos) {
    let track = |batches: &&[Batch]| {
        let mut track = Track::default();
        batches.iter().for_each(|batch| track.push(SECOND, 0, Report::Batch(*batch)));
        track
    };
    let mut tracks: Vec<_> = processes.iter().map(track).collect();
    let (evidence, summary) = settle(&mut tracks.iter_mut().collect::<Vec<_>>(), 0, SECOND);
    let charges = Division::default().divide(&evidence, &summary);
    let used: Vec<_> = charges.iter().map(|charge| charge.used / 1000).collect();
    assert!(used.iter().zip(expected).all(|(used, it)| used.abs_diff(*it) <= within), "{used:?}");
}

#[test]
fn a_process_alone_pays_what_was_measured_whatever_was_expected() {
    assert_charges(&[&[busy(100, 600, Some(1)), busy(900, 1000, Some(5000))]], &[600], 1);
}

#[test]
fn overlapping_streams_are_charged_once() {
    assert_charges(&[&[busy(200, 500, Some(300)), busy(0, 800, None)]], &[800], 1);
}

#[test]
fn the_hosts_gaps_are_not_charged() {
    let slowly_launched = Batch { busy_from: 9_990_000, ..busy(0, 10_000, Some(1000)) };
    assert_charges(&[&[slowly_launched]], &[1000], 1);
}

#[test]
fn waiting_for_anothers_turn_is_free() {
    let (hog, waiting) = (busy(0, 10_000, Some(9700)), busy(2000, 4300, Some(200)));
    assert_charges(&[&[hog], &[waiting]], &[9700, 200], 50);
}

#[test]
fn long_kernels_split_their_overlap_and_the_switches_are_nobodys() {
    let long = |end| Batch { expected: 10 * TURN, ..busy(0, end, None) };
    assert_charges(&[&[long(20_000)], &[long(60_000)]], &[9750, 49_750], 1);
}

#[test]
fn work_far_longer_than_expected_is_paid_for_by_its_own_process() {
    let (honest, longer) = (busy(0, 100_000, Some(48_750)), busy(0, 100_000, Some(20)));
    assert_charges(&[&[honest], &[longer]], &[48_750, 48_750], 500);
}
