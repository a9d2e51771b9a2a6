//! One job on one GPU: its page, and its processes' connections.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use gpool_scheduler::{ClientId, Grant, JobId, Scheduler, Terms};
use gpool_wire::fence::Fence;
use gpool_wire::handshake::Welcome;
use gpool_wire::page::{CHANGING, Holding, Mapping, Page, SLOTS, UNBOUNDED};
use gpool_wire::sys::{self, Nanos};
use gpool_wire::time::Token;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};

use super::Link;
use crate::nvml::Sample;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SeatTerms {
    pub time: Terms,
    pub memory_limit: Option<u64>,
    /// Whether the limit is also set aside for the job.
    pub reserved: bool,
    /// Whether it has the whole GPU by right, and so is only measured.
    pub whole: bool,
    /// What its processes that have not yet rejoined hold.
    pub absent: u64,
    /// Its user's and its group's.
    pub ceilings: [Option<Ceiling>; 2],
}

/// The most memory that the jobs under it may hold together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ceiling {
    pub fence: Fence,
    /// Which user's or group's it is.
    pub owner: usize,
    pub bytes: u64,
}

impl SeatTerms {
    pub fn reservation(&self) -> u64 {
        self.memory_limit.filter(|_| self.reserved).unwrap_or(0)
    }
}

struct Client {
    pid: u32,
    link: Link,
}

pub struct Seat {
    file: OwnedFd,
    page: Mapping,
    /// By slot.
    clients: BTreeMap<usize, Client>,
    /// What the job had spent when its reports were last read.
    spent: u64,
    /// What NVML last listed for its processes.
    listed: u64,
    /// The most that it has held at any of NVML's samples.
    sampled_peak: u64,
    /// How many refusals have been taken from the page.
    refusals: u32,
}

impl Seat {
    pub fn new() -> io::Result<Self> {
        // rustix makes the system call itself. glibc has had a function for it only since 2.27.
        let file = memfd_create("gpool", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, size_of::<Page>() as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let page = Mapping::new(file.as_fd())?;
        Ok(Self {
            page,
            file,
            clients: BTreeMap::new(),
            spent: 0,
            listed: 0,
            sampled_peak: 0,
            refusals: 0,
        })
    }

    /// Nothing may be launched until the first grant, which follows in a moment.
    pub fn stop(&self) {
        self.page.gate.grant(0, Token { share: 0, limit: 0 }, sys::now());
    }

    pub fn attach(&mut self, job: &str, pid: u32, link: Link) -> io::Result<usize> {
        let Some(slot) = (0..SLOTS).find(|slot| !self.clients.contains_key(slot)) else {
            let reason = format!("a job can have only {SLOTS} processes on one GPU");
            link.send(&Welcome { denied: true, ..Welcome::refusing(&reason) }, &[])?;
            return Err(io::Error::other(reason));
        };
        self.page.memory.slots_used.fetch_max(slot as u32 + 1, SeqCst);
        let welcome = Welcome { job: job.into(), slot: slot as u32, ..Welcome::default() };
        link.send(&welcome, &[self.file.as_raw_fd()])?;
        self.clients.insert(slot, Client { pid, link });
        Ok(slot)
    }

    /// Says whether the connection is still open.
    pub fn hear(&mut self, slot: usize) -> bool {
        self.clients.get_mut(&slot).is_some_and(|client| client.link.hear())
    }

    pub fn detach(&mut self, slot: usize) {
        self.clients.remove(&slot);
        self.page.slots[slot].clear();
        self.page.memory.holdings[slot].clear();
    }

    pub fn report(&mut self, job: JobId, scheduler: &mut Scheduler) {
        self.spent = self.page.gate.spent();
        let now = sys::now();
        for &slot in self.clients.keys() {
            scheduler.read(now, ClientId { job, slot }, &self.page.slots[slot]);
        }
    }

    pub fn grant(&self, grant: &Grant<'_>, now: Nanos) {
        grant.write(&self.page, self.spent, now);
        if grant.wakes {
            self.page.gate.wake();
        }
    }

    pub fn question(&self) -> u32 {
        self.page.memory.asked.load(SeqCst)
    }

    pub fn answer(
        &self,
        question: u32,
        terms: &SeatTerms,
        (room, fence): (u64, Fence),
        context: u64,
    ) {
        let memory = &self.page.memory;
        memory.limit.store(terms.memory_limit.unwrap_or(UNBOUNDED), SeqCst);
        memory.room_fence.store(fence as u32, SeqCst);
        memory.room.store(room, SeqCst);
        memory.absent.store(terms.absent, SeqCst);
        memory.context.store(context, SeqCst);
        if memory.answered.swap(question, SeqCst) != question {
            sys::wake(&memory.answered);
        }
    }

    /// What its page says that it holds, or what NVML does if that is more than the card has.
    pub fn held(&self, card: u64) -> u64 {
        let stated = self.holdings().fold(0, |sum: u64, (_, it)| sum.saturating_add(it.total()));
        if stated <= card { stated } else { self.listed }
    }

    pub fn listed(&self) -> u64 {
        self.listed
    }

    /// The most that it has held.
    pub fn peak(&self, card: u64) -> u64 {
        self.sampled_peak.max(u64::from(self.page.memory.peak.load(Relaxed)) << 20).min(card)
    }

    /// The most that it has asked to hold and been refused.
    pub fn refused(&self) -> u64 {
        u64::from(self.page.memory.refused.load(Relaxed)) << 20
    }

    /// How many allocations it has been refused since this was last asked, and what refused the last.
    pub fn take_refusals(&mut self) -> (u64, Fence) {
        let count = self.page.memory.refusals.load(SeqCst);
        let new = count.wrapping_sub(std::mem::replace(&mut self.refusals, count));
        (new.into(), self.page.memory.refused_by.load(SeqCst).into())
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.clients.values().map(|client| client.pid)
    }

    pub fn awaits_sample(&self) -> bool {
        self.holdings().any(|(_, holding)| holding.unmeasured.load(Relaxed) != 0)
    }

    /// Charges each process for what NVML says that it holds beyond its own allocations.
    pub fn measure(&mut self, sample: &Sample) {
        self.listed = self.holdings().filter_map(|(pid, _)| *sample.processes.get(&pid)?).sum();
        self.sampled_peak = self.sampled_peak.max(self.listed);
        for (pid, holding) in self.holdings() {
            let overhead = holding.overhead.load(SeqCst);
            let counted =
                holding.allocated.load(SeqCst).saturating_sub(holding.unlisted.load(SeqCst));
            // Read last: the two figures are comparable only if nothing has changed since NVML's.
            let changed_at = holding.changed_at.load(SeqCst);
            if changed_at >= sample.taken_at && changed_at != CHANGING {
                continue;
            }
            if let Some(Some(listed)) =
                sample.processes.get(&pid).filter(|_| changed_at != CHANGING)
            {
                let measured = listed.saturating_sub(counted);
                let _ = holding.overhead.compare_exchange(overhead, measured, SeqCst, SeqCst);
            }
            if holding.unmeasured.swap(0, SeqCst) != 0 {
                sys::wake(&holding.unmeasured);
            }
        }
    }

    fn holdings(&self) -> impl Iterator<Item = (u32, &Holding)> {
        self.clients.iter().map(|(slot, client)| (client.pid, &self.page.memory.holdings[*slot]))
    }
}

#[cfg(test)]
mod tests;
