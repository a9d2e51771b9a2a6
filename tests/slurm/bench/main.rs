//! One queue of unchanged scripts on real Slurm and simulated GPUs: with whole GPUs, with shards alone,
//! and with gpool. The arguments choose among the queues.

#[allow(dead_code, unused_imports, reason = "the scenarios use the rest")]
#[path = "../../scenarios/harness/mod.rs"]
mod harness;
mod queue;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::harness::Cluster;
use crate::queue::{GPUS, Job, QUEUES};

const SETUPS: [(&str, &str); 3] = [
    ("whole GPUs", "true"),
    ("shards alone", "/share/adopt --shared main=25% && sed -i /gpool/d prolog epilog task-prolog"),
    ("gpool", "/share/adopt --shared main=25%"),
];

/// The slice, less two points for the error of measurement.
const LEAST_SHARE: f64 = 0.23;

/// What became of a job. Times are in seconds.
struct Fate {
    submitted: f64,
    began: f64,
    ended: f64,
    out_of_memory: bool,
    /// The part of the GPU that it had while it had work outstanding.
    share: f64,
}

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let queues = QUEUES
        .into_iter()
        .filter(|(name, ..)| chosen.is_empty() || chosen.iter().any(|it| it == name));
    println!(
        "Real Slurm, {GPUS} simulated GPUs. Every figure is simulated, and not comparable with one from hardware."
    );
    for queue in queues {
        let jobs = queue::jobs(queue);
        println!("\n{}: {} jobs, at a load of {} on whole GPUs\n", queue.0, jobs.len(), queue.2);
        println!(
            "| Set-up | Utilisation | Jobs a minute | Mean wait | p95 wait | Mean completion | Mean slowdown | Worst slowdown | Least share | Under share | Out of memory |"
        );
        println!("|{}", "---|".repeat(11));
        let runs = SETUPS.map(|(_, setup)| run(&jobs, setup));
        for ((name, _), (fates, busy)) in SETUPS.iter().zip(&runs) {
            println!("| {name} | {} |", summary(fates, *busy, &runs[0].0).join(" | "));
        }
        println!("\nEach job's slowdown, with shards alone and with gpool:");
        for (number, job) in jobs.iter().enumerate() {
            let [shards, gpool] = [1, 2].map(|setup| match &runs[setup].0[number] {
                Fate { out_of_memory: true, .. } => "out of memory".into(),
                fate => format!("{:.2}", slowdown(fate, &runs[0].0[number])),
            });
            println!("{number:>4} {:<11} {shards:>13} {gpool:>13}", job.kind.name);
        }
    }
}

/// Gives each job's fate, and the GPUs' busy seconds by the simulator's record.
fn run(jobs: &[Job], setup: &str) -> (Vec<Fate>, f64) {
    let cluster = Cluster::new("", setup);
    let start = Instant::now();
    let submit = |(job, user): (&Job, &&str)| {
        thread::sleep(job.arrives.saturating_sub(start.elapsed()));
        let submitted = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        (submitted, cluster.submit(user, "--gres=gpu:1", &job.script()))
    };
    let submitted: Vec<_> =
        jobs.iter().zip(["user1", "user2"].iter().cycle()).map(submit).collect();
    while !cluster.run("squeue --noheader").ok().is_empty() {
        assert!(start.elapsed().as_secs() < 900, "the queue is stuck");
        thread::sleep(Duration::from_secs(2));
    }
    let busy: u64 =
        cluster.gpu.record().gpus.iter().flat_map(|gpu| &gpu.processes).map(|it| it.run_ns).sum();
    (submitted.iter().map(|(at, id)| fate(*at, &cluster.output(id))).collect(), busy as f64 / 1e9)
}

fn fate(submitted: f64, output: &str) -> Fate {
    let time =
        |key| output.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).expect(output);
    let out_of_memory = output.contains("OUT_OF_MEMORY");
    assert!(out_of_memory || output.contains("kernels in"), "a job failed: {output}");

    let numbers = |line: &str| {
        line.split(' ').map(|it| it.parse().ok()).collect::<Option<Vec<u64>>>()?.try_into().ok()
    };
    let mut stretches: Vec<[u64; 4]> = output.lines().filter_map(numbers).collect();
    let done: BTreeMap<_, _> = stretches.iter().map(|[_, done, _, pid]| (*pid, *done)).collect();
    stretches.sort_by_key(|[at, _, took, _]| at - took);
    let (wanted, _) = stretches.iter().fold((0, 0), |(wanted, until), [at, _, took, _]| {
        (wanted + at.saturating_sub(until).min(*took), until.max(*at))
    });
    let share = done.values().sum::<u64>() as f64 / wanted as f64;
    Fate { submitted, began: time("began="), ended: time("ended="), out_of_memory, share }
}

fn slowdown(fate: &Fate, alone: &Fate) -> f64 {
    (fate.ended - fate.began) / (alone.ended - alone.began)
}

/// Only jobs that finished count towards throughput, completion, slowdown and share.
fn summary(fates: &[Fate], busy: f64, alone: &[Fate]) -> [String; 10] {
    let finished = || fates.iter().zip(alone).filter(|(fate, _)| !fate.out_of_memory);
    let sorted = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values
    };
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let span = fates.iter().map(|it| it.ended - fates[0].submitted).fold(0.0, f64::max);
    let waits = sorted(fates.iter().map(|it| it.began - it.submitted).collect());
    let completions: Vec<_> = finished().map(|(it, _)| it.ended - it.submitted).collect();
    let slowdowns = sorted(finished().map(|(fate, alone)| slowdown(fate, alone)).collect());
    let shares = sorted(finished().map(|(it, _)| it.share).collect());
    [
        format!("{:.1}%", 100.0 * busy / (span * GPUS)),
        format!("{:.2}", 60.0 * completions.len() as f64 / span),
        format!("{:.1} s", mean(&waits)),
        format!("{:.1} s", waits[(waits.len() * 95).div_ceil(100) - 1]),
        format!("{:.1} s", mean(&completions)),
        format!("{:.2}", mean(&slowdowns)),
        format!("{:.2}", slowdowns[slowdowns.len() - 1]),
        format!("{:.1}%", 100.0 * shares[0]),
        shares.iter().filter(|share| **share < LEAST_SHARE).count().to_string(),
        (fates.len() - completions.len()).to_string(),
    ]
}
