use gpool_api::priority::Priority;
use gpool_api::quantity::Percent;
use gpool_api::v1;
use gpool_wire::size::Bytes;

use super::{closure, owner, printable, span, table, whole_percent};

const UNKNOWN: &str = "?";
pub(super) const OBSERVING: &str =
    "gpoold is only observing: no share, cap, pause or limit is enforced.";

pub fn status(status: &v1::Status) -> String {
    let warnings = status.warnings.iter().map(|warning| format!("Warning: {}", printable(warning)));
    let mode = (status.mode == "observe").then(|| OBSERVING.to_owned());
    let queued = (status.queued > 0)
        .then(|| format!("Waiting for room: {}. See `gpoolctl queue`.", status.queued));
    let parts = status.gpus.iter().map(gpu).chain(queued).chain(mode).chain(warnings);
    parts.collect::<Vec<_>>().join("\n\n")
}

fn gpu(gpu: &v1::Gpu) -> String {
    let mut text = format!(
        "GPU {}: {}, {} of {} in use",
        gpu.index,
        printable(&gpu.name),
        size(gpu.memory_used_bytes),
        Bytes(gpu.memory_total_bytes)
    );
    if gpu.memory_reserved_bytes > 0 {
        text += &format!(", {} reserved", Bytes(gpu.memory_reserved_bytes));
    }
    if let Some(mig) = &gpu.mig {
        text += &format!(
            "\n  {}, in GPU instance {} of card {}",
            printable(&gpu.uuid),
            mig.gpu_instance,
            mig.card
        );
    }
    let rows = gpu.jobs.iter().map(job).chain(gpu.unmanaged.iter().map(unmanaged));
    let body = match gpu.jobs.is_empty() && gpu.unmanaged.is_empty() {
        true => "no jobs".into(),
        false => table(
            ["JOB", "USER", "SHARE", "CAP", "USED", "WAITING", "MEMORY", "LIMIT", "STATE"],
            2..8,
            rows,
        ),
    };
    let findings = gpu.jobs.iter().flat_map(|job| {
        let lapses = job.unenforced.iter().map(|lapse| format!("is NOT ENFORCED: {lapse}"));
        let findings = job.would_limit.iter().cloned().chain(lapses);
        findings.map(|finding| printable(&format!("{} {finding}", job.id)))
    });
    let body = body.lines().filter(|_| !gpu.released).map(String::from);
    let lines = closure(gpu).into_iter().chain(body).chain(findings);
    lines.fold(text, |text, line| text + "\n  " + &line)
}

fn job(job: &v1::Job) -> [String; 9] {
    let measured = |time: Option<f64>| time.map_or(UNKNOWN.into(), whole_percent);
    [
        job.id.clone(),
        owner(&job.user, job.group.as_deref()),
        Percent(job.share).to_string(),
        job.cap.map_or("-".into(), |cap| Percent(cap).to_string()),
        measured(job.used),
        measured(job.waiting),
        Bytes(job.memory_used_bytes).to_string(),
        job.memory_limit_bytes.map_or("-".into(), |limit| Bytes(limit).to_string()),
        state(job),
    ]
}

pub(super) fn doing(job: &v1::Job) -> &'static str {
    let (used, waiting) = (job.used.unwrap_or(0.0), job.waiting.unwrap_or(0.0));
    match () {
        () if job.paused => "paused",
        () if job.pids.is_empty() => "not using CUDA",
        () if job.cap.is_some_and(|cap| used > 0.95 * cap) => "at its cap",
        () if job.borrowing => "borrowing",
        () if used + waiting > 0.0 || job.used.is_none() => "running",
        () => "idle",
    }
}

fn state(job: &v1::Job) -> String {
    let doing = match job.idle_seconds.filter(|_| !job.paused) {
        Some(idle) => format!("idle for {}, holding {}", span(idle), Bytes(job.memory_used_bytes)),
        None => doing(job).into(),
    };
    let expiry =
        job.share_expires_in_seconds.map(|left| format!(", share expires in {}", span(left)));
    let expiry = expiry.unwrap_or_default();
    let over = job.memory_limit_bytes.is_some_and(|limit| job.memory_used_bytes > limit);
    let priority =
        job.priority.parse::<Priority>().ok().filter(|priority| *priority != Priority::Normal);
    let priority = priority.map(|priority| format!(", {priority}")).unwrap_or_default();
    format!("{doing}{priority}{expiry}{}", if over { ", over its memory limit" } else { "" })
}

fn unmanaged(process: &v1::Unmanaged) -> [String; 9] {
    let (name, memory) = (format!("pid {}", process.pid), size(process.memory_used_bytes));
    let user = process.user.as_deref().unwrap_or(UNKNOWN);
    let state = match &*process.state {
        "reported" | "" => "unmanaged".into(),
        state => format!("unmanaged, {state}"),
    };
    let state =
        process.job.iter().fold(state, |state: String, job| format!("{state}, in job {job}"));
    [&name, user, "-", "-", UNKNOWN, UNKNOWN, &memory, "-", &state].map(String::from)
}

fn size(bytes: Option<u64>) -> String {
    bytes.map_or(UNKNOWN.into(), |bytes| Bytes(bytes).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_with_every_kind_of_row() {
        let running = v1::Job {
            id: "train".into(),
            user: "u\x1b".into(),
            pids: vec![1],
            share: 0.125,
            used: Some(0.996),
            waiting: Some(0.0),
            borrowing: true,
            memory_used_bytes: 3 << 29,
            ..Default::default()
        };
        let held = v1::Job {
            id: "b".into(),
            cap: Some(0.5),
            used: None,
            paused: true,
            priority: "background".into(),
            memory_limit_bytes: Some(1 << 30),
            ..running.clone()
        };
        let gpu = v1::Gpu {
            name: "Card".into(),
            memory_total_bytes: 16 << 30,
            memory_reserved_bytes: 1 << 30,
            jobs: vec![running, held],
            unmanaged: vec![v1::Unmanaged { pid: 7, ..Default::default() }],
            ..Default::default()
        };
        let expected = r"GPU 0: Card, ? of 16 GiB in use, 1 GiB reserved
  JOB    USER     SHARE  CAP  USED  WAITING   MEMORY  LIMIT  STATE
  train  u\u{1b}  12.5%    -  100%       0%  1.5 GiB      -  borrowing
  b      u\u{1b}  12.5%  50%     ?       0%  1.5 GiB  1 GiB  paused, background, over its memory limit
  pid 7  ?            -    -     ?        ?        ?      -  unmanaged

Warning: full";
        assert_eq!(
            status(&v1::Status {
                gpus: vec![gpu],
                warnings: vec!["full".into()],
                ..Default::default()
            }),
            expected
        );
    }
}
