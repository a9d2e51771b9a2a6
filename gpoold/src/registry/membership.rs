//! Which job a process is in. The kernel decides: a job's environment has no say.

use std::collections::{BTreeMap, BTreeSet};

use gpool_api::asked::Asked;
use gpool_api::name::check_name;
use gpool_api::quantity::Size;
use gpool_scheduler::JobId;
use gpool_wire::handshake::{Hello, Welcome};

use super::{Gpu, Job, Place, Refusal, Registry, Terms};
use crate::engine::Link;
use crate::logging::audit;
use crate::process::Process;
use crate::users::Caller;

impl Registry {
    /// Takes on a process that is about to use a GPU. A refusal comes back with the link, to be sent on it.
    pub fn attach(
        &mut self,
        caller: &Caller,
        hello: &Hello,
        link: Link,
    ) -> Result<(), (Refusal, Link)> {
        self.expect(caller.process, caller.uid);
        let (number, mut job) = match self.place_afresh(caller, hello) {
            Ok(placed) => placed,
            Err(refusal) => return Err((refusal, link)),
        };
        if !self.jobs.contains_key(&job.key) {
            audit!(caller, job = job.id, terms = %job.terms, "started a job for a process that had none");
        }
        if let Some(lapse) = self.irregularity(&job, caller.process, &self.gpus[number]) {
            job.note_lapse(lapse);
        }
        let (key, id, pid) = (job.key, job.id.clone(), caller.process.pid);
        tracing::debug!(job = id, pid, gpu = self.gpus[number].card.index, "a process joined");
        self.gpus[number].awaited.remove(&caller.process);
        self.gpus[number].other_versions.remove(&caller.process);
        self.commit(job);
        self.engine.attach(number, key, &id, pid, link);
        // Until it was attached, NVML's figure for the process counted as unmanaged memory.
        if self.gpus[number].sample.processes.contains_key(&pid) {
            self.replan(&self.gpus[number]);
        }
        Ok(())
    }

    /// A job that has just ended must not keep its room or its name from the next, as it would when a
    /// container restarts. A refresh is too slow to do for every process.
    pub(super) fn place_afresh(
        &mut self,
        caller: &Caller,
        hello: &Hello,
    ) -> Result<(usize, Job), Refusal> {
        if let Ok((number, job)) = self.place(caller, hello) {
            let uuid = &self.gpus[number].card.uuid;
            let is_placed = self.jobs.get(&job.key).is_some_and(|it| it.gpus.contains_key(uuid));
            let lingers = |other: &Job| {
                let Terms { share, memory, .. } = other.reserved_on(uuid);
                (share.is_some() || memory.is_some() || other.container.is_some())
                    && other.grant.is_none()
                    && !other.processes.iter().any(|it| it.is_alive())
            };
            if is_placed || !self.jobs.values().any(lingers) {
                return Ok((number, job));
            }
        }
        self.refresh();
        self.place(caller, hello)
    }

    /// The GPU's number, and the process's job as it would be with the process on that GPU.
    fn place(&self, caller: &Caller, hello: &Hello) -> Result<(usize, Job), Refusal> {
        let gpu = self.gpu(&hello.gpu_uuid)?;
        let known = self.job_of(caller.process, caller.uid).cloned();
        // A process that is on the GPU already, having started while the daemon was down, is better
        // managed than not.
        let is_arriving = !gpu.sample.processes.contains_key(&caller.process.pid);
        if known.is_none() {
            self.check_may_start(caller)?;
        }
        // With its first process, a container's job lasts while no other is using CUDA.
        let contained = || {
            let mut job = self.job_for_container(caller)?;
            job.processes.extend(caller.process.init());
            Some(job)
        };
        let mut job = known.or_else(contained).unwrap_or_else(|| self.job_for(caller, hello, gpu));
        if !job.gpus.contains_key(&gpu.card.uuid) {
            if job.is_pod() {
                return Err(Refusal::NotThePods(gpu.card.index));
            }
            if is_arriving && job.pending().is_none() {
                self.check_open(gpu)?;
            }
            let wanted =
                Terms { memory: job.terms.memory.filter(|_| !job.has_ceiling), ..job.terms };
            let fits = job.grant.is_none()
                && self
                    .admit(gpu, &self.earmarked_ledger(gpu), &job, wanted, caller.is_admin)
                    .is_ok();
            if !fits && job.container.is_some() {
                job.note_lapse(format!(
                    "its profile did not fit on GPU {}, so it has its limit there and no stated share",
                    gpu.card.index
                ));
            }
            job.gpus
                .insert(gpu.card.uuid.clone(), if fits { Place::Reserved } else { Place::Guest });
        }
        job.processes.insert(caller.process);
        Ok((gpu.number, job))
    }

    /// A new job for a process that is in none: on the terms that `gpoolctl run` left with it, or
    /// else on the default profile's, and under the site's ceiling if that has no memory limit.
    fn job_for(&self, caller: &Caller, hello: &Hello, gpu: &Gpu) -> Job {
        let unnamed = || self.unused_name(&caller.process.name().unwrap_or_default());
        let Some(Asked { mark, share, cap, memory, priority, name }) = asked(caller, hello) else {
            let (profile, memory) = (self.config.default_terms(), self.ceiling(gpu));
            let job = Job::new(unnamed(), caller, Terms { memory, ..profile });
            return Job { has_ceiling: memory.is_some() && memory != profile.memory, ..job };
        };
        let name = name.filter(|name| check_name(name).is_ok() && !self.is_taken(name));
        let job =
            Job::new(name.unwrap_or_else(unnamed), caller, Terms { share, cap, memory, priority });
        // By the mark, the job's other processes will find it.
        if self.live_or_waiting().any(|it| it.key.0 == mark) {
            job
        } else {
            Job { key: JobId(mark), ..job }
        }
    }

    /// Tells a process about its job's memory on a GPU, without putting it there.
    pub fn describe(&mut self, caller: &Caller, hello: &Hello) -> Result<Welcome, Refusal> {
        self.expect(caller.process, caller.uid);
        let gpu = self.gpu(&hello.gpu_uuid)?;
        let Some(job) = self.job_of(caller.process, caller.uid) else {
            let ceiling = self.ceiling(gpu).filter(|_| hello.for_cuda);
            let memory = asked(caller, hello).map_or(ceiling, |asked| asked.memory);
            let memory = self.job_for_container(caller).map_or(memory, |job| job.terms.memory);
            return Ok(Welcome { memory_limit: self.enforced(memory, gpu), ..Welcome::default() });
        };
        let view = self.engine.view(gpu.number).remove(&job.key).unwrap_or_default();
        // In a container, NVML gives either kind of pid, by the driver's release.
        let is_nested = caller.process.inner_pid().is_some();
        let inner = view
            .pids
            .iter()
            .filter(|_| is_nested)
            .filter_map(|pid| Process::find(*pid)?.inner_pid());
        Ok(Welcome {
            job: job.id.clone(),
            memory_limit: self.enforced(job.terms_on(&gpu.card.uuid).memory, gpu),
            memory_used: view.memory,
            pids: inner.chain(view.pids.iter().copied()).collect(),
            ..Welcome::default()
        })
    }

    /// The limit of a process that has no job: the default profile's, or else the site's ceiling. One
    /// that would leave no room even for a context does not count.
    pub(super) fn ceiling(&self, gpu: &Gpu) -> Option<Size> {
        let limits = [self.config.default_terms().memory, self.config.memory.ceiling];
        limits.into_iter().flatten().find(|size| size.bytes(gpu.usable) >= gpu.context)
    }

    /// Its granted job or its container's, or else that of its nearest ancestor that has one. An orphan
    /// has lost its ancestors, but still has their mark, which counts only for the job's own user.
    pub(super) fn job_of(&self, process: Process, uid: u32) -> Option<&Job> {
        let known = |process| self.jobs.values().find(|job| job.processes.contains(&process));
        let marked = || self.jobs.get(&JobId(process.mark()?)).filter(|job| job.uid == uid);
        let inherited = || process.lineage().find_map(known);
        let contained = || self.container_job_of(process);
        self.granted_job_of(process, uid).or_else(contained).or_else(inherited).or_else(marked)
    }

    /// Takes a process that is starting a job out of the one that it was in.
    pub(super) fn disown(&mut self, process: Process) {
        for job in self.jobs.values_mut() {
            if job.processes.remove(&process) {
                self.store.put(job);
            }
        }
    }

    pub(super) fn end_finished_jobs(&mut self) {
        let mut bereft = Vec::new();
        for job in self.jobs.values_mut() {
            job.processes.retain(|process| process.is_alive());
            if job.processes.is_empty() && job.grant.is_none() {
                bereft.push((job.key, job.uid));
            }
        }
        // Finding a user's marks means reading all of /proc, so it is done once for all their jobs.
        let mut marked: BTreeMap<u32, Vec<(Process, u64)>> = BTreeMap::new();
        for (key, uid) in bereft {
            let marked = marked.entry(uid).or_insert_with(|| {
                Process::all_of(uid)
                    .filter_map(|process| Some((process, process.mark()?)))
                    .collect()
            });
            let orphans: BTreeSet<_> = (marked.iter())
                .filter(|(_, mark)| *mark == key.0)
                .map(|(process, _)| *process)
                .filter(|process| self.job_of(*process, uid).is_some_and(|job| job.key == key))
                .collect();
            if orphans.is_empty() {
                self.end(key);
            } else if let Some(job) = self.jobs.remove(&key) {
                self.commit(Job { processes: orphans, ..job });
            }
        }
    }
}

/// Variables get copied about, so what they ask for counts only beside the mark that `run` set with them.
fn asked(caller: &Caller, hello: &Hello) -> Option<Asked> {
    Asked::parse(&hello.request).filter(|asked| caller.process.mark() == Some(asked.mark))
}
