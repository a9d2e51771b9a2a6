//! Containers that have a CDI device. Each is one job, with the profile that the device names.

use gpool_config::Choice;
use gpool_wire::container::Container;

use super::{Job, Registry};
use crate::process::Process;
use crate::users::Caller;

impl Registry {
    /// A mount's id is used again once its container has gone, so the job must still have a process.
    pub(super) fn container_job_of(&self, process: Process) -> Option<&Job> {
        let mut candidates = self.jobs.values().filter(|job| job.container.is_some()).peekable();
        let Container::Profile { mount, .. } =
            candidates.peek().and_then(|_| process.container())?
        else {
            return None;
        };
        candidates.find(|job| {
            job.container == Some(mount) && job.processes.iter().any(|it| it.is_alive())
        })
    }

    /// The job that the caller's container would be.
    pub(super) fn job_for_container(&self, caller: &Caller) -> Option<Job> {
        let Container::Profile { name, mount, id } = caller.process.container()? else {
            return None;
        };
        let id = id.filter(|id| !self.is_taken(id)).unwrap_or_else(|| self.unused_name(&name));
        let terms = self.config.terms(&Choice { profile: Some(name), ..Choice::default() });
        let mut job = Job::new(id, caller, *terms.as_ref().unwrap_or(&self.config.default_terms()));
        job.container = Some(mount);
        job.lapses
            .extend(terms.err().map(|why| format!("{why}. Run `gpoolctl cdi generate` again")));
        Some(job)
    }
}
