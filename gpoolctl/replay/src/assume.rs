//! What a trace does not say, and a replay must know.

use crate::cluster::{ALL, Job};
use crate::read::{self, Kind, Part, Trace};

const GIB: f64 = (1 << 30) as f64;
/// The sizes that cards come in, in GiB.
const CARDS: [f64; 8] = [16.0, 24.0, 32.0, 40.0, 48.0, 80.0, 96.0, 141.0];
/// About what campus GPUs are reported to be.
const USUAL_BUSY: f64 = 0.25;

pub struct Options {
    pub gpus: u32,
    /// What a Slurm job with one GPU gets in its place.
    pub slice: f64,
    /// How much of what it was given a job keeps busy, where the trace does not say.
    pub busy: Option<f64>,
    pub gpu_memory: Option<u64>,
    /// How many shards a GPU has.
    pub shards: u32,
}

/// The jobs as they would be with sharing, and each assumption in words.
pub fn jobs(trace: &Trace, options: &Options) -> (Vec<Job>, Vec<String>) {
    let is_slurm = trace.kind == Kind::Slurm;
    let busy = options.busy.unwrap_or(if is_slurm { USUAL_BUSY } else { 1.0 });
    let largest = trace
        .jobs
        .iter()
        .filter_map(|job| Some(job.memory? / f64::from(job.gpus)))
        .fold(0.0, f64::max);
    let smallest_card = CARDS.iter().map(|size| size * GIB).find(|size| *size >= largest);
    let card = options.gpu_memory.map_or(smallest_card.unwrap_or(largest), |bytes| bytes as f64);

    let first = trace.jobs.first().map_or(0.0, |job| job.arrived);
    let job = |job: &read::Job| {
        let asked = job.part.map(|part| match part {
            Part::Shards(shards) => (f64::from(shards) / f64::from(options.shards)).min(1.0),
            Part::Thousandths(count) => f64::from(count) / 1000.0,
        });
        // Whole hundredths, as shards would be.
        let needed = job.memory.map_or(0.0, |bytes| (100.0 * bytes / card).ceil() / 100.0);
        let given = (is_slurm && job.gpus == 1).then_some(options.slice.max(needed));
        let part = asked.or(given).map(|part| ((part * f64::from(ALL) + 1e-6) as u32).max(1));
        Job {
            arrives: job.arrived - first,
            length: job.ran,
            gpus: job.gpus,
            part: part.filter(|part| *part < ALL),
            busy: job
                .busy
                .map_or(busy * asked.unwrap_or(1.0), |all| (all / f64::from(job.gpus)).min(1.0)),
        }
    };
    (trace.jobs.iter().map(job).collect(), words(trace, options, busy, card))
}

fn words(trace: &Trace, options: &Options, busy: f64, card: f64) -> Vec<String> {
    let count =
        |is_one: fn(&read::Job) -> bool| trace.jobs.iter().filter(|job| is_one(job)).count();
    let (all, with_busy, with_memory) =
        (trace.jobs.len(), count(|job| job.busy.is_some()), count(|job| job.memory.is_some()));
    let with_shards = count(|job| matches!(job.part, Some(Part::Shards(_))));
    let [slice, busy] =
        [options.slice, busy].map(|part| format!("{}%", (part * 1e3).round() / 10.0));
    let card = format!("{:.0} GiB", card / GIB);
    let source =
        if options.gpu_memory.is_none() { ", the smallest usual size that fits them" } else { "" };

    let assumptions = [
        (trace.kind == Kind::Slurm, format!("A job with one GPU gets {slice} of one (--slice). A job with more keeps them whole.")),
        (trace.kind == Kind::Pods, "A pod gets the part of a GPU that it asked for, or else all of that GPU.".into()),
        (with_shards > 0, format!("A GPU has {} shards (--shards). Jobs that had shards ({with_shards}) keep their part of one GPU.", options.shards)),
        (with_busy > 0, format!("Jobs with gres/gpuutil ({with_busy} of {all}) are that busy throughout. Slurm records a peak, so sharing may do better.")),
        (with_busy < all, format!("Jobs with no recorded utilisation ({} of {all}) keep {busy} of what they asked for busy (--busy).", all - with_busy)),
        (with_memory > 0, format!("Jobs with gres/gpumem ({with_memory} of {all}) get a larger slice if that needs it. A GPU has {card}{source} (--gpu-memory).")),
        (with_memory < all, format!("Jobs with no recorded GPU memory ({} of {all}) fit in their slice.", all - with_memory)),
        (true, "A job slows down only when its GPU's jobs want more than all of its time. Real ones also lose some when their bursts collide.".into()),
        (true, "The GPUs are alike and in one pool, with no limit on CPUs or host memory. Jobs start in order of arrival, with no backfill, on the fullest GPU that has room.".into()),
    ];
    assumptions.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words).collect()
}
