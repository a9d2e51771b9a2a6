//! How soon things happen: an interactive job's request, and a change of share.

use std::time::Duration;

use anyhow::Context;
use gpool_api::priority::Priority;
use gpool_api::v1::change_job_request::Change;
use gpool_wire::sys::{self, MILLISECOND, Nanos};

use super::catalogue::Job;
use super::rig::Tool;
use super::{Bench, Probe, Tools};

pub fn latency() -> Probe {
    Probe {
        measure: "delay that 3 hogs add to a 1 ms request".into(),
        values: &[("median", "ms"), ("p99", "ms")],
        take: Box::new(added_delay),
        tools: Tools::All,
        always_simulated: false,
    }
}

pub fn change() -> Probe {
    Probe {
        measure: "set-share from 20/80 to 80/20 and back, lag".into(),
        values: &[("mean", "ms"), ("worst", "ms")],
        take: Box::new(lag),
        tools: Tools::Gpool,
        always_simulated: false,
    }
}

/// Each percentile beside the hogs, less the median alone.
fn added_delay(bench: &Bench, tool: Tool<'_>) -> anyhow::Result<Vec<f64>> {
    let mut rig = bench.rig(bench.gpu(), tool)?;
    rig.start(&[Job { priority: Priority::Interactive, ..Job::bursty(25, 1000, 1, 10_000) }])?;
    let alone = rig.pass(bench.time / 5);
    rig.start(&vec![Job::saturating(25, 200); 3])?;
    rig.pass(bench.warm_up);
    let shared = rig.pass(bench.time);

    let trace = rig.traces(shared.1)?.swap_remove(0);
    let percentile = |(from, to), percent: usize| {
        let mut times: Vec<_> = trace.reports(from, to).map(|report| report.took).collect();
        times.sort_unstable();
        let time = times.get(times.len() * percent / 100);
        time.map(|time| *time as f64 / 1e6).context("no request ended. Measure for longer")
    };
    let usual = percentile(alone, 50)?;
    [50, 99].into_iter().map(|percent| Ok(percentile(shared, percent)? - usual)).collect()
}

/// The lag is how late an instant change would have had to come, to leave the raised job with the
/// time that it got. It runs from before the first of the two commands.
fn lag(bench: &Bench, tool: Tool<'_>) -> anyhow::Result<Vec<f64>> {
    const STEP: Nanos = 500 * MILLISECOND;
    const SHARES: [f64; 2] = [0.2, 0.8];
    let mut rig = bench.rig(bench.gpu(), tool)?;
    rig.start(&[Job::saturating(20, 500), Job::saturating(80, 500)])?;
    rig.pass(bench.warm_up);
    let mut changes = Vec::new();
    for step in 0..(bench.time.as_nanos() as Nanos / STEP).max(1) as usize {
        let (raised, lowered) = (step % 2, 1 - step % 2);
        changes.push((sys::now(), raised, lowered));
        for (job, share) in [lowered, raised].into_iter().zip(SHARES) {
            rig.client().change_job(&rig.jobs[job].name, Change::Share(share))?;
        }
        rig.pass(Duration::from_nanos(STEP));
    }

    let traces = rig.traces(sys::now())?;
    let lag = |&(at, raised, lowered): &(Nanos, usize, usize)| {
        let [raised, lowered] = [raised, lowered].map(|job| traces[job].part(at, at + STEP));
        (SHARES[1] - raised / (raised + lowered)) / (SHARES[1] - SHARES[0]) * STEP as f64 / 1e6
    };
    let lags = super::Spread::of(changes.iter().map(lag));
    Ok(vec![lags.mean, lags.max])
}
