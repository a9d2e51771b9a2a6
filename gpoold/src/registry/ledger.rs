//! What is taken on a GPU, and whether what a job asks for there is allowed and free.

use std::cmp::Reverse;

use gpool_api::quantity::{Percent, Share};
use gpool_scheduler::{JobId, Part};
use gpool_wire::fence::Fence;
use gpool_wire::size::Bytes;

use super::{Gpu, Job, Refusal, Registry, Terms};

#[derive(Default)]
pub(super) struct Ledger {
    unmanaged: u64,
    jobs: Vec<Entry>,
    pub earmarks: Vec<Earmark>,
}

#[derive(Clone, Copy)]
struct Entry {
    key: JobId,
    uid: u32,
    group: Option<usize>,
    /// In millionths.
    time: u64,
    /// Its share, or else what it uses.
    load: f64,
    reserved: u64,
    /// What it has reserved or holds, whichever is more.
    memory: u64,
}

/// What is kept for a request that waits.
#[derive(Clone, Copy)]
pub(super) struct Earmark {
    entry: Entry,
    from: Rivals,
}

/// Whose requests could keep one that waits from ever starting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rivals {
    User,
    Group,
    All,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    jobs: usize,
    time: u64,
    reserved: u64,
    memory: u64,
}

/// What the others have taken: all of them, and those of one job's group and of its user.
#[derive(Default)]
struct Taken {
    all: Sum,
    group: Sum,
    user: Sum,
}

const ALL: u64 = Part::ALL.0 as u64;

impl Ledger {
    /// The part of the GPU that a group's jobs have reserved, or use without a reservation.
    pub fn load(&self, group: usize) -> f64 {
        self.jobs.iter().filter(|it| it.group == Some(group)).map(|it| it.load).sum()
    }

    fn taken(&self, asking: &Entry, with_earmarks: bool) -> Taken {
        let in_group = |other: &Entry| other.group.is_some() && other.group == asking.group;
        let binds = |Earmark { entry, from }: &&Earmark| match from {
            _ if !with_earmarks => false,
            Rivals::User => entry.uid == asking.uid,
            Rivals::Group => in_group(entry),
            Rivals::All => true,
        };
        let earmarked = self.earmarks.iter().filter(binds).map(|earmark| &earmark.entry);
        let mut taken = Taken::default();
        taken.all.memory = self.unmanaged;
        for other in self.jobs.iter().chain(earmarked).filter(|other| other.key != asking.key) {
            let Taken { all, group, user } = &mut taken;
            let sums = [(all, true), (group, in_group(other)), (user, other.uid == asking.uid)];
            for (sum, _) in sums.into_iter().filter(|(_, counts)| *counts) {
                sum.jobs += 1;
                sum.time += other.time;
                sum.reserved = sum.reserved.saturating_add(other.reserved);
                sum.memory = sum.memory.saturating_add(other.memory);
            }
        }
        taken
    }
}

impl Registry {
    /// With no earmarks.
    pub(super) fn ledger(&self, gpu: &Gpu) -> Ledger {
        let beside = self.siblings(gpu).flat_map(|sibling| self.entries(sibling));
        let mut jobs = self.entries(gpu);
        jobs.extend(beside.map(|entry| Entry { time: 0, load: 0.0, ..entry }));
        Ledger { unmanaged: self.unmanaged_memory(gpu), jobs, earmarks: Vec::new() }
    }

    fn entries(&self, gpu: &Gpu) -> Vec<Entry> {
        let views = self.engine.view(gpu.number);
        let entry = |job: &Job| {
            let mut entry = self.entry(gpu, job, job.reserved_on(&gpu.card.uuid));
            if let Some(view) = views.get(&job.key) {
                entry.memory = entry.memory.max(view.claim);
                if entry.time == 0 {
                    entry.load = view.usage.map_or(0.0, |usage| usage.used);
                }
            }
            entry
        };
        self.jobs_on(gpu).map(entry).collect()
    }

    /// As a new job finds it.
    pub(super) fn earmarked_ledger(&self, gpu: &Gpu) -> Ledger {
        Ledger { earmarks: self.queue.earmarks(gpu.number), ..self.ledger(gpu) }
    }

    pub(super) fn earmark(&self, gpu: &Gpu, job: &Job, from: Rivals) -> Earmark {
        Earmark { entry: self.entry(gpu, job, job.terms), from }
    }

    /// Less is roomier: first how much of the GPU must come free for the job, then how crowded it is.
    pub(super) fn crowding(&self, gpu: &Gpu, ledger: &Ledger, job: &Job) -> impl Ord + use<> {
        let asking = self.entry(gpu, job, job.terms);
        let all = ledger.taken(&asking, true).all;
        let lack = |asked: u64, taken: u64, whole: u64| match asked {
            0 => 0,
            _ => {
                (taken.saturating_add(asked).saturating_sub(whole) as f64 * 1e6 / whole as f64)
                    as u64
            }
        };
        let lacks =
            lack(asking.time, all.time, ALL).max(lack(asking.memory, all.memory, gpu.usable));
        (lacks, all.jobs, all.time, Reverse(gpu.usable.saturating_sub(all.memory)))
    }

    /// Whether `job` may reserve `terms` on a GPU, in place of what it has there.
    pub(super) fn admit(
        &self,
        gpu: &Gpu,
        ledger: &Ledger,
        job: &Job,
        terms: Terms,
        by_admin: bool,
    ) -> Result<(), Refusal> {
        if terms.share.is_none() && terms.memory.is_none() {
            return Ok(());
        }
        match &job.grant {
            // Slurm has set it aside, and its owner cannot go above it.
            Some(_) if !by_admin => return Ok(()),
            None if !by_admin && self.is_scheduled(gpu) => {
                return Err(Refusal::Scheduled(gpu.card.index));
            }
            _ => {}
        }
        let asking = self.entry(gpu, job, terms);
        let check = |with_earmarks| {
            let taken = ledger.taken(&asking, with_earmarks);
            terms
                .share
                .map_or(Ok(()), |asked| self.check_time(gpu, &taken, job, asked, by_admin))?;
            terms
                .memory
                .map_or(Ok(()), |_| self.check_space(gpu, &taken, job, asking.memory, by_admin))
        };
        check(false)?;
        check(true).map_err(|cause| Refusal::Earmarked { gpu: gpu.card.index, cause: cause.into() })
    }

    /// Whether the job's share there reaches into quotas that their groups are not using.
    pub(super) fn borrows_quota(&self, gpu: &Gpu, job: &Job) -> bool {
        let time = |job: &Job| self.entry(gpu, job, job.reserved_on(&gpu.card.uuid)).time;
        let quotas = self.config.groups.values().map(|it| it.quota.map_or(0, Share::millionths));
        let mut unused: Vec<_> = quotas.map(u64::from).collect();
        let (open, mut beyond) = (ALL.saturating_sub(unused.iter().sum()), 0);
        let mut over = |job: &Job| match self.group_of(job) {
            Some((id, _)) => {
                let within = time(job).min(unused[id]);
                unused[id] -= within;
                time(job) - within
            }
            None => time(job),
        };
        self.jobs_on(gpu).filter(|it| it.key != job.key).for_each(|it| beyond += over(it));
        let own = over(job);
        own > 0 && open < ALL && beyond + own > open
    }

    fn entry(&self, gpu: &Gpu, job: &Job, terms: Terms) -> Entry {
        let memory = terms.memory.map_or(0, |size| size.bytes(gpu.usable));
        Entry {
            key: job.key,
            uid: job.uid,
            group: self.group_of(job).map(|(id, _)| id),
            time: terms.share.map_or(0, Share::millionths).into(),
            load: terms.share.map_or(0.0, Share::fraction),
            reserved: memory,
            memory,
        }
    }

    fn check_time(
        &self,
        gpu: &Gpu,
        taken: &Taken,
        job: &Job,
        asked: Share,
        by_admin: bool,
    ) -> Result<(), Refusal> {
        let (gpu, time) = (gpu.card.index, |share: Share| u64::from(share.millionths()));
        let percent = |millionths: u64| Percent(millionths as f64 / ALL as f64);
        let quota = self.group_of(job).and_then(|(_, group)| group.quota);
        // What an administrator has granted, its owner may take back.
        let granted = job.granted.share.filter(|_| job.overseen);
        let most = quota.into_iter().chain(granted).fold(self.config.users.max_share, Share::max);
        let total = taken.user.time + time(asked);
        if !by_admin && total > time(most) {
            let (most, total) = (most.to_string(), percent(total).to_string());
            return Err(Refusal::OverQuota { gpu, what: "time", most, total });
        }
        // Whoever has borrowed a group's quota gives it back.
        let own = quota.map_or(0, time).saturating_sub(taken.group.time);
        let free = ALL.saturating_sub(taken.all.time).max(own);
        if time(asked) > free {
            return Err(Refusal::TimeTaken { gpu, asked, free: percent(free) });
        }
        Ok(())
    }

    fn check_space(
        &self,
        gpu: &Gpu,
        taken: &Taken,
        job: &Job,
        asked: u64,
        by_admin: bool,
    ) -> Result<(), Refusal> {
        gpu.check_fits_context(asked)?;
        let index = gpu.card.index;
        let granted =
            job.granted.memory.filter(|_| job.overseen).map_or(0, |it| it.bytes(gpu.usable));
        let most = granted.max(self.config.users.max_memory.bytes(gpu.usable));
        let total = taken.user.reserved.saturating_add(asked);
        if !by_admin && total > most {
            let [most, total] = [most, total].map(|bytes| Bytes(bytes).to_string());
            return Err(Refusal::OverQuota { gpu: index, what: "memory", most, total });
        }
        // A ceiling holds for an administrator's own jobs, but not for the limits that they set.
        let is_set = by_admin && self.jobs.contains_key(&job.key);
        for ceiling in self.ceilings(job, gpu).into_iter().flatten().filter(|_| !is_set) {
            let of_group = ceiling.fence == Fence::GroupCeiling;
            let total =
                if of_group { taken.group } else { taken.user }.memory.saturating_add(asked);
            if total > ceiling.bytes.max(granted) {
                let [most, total] = [ceiling.bytes, total].map(Bytes);
                return Err(Refusal::OverCeiling { gpu: index, of_group, most, total });
            }
        }
        let free = gpu.usable.saturating_sub(taken.all.memory);
        if asked > free {
            let [asked, free, usable] = [asked, free, gpu.usable].map(Bytes);
            return Err(Refusal::MemoryTaken { gpu: index, asked, free, usable });
        }
        Ok(())
    }
}

impl Refusal {
    /// `None` if keeping room for the request would not bring its start any nearer.
    pub(super) fn rivals(&self) -> Option<Rivals> {
        match self {
            Self::Earmarked { cause, .. } => cause.rivals(),
            Self::OverQuota { .. } | Self::OverCeiling { of_group: false, .. } => {
                Some(Rivals::User)
            }
            Self::OverCeiling { .. } => Some(Rivals::Group),
            Self::TimeTaken { .. } | Self::MemoryTaken { .. } => Some(Rivals::All),
            _ => None,
        }
    }
}
