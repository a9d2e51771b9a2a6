//! The clock, the daemon, and the order in which things happen.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use gpool_scheduler::{ClientId, JobId, Scheduler, Stall, Terms};
use gpool_wire::page::Page;
use gpool_wire::sys::{Nanos, SECOND};

use crate::gpu::{Context, Gpu};
use crate::process::{Process, Sleep, World};
use crate::{Hardware, Load};

/// Jobs are numbered in the order in which they start, and so are processes.
pub struct Node {
    pub scheduler: Scheduler,
    pub now: Nanos,
    /// Each job's stall on other GPUs.
    pub stalls_elsewhere: Vec<Stall>,
    /// How often the daemon has looked.
    pub polls: u64,
    hardware: Hardware,
    is_managed: bool,
    gpu: Gpu,
    processes: Vec<Process>,
    pages: Vec<Box<Page>>,
    terms: BTreeMap<usize, Terms>,
    poll_at: Nanos,
    random: fastrand::Rng,
}

impl Node {
    pub fn new(hardware: Hardware, loads: &[Load]) -> Self {
        Self::with(hardware, loads, true)
    }

    /// The same jobs under the driver alone.
    pub fn unmanaged(hardware: Hardware, loads: &[Load]) -> Self {
        Self::with(hardware, loads, false)
    }

    fn with(hardware: Hardware, loads: &[Load], is_managed: bool) -> Self {
        let mut node = Self {
            scheduler: Scheduler::default(),
            now: SECOND,
            stalls_elsewhere: Vec::new(),
            polls: 0,
            hardware,
            is_managed,
            gpu: Gpu::default(),
            processes: Vec::new(),
            pages: Vec::new(),
            terms: BTreeMap::new(),
            poll_at: Nanos::MAX,
            random: fastrand::Rng::with_seed(1),
        };
        loads.iter().for_each(|load| node.start(load));
        node
    }

    pub fn start(&mut self, load: &Load) {
        let job = self.pages.len();
        self.pages.push(Page::private());
        for slot in 0..load.processes {
            let (id, starts_at) =
                (ClientId { job: JobId(job as u64), slot }, self.now + self.wake_up());
            self.processes.push(Process::new(id, load.clone(), starts_at, self.is_managed));
            self.gpu.contexts.push(Context::default());
        }
        self.set_terms(job, load.terms);
        if self.is_managed {
            self.poll();
        }
    }

    /// As the daemon does, it tells the scheduler only of changes.
    pub fn set_terms(&mut self, job: usize, terms: Terms) {
        if self.is_managed && self.terms.insert(job, terms) != Some(terms) {
            self.scheduler.handle_terms(self.now, JobId(job as u64), terms);
            self.poll_at = self.now;
        }
    }

    /// Stops a job's threads for good. What it has queued still runs.
    pub fn freeze(&mut self, job: usize) {
        for process in self.processes.iter_mut().filter(|it| it.id.job == JobId(job as u64)) {
            (process.sleep, process.looks_at) = (Sleep::Until(Nanos::MAX), Nanos::MAX);
        }
    }

    pub fn kill(&mut self, job: usize) {
        self.freeze(job);
        let contexts = self.processes.iter().zip(&mut self.gpu.contexts);
        contexts
            .filter(|(it, _)| it.id.job == JobId(job as u64))
            .for_each(|(_, it)| it.queue.clear());
        self.scheduler.handle_job_end(JobId(job as u64));
        self.poll_at = self.now;
    }

    pub fn page(&self, job: usize) -> &Page {
        &self.pages[job]
    }

    /// Whether a job's launches need no token.
    pub fn is_open(&self, job: usize) -> bool {
        self.pages[job].gate.is_open()
    }

    /// How many of a process's spinning kernels have started.
    pub fn arrivals(&self, process: usize) -> u64 {
        self.gpu.contexts[process].arrivals
    }

    /// Ends that many of a process's spinning kernels, from its first.
    pub fn release(&mut self, process: usize, count: u64) {
        self.gpu.contexts[process].releases = count;
    }

    /// How long each of a process's passes took in the last run, shortest first.
    pub fn passes(&self, process: usize) -> Vec<Nanos> {
        let mut passes = self.processes[process].passes.clone();
        passes.sort_unstable();
        passes
    }

    /// Lets time pass, and gives the percentage of it for which the GPU ran each job.
    pub fn run(&mut self, time: Nanos) -> Vec<f64> {
        let end = self.now + time;
        self.gpu.contexts.iter_mut().for_each(|context| context.ran = 0);
        self.processes.iter_mut().for_each(|process| process.passes.clear());
        while self.now < end {
            let mut next = end;
            for index in 0..self.processes.len() {
                next = next.min(self.serve(index));
            }
            if self.now >= self.poll_at {
                self.poll();
                continue;
            }
            self.now = self.gpu.step(self.now, next.min(self.poll_at), &self.hardware);
        }
        let mut got = vec![0.0; self.pages.len()];
        for (process, context) in self.processes.iter().zip(&self.gpu.contexts) {
            got[process.id.job.0 as usize] += 100.0 * context.ran as f64 / time as f64;
        }
        got
    }

    fn wake_up(&mut self) -> Nanos {
        self.hardware.wake_up / 2 + self.random.u64(..=self.hardware.wake_up)
    }

    /// Runs whichever of a process's threads are due, and says when one next will be.
    fn serve(&mut self, index: usize) -> Nanos {
        loop {
            let (context, process) = (&self.gpu.contexts[index], &self.processes[index]);
            let (is_awake, due) = match process.sleep {
                Sleep::Until(time) => (true, time),
                Sleep::OnGate(time) => (false, time),
                Sleep::UntilIdle if context.queue.is_empty() => (false, self.now),
                Sleep::UntilRoom if !context.is_full() => (false, self.now),
                Sleep::UntilIdle | Sleep::UntilRoom => (false, Nanos::MAX),
            };
            let looks_at = process.looks_at;
            if self.now < due.min(looks_at) {
                return due.min(looks_at);
            } else if self.now >= looks_at {
                self.in_world(index, |process, world, _| process.look(world));
                self.processes[index].looks_at += self.wake_up();
            } else if is_awake {
                self.in_world(index, Process::step);
            } else {
                self.processes[index].sleep = Sleep::Until(self.now + self.wake_up());
            }
        }
    }

    fn in_world(
        &mut self,
        index: usize,
        act: impl FnOnce(&mut Process, &World<'_>, &mut fastrand::Rng),
    ) {
        let process = &mut self.processes[index];
        let world = World {
            now: self.now,
            page: &self.pages[process.id.job.0 as usize],
            slot: process.id.slot,
            context: RefCell::new(&mut self.gpu.contexts[index]),
            cost: Cell::new(0),
            rang: Cell::new(false),
        };
        act(process, &world, &mut self.random);
        if world.rang.get() {
            self.poll_at = self.poll_at.min(self.now + self.wake_up());
        }
    }

    fn poll(&mut self) {
        self.polls += 1;
        for Process { id, .. } in &self.processes {
            self.scheduler.read(self.now, *id, &self.pages[id.job.0 as usize].slots[id.slot]);
        }
        self.poll_at = self.scheduler.poll(self.now);
        for (job, page) in self.pages.iter().enumerate() {
            let id = JobId(job as u64);
            let stall = self
                .scheduler
                .stall(id)
                .max(self.stalls_elsewhere.get(job).copied().unwrap_or_default());
            let Some(grant) = self.scheduler.grant(id, stall) else { continue };
            grant.write(page, page.gate.spent(), self.now);
            for process in self.processes.iter_mut().filter(|it| it.id.job == id && grant.wakes) {
                if let Sleep::OnGate(until) = &mut process.sleep {
                    *until = self.now.min(*until);
                }
            }
        }
    }
}
