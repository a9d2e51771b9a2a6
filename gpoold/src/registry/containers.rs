//! Containers that have a CDI device. Each is one job, with the profile that the device names.

use gpool_config::Choice;
use gpool_wire::container::{self, Container};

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

    /// What a container is to keep to while the daemon is down. podman's `exec` leaves out a CDI
    /// device's variables, so these go in the notice.
    pub(super) fn profile_limits(&self) -> Vec<(String, String, u64)> {
        let names = self.config.profile_names();
        let mut limits = Vec::new();
        for name in names.into_iter().filter(|name| container::is_device_name(name)) {
            let choice = Choice { profile: Some(name.into()), ..Choice::default() };
            let memory = self.config.terms(&choice).ok().and_then(|terms| terms.memory);
            limits.extend(self.present().filter_map(|gpu| {
                Some((gpu.card.uuid.clone(), name.into(), self.enforced(memory, gpu)?))
            }));
        }
        limits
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
