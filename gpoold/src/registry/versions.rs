//! Processes whose shim speaks another version of the protocol, as running jobs' do after an upgrade.
//!
//! Such a shim cannot read the page, so it runs as it would with no daemon. Its process stays in its job,
//! which keeps its reservation and is charged the memory that NVML lists for the process.

use gpool_wire::handshake::{Hello, VERSION};

use super::{Gpu, Job, Refusal, Registry};
use crate::process::Process;
use crate::users::Caller;

impl Registry {
    /// Counts the process to its job, and says why it gets no page. Its shim asks again every few seconds.
    pub fn refuse_version(&mut self, caller: &Caller, hello: &Hello) -> Refusal {
        let refusal = Refusal::OtherVersion(hello.version);
        let is_known = |gpu: &Gpu| gpu.other_versions.get(&caller.process) == Some(&hello.version);
        if hello.only_asking || self.gpu(&hello.gpu_uuid).is_ok_and(is_known) {
            return refusal;
        }
        self.expect(caller.process, caller.uid);
        let (number, mut job) = match self.place_afresh(caller, hello) {
            Ok(placed) => placed,
            Err(other) => return if other.denies() { other } else { refusal },
        };
        let (pid, version) = (caller.process.pid, hello.version);
        tracing::warn!(target: "audit", job = job.id, pid, version, "a shim speaks another version");
        if job.grant.is_some() {
            // The record of its use outlasts the process.
            job.note_lapse(
                "its time was not counted while its shim and gpoold differed in version".into(),
            );
        }
        let gpu = &mut self.gpus[number];
        gpu.other_versions.retain(|process, _| process.is_alive());
        gpu.other_versions.insert(caller.process, version);
        gpu.awaited.insert(caller.process);
        self.commit(job);
        refusal
    }

    /// Each way in which the job's terms do not hold, or have not.
    pub(super) fn unenforced(&self, job: &Job) -> Vec<String> {
        let mut others: Vec<_> =
            self.gpus_of(job).flat_map(|gpu| gpu.other_versions_in(job)).collect();
        others.sort();
        others.dedup();
        let describe = |(process, version): (Process, u32)| {
            format!(
                "process {} has a shim of protocol version {version}, and gpoold speaks {VERSION}, so it \
                 keeps its memory limit but no share, cap or pause. {}",
                process.pid,
                remedy(version)
            )
        };
        others.into_iter().map(describe).chain(job.unenforced()).collect()
    }
}

impl Gpu {
    pub(super) fn other_versions_in(&self, job: &Job) -> impl Iterator<Item = (Process, u32)> {
        let others = self.other_versions.iter().map(|(process, version)| (*process, *version));
        others.filter(|(process, _)| job.processes.contains(process))
    }
}

pub(super) fn remedy(shims: u32) -> &'static str {
    match shims < VERSION {
        true => "Restart the job, so that it loads the new shim",
        false => "Upgrade and restart gpoold, or restart the job with gpoold's own shim",
    }
}
