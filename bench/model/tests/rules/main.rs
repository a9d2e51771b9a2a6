//! The rules of scheduling, on virtual time, judged by what the model's GPU ran.

mod changes;
mod hierarchy;
mod limits;
mod priorities;
mod progress;
mod shares;
mod traces;

use gpool_model::{Hardware, Load, Node};
use gpool_scheduler::*;
use gpool_trace::judge;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const US: Nanos = MICROSECOND;
const MS: Nanos = MILLISECOND;

/// How long a new split may take.
const SETTLING: Nanos = SECOND / 2;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases,
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    }
}

fn settled(loads: &[Load]) -> Node {
    let mut node = Node::new(Hardware::default(), loads);
    node.run(SETTLING);
    node
}

fn under_the_driver(loads: &[Load]) -> Vec<f64> {
    let mut node = Node::unmanaged(Hardware::default(), loads);
    node.run(SETTLING);
    node.run(5 * SECOND)
}

fn hog(percent: u32) -> Load {
    Load::saturating(percent, 500 * US)
}

fn total(got: &[f64]) -> f64 {
    got.iter().sum()
}

/// Weighted max-min parts of `capacity` percent, among saturating jobs.
fn dues(loads: &[Load], capacity: f64) -> Vec<f64> {
    let shares: Vec<_> = loads.iter().map(|load| load.terms.weight.fraction()).collect();
    let ceiling = |load: &Load| 100.0 * load.terms.cap.map_or(1.0, Part::fraction);
    judge::due(&shares, &loads.iter().map(ceiling).collect::<Vec<_>>(), capacity)
}

#[track_caller]
fn assert_near(got: &[f64], wanted: &[f64], points: f64) {
    let near = got.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() <= points);
    assert!(near, "got {got:.1?}, wanted {wanted:.1?} within {points}");
}

#[track_caller]
fn assert_fair(loads: &[Load], got: &[f64], points: f64) {
    assert_near(got, &dues(loads, total(got)), points);
}

/// What the daemon says that each job used and waited for, in percent.
fn status(node: &Node, job: u64) -> [f64; 2] {
    let usage = node.scheduler.usage(JobId(job)).unwrap();
    [100.0 * usage.used, 100.0 * usage.waiting]
}
