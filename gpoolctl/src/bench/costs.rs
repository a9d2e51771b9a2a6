//! What gpool takes from the host: processor time and memory.

use gpool_api::v1::change_job_request::Change;
use procfs::process::Process;

use super::catalogue::Job;
use super::rig::{Gpu, Rig, Tool};
use super::{Bench, Probe, Tools};
use crate::private_daemon::Dependant;

/// In the node whose daemon is measured.
const GPUS: u32 = 8;

pub fn launch() -> Vec<Probe> {
    let added = |values, jobs, tools| Probe {
        measure: "the shim's time in a launch".into(),
        values,
        take: Box::new(move |bench, tool| {
            let [bare, shimmed] = [Tool::Driver, tool].map(|tool| per_launch(bench, tool, jobs));
            Ok(vec![shimmed? - bare?])
        }),
        tools,
        always_simulated: true,
    };
    vec![
        added(&[("alone", "ns")], 1, Tools::Shims),
        added(&[("beside a rival", "ns")], 2, Tools::Gpool),
    ]
}

pub fn processor() -> Vec<Probe> {
    const DAEMON: &[(&str, &str)] = &[("processor", "% of a core"), ("memory", "MiB")];
    const WAITER: &[(&str, &str)] =
        &[("with 5% beside a hog", "% of a core"), ("paused", "% of a core")];
    // With no stated shares. The kernels are long so that few cores can simulate many GPUs.
    let busy = Job { route: "--streams 1 --queue 0s", ..Job::saturating(0, 5000) };
    let light = Job::bursty(0, 2000, 1, 18_000);
    // Nothing needs deciding with a job to a GPU, nor with four that use a tenth of one each.
    let crowds = [
        (0, "jobs", &busy),
        (8, "jobs", &busy),
        (32, "light jobs", &light),
        (64, "jobs", &busy),
        (640, "jobs", &busy),
    ];
    let daemons = crowds.map(|(count, kind, job)| {
        let job = job.clone();
        probe(&format!("daemon, {count} {kind} on {GPUS} GPUs"), DAEMON, move |bench| {
            daemon(bench, &job, count)
        })
    });
    daemons.into_iter().chain([probe("a waiting job", WAITER, waiter)]).collect()
}

fn probe(
    measure: &str,
    values: &'static [(&'static str, &'static str)],
    take: impl Fn(&Bench) -> anyhow::Result<Vec<f64>> + 'static,
) -> Probe {
    let take = Box::new(move |bench: &Bench, _: Tool<'_>| take(bench));
    Probe { measure: measure.into(), values, take, tools: Tools::Gpool, always_simulated: true }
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

fn daemon(bench: &Bench, job: &Job, count: u32) -> anyhow::Result<Vec<f64>> {
    let config = simgpu::Config { gpus: GPUS, memory_bytes: 80 << 30, ..Default::default() };
    let mut rig = bench.rig(Gpu::Simulated(config), Tool::Gpool)?;
    let jobs: Vec<_> = (0..count).map(|index| Job { gpu: index % GPUS, ..job.clone() }).collect();
    jobs.chunks(32).try_for_each(|jobs| rig.start(jobs))?;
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
