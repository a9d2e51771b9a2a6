//! From the jobs on a GPU to the terms that the engine holds each to.

use std::collections::BTreeMap;

use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_scheduler::shares::{self, Claim, Group};
use gpool_scheduler::{Family, JobId, Part};
use gpool_wire::fence::Fence;

use super::{Gpu, Job, Registry};
use crate::engine::{Ceiling, Plan, SeatTerms};

impl Registry {
    pub(super) fn replan(&self, gpu: &Gpu) {
        let seats = self.seats(gpu);
        let memory = gpu.usable.saturating_sub(self.unmanaged_memory(gpu));
        let (context, card_memory) = (gpu.context, gpu.card.memory_total);
        let observing = self.is_observing();
        let reserves = |gpu: &Gpu| {
            self.jobs_on(gpu).any(|job| job.reserved_on(&gpu.card.uuid).memory.is_some())
        };
        let siblings =
            self.siblings(gpu).map(|sibling| (sibling.number, reserves(sibling))).collect();
        self.engine
            .apply(gpu.number, Plan { seats, memory, context, card_memory, observing, siblings });
    }

    /// The terms of each job on a GPU.
    pub(super) fn seats(&self, gpu: &Gpu) -> BTreeMap<JobId, SeatTerms> {
        let uuid = &gpu.card.uuid;
        let claim = |job: &Job| Claim {
            user: job.uid,
            group: self.quota_of(job),
            stated: job.reserved_on(uuid).share.map(part),
            firm: job.firm || job.grant.is_some(),
            background: job.terms.priority == Priority::Background,
        };
        let claims: Vec<_> = self.jobs_on(gpu).map(claim).collect();
        let seat = |((job, claim), weight): ((&Job, &Claim), Part)| {
            let priority = match job.terms.priority {
                Priority::Background => gpool_scheduler::Priority::Background,
                Priority::Normal => gpool_scheduler::Priority::Normal,
                Priority::Interactive => gpool_scheduler::Priority::Interactive,
            };
            let awaited = job.processes.intersection(&gpu.awaited);
            let terms = SeatTerms {
                time: gpool_scheduler::Terms {
                    weight,
                    cap: job.terms.cap.map(part),
                    priority,
                    paused: job.pause.is_some(),
                    is_exempt: false,
                    family: Family {
                        group: claim.group,
                        user: claim.stated.is_none().then_some(job.uid),
                    },
                },
                whole: job.has_whole(uuid),
                memory_limit: job.terms_on(uuid).memory.map(|size| size.bytes(gpu.usable)),
                reserved: job.reserved_on(uuid).memory.is_some(),
                absent: awaited
                    .filter_map(|process| *gpu.sample.processes.get(&process.pid)?)
                    .sum(),
                ceilings: self.ceilings(job, gpu),
            };
            (job.key, terms)
        };
        self.jobs_on(gpu).zip(&claims).zip(shares::resolve(&claims)).map(seat).collect()
    }

    /// The job's group in the config, and its number there. Slurm has quotas of its own.
    pub(super) fn group_of(&self, job: &Job) -> Option<(usize, &gpool_config::Group)> {
        let name = job.group.as_ref().filter(|_| job.grant.is_none())?;
        let mut groups = self.config.groups.iter().enumerate();
        groups.find(|(_, (it, _))| *it == name).map(|(id, (_, group))| (id, group))
    }

    pub(super) fn quota_of(&self, job: &Job) -> Option<Group> {
        let (id, group) = self.group_of(job)?;
        Some(Group { id, quota: part(group.quota?) })
    }

    /// The job's user's and its group's.
    pub(super) fn ceilings(&self, job: &Job, gpu: &Gpu) -> [Option<Ceiling>; 2] {
        let ceiling = |fence, owner, size: Option<Size>| {
            Some(Ceiling { fence, owner, bytes: size?.bytes(gpu.usable) })
        };
        let own = self.config.users.ceiling_of(&job.user, job.uid).filter(|_| job.grant.is_none());
        [
            ceiling(Fence::UserCeiling, job.uid as usize, own),
            self.group_of(job)
                .and_then(|(id, it)| ceiling(Fence::GroupCeiling, id, it.memory_ceiling)),
        ]
    }

    pub(super) fn unmanaged_memory(&self, gpu: &Gpu) -> u64 {
        let processes = self.siblings(gpu).chain([gpu]).flat_map(|gpu| self.unmanaged(gpu));
        processes.filter_map(|(_, bytes)| bytes).sum()
    }
}

fn part(share: Share) -> Part {
    Part(share.millionths())
}
