//! The daemon's figures, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use gpool_api::v1;

use crate::registry::{Count, Counters, Owner};

pub struct Snapshot {
    pub status: v1::Status,
    pub queue: v1::Queue,
    pub counters: Counters,
    /// By group.
    pub quotas: Vec<(String, f64)>,
}

/// A name, its help, and how to read it. What is unknown has no sample.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const GPUS: &[Metric<v1::Gpu>] = &[
    ("memory_total_bytes", "The card's memory", |it| Some(it.memory_total_bytes as f64)),
    ("memory_used_bytes", "Memory in use, by NVML", |it| Some(it.memory_used_bytes? as f64)),
    ("memory_reserved_bytes", "Memory that is set aside", |it| {
        Some(it.memory_reserved_bytes as f64)
    }),
    ("temperature_celsius", "The die's temperature", |it| Some(it.temperature_celsius?.into())),
    ("power_watts", "The card's power draw", |it| it.power_watts),
    ("drained", "1 if an administrator has closed it", |it| flag(it.drained)),
    ("faulty", "1 if a fault has closed it", |it| flag(it.fault.is_some())),
    ("unmanaged_processes", "Processes without the shim that the site has not allowed", |it| {
        Some(it.unmanaged.iter().filter(|process| process.state != "allowed").count() as f64)
    }),
];

const JOBS: &[Metric<v1::Job>] = &[
    ("cap_ratio", "The ceiling on the job's time", |it| it.cap),
    ("memory_limit_bytes", "The job's memory limit", |it| Some(it.memory_limit_bytes? as f64)),
    ("idle_seconds", "For how long it has held memory and launched nothing", |it| {
        it.idle_seconds.or(Some(0.0))
    }),
    ("paused", "1 if the job is paused", |it| flag(it.paused)),
    ("unenforced", "1 if its share or limit has not held", |it| flag(!it.unenforced.is_empty())),
];

/// These are given for each job, and summed for each user and group.
const SUMMED: &[Metric<v1::Job>] = &[
    ("share_ratio", "The part of the GPU's time that is guaranteed now", |it| Some(it.share)),
    ("memory_used_bytes", "Memory held", |it| Some(it.memory_used_bytes as f64)),
];

const COUNTS: &[Metric<Count>] = &[
    ("gpu_seconds_total", "GPU time used", |it| Some(it.used as f64 / 1e9)),
    ("waiting_seconds_total", "Time spent wanting the GPU and not having it", |it| {
        Some(it.waiting as f64 / 1e9)
    }),
    ("reserved_seconds_total", "Stated shares, times how long they were held", |it| {
        Some(it.reserved as f64 / 1e9)
    }),
    ("memory_refusals_total", "Allocations refused", |it| Some(it.refusals as f64)),
];

type Labels<'a> = [(&'static str, &'a str)];

/// Each name's help, and its samples by their labels.
#[derive(Default)]
struct Families(BTreeMap<String, (&'static str, BTreeMap<String, f64>)>);

impl Families {
    /// Samples with the same name and labels are summed.
    fn add(&mut self, name: &str, help: &'static str, labels: &Labels, value: f64) {
        let escaped =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels = labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escaped(text)));
        let (_, samples) = self.0.entry(format!("gpool_{name}")).or_insert((help, BTreeMap::new()));
        *samples.entry(labels.collect::<Vec<_>>().join(",")).or_default() += value;
    }

    fn read<T>(&mut self, scope: &str, metrics: &[Metric<T>], labels: &Labels, item: &T) {
        for (name, help, read) in metrics {
            read(item)
                .into_iter()
                .for_each(|it| self.add(&format!("{scope}_{name}"), help, labels, it));
        }
    }

    fn add_gpu(&mut self, gpu: &v1::Gpu, counters: &Counters) {
        const BUSY: (&str, &str) = ("gpu_busy_seconds_total", "GPU time used by all of its jobs");
        let index = gpu.index.to_string();
        let card = [("gpu", index.as_str()), ("uuid", gpu.uuid.as_str())];
        self.add("gpu_info", "The card's name", &[card[0], card[1], ("name", &gpu.name)], 1.0);
        self.add("gpu_jobs", "Jobs on the GPU", &card, gpu.jobs.len() as f64);
        self.add(BUSY.0, BUSY.1, &card, 0.0);
        self.read("gpu", GPUS, &card, gpu);

        for job in &gpu.jobs {
            let [user, group] =
                [("user", &*job.user), ("group", job.group.as_deref().unwrap_or(""))];
            // Prometheus keeps the label `job` for itself.
            let own = [card[0], card[1], user, group, ("job_id", &job.id)];
            self.read("job", JOBS, &own, job);
            self.read("job", SUMMED, &own, job);
            self.read("user", SUMMED, &[card[0], card[1], user], job);
            self.read("group", SUMMED, &[card[0], card[1], group], job);
        }
        for ((Owner { uuid, user, group }, id), (count, _)) in &counters.jobs {
            let own = [card[0], card[1], ("user", user), ("group", group), ("job_id", id)];
            if *uuid == gpu.uuid {
                self.read("job", COUNTS, &own, count);
            }
        }
        for (owner, count) in counters.owners.iter().filter(|(owner, _)| owner.uuid == gpu.uuid) {
            self.read("user", COUNTS, &[card[0], card[1], ("user", &owner.user)], count);
            self.read("group", COUNTS, &[card[0], card[1], ("group", &owner.group)], count);
            self.add(BUSY.0, BUSY.1, &card, count.used as f64 / 1e9);
        }
    }
}

pub fn text(Snapshot { status, queue, counters, quotas }: &Snapshot) -> String {
    let mut all = Families::default();
    let about = [("version", &*status.version), ("mode", &*status.mode)];
    all.add("info", "The daemon's release and mode", &about, 1.0);
    all.add("warnings", "Warnings in `gpoolctl status`", &[], status.warnings.len() as f64);
    all.add("queue_length", "Requests that wait for room", &[], queue.waiting.len() as f64);
    let longest = queue.waiting.iter().map(|it| it.waited_seconds).fold(0.0, f64::max);
    all.add("queue_longest_wait_seconds", "How long the oldest request has waited", &[], longest);
    for (group, quota) in quotas {
        all.add("group_quota_ratio", "The group's quota of each GPU", &[("group", group)], *quota);
    }
    status.gpus.iter().for_each(|gpu| all.add_gpu(gpu, counters));

    let mut text = String::new();
    for (name, (help, samples)) in all.0 {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP {name} {help}.\n# TYPE {name} {kind}");
        for (labels, value) in samples {
            let _ = match labels.is_empty() {
                true => writeln!(text, "{name} {value}"),
                false => writeln!(text, "{name}{{{labels}}} {value}"),
            };
        }
    }
    text
}

fn flag(is_set: bool) -> Option<f64> {
    Some(u8::from(is_set).into())
}
