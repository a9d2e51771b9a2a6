//! The registry and the engine, as clients see them.

use std::collections::BTreeMap;
use std::time::Instant;

use gpool_api::priority::Priority;
use gpool_api::v1;
use gpool_wire::sys;

use super::recent::Recent;
use super::{Gpu, Job, Refusal, Registry, seconds};
use crate::engine::SeatTerms;
use crate::metrics::Snapshot;

/// Use that is this far above a job's share is borrowing, and not the error of measurement.
const BORROWING: f64 = 0.02;

impl Registry {
    /// Every GPU, or only those of one job, each with all of its jobs. Unmanaged processes have no
    /// user yet: looking one up can be slow, and is done without the registry's lock.
    pub fn status(&self, of_job: Option<&str>) -> Result<v1::Status, Refusal> {
        let gpus = match of_job {
            Some(name) => self.gpus_of(self.job(name)?).collect(),
            None => self.present().collect(),
        };
        Ok(self.status_of(gpus))
    }

    pub fn add_history(&self, status: &mut v1::Status) {
        for shown in &mut status.gpus {
            let Ok(gpu) = self.gpu(&shown.uuid) else { continue };
            let recent =
                |job: &Job| (job.id.clone(), gpu.recent.get(&job.key).map(Recent::history));
            let mut histories: BTreeMap<_, _> = self.jobs_on(gpu).map(recent).collect();
            shown.history = gpu.busy.history();
            for job in &mut shown.jobs {
                job.history = histories.remove(&job.id).flatten().unwrap_or_default();
            }
        }
    }

    /// Anyone who can reach the port can ask for these, so they share the refreshes of a crowd.
    pub fn metrics(&mut self) -> Snapshot {
        if Instant::now() >= self.fresh_until {
            self.refresh();
        }
        let quotas = self.config.groups.iter();
        Snapshot {
            status: self.status_of(self.present().collect()),
            queue: self.queue(),
            counters: self.counters.clone(),
            quotas: quotas
                .filter_map(|(name, it)| Some((name.clone(), it.quota?.fraction())))
                .collect(),
        }
    }

    pub(super) fn status_of(&self, gpus: Vec<&Gpu>) -> v1::Status {
        let mut gpus: Vec<_> = gpus.into_iter().map(|gpu| self.gpu_status(gpu)).collect();
        gpus.sort_by_key(|gpu| gpu.index);
        let own =
            self.trouble.iter().chain(&self.failed_reload).chain(&self.failed_metrics).cloned();
        v1::Status {
            gpus,
            warnings: own.chain(self.grant_warnings()).chain(self.store.warnings()).collect(),
            version: env!("CARGO_PKG_VERSION").into(),
            mode: self.config.mode.to_string(),
            queued: self.queue.waiters.len() as u32,
        }
    }

    pub(super) fn gpu_status(&self, gpu: &Gpu) -> v1::Gpu {
        let (seats, views) = (self.seats(gpu), self.engine.view(gpu.number));
        let now = sys::now();
        let job_status = |job: &Job| {
            let (seat, view) = (seats[&job.key], views.get(&job.key).cloned().unwrap_or_default());
            let is_sure = job.terms.priority != Priority::Background;
            let share = if is_sure { seat.time.weight.fraction() } else { 0.0 };
            let rounded = |fraction: f64| (fraction * 1e4).round() / 1e4;
            let idle = job.active_at.get(&gpu.card.uuid).map(|at| now.saturating_sub(*at));
            let is_idle = |idle: &u64| {
                view.memory > 0 && u128::from(*idle) >= self.config.idle_after.as_nanos()
            };
            let others: Vec<_> =
                gpu.other_versions_in(job).map(|(process, _)| process.pid).collect();
            // The time of those processes is not measured.
            let usage = view.usage.filter(|_| others.is_empty());
            v1::Job {
                idle_seconds: idle.filter(is_idle).map(seconds),
                share_expires_in_seconds: job
                    .expiries
                    .next()
                    .map(|at| seconds(at.saturating_sub(now))),
                history: Vec::new(),
                id: job.id.clone(),
                user: job.user.clone(),
                pids: view.pids.into_iter().chain(others).collect(),
                share,
                stated_share: job.reserved_on(&gpu.card.uuid).share.map(|share| share.fraction()),
                cap: job.terms.cap.map(|cap| cap.fraction()),
                used: usage.map(|usage| rounded(usage.used)),
                waiting: usage.map(|usage| rounded(usage.waiting)),
                borrowing: usage.is_some_and(|usage| usage.used > share + BORROWING),
                priority: job.terms.priority.to_string(),
                paused: seat.time.paused,
                memory_used_bytes: view.memory,
                memory_limit_bytes: seat.memory_limit,
                memory_reserved: seat.reserved,
                would_limit: self.findings.of(job.key),
                group: job.group.clone(),
                unenforced: self.unenforced(job),
            }
        };
        let mut jobs: Vec<_> = self.jobs_on(gpu).map(job_status).collect();
        jobs.sort_by(|a, b| a.id.cmp(&b.id));

        let unmanaged = self.unmanaged(gpu).into_iter().map(|(process, memory_used_bytes)| {
            let state = self.strangers.state(process).into();
            let job = self.granted_job_of_stranger(process).map(|job| job.id.clone());
            v1::Unmanaged { pid: process.pid, user: None, memory_used_bytes, state, job }
        });
        let closure = self.closures.get(&gpu.card.uuid).cloned().unwrap_or_default();
        let watts = |milliwatts: u32| f64::from(milliwatts) / 1e3;
        v1::Gpu {
            index: gpu.card.index,
            uuid: gpu.card.uuid.clone(),
            name: gpu.card.name.clone(),
            memory_total_bytes: gpu.card.memory_total,
            memory_used_bytes: gpu.sample.memory_used,
            memory_usable_bytes: gpu.usable,
            memory_reserved_bytes: seats.values().map(SeatTerms::reservation).sum(),
            jobs,
            unmanaged: unmanaged.collect(),
            drained: closure.drained,
            fault: closure.fault,
            released: gpu.released,
            mig: gpu.card.instance.as_ref().zip(gpu.card.profile()).map(|(it, profile)| v1::Mig {
                profile: profile.into(),
                card: it.card,
                gpu_instance: it.gpu_instance,
            }),
            temperature_celsius: gpu.sample.celsius,
            power_watts: gpu.sample.milliwatts.map(watts),
            power_limit_watts: gpu.sample.milliwatts_limit.map(watts),
            history: Vec::new(),
        }
    }
}
