//! What Slurm's jobs have used in all, and how much of a GPU would have been enough.

use std::time::SystemTime;

use gpool_api::v1;
use gpool_scheduler::Total;

use super::{Gpu, Job, Refusal, Registry};
use crate::store::{GpuUse, Run};

impl Registry {
    pub fn usage(&self, id: &str) -> Result<v1::Usage, Refusal> {
        let ended = self.store.runs(id).into_iter().map(|run| describe(run, false));
        let live =
            self.job(id).ok().and_then(|job| self.run_of(job)).map(|run| describe(run, true));
        let runs: Vec<_> = ended.chain(live).collect();
        if runs.is_empty() {
            return Err(Refusal::NoUsage(id.chars().take(2 * super::LONGEST_NAME).collect()));
        }
        Ok(v1::Usage { runs })
    }

    pub(super) fn run_of(&self, job: &Job) -> Option<Run> {
        let grant = job.grant.as_ref().filter(|_| !job.is_pod())?;
        let gpu_use = |gpu: &Gpu| {
            let uuid = gpu.card.uuid.clone();
            let (slice, tally) =
                (grant.slice(&uuid), job.tallies.get(&uuid).copied().unwrap_or_default());
            GpuUse {
                index: gpu.card.index,
                shards: slice.map_or(Some(0), |slice| slice.shards),
                shards_per_gpu: slice.map_or(0, |slice| slice.of),
                usable: gpu.usable,
                context: gpu.context,
                limit: self.enforced(job.terms_on(&uuid).memory, gpu),
                used: tally.time.used,
                wanted: tally.time.wanted,
                present: tally.time.present,
                peak: tally.peak_memory,
                refused: tally.refused_memory,
                uuid,
            }
        };
        Some(Run {
            id: job.id.clone(),
            user: job.user.clone(),
            group: grant.group.clone(),
            started: grant.started as f64,
            ended: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64(),
            measured: job.measured.as_secs_f64(),
            gpus: self.gpus_of(job).map(gpu_use).collect(),
            unenforced: job.unenforced(),
        })
    }
}

fn describe(run: Run, running: bool) -> v1::Run {
    let seconds = rounded((run.ended - run.started).max(0.0));
    v1::Run {
        id: run.id,
        user: run.user,
        group: run.group,
        running,
        started: run.started as u64,
        seconds,
        measured_seconds: rounded(run.measured).min(seconds),
        gpus: run.gpus.into_iter().map(describe_gpu).collect(),
        unenforced: run.unenforced,
    }
}

fn describe_gpu(gpu: GpuUse) -> v1::GpuUse {
    let time = Total::new(gpu.used, gpu.wanted, gpu.present);
    let has_tried = gpu.present > 0 || gpu.peak > 0 || gpu.refused > 0;
    let memory = if has_tried { gpu.peak.max(gpu.refused).max(gpu.context) } else { 0 };
    let memory_needed = memory as f64 / gpu.usable.max(1) as f64;
    let enough = (time.demand().max(memory_needed) * gpu.shards_per_gpu as f64).ceil() as u64;
    v1::GpuUse {
        index: gpu.index,
        uuid: gpu.uuid,
        shards: gpu.shards,
        shards_per_gpu: Some(gpu.shards_per_gpu).filter(|count| *count > 0),
        gpu_seconds: rounded(time.used as f64 / 1e9),
        waiting_seconds: rounded(time.waiting() as f64 / 1e9),
        peak_memory_bytes: gpu.peak,
        memory_limit_bytes: gpu.limit,
        refused_memory_bytes: Some(gpu.refused).filter(|bytes| *bytes > 0),
        time_needed: rounded(time.demand()),
        memory_needed: rounded(memory_needed),
        enough_shards: Some(enough).filter(|shards| (1..=gpu.shards_per_gpu).contains(shards)),
    }
}

fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn enough_shards_cover_time_and_memory() {
        let enough = |used, peak, refused| {
            let (wanted, present) = (used, if peak > 0 { 1000 } else { 0 });
            let sizes = GpuUse { shards_per_gpu: 8, usable: 800, context: 20, ..GpuUse::default() };
            describe_gpu(GpuUse { used, wanted, present, peak, refused, ..sizes }).enough_shards
        };
        assert_eq!(enough(300, 100, 0), Some(3));
        assert_eq!(enough(10, 101, 0), Some(2));
        assert_eq!(enough(10, 100, 500), Some(5));
        assert_eq!(enough(10, 100, 801), None);
        assert_eq!(enough(0, 0, 0), None);
    }
}
