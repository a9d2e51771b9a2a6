//! What sharing would have done for a cluster.
//!
//! `read` turns a file into a trace. `assume` fills in what the trace does not say. `cluster` runs the
//! jobs on virtual time, once on whole GPUs and once on shared ones, and `outcome` sums each run up.

#![forbid(unsafe_code)]

mod assume;
mod cluster;
mod outcome;
mod read;

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::Serialize;

pub use self::assume::Options;
pub use self::outcome::{Moment, Outcome};
pub use self::read::SACCT;

#[derive(Debug, PartialEq, Serialize)]
pub struct Report {
    /// Always true: nothing here has run on a GPU.
    pub simulated: bool,
    pub gpus: u32,
    pub jobs: usize,
    /// Those that had only a part of a GPU, with sharing.
    pub shared_jobs: usize,
    /// How many jobs were not replayed, for each reason.
    pub left_out: BTreeMap<&'static str, usize>,
    pub assumptions: Vec<String>,
    /// What the trace itself says.
    pub recorded_mean_wait_seconds: f64,
    pub whole: Outcome,
    pub sharing: Outcome,
}

pub fn replay(file: &[u8], options: &Options) -> anyhow::Result<Report> {
    let mut trace = read::trace(file)?;
    trace.leave_out("wanted more GPUs than the cluster has", |job| job.gpus > options.gpus);
    let reasons = trace.left_out.iter().map(|(why, count)| format!(": {count} {why}"));
    ensure!(!trace.jobs.is_empty(), "it has no job to replay{}", reasons.collect::<String>());

    let (mut jobs, assumptions) = assume::jobs(&trace, options);
    let run =
        |jobs: &[cluster::Job]| Outcome::of(jobs, cluster::run(jobs, options.gpus), options.gpus);
    let shared_jobs = jobs.iter().filter(|job| job.part.is_some()).count();
    let sharing = run(&jobs);
    jobs.iter_mut().for_each(|job| job.part = None);
    Ok(Report {
        simulated: true,
        gpus: options.gpus,
        jobs: jobs.len(),
        shared_jobs,
        assumptions,
        recorded_mean_wait_seconds: outcome::mean(trace.jobs.iter().map(|job| job.waited)),
        whole: run(&jobs),
        sharing,
        left_out: trace.left_out,
    })
}
