//! New jobs, and whether what a job asks for is allowed and free.

use std::cmp::Reverse;

use gpool_api::quantity::{Percent, Share};
use gpool_api::v1;
use gpool_scheduler::Part;
use gpool_wire::size::Bytes;

use super::job::{check_name, default_name};
use super::{Gpu, Job, Place, Refusal, Registry, Terms};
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
        let id =
            request.name.unwrap_or_else(|| default_name(&request.command, |id| self.is_taken(id)));
        check_name(&id)?;
        if self.is_taken(&id) {
            return Err(Refusal::NameTaken(id));
        }
        let mut job = Job::new(id, caller, request.terms);

        let named = request.gpus.iter().map(|name| self.gpu(name));
        let mut gpus = named.collect::<Result<Vec<_>, _>>()?;
        if gpus.is_empty() {
            gpus.extend(self.roomiest(&job, caller));
        }
        let mut places = Vec::new();
        for gpu in gpus {
            self.admit(gpu, &job, job.terms, caller)?;
            if job.gpus.insert(gpu.card.uuid.clone(), Place::Reserved).is_none() {
                places.push(v1::create_job_response::Place {
                    gpu_uuid: gpu.card.uuid.clone(),
                    memory_limit_bytes: job.terms.memory.map(|size| size.bytes(gpu.usable)),
                });
            }
        }

        tracing::info!(job = job.id, user = job.user, terms = %job.terms, "started a job");
        let response = v1::CreateJobResponse { id: job.id.clone(), places, mark: job.key.0 };
        self.disown(caller.process);
        self.commit(job);
        self.store.flush();
        Ok(response)
    }

    /// Whether `job` may reserve `terms` on a GPU, in place of what it has there.
    pub(super) fn admit(
        &self,
        gpu: &Gpu,
        job: &Job,
        terms: Terms,
        by: &Caller,
    ) -> Result<(), Refusal> {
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
        let percent = |millionths| Percent(Part(millionths).fraction());

        if let Some(asked) = terms.share {
            let total = taken.own_time + asked.millionths();
            if !by.is_admin && total > quota.max_share.millionths() {
                return over_quota("time", &quota.max_share, &percent(total));
            }
            let free = Share::ALL.millionths().saturating_sub(taken.time);
            if asked.millionths() > free {
                return Err(Refusal::TimeTaken { gpu: index, asked, free: percent(free) });
            }
        }
        if let Some(asked) = terms.memory.map(|size| size.bytes(gpu.usable)) {
            gpu.check_fits_context(asked)?;
            let (total, most) =
                (taken.own_memory.saturating_add(asked), quota.max_memory.bytes(gpu.usable));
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
        self.gpus.iter().min_by_key(|gpu| {
            let taken = self.taken(gpu, job);
            let refuses = self.admit(gpu, job, job.terms, caller).is_err();
            (refuses, taken.jobs, taken.time, Reverse(gpu.usable.saturating_sub(taken.memory)))
        })
    }

    fn taken(&self, gpu: &Gpu, asking: &Job) -> Taken {
        let views = self.engine.view(gpu.number);
        let unmanaged = self.unmanaged(gpu, &views);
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
            taken.memory += memory.max(views.get(&job.key).map_or(0, |view| view.memory));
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
