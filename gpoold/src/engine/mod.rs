//! The scheduling thread: it carries reports from the jobs' pages to the scheduler, and grants back.

mod gpu;
mod link;
mod seat;
mod watchdog;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use gpool_scheduler::{ClientId, JobId};
use gpool_wire::sys::{self, MILLISECOND, Nanos};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;

use self::gpu::Gpu;
pub use self::gpu::{Plan, SeatView, Tally};
pub use self::link::Link;
pub use self::seat::{Ceiling, SeatTerms};
use self::watchdog::Watchdog;
use crate::nvml::Sample;

/// The epoll token of [`Engine::nudge`]. Connections count up from the next.
const NUDGE: u64 = 0;

/// Other threads take the lock only to copy a few numbers in or out.
pub struct Engine {
    state: Mutex<State>,
    epoll: Epoll,
    nudge: EventFd,
    /// Asks for an early sample from NVML.
    hurry: SyncSender<()>,
}

struct State {
    gpus: Vec<Gpu>,
    /// By epoll token: the GPU and the slot that a connection is for.
    connections: BTreeMap<u64, (usize, ClientId)>,
    last_token: u64,
}

impl Engine {
    pub fn new(hurry: SyncSender<()>) -> io::Result<Arc<Self>> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let nudge = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        epoll.add(&nudge, EpollEvent::new(EpollFlags::EPOLLIN, NUDGE))?;
        let state = State { gpus: Vec::new(), connections: BTreeMap::new(), last_token: NUDGE };
        Ok(Arc::new(Self { state: Mutex::new(state), epoll, nudge, hurry }))
    }

    /// Gives the new GPU's number.
    pub fn add_gpu(&self) -> usize {
        let gpus = &mut self.state.lock().gpus;
        gpus.push(Gpu::default());
        gpus.len() - 1
    }

    /// Asks for an early reading from NVML.
    pub fn hurry(&self) {
        let _ = self.hurry.try_send(());
    }

    /// Puts a GPU's jobs under these terms, and ends those that the plan leaves out.
    pub fn apply(&self, gpu: usize, plan: Plan) {
        let mut state = self.state.lock();
        state.gpus[gpu].kept_beside = state.kept_by(&plan.siblings);
        if state.gpus[gpu].apply(plan, sys::now()) {
            let State { gpus, connections, .. } = &mut *state;
            connections.retain(|_, (gpu, client)| gpus[*gpu].has(client.job));
            self.nudge();
        }
    }

    /// Gives a process a slot in its job's page, and sends it the page.
    pub fn attach(&self, gpu: usize, job: JobId, name: &str, pid: u32, link: Link) {
        let mut state = self.state.lock();
        state.look_beside(gpu);
        state.last_token += 1;
        let token = state.last_token;
        // The descriptor leaves the epoll set when it is closed.
        let watched = self.epoll.add(&link, EpollEvent::new(EpollFlags::EPOLLIN, token));
        match watched
            .map_err(Into::into)
            .and_then(|()| state.gpus[gpu].attach(job, name, pid, link))
        {
            Ok(slot) => {
                state.connections.insert(token, (gpu, ClientId { job, slot }));
                self.nudge();
            }
            Err(error) => tracing::warn!(job = name, pid, %error, "cannot take a process on"),
        }
    }

    pub fn measure(&self, gpu: usize, sample: &Sample) {
        self.state.lock().gpus[gpu].measure(sample);
    }

    /// The processes that are attached to a GPU.
    pub fn pids(&self, gpu: usize) -> BTreeSet<u32> {
        self.state.lock().gpus[gpu].pids().collect()
    }

    pub fn view(&self, gpu: usize) -> BTreeMap<JobId, SeatView> {
        self.state.lock().gpus[gpu].view()
    }

    /// What each job has used since this was last asked.
    pub fn take_tallies(&self, gpu: usize) -> BTreeMap<JobId, Tally> {
        self.state.lock().gpus[gpu].take_tallies()
    }

    pub fn run(&self) {
        let mut events = [EpollEvent::empty(); 64];
        let (mut deadline, mut watchdog) = (Some(0), Watchdog::new());
        loop {
            let timeout = deadline.map(|deadline: Nanos| {
                let left = deadline.saturating_sub(sys::now()).div_ceil(MILLISECOND);
                u16::try_from(left).unwrap_or(u16::MAX)
            });
            let ready = match self.epoll.wait(&mut events, EpollTimeout::from(timeout)) {
                Ok(ready) => ready,
                Err(Errno::EINTR) => 0,
                Err(error) => return tracing::error!(%error, "cannot wait for jobs"),
            };
            let mut state = self.state.lock();
            for event in &events[..ready] {
                match event.data() {
                    NUDGE => drop(self.nudge.read()),
                    token => state.hear(token),
                }
            }
            let due = state.step(&self.hurry);
            drop(state);
            deadline = due.into_iter().chain(watchdog.feed()).min();
        }
    }

    fn nudge(&self) {
        // It can fail only if the counter is full, and then the thread is about to wake anyway.
        let _ = self.nudge.write(1);
    }
}

impl State {
    fn kept_by(&self, siblings: &[(usize, bool)]) -> u64 {
        siblings.iter().map(|(gpu, _)| self.gpus[*gpu].kept()).sum()
    }

    fn look_beside(&mut self, gpu: usize) {
        self.gpus[gpu].kept_beside = self.kept_by(self.gpus[gpu].siblings());
    }

    fn hear(&mut self, token: u64) {
        if let Some(&(gpu, client)) = self.connections.get(&token)
            && !self.gpus[gpu].hear(client)
        {
            self.connections.remove(&token);
        }
    }

    /// Serves the GPUs that are due, and says when the next one will be.
    fn step(&mut self, hurry: &SyncSender<()>) -> Option<Nanos> {
        let now = sys::now();
        for index in 0..self.gpus.len() {
            if self.gpus[index].due_at.is_none_or(|due| due > now) {
                continue;
            }
            self.gpus[index].poll();
            self.look_beside(index);
            let gpus = &self.gpus;
            gpus[index]
                .publish(|job| gpus.iter().map(|gpu| gpu.stall(job)).max().unwrap_or_default());
            if gpus[index].awaits_sample() {
                let _ = hurry.try_send(());
            }
        }
        self.gpus.iter().filter_map(|gpu| gpu.due_at).min()
    }
}
