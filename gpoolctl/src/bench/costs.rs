//! What gpool takes from the host: processor time and memory.

use gpool_api::v1::change_job_request::Change;
use procfs::process::Process;

use super::catalogue::Job;
use super::rig::{Gpu, Rig, Tool};
use super::{Bench, Probe};
use crate::private_daemon::Dependant;

pub fn launch() -> Vec<Probe> {
    let added = |jobs| {
        move |bench: &Bench| {
            let [bare, shimmed] =
                [Tool::Driver, Tool::Gpool].map(|tool| per_launch(bench, tool, jobs));
            Ok(vec![shimmed? - bare?])
        }
    };
    vec![
        probe("the shim's time in a launch", &[("alone", "ns")], added(1)),
        probe("the shim's time in a launch", &[("beside a rival", "ns")], added(2)),
    ]
}

pub fn processor() -> Vec<Probe> {
    const DAEMON: &[(&str, &str)] = &[("processor", "% of a core"), ("memory", "MiB")];
    const WAITER: &[(&str, &str)] =
        &[("with 5% beside a hog", "% of a core"), ("paused", "% of a core")];
    let daemon = |(gpus, jobs)| {
        probe(&format!("daemon, {jobs} jobs on {gpus} GPUs"), DAEMON, move |bench| {
            daemon(bench, gpus, jobs)
        })
    };
    let daemons = [(8, 0), (8, 64), (8, 640)].map(daemon);
    daemons.into_iter().chain([probe("a waiting job", WAITER, waiter)]).collect()
}

fn probe(
    measure: &str,
    values: &'static [(&'static str, &'static str)],
    take: impl Fn(&Bench) -> anyhow::Result<Vec<f64>> + 'static,
) -> Probe {
    let take = Box::new(move |bench: &Bench, _: Tool<'_>| take(bench));
    Probe { measure: measure.into(), values, take, compares: false, always_simulated: true }
}

/// A job's processor time for each launch, in nanoseconds. The shim's thread is included.
fn per_launch(bench: &Bench, tool: Tool<'_>, jobs: usize) -> anyhow::Result<f64> {
    let mut rig = bench.rig(Gpu::Null, tool)?;
    rig.start(&vec![Job::bursty(50, 1, 1_000_000, 0); jobs])?;
    rig.pass(bench.warm_up);
    let (core, (from, to)) = busy(bench, &rig, &rig.jobs[0].process)?;
    // Each kernel counts as a microsecond.
    Ok(core / rig.traces(to)?[0].part(from, to) * 1000.0)
}

fn daemon(bench: &Bench, gpus: u32, jobs: u32) -> anyhow::Result<Vec<f64>> {
    let config = simgpu::Config { gpus, memory_bytes: 80 << 30, ..Default::default() };
    let mut rig = bench.rig(Gpu::Simulated(config), Tool::Gpool)?;
    // With no stated shares. The kernels are long so that few cores can simulate many GPUs.
    let job =
        |job| Job { gpu: job % gpus, route: "--streams 1 --queue 0s", ..Job::saturating(0, 5000) };
    (0..jobs).map(job).collect::<Vec<_>>().chunks(32).try_for_each(|jobs| rig.start(jobs))?;
    rig.pass(bench.warm_up);
    let daemon = rig.daemon.as_ref().expect("gpool has a daemon");
    let (core, _) = busy(bench, &rig, daemon)?;
    let most_kib = Process::new(daemon.0.id() as i32)?.status()?.vmhwm.unwrap_or_default();
    Ok(vec![100.0 * core, most_kib as f64 / 1024.0])
}

fn waiter(bench: &Bench) -> anyhow::Result<Vec<f64>> {
    let mut rig = bench.rig(Gpu::Simulated(Default::default()), Tool::Gpool)?;
    rig.start(&[Job::saturating(5, 500), Job::saturating(95, 500)])?;
    rig.pass(bench.warm_up);
    let (held, _) = busy(bench, &rig, &rig.jobs[0].process)?;
    rig.client().change_job(&rig.jobs[0].name, Change::Paused(true))?;
    let (paused, _) = busy(bench, &rig, &rig.jobs[0].process)?;
    Ok(vec![100.0 * held, 100.0 * paused])
}

/// The part of a core that a process takes over the next while, and from when to when that is.
fn busy(bench: &Bench, rig: &Rig<'_>, process: &Dependant) -> anyhow::Result<(f64, (u64, u64))> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(process.0.id() as i32))?;
    let before = clock.now()?;
    let (from, to) = rig.pass(bench.time);
    let taken = std::time::Duration::from(clock.now()? - before);
    Ok((taken.as_nanos() as f64 / (to - from) as f64, (from, to)))
}
