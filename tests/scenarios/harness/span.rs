//! How every scenario judges the GPU's time: a fixed time to settle, then one span, and no second try.

use std::thread;
use std::time::Duration;

use simgpu::{ProcessRecord, Record};

/// Three times what the scheduler may take to reach a new split.
pub const SETTLE: Duration = Duration::from_millis(1500);
const LENGTH: Duration = Duration::from_secs(2);

/// The simulated GPU's record at two moments.
pub struct Span {
    first: Record,
    last: Record,
}

impl Span {
    pub fn after(settle: Duration, gpu: &simgpu::Node) -> Self {
        thread::sleep(settle);
        Self::during(gpu, || thread::sleep(LENGTH))
    }

    pub fn during(gpu: &simgpu::Node, action: impl FnOnce()) -> Self {
        let first = gpu.record();
        action();
        Self { first, last: gpu.record() }
    }

    /// Whether a time on `CLOCK_MONOTONIC` is in the span.
    pub fn contains(&self, ns: u64) -> bool {
        (self.first.now_ns..self.last.now_ns).contains(&ns)
    }

    pub fn seconds(&self) -> f64 {
        (self.last.now_ns - self.first.now_ns) as f64 / 1e9
    }

    /// The percentage of the span for which one GPU ran anything.
    pub fn percent_of(&self, gpu: usize) -> f64 {
        let ran =
            |record: &Record| record.gpus[gpu].processes.iter().map(|it| it.run_ns).sum::<u64>();
        100.0 * (ran(&self.last) - ran(&self.first)) as f64 / 1e9 / self.seconds()
    }

    /// The percentage of the span for which the GPU ran these processes.
    pub fn percent(&self, is_chosen: impl Fn(&ProcessRecord) -> bool) -> f64 {
        let ran = |record: &Record| {
            let processes = record.gpus.iter().flat_map(|gpu| &gpu.processes);
            processes.filter(|it| is_chosen(it)).map(|it| it.run_ns as f64 / 1e9).sum::<f64>()
        };
        100.0 * (ran(&self.last) - ran(&self.first)) / self.seconds()
    }
}

/// Each percentage must be within `points` of the one expected.
#[track_caller]
pub fn assert_split(got: &[f64], expected: &[f64], points: f64) {
    assert_eq!(got.len(), expected.len());
    let is_right = got.iter().zip(expected).all(|(got, expected)| (got - expected).abs() <= points);
    assert!(is_right, "the split was {got:.1?}, not within {points} points of {expected:?}");
}
