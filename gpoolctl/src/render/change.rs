use gpool_api::priority::Priority;
use gpool_api::quantity::Percent;
use gpool_api::v1::{self, change_job_request::Change};
use gpool_wire::size::Bytes;

use super::span;

/// What a change came to, on each of the job's GPUs.
pub fn change(id: &str, change: Change, gpus: &[v1::Gpu]) -> String {
    let on_each = |line: fn(&v1::Gpu, &v1::Job) -> String| {
        let lines = gpus
            .iter()
            .filter_map(|gpu| Some(line(gpu, gpu.jobs.iter().find(|job| job.id == id)?)));
        lines.collect::<Vec<_>>().join("\n")
    };
    match change {
        Change::Share(_) => on_each(share),
        Change::Memory(_) => on_each(memory),
        Change::Cap(cap) => match cap.fraction {
            Some(cap) => format!("{id} is now capped at {}.", Percent(cap)),
            None => format!("{id} now has no cap."),
        },
        Change::Priority(priority) => format!("{id} now has {priority} priority."),
        Change::Paused(true) => format!(
            "{id} is paused, and keeps its memory. `gpoolctl resume {id}` releases it.\n\
             A pause can delay its answer to Ctrl-C, and a long one can trip NCCL's timeouts."
        ),
        Change::Paused(false) => format!("{id} is no longer paused."),
    }
}

fn share(gpu: &v1::Gpu, job: &v1::Job) -> String {
    let Some(stated) = job.stated_share else {
        return format!(
            "{} has no stated share on GPU {}: it went there by itself, and its terms did not fit. It gets {}.",
            job.id,
            gpu.index,
            Percent(job.share)
        );
    };
    let lasts = job.share_expires_in_seconds.map(|left| format!(", for {}", span(left)));
    let (share, lasts) = (Percent(stated), lasts.unwrap_or_default());
    let said = format!("{} now has a share of {share} on GPU {}{lasts}.", job.id, gpu.index);
    if job.priority == Priority::Background.to_string() {
        return format!(
            "{said}\nIn the background, that is only its weight for time that nobody else wants."
        );
    }
    if job.share >= stated {
        return said;
    }
    let jobs = gpu.jobs.iter().filter(|job| job.share > 0.0);
    let total = Percent(jobs.clone().filter_map(|job| job.stated_share).sum());
    let unstated = jobs.clone().any(|job| job.stated_share.is_none());
    let parts: Vec<_> = jobs.map(|job| format!("{} {}", job.id, Percent(job.share))).collect();
    // Shares that were scaled only to fit leave no more than the 5% to jobs without one.
    let rest: f64 =
        gpu.jobs.iter().filter(|job| job.stated_share.is_none()).map(|job| job.share).sum();
    if rest > 0.0501 {
        return format!(
            "{said}\nGroups' quotas leave too little for that, so the jobs get: {}.",
            parts.join(", ")
        );
    }
    format!(
        "{said}\nThe shares there add up to {total}{}, so they are scaled in proportion: {}.",
        if unstated { " and jobs without one keep 5%" } else { "" },
        parts.join(", ")
    )
}

fn memory(gpu: &v1::Gpu, job: &v1::Job) -> String {
    let Some(limit) = job.memory_limit_bytes else {
        return format!("{} now has no memory limit on GPU {}.", job.id, gpu.index);
    };
    let said =
        format!("{} now has a memory limit of {} on GPU {}.", job.id, Bytes(limit), gpu.index);
    if job.memory_used_bytes <= limit {
        return said;
    }
    let held = Bytes(job.memory_used_bytes);
    format!(
        "{said}\nIt holds {held}. Nothing is freed by force, but its allocations fail until it is under the limit."
    )
}
