//! Replays recorded workloads alone and together, and judges each tool against the driver.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpool_trace::judge::{self, Baseline, Summary};
use indicatif::ProgressBar;

use super::Bench;
use super::catalogue::{Job, Mix};
use super::report::{
    Recorded, RecordedJob, RecordedMix, RecordedOutcome, Spread, ToolSummary, TraceResult,
};
use super::rig::Tool;
use super::sharing::{self, Trial};
use super::workloads::{Member, Workloads};

/// The mixes to run, and the files that their jobs replay.
pub struct Plan<'a> {
    workloads: &'a Workloads,
    mixes: Vec<(Mix, &'a [Member])>,
    /// By the trace's index. Only those that a mix uses.
    files: BTreeMap<usize, PathBuf>,
}

impl<'a> Plan<'a> {
    pub fn new(bench: &'a Bench) -> anyhow::Result<Self> {
        let workloads = &bench.workloads;
        let file = |trace| bench.home.path().join(format!("trace-{trace}.csv"));
        let mix = |members: &'a Vec<Member>| {
            let jobs = members.iter().map(|it| Job::replaying(it.share.fraction(), file(it.trace)));
            (Mix::new(workloads.name_of(members), jobs), &members[..])
        };
        let mixes = workloads.mixes.iter().map(mix).filter(|(mix, _)| bench.is_chosen(&mix.name));
        let mixes: Vec<_> = mixes.collect();
        let used = mixes.iter().flat_map(|(_, members)| *members);
        let files: BTreeMap<_, _> = used.map(|it| (it.trace, file(it.trace))).collect();
        // A profile can take a minute to read, so the jobs are given what it came to.
        for (trace, file) in &files {
            std::fs::write(file, workloads.traces[*trace].trace.to_csv())?;
        }
        Ok(Self { workloads, mixes, files })
    }

    pub fn is_empty(&self) -> bool {
        self.mixes.is_empty()
    }

    /// In each repeat.
    pub fn trials(&self, tools: usize) -> usize {
        self.files.len() + self.mixes.len() * tools
    }

    pub fn measure(&self, bench: &Bench, bar: &ProgressBar) -> anyhow::Result<Recorded> {
        let mut traces = BTreeMap::new();
        for (&trace, file) in &self.files {
            traces.insert(trace, self.alone(bench, trace, file.clone(), bar)?);
        }
        let together = |(mix, members): &(Mix, &[Member])| {
            let trial = |tool| sharing::trial(bench, mix, tool);
            let results = bench.repeat(&mix.name, &bench.tools(), bar, trial)?;
            let jobs: Vec<_> =
                members.iter().map(|it| (&traces[&it.trace], it.share.fraction())).collect();
            anyhow::Ok(judged(&mix.name, &jobs, &results))
        };
        let mixes = self.mixes.iter().map(together).collect::<Result<Vec<_>, _>>()?;
        let summary = |(index, tool): (usize, &Tool<'_>)| ToolSummary {
            tool: tool.to_string(),
            summary: Summary::of(mixes.iter().map(|mix| &mix.outcomes[index].verdict)),
        };
        Ok(Recorded {
            simulated: bench.real.is_none(),
            host_times: self.workloads.host_times,
            summaries: bench.tools().iter().enumerate().map(summary).collect(),
            traces: traces.into_values().collect(),
            mixes,
        })
    }

    fn alone(
        &self,
        bench: &Bench,
        trace: usize,
        file: PathBuf,
        bar: &ProgressBar,
    ) -> anyhow::Result<TraceResult> {
        let workload = &self.workloads.traces[trace];
        let mix = Mix::new(format!("{} alone", workload.name), [Job::replaying(1.0, file)]);
        let trial = |tool| sharing::trial(bench, &mix, tool);
        let (_, trials) = bench.repeat(&mix.name, &[Tool::Driver], bar, trial)?.swap_remove(0);
        let alone = Spread::of(trials.iter().map(|trial| trial.got[0]));
        anyhow::ensure!(
            alone.mean > 0.0,
            "{:?} ran nothing while it was measured alone. Measure for longer, with --for",
            workload.name
        );
        Ok(TraceResult {
            trace: workload.name.clone(),
            file: workload.path.to_string_lossy().into(),
            launches: workload.trace.launches().count(),
            pass_seconds: workload.trace.gpu_time() as f64 / 1e9 / alone.mean,
            alone,
        })
    }
}

/// `jobs` has each job's trace and share. The driver's results are the first.
fn judged(
    name: &str,
    jobs: &[(&TraceResult, f64)],
    results: &[(String, Vec<Trial>)],
) -> RecordedMix {
    let means =
        |trials: &[Trial]| sharing::got(trials).iter().map(|got| got.mean).collect::<Vec<_>>();
    let (alone, shares): (Vec<_>, Vec<_>) =
        jobs.iter().map(|(trace, share)| (trace.alone.mean, share)).unzip();
    let baseline = Baseline::new(&shares, &alone, &means(&results[0].1));
    let outcome = |(tool, trials): &(String, Vec<Trial>)| RecordedOutcome {
        tool: tool.clone(),
        got: sharing::got(trials),
        speed: means(trials)
            .iter()
            .zip(&alone)
            .map(|(got, alone)| judge::ratio(*got, *alone))
            .collect(),
        total: sharing::total(trials),
        verdict: baseline.judge(&means(trials)),
        status_error: sharing::status_error(trials),
    };
    let job = |(&(trace, share), &due): (&(&TraceResult, f64), _)| RecordedJob {
        trace: trace.trace.clone(),
        share,
        alone: trace.alone.mean,
        due,
    };
    RecordedMix {
        mix: name.into(),
        jobs: jobs.iter().zip(&baseline.due).map(job).collect(),
        outcomes: results.iter().map(outcome).collect(),
    }
}
