//! Takes what the engine has measured, and enters it wherever it is kept.

use std::time::{Duration, Instant};

use gpool_scheduler::{JobId, Nanos, Total};
use gpool_wire::sys;

use super::{Count, Job, Registry, unix_now};
use crate::store::{Past, Stretch};

/// How much of a job's tally a crash can lose.
const SAVE_EVERY: Duration = Duration::from_secs(10);
/// In milliseconds. A report takes a stretch that began before it in proportion, so this bounds its error.
const LONGEST_STRETCH: u64 = 3_600_000;

pub(super) struct Clocks {
    tallied: Instant,
    saved: Instant,
    /// Since the last save.
    had_jobs: bool,
}

impl Clocks {
    pub fn start() -> Self {
        Self { tallied: Instant::now(), saved: Instant::now(), had_jobs: false }
    }
}

impl Registry {
    /// All that a report from `since` on may need: what is stored, and what live jobs have yet to store.
    /// It gives `since` back, moved up to the oldest time that is kept.
    pub fn past(&self, since: u64) -> (u64, Past, Vec<Stretch>) {
        let since = since.max(self.oldest_kept());
        let open = self.jobs.values().flat_map(|job| job.stretches.values().cloned());
        (since, self.store.past(since), open.collect())
    }

    pub fn save_tallies(&mut self) {
        self.clocks.saved = Instant::now();
        self.jobs.values().for_each(|job| self.store.put(job));
        // Fading can be worked out again, so a node with no jobs writes nothing.
        if std::mem::take(&mut self.clocks.had_jobs) {
            self.store.put_lately(&self.lately);
        }
        self.store.prune_history(self.oldest_kept(), self.config.history.max_records);
    }

    pub(super) fn tally(&mut self) {
        let passed = std::mem::replace(&mut self.clocks.tallied, Instant::now()).elapsed();
        self.jobs.values_mut().for_each(|job| job.measured += passed);
        self.clocks.had_jobs |= !self.jobs.is_empty();
        let now = unix_now();
        self.lately.fade(now);
        (0..self.gpus.len()).for_each(|gpu| self.tally_gpu(gpu, now, passed.as_nanos() as Nanos));
        self.counters.forget_the_long_ended();
        if self.clocks.saved.elapsed() > SAVE_EVERY {
            self.save_tallies();
        }
    }

    fn tally_gpu(&mut self, number: usize, now: u64, passed: Nanos) {
        let (gpu, tallies) = (&mut self.gpus[number], self.engine.take_tallies(number));
        let (uuid, mut busy) = (&gpu.card.uuid, Total::default());
        for job in self.jobs.values_mut().filter(|job| job.gpus.contains_key(uuid)) {
            let tally = tallies.get(&job.key).copied().unwrap_or_default();
            let Total { used, wanted, present, .. } = tally.time;
            *job.tallies.entry(uuid.clone()).or_default() += tally;
            if used > 0 || wanted > 0 || (present > 0 && !job.active_at.contains_key(uuid)) {
                job.active_at.insert(uuid.clone(), sys::now());
            }

            let (share, new) = (job.reserved_on(uuid).share, Stretch::of(job, &gpu.card, now));
            let stretch = job.stretches.entry(uuid.clone()).or_insert(new.clone());
            // A job that is younger than the last tally has been here for less.
            let here = passed.min(now.saturating_sub(stretch.end).saturating_mul(sys::MILLISECOND));
            let reserved = share.map_or(0, |share| share.of(here));
            *stretch = Stretch {
                start: stretch.start.min(now),
                used: stretch.used + used,
                wanted: stretch.wanted + wanted,
                reserved: stretch.reserved + reserved,
                peak: stretch.peak.max(tally.peak_memory),
                queued: stretch.queued,
                ..new.clone()
            };
            if now - stretch.start >= LONGEST_STRETCH {
                self.store.add_to_history(std::mem::replace(stretch, new));
                self.store.put(job);
            }

            gpu.recent.entry(job.key).or_default().add(here, tally.time);
            busy += tally.time;
            self.lately.add(job.uid, used.max(reserved) as f64 / 1e9);
            if self.config.metrics.enabled {
                let (waiting, refusals) = (tally.time.waiting(), tally.refusals);
                self.counters.add(job, uuid, Count { used, waiting, reserved, refusals });
            }
        }
        gpu.busy.add(passed, busy);
    }

    /// Starts the count on each GPU that is new to the job.
    pub(super) fn open_stretches(&self, job: &mut Job) {
        for gpu in &self.gpus {
            let uuid = &gpu.card.uuid;
            if job.gpus.contains_key(uuid) && !job.stretches.contains_key(uuid) {
                job.stretches.insert(uuid.clone(), Stretch::of(job, &gpu.card, unix_now()));
            }
        }
    }

    pub(super) fn end(&mut self, key: JobId) {
        let Some(job) = self.jobs.remove(&key) else { return };
        tracing::info!(job = job.id, "a job ended");
        if let Some(run) = self.run_of(&job) {
            self.store.put_run(run);
        }
        self.findings.forget(key);
        self.gpus.iter_mut().for_each(|gpu| drop(gpu.recent.remove(&key)));
        self.store.remove(&job);
    }

    fn oldest_kept(&self) -> u64 {
        unix_now().saturating_sub(self.config.history.keep.as_millis() as u64)
    }
}
