//! A run, summed up.

use serde::Serialize;

use crate::cluster::{History, Job};

/// How many stretches a timeline has.
const STRETCHES: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Moment {
    /// Since the first job arrived.
    pub seconds: f64,
    pub jobs_waiting: f64,
    /// GPUs with at least one job.
    pub gpus_held: f64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Outcome {
    /// From the first arrival to the last end.
    pub makespan_seconds: f64,
    /// The busy part of all the GPUs' time, and of the time for which they had a job.
    pub utilisation: f64,
    pub utilisation_while_held: f64,
    pub gpu_hours_held: f64,
    pub most_gpus_held: u32,
    pub mean_wait_seconds: f64,
    pub p95_wait_seconds: f64,
    /// From a job's arrival to its end.
    pub mean_completion_seconds: f64,
    pub p95_completion_seconds: f64,
    /// How long a job ran, against how long it would alone.
    pub mean_slowdown: f64,
    pub p95_slowdown: f64,
    /// Means over equal stretches of the makespan, each at its middle.
    #[serde(skip)]
    pub timeline: Vec<Moment>,
}

impl Outcome {
    pub(crate) fn of(jobs: &[Job], History { spans, moments }: History, gpus: u32) -> Self {
        let each = |measure: fn(&Job, f64, f64) -> f64| {
            let mut all: Vec<_> = jobs
                .iter()
                .zip(&spans)
                .map(|(job, (start, end))| measure(job, *start, *end))
                .collect();
            let (mean, rank) = (mean(all.iter().copied()), (all.len() * 95).div_ceil(100) - 1);
            (mean, *all.select_nth_unstable_by(rank, f64::total_cmp).1)
        };
        let (mean_wait_seconds, p95_wait_seconds) = each(|job, start, _| start - job.arrives);
        let (mean_completion_seconds, p95_completion_seconds) =
            each(|job, _, end| end - job.arrives);
        let (mean_slowdown, p95_slowdown) =
            each(|job, start, end| if job.length > 0.0 { (end - start) / job.length } else { 1.0 });

        let makespan_seconds = moments.last().map_or(0.0, |last| last.seconds);
        let held: f64 =
            moments.windows(2).map(|it| it[0].gpus_held * (it[1].seconds - it[0].seconds)).sum();
        let busy: f64 = jobs.iter().map(|job| job.length * job.busy * f64::from(job.gpus)).sum();
        let part_of = |all: f64| if all > 0.0 { busy / all } else { 0.0 };
        Self {
            makespan_seconds,
            utilisation: part_of(makespan_seconds * f64::from(gpus)),
            utilisation_while_held: part_of(held),
            gpu_hours_held: held / 3600.0,
            most_gpus_held: moments.iter().map(|it| it.gpus_held as u32).max().unwrap_or(0),
            mean_wait_seconds,
            p95_wait_seconds,
            mean_completion_seconds,
            p95_completion_seconds,
            mean_slowdown,
            p95_slowdown,
            timeline: timeline(&moments, makespan_seconds / STRETCHES as f64),
        }
    }
}

pub fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len().max(1) as f64;
    values.sum::<f64>() / count
}

fn timeline(moments: &[Moment], stretch: f64) -> Vec<Moment> {
    let middle = |number| Moment { seconds: (number as f64 + 0.5) * stretch, ..Moment::default() };
    let mut means: Vec<_> = (0..STRETCHES).map(middle).collect();
    for pair in moments.windows(2).filter(|pair| pair[1].seconds > pair[0].seconds) {
        let (from, to) = (pair[0].seconds / stretch, pair[1].seconds / stretch);
        for (number, mean) in
            means.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize)
        {
            let overlap = to.min(number as f64 + 1.0) - from.max(number as f64);
            mean.jobs_waiting += overlap * pair[0].jobs_waiting;
            mean.gpus_held += overlap * pair[0].gpus_held;
        }
    }
    means
}
