//! New jobs, and whether what a job asks for is allowed and free.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gpool_api::name::check_name;
use gpool_api::quantity::{Percent, Share};
use gpool_api::v1;
use gpool_scheduler::Part;
use gpool_wire::size::Bytes;

use super::observation::Kind;
use super::{Gpu, Job, Place, Refusal, Registry, Terms};
use crate::logging::audit;
use crate::users::Caller;

#[derive(Clone)]
pub struct Request {
    pub name: Option<String>,
    pub command: String,
    /// Indices or UUIDs. With none, the GPU that has most room.
    pub gpus: Vec<String>,
    pub terms: Terms,
}

/// What the other jobs and processes on a GPU have taken.
#[derive(Default)]
struct Taken {
    /// In millionths.
    time: u32,
    memory: u64,
    /// The part of each that the same user has reserved.
    own_time: u32,
    own_memory: u64,
    jobs: usize,
}

impl Registry {
    /// Makes the caller, and all that descends from it, a job.
    pub fn create(
        &mut self,
        caller: &Caller,
        request: Request,
    ) -> Result<v1::CreateJobResponse, Refusal> {
        self.require_gpus()?;
        if let Some(job) = self.job_of(caller.process, caller.uid).filter(|job| job.grant.is_some())
        {
            return self.stay_in(job, &request);
        }
        self.check_may_start(caller)?;
        let id = request.name.unwrap_or_else(|| self.unused_name(&request.command));
        check_name(&id)?;
        if self.is_taken(&id) {
            return Err(Refusal::NameTaken(id));
        }
        let mut job = Job::new(id, caller, request.terms);

        let named = request.gpus.iter().map(|name| self.gpu(name));
        let (mut gpus, mut seen) = (named.collect::<Result<Vec<_>, _>>()?, BTreeSet::new());
        gpus.retain(|gpu| seen.insert(gpu.number));
        if gpus.is_empty() {
            gpus.extend(self.roomiest(&job, caller));
        }
        let (mut places, mut waived) = (Vec::new(), None);
        for gpu in gpus {
            self.check_open(gpu)?;
            let place = match self.admit(gpu, &job, job.terms, caller) {
                Ok(()) => Place::Reserved,
                Err(refusal) if self.is_observing() => {
                    waived = Some(refusal);
                    Place::Guest
                }
                Err(refusal) => return Err(refusal),
            };
            job.gpus.insert(gpu.card.uuid.clone(), place);
            places.push(v1::create_job_response::Place {
                gpu_uuid: gpu.card.uuid.clone(),
                memory_limit_bytes: self.enforced(job.terms.memory, gpu),
            });
        }

        audit!(caller, job = job.id, terms = %job.terms, "started a job");
        if let Some(refusal) = waived {
            self.findings.note(
                &job,
                Kind::Admission,
                format!("would have been refused: {refusal}"),
            );
        }
        let response = v1::CreateJobResponse { id: job.id.clone(), places, mark: job.key.0 };
        self.disown(caller.process);
        self.commit(job);
        Ok(response)
    }

    /// Whether the caller may have one more job, whatever its terms.
    pub(super) fn check_may_start(&self, caller: &Caller) -> Result<(), Refusal> {
        if caller.is_admin || self.is_observing() {
            return Ok(());
        }
        if let Some(job) = self.job_of(caller.process, caller.uid).filter(|job| job.overseen) {
            return Err(Refusal::Overseen(job.id.clone()));
        }
        let most = self.config.users.max_jobs;
        match self.jobs.values().filter(|job| job.uid == caller.uid).count() < most {
            true => Ok(()),
            false => Err(Refusal::TooManyJobs(most)),
        }
    }

    /// Whether `job` may reserve `terms` on a GPU, in place of what it has there.
    pub(super) fn admit(
        &self,
        gpu: &Gpu,
        job: &Job,
        terms: Terms,
        by: &Caller,
    ) -> Result<(), Refusal> {
        if terms.share.is_none() && terms.memory.is_none() {
            return Ok(());
        }
        match &job.grant {
            // Slurm has set it aside, and its owner cannot go above it.
            Some(_) if !by.is_admin => return Ok(()),
            None if !by.is_admin && self.is_scheduled(gpu) => {
                return Err(Refusal::Scheduled(gpu.card.index));
            }
            _ => {}
        }
        let taken = self.taken(gpu, job);
        let (index, quota) = (gpu.card.index, &self.config.users);
        let over_quota = |what, most: &dyn ToString, total: &dyn ToString| {
            Err(Refusal::OverQuota {
                gpu: index,
                what,
                most: most.to_string(),
                total: total.to_string(),
            })
        };
        // What an administrator has granted, its owner may take back.
        let granted = if job.overseen { job.granted } else { Terms::default() };
        let percent = |millionths| Percent(Part(millionths).fraction());

        if let Some(asked) = terms.share {
            let total = taken.own_time + asked.millionths();
            let most = granted.share.unwrap_or(quota.max_share).max(quota.max_share);
            if !by.is_admin && total > most.millionths() {
                return over_quota("time", &most, &percent(total));
            }
            let free = Share::ALL.millionths().saturating_sub(taken.time);
            if asked.millionths() > free {
                return Err(Refusal::TimeTaken { gpu: index, asked, free: percent(free) });
            }
        }
        if let Some(asked) = terms.memory.map(|size| size.bytes(gpu.usable)) {
            gpu.check_fits_context(asked)?;
            let total = taken.own_memory.saturating_add(asked);
            let [granted, usual] = [granted.memory.unwrap_or(quota.max_memory), quota.max_memory];
            let most = granted.bytes(gpu.usable).max(usual.bytes(gpu.usable));
            if !by.is_admin && total > most {
                return over_quota("memory", &Bytes(most), &Bytes(total));
            }
            let free = gpu.usable.saturating_sub(taken.memory);
            if asked > free {
                let [asked, free, usable] = [asked, free, gpu.usable].map(Bytes);
                return Err(Refusal::MemoryTaken { gpu: index, asked, free, usable });
            }
        }
        Ok(())
    }

    /// The least busy GPU that admits the job, or else the least busy of all, which will say why not.
    fn roomiest(&self, job: &Job, caller: &Caller) -> Option<&Gpu> {
        self.present().min_by_key(|gpu| {
            let taken = self.taken(gpu, job);
            let refuses = self.admit(gpu, job, job.terms, caller).is_err();
            let free = Reverse(gpu.usable.saturating_sub(taken.memory));
            (self.check_open(gpu).is_err(), refuses, taken.jobs, taken.time, free)
        })
    }

    fn taken(&self, gpu: &Gpu, asking: &Job) -> Taken {
        let views = self.engine.view(gpu.number);
        let unmanaged = self.unmanaged(gpu);
        let mut taken = Taken {
            memory: unmanaged.iter().filter_map(|(_, bytes)| *bytes).sum(),
            ..Taken::default()
        };
        for job in self.jobs_on(gpu).filter(|job| job.key != asking.key) {
            let reserved = job.reserved_on(&gpu.card.uuid);
            let time = reserved.share.map_or(0, Share::millionths);
            let memory = reserved.memory.map_or(0, |size| size.bytes(gpu.usable));
            taken.jobs += 1;
            taken.time = taken.time.saturating_add(time);
            taken.memory += memory.max(views.get(&job.key).map_or(0, |view| view.claim));
            if job.uid == asking.uid {
                taken.own_time = taken.own_time.saturating_add(time);
                taken.own_memory += memory;
            }
        }
        taken
    }
}

impl Gpu {
    pub(super) fn check_fits_context(&self, limit: u64) -> Result<(), Refusal> {
        if limit < self.context {
            let [limit, context] = [limit, self.context].map(Bytes);
            return Err(Refusal::TooSmallForContext { limit, context });
        }
        Ok(())
    }
}
