//! Which job a process is in. The kernel decides: a job's environment has no say.

use std::os::unix::net::UnixStream;

use gpool_scheduler::JobId;
use gpool_wire::handshake::Welcome;

use super::job::default_name;
use super::{Job, Place, Refusal, Registry, Terms};
use crate::process::Process;
use crate::users::Caller;

impl Registry {
    /// Takes on a process that is about to use a GPU. One that is in no job becomes a job of its
    /// own, with no share and no limit. A refusal comes back with the socket, to be sent on it.
    pub fn attach(
        &mut self,
        caller: &Caller,
        uuid: &str,
        socket: UnixStream,
    ) -> Result<(), (Refusal, UnixStream)> {
        let gpu = match self.gpu(uuid) {
            Ok(gpu) => gpu,
            Err(refusal) => return Err((refusal, socket)),
        };
        let mut job = self.job_of(caller.process, caller.uid).cloned().unwrap_or_else(|| {
            let command = caller.process.name().unwrap_or_default();
            let job =
                Job::new(default_name(&command, |id| self.is_taken(id)), caller, Terms::default());
            tracing::info!(
                job = job.id,
                user = job.user,
                "started a job for a process that had none"
            );
            job
        });
        if !job.gpus.contains_key(&gpu.card.uuid) {
            let fits = self.admit(gpu, &job, job.terms, caller).is_ok();
            job.gpus
                .insert(gpu.card.uuid.clone(), if fits { Place::Reserved } else { Place::Guest });
        }
        job.processes.insert(caller.process);

        let (number, key, id) = (gpu.number, job.key, job.id.clone());
        tracing::debug!(
            job = id,
            pid = caller.process.pid,
            gpu = gpu.card.index,
            "a process joined"
        );
        self.gpus[number].awaited.remove(&caller.process);
        self.commit(job);
        self.engine.attach(number, key, &id, caller.process.pid, socket);
        // Until it was attached, NVML's figure for the process counted as unmanaged memory.
        self.replan(&self.gpus[number]);
        Ok(())
    }

    /// Tells a process about its job's memory on a GPU, without putting it there.
    pub fn describe(&self, caller: &Caller, uuid: &str) -> Result<Welcome, Refusal> {
        let gpu = self.gpu(uuid)?;
        let Some(job) = self.job_of(caller.process, caller.uid) else {
            return Ok(Welcome::default());
        };
        let view = self.engine.view(gpu.number).remove(&job.key).unwrap_or_default();
        Ok(Welcome {
            job: job.id.clone(),
            memory_limit: job.terms.memory.map(|size| size.bytes(gpu.usable)),
            memory_used: view.memory,
            pids: view.pids,
            ..Welcome::default()
        })
    }

    /// The job of its nearest ancestor that has one. An orphan has lost its ancestors, but still has
    /// their mark, which counts only for the job's own user.
    fn job_of(&self, process: Process, uid: u32) -> Option<&Job> {
        let known = |process| self.jobs.values().find(|job| job.processes.contains(&process));
        let marked = || self.jobs.get(&JobId(process.mark()?)).filter(|job| job.uid == uid);
        process.lineage().find_map(known).or_else(marked)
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
            if job.processes.is_empty() {
                bereft.push((job.key, job.uid));
            }
        }
        for (key, uid) in bereft {
            let is_orphan = |process: &Process| {
                process.mark() == Some(key.0)
                    && self.job_of(*process, uid).is_some_and(|job| job.key == key)
            };
            let orphans = Process::all_of(uid).filter(is_orphan).collect();
            let Some(mut job) = self.jobs.remove(&key) else { continue };
            job.processes = orphans;
            if job.processes.is_empty() {
                tracing::info!(job = job.id, "a job ended");
                self.store.remove(&job);
            } else {
                self.commit(job);
            }
        }
    }
}
