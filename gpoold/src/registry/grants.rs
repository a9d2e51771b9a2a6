//! Jobs that Slurm or Kubernetes has granted. The registry follows the folder that root keeps: it admits
//! whatever is there, and ends a job when its file has gone.

use std::path::PathBuf;

use gpool_api::v1;
use gpool_config::Choice;
use gpool_scheduler::JobId;
use gpool_wire::container::Container;
use gpool_wire::grant::{self, Grant};

use super::job::terms_of_grant;
use super::{Gpu, Job, Place, Refusal, Registry, Request, Terms};
use crate::process::Process;

#[derive(Default)]
pub(super) struct Grants {
    /// Only the node's own daemon has one.
    folder: Option<PathBuf>,
    /// The UUIDs of the GPUs that the scheduler hands out.
    gpus: Vec<String>,
    /// Why the folder could not be read, the last time.
    failure: Option<String>,
}

impl Grants {
    pub fn in_folder(folder: Option<PathBuf>) -> Self {
        Self { folder, ..Self::default() }
    }
}

impl Registry {
    pub(super) fn follow_grants(&mut self) {
        let Some(folder) = self.grants.folder.clone() else { return };
        // A listing can miss a file that is being replaced, so no job ends on the word of one.
        let read = Grant::read_all(&folder).and_then(|grants| match self.withdrawn(&grants)[..] {
            [] => Ok(grants),
            _ => Grant::read_all(&folder),
        });
        let blame = |error| format!("cannot read the grants in {}: {error}", folder.display());
        self.grants.failure = read.as_ref().err().map(blame);
        let Ok(grants) = read else { return };
        self.grants.gpus = grant::scheduled_gpus(&folder);
        self.withdrawn(&grants).into_iter().for_each(|key| self.end(key));
        grants.into_iter().for_each(|grant| self.accept(grant));
    }

    /// A process can arrive before its job's grant has been seen.
    pub(super) fn expect(&mut self, process: Process, uid: u32) {
        if self.grants.folder.is_some()
            && self.granted_job_of(process, uid).is_none()
            && (process.slurm_job().is_some() || granted_mount(process).is_some())
        {
            self.follow_grants();
        }
    }

    pub(super) fn granted_job_of(&self, process: Process, uid: u32) -> Option<&Job> {
        let mut pods = self.jobs.values().filter(|job| job.is_pod()).peekable();
        if let Some(mount) = pods.peek().and_then(|_| granted_mount(process)) {
            return pods
                .find(|job| job.grant.iter().any(|grant| grant.mount.as_ref() == Some(&mount)));
        }
        let candidates = self.jobs.values().filter(|job| job.uid == uid || uid == 0);
        let mut granted = candidates.filter_map(|job| Some((job, job.grant.as_ref()?))).peekable();
        let id = granted.peek().and_then(|_| process.slurm_job())?;
        granted.find(|(_, grant)| grant.slurm_ids.contains(&id)).map(|(job, _)| job)
    }

    pub(super) fn is_scheduled(&self, gpu: &Gpu) -> bool {
        self.grants.gpus.contains(&gpu.card.uuid)
    }

    /// `gpoolctl run` in a Slurm job starts no other job, and so can ask for nothing.
    pub(super) fn stay_in(
        &self,
        job: &Job,
        request: &Request,
    ) -> Result<v1::CreateJobResponse, Refusal> {
        let asks = self
            .config
            .terms(&Choice { profile: Some("none".into()), ..request.choice.clone() })?;
        let names = request.name.is_some() || request.choice.profile.is_some();
        if asks != Terms::default() || names || request.count.is_some() {
            return Err(Refusal::InSlurmJob(job.id.clone()));
        }
        let places = request.gpus.iter().map(|name| Ok(self.place_of(job, self.gpu(name)?)));
        Ok(v1::CreateJobResponse {
            id: job.id.clone(),
            places: places.collect::<Result<_, Refusal>>()?,
            mark: job.key.0,
            terms: Some(asks.into()),
            ..Default::default()
        })
    }

    /// What is wrong with a process's being on a GPU, as Slurm would see it.
    pub(super) fn irregularity(&self, job: &Job, process: Process, gpu: &Gpu) -> Option<String> {
        match &job.grant {
            Some(grant) if grant.problem.is_some() || grant.slice(&gpu.card.uuid).is_some() => None,
            Some(_) => Some(format!(
                "it used GPU {}, which Slurm did not give it, and had no share there",
                gpu.card.index
            )),
            None => Some(format!(
                "it is in Slurm job {}, for which gpool's Prolog recorded no GPU, so no shards hold for it",
                self.grants.folder.as_ref().and_then(|_| process.slurm_job())?
            )),
        }
    }

    /// A job whose GPUs are not known is shown on none, so it is named here.
    pub(super) fn grant_warnings(&self) -> impl Iterator<Item = String> {
        let unknown = self
            .jobs
            .values()
            .filter_map(|job| Some(format!("Slurm job {}: {}", job.id, job.pending()?)));
        self.grants.failure.clone().into_iter().chain(unknown)
    }

    fn withdrawn(&self, grants: &[Grant]) -> Vec<JobId> {
        let granted = self.jobs.values().filter(|job| job.grant.is_some()).map(|job| job.key);
        granted.filter(|key| !grants.iter().any(|grant| grant.key == key.0)).collect()
    }

    fn accept(&mut self, grant: Grant) {
        let (key, terms) = (JobId(grant.key), terms_of_grant(&grant));
        let known = self.jobs.get(&key);
        if known.is_some_and(|job| job.grant.as_ref() == Some(&grant)) {
            return;
        }
        let new = || Job { key, ..Job::empty(String::new(), grant.uid, grant.user.clone(), terms) };
        let mut job = known.cloned().unwrap_or_else(new);
        if let Some(problem) = job.grant.as_ref().and_then(|before| before.problem.as_ref())
            && grant.problem.is_none()
            && !grant.is_whole()
            && !job.processes.is_empty()
        {
            job.note_lapse(format!("it began with no share or limit, because {problem}"));
        }
        (job.id, job.terms, job.granted) = (grant.id.clone(), terms, terms);
        job.gpus.extend(grant.slices.iter().map(|slice| (slice.uuid.clone(), Place::Reserved)));
        (job.group, job.grant) = (grant.group.clone(), Some(grant));

        if let Some(mut squatter) = self.job(&job.id).ok().filter(|it| it.key != key).cloned() {
            squatter.id = self.unused_name(&squatter.id);
            tracing::warn!(
                was = job.id,
                now = squatter.id,
                "renamed a job that had a Slurm job's id"
            );
            self.commit(squatter);
        }
        let problem = job.pending();
        tracing::info!(target: "audit", job = job.id, user = job.user, %terms, problem, "a job was granted");
        self.commit(job);
    }
}

fn granted_mount(process: Process) -> Option<String> {
    match process.container()? {
        Container::Granted(mount) => Some(mount),
        Container::Profile { .. } => None,
    }
}

impl Job {
    pub(super) fn is_pod(&self) -> bool {
        self.grant.as_ref().is_some_and(|grant| grant.mount.is_some())
    }

    /// Why its grant does not hold yet.
    pub(super) fn pending(&self) -> Option<String> {
        Some(format!(
            "it has no share or limit yet, because {}",
            self.grant.as_ref()?.problem.as_ref()?
        ))
    }

    pub(super) fn unenforced(&self) -> Vec<String> {
        self.pending().into_iter().chain(self.lapses.iter().cloned()).collect()
    }
}
