//! What a job's processes reported, and the time that it had between any two moments.

use std::collections::BTreeMap;

use gpool_load::Progress;
use gpool_wire::sys::Nanos;

/// By pid, in order of time.
pub struct Trace(BTreeMap<u32, Vec<Progress>>);

impl Trace {
    /// A last line that is still being written is left out.
    pub fn read(text: &str) -> Self {
        let mut processes = BTreeMap::<u32, Vec<Progress>>::new();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        for progress in lines.filter_map(|line| line.parse::<Progress>().ok()) {
            processes.entry(progress.pid).or_default().push(progress);
        }
        Self(processes)
    }

    /// When the last of its processes first reported.
    pub fn began(&self) -> Option<Nanos> {
        self.0.values().map(|reports| reports[0].at).max()
    }

    /// How many of its processes have reported on a time after this.
    pub fn processes_past(&self, time: Nanos) -> usize {
        self.0.values().filter(|reports| reports.last().is_some_and(|last| last.at > time)).count()
    }

    /// The part of the GPU's time that its kernels took.
    pub fn part(&self, from: Nanos, to: Nanos) -> f64 {
        let ran = self.0.values().map(|reports| done(reports, to) - done(reports, from));
        ran.sum::<f64>() / (to - from) as f64
    }

    pub fn reports(&self, from: Nanos, to: Nanos) -> impl Iterator<Item = &Progress> {
        self.0.values().flatten().filter(move |report| (from..to).contains(&report.at))
    }
}

/// Between two reports, progress is taken to have been steady.
fn done(reports: &[Progress], time: Nanos) -> f64 {
    let next = reports.partition_point(|report| report.at <= time);
    let before = reports[next.saturating_sub(1)];
    let Some(after) = reports.get(next).filter(|_| next > 0) else { return before.done as f64 };
    let gone = (time - before.at) as f64 / (after.at - before.at) as f64;
    before.done as f64 + gone * (after.done - before.done) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_add_up_and_progress_is_interpolated() {
        let trace =
            Trace::read("100 10 0 1\n150 5 0 2\nnoise\n200 60 0 1\n350 55 0 2\n900 900 0 1");
        assert_eq!((trace.began(), trace.processes_past(200)), (Some(150), 1));
        assert_eq!(trace.part(150, 200), 0.75);
        assert_eq!(trace.part(0, 1000), 0.1);
    }
}
