//! Runs a mix under each tool, and judges the split.

use gpool_wire::sys::{MILLISECOND, Nanos, SECOND};
use indicatif::ProgressBar;

use super::catalogue::Mix;
use super::report::{JobSpec, MixResult, Outcome, Spread};
use super::rig::{Gpu, Tool};
use super::{Bench, ideal};

/// What `status` reports on.
const STATUS_SPAN: Nanos = 2 * SECOND;

pub struct Trial {
    pub got: Vec<f64>,
    /// What each job got in each second. They overlap.
    seconds: Vec<Vec<f64>>,
    status_error: Option<f64>,
}

pub fn measure(bench: &Bench, mix: &Mix, bar: &ProgressBar) -> anyhow::Result<MixResult> {
    let ideal = ideal::times(&mix.jobs);
    let results = bench.repeat(&mix.name, &bench.tools(), bar, |tool| trial(bench, mix, tool))?;

    let baseline = total(&results[0].1).mean;
    let outcome = |(tool, trials): &(String, Vec<Trial>)| Outcome {
        tool: tool.clone(),
        got: got(trials),
        total: total(trials),
        of_driver: total(trials).mean / baseline,
        share_error: Spread::of(trials.iter().map(|trial| ideal::error(&trial.got, &ideal))).max,
        worst_second: trials
            .iter()
            .flat_map(|trial| &trial.seconds)
            .map(|got| ideal::error(got, &ideal))
            .fold(0.0, f64::max),
        status_error: status_error(trials),
    };
    let jobs = mix.jobs.iter().zip(&ideal).map(|(job, ideal)| JobSpec {
        share: job.percent / 100.0,
        priority: job.priority.to_string(),
        load: job.load(),
        ideal: *ideal,
    });
    Ok(MixResult {
        mix: mix.name.clone(),
        simulated: mix.hardware.is_some() || bench.real.is_none(),
        jobs: jobs.collect(),
        outcomes: results.iter().map(outcome).collect(),
    })
}

/// For each job.
pub fn got(trials: &[Trial]) -> Vec<Spread> {
    let job = |job: usize| Spread::of(trials.iter().map(|trial| trial.got[job]));
    (0..trials[0].got.len()).map(job).collect()
}

pub fn total(trials: &[Trial]) -> Spread {
    Spread::of(trials.iter().map(|trial| trial.got.iter().sum()))
}

pub fn status_error(trials: &[Trial]) -> Option<f64> {
    trials.iter().filter_map(|trial| trial.status_error).reduce(f64::max)
}

pub fn trial(bench: &Bench, mix: &Mix, tool: Tool<'_>) -> anyhow::Result<Trial> {
    let gpu = match mix.hardware {
        Some((turn, switch)) => {
            Gpu::Simulated(simgpu::Config { turn, switch, ..Default::default() })
        }
        None => bench.gpu(),
    };
    let mut rig = bench.rig(gpu, tool)?;
    let (early, late) = mix.jobs.split_at(mix.jobs.len() - usize::from(mix.last_is_late));
    rig.start(early)?;
    rig.pass(bench.warm_up);
    rig.start(late)?;
    let (mut from, to) = rig.pass(bench.time);
    let status = rig.daemon.is_some().then(|| rig.client().status(None)).transpose()?;
    let traces = rig.traces(to)?;
    if mix.last_is_late {
        from = traces[early.len()].began().unwrap_or(from);
    }

    let parts = |from, to| traces.iter().map(|trace| trace.part(from, to)).collect::<Vec<_>>();
    let window = SECOND.min(to - from);
    let seconds = (from..=to - window).step_by(50 * MILLISECOND as usize);
    let status_error = status.filter(|_| to - from >= STATUS_SPAN).and_then(|status| {
        let shown: Vec<_> = status.gpus.into_iter().flat_map(|gpu| gpu.jobs).collect();
        let used = |name: &str| shown.iter().find(|job| job.id == name)?.used;
        let errors = (rig.jobs.iter().zip(parts(to - STATUS_SPAN, to)))
            .filter_map(|(job, got)| Some((used(&job.name)? - got).abs()));
        errors.reduce(f64::max)
    });
    Ok(Trial {
        got: parts(from, to),
        seconds: seconds.map(|at| parts(at, at + window)).collect(),
        status_error,
    })
}
