//! A GPU, its jobs and their shims on virtual time, around the real scheduler.

use std::collections::VecDeque;

use gpool_scheduler::*;

/// How late the scheduler hears that it should look.
const LATENCY: Nanos = 100 * MICROSECOND;

/// A job loops: launch a burst, wait for it, sleep for 0.5 to 1.5 times the gap.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub percent: u32,
    pub cap: Option<u32>,
    pub priority: Priority,
    pub kernel: Nanos,
    pub burst: u64,
    pub gap: Nanos,
    pub processes: usize,
    /// Its batches take this many times as long as it expects.
    pub understates: u64,
    /// Whether each burst ends in a kernel that spins until [`Node::release`].
    pub meets: bool,
}

impl Load {
    pub fn saturating(percent: u32, kernel: Nanos) -> Self {
        Self {
            percent,
            cap: None,
            priority: Priority::Normal,
            kernel,
            burst: u64::MAX,
            gap: 0,
            processes: 1,
            understates: 1,
            meets: false,
        }
    }

    pub fn bursty(percent: u32, kernel: Nanos, burst: u64, gap: Nanos) -> Self {
        Self { burst, gap, ..Self::saturating(percent, kernel) }
    }

    pub fn terms(&self) -> Terms {
        let part = |percent| Part(percent * 10_000);
        Terms {
            weight: part(self.percent),
            cap: self.cap.map(part),
            priority: self.priority,
            paused: false,
            family: Family::default(),
        }
    }
}

struct Queued {
    launched: Nanos,
    length: Nanos,
    left: Nanos,
    expected: Nanos,
    spins: bool,
}

struct Process {
    id: ClientId,
    load: Load,
    queue: VecDeque<Queued>,
    last_end: Nanos,
    /// Its recent kernels' times, others' turns included. Like the shim, it expects the shortest.
    spans: [Nanos; 48],
    to_launch: u64,
    wakes_at: Nanos,
    frozen: bool,
    said_wants: bool,
    /// In the last run.
    slowest_burst: Nanos,
    /// How many of its spinning kernels have started, and how many have been released.
    arrivals: u64,
    releases: u64,
}

impl Process {
    fn in_flight(&self) -> Nanos {
        self.queue.iter().map(|batch| batch.length).sum()
    }

    fn wants(&self, now: Nanos) -> bool {
        !self.queue.is_empty() || now >= self.wakes_at
    }
}

pub struct Node {
    pub scheduler: Scheduler,
    pub now: Nanos,
    pub turn: Nanos,
    pub switch: Nanos,
    /// The percentage of the last run that went on switching.
    pub switching: f64,
    /// Each job's stall on other GPUs.
    pub stalls_elsewhere: Vec<Stall>,
    processes: Vec<Process>,
    grants: Vec<Grant>,
    ran: Vec<Nanos>,
    poll_at: Nanos,
    /// The process that has the GPU, and when its turn begins.
    owner: (usize, Nanos),
    random: fastrand::Rng,
}

impl Node {
    pub fn new(loads: &[Load]) -> Self {
        let mut node = Self {
            scheduler: Scheduler::default(),
            now: SECOND,
            turn: 2 * MILLISECOND,
            switch: 50 * MICROSECOND,
            switching: 0.0,
            stalls_elsewhere: Vec::new(),
            processes: Vec::new(),
            grants: Vec::new(),
            ran: Vec::new(),
            poll_at: 0,
            owner: (0, 0),
            random: fastrand::Rng::with_seed(1),
        };
        loads.iter().for_each(|load| node.start(*load));
        node
    }

    pub fn start(&mut self, load: Load) {
        let job = self.grants.len();
        self.processes.extend((0..load.processes).map(|slot| Process {
            id: ClientId { job: JobId(job as u64), slot },
            load,
            queue: VecDeque::new(),
            last_end: 0,
            spans: [load.kernel; 48],
            to_launch: load.burst,
            wakes_at: 0,
            frozen: false,
            said_wants: false,
            slowest_burst: 0,
            arrivals: 0,
            releases: 0,
        }));
        self.grants.push(Grant::default());
        self.ran.push(0);
        self.set_terms(job, load.terms());
    }

    pub fn set_terms(&mut self, job: usize, terms: Terms) {
        self.scheduler.handle_terms(self.now, JobId(job as u64), terms);
        self.poll_at = self.now;
    }

    /// As `SIGSTOP` does: the job's last words stay on its page.
    pub fn freeze(&mut self, job: usize) {
        let of_job = self.processes.iter_mut().filter(|process| process.id.job.0 == job as u64);
        of_job.for_each(|process| process.frozen = true);
    }

    /// Runs for a while, and gives the percentage of that time for which each job had the GPU.
    pub fn run(&mut self, time: Nanos) -> Vec<f64> {
        let end = self.now + time;
        self.ran.fill(0);
        self.switching = 0.0;
        self.processes.iter_mut().for_each(|process| process.slowest_burst = 0);
        while self.now < end {
            if self.now >= self.poll_at {
                self.poll();
            }
            self.launch();
            let wakings = self.processes.iter().map(|process| process.wakes_at);
            let next = wakings.filter(|at| *at > self.now).fold(self.poll_at.min(end), Nanos::min);
            self.execute(next);
        }
        self.switching *= 100.0 / time as f64;
        self.ran.iter().map(|ran| 100.0 * *ran as f64 / time as f64).collect()
    }

    pub fn slowest_burst(&self, process: usize) -> Nanos {
        self.processes[process].slowest_burst
    }

    pub fn arrivals(&self, process: usize) -> u64 {
        self.processes[process].arrivals
    }

    /// Lets the process's spinning kernel end, if it is one of its first `steps`.
    pub fn release(&mut self, process: usize, steps: u64) {
        let process = &mut self.processes[process];
        if process.releases < process.arrivals.min(steps) {
            process.queue[0].spins = false;
            process.releases += 1;
        }
    }

    fn poll(&mut self) {
        for process in self.processes.iter().filter(|process| !process.frozen) {
            let running = |batch: &Queued| (batch.launched.max(process.last_end), batch.expected);
            let activity = Activity {
                seen_at: self.now,
                running: process.queue.front().map(running),
                in_flight: process.in_flight(),
                wants: process.wants(self.now),
            };
            self.scheduler.handle_activity(process.id, activity);
        }
        self.poll_at = self.scheduler.poll(self.now);
        assert!(self.poll_at > self.now);
        for (job, grant) in self.grants.iter_mut().enumerate() {
            let elsewhere = self.stalls_elsewhere.get(job).copied().unwrap_or_default();
            let stall = self.scheduler.stall(JobId(job as u64)).max(elsewhere);
            *grant = self.scheduler.grant(JobId(job as u64), stall).unwrap();
        }
    }

    fn launch(&mut self) {
        let now = self.now;
        for process in self.processes.iter_mut().filter(|process| !process.frozen) {
            let grant = &mut self.grants[process.id.job.0 as usize];
            let mut ring = false;
            while now >= process.wakes_at && process.to_launch > 0 && grant.token > 0 {
                let backlog: Nanos = process.queue.iter().map(|batch| batch.left).sum();
                if backlog >= grant.window && process.queue.len() >= 2 {
                    break;
                }
                let kernels = grant.batch.min(grant.token).div_ceil(process.load.kernel);
                let kernels = kernels.min(process.to_launch);
                let length = kernels * process.load.kernel;
                process.to_launch -= kernels;
                let spins = process.load.meets && process.to_launch == 0;
                let alone = process.spans.into_iter().min().unwrap();
                let expected = kernels * alone / process.load.understates;
                process.queue.push_back(Queued {
                    launched: now,
                    length,
                    left: length,
                    expected,
                    spins,
                });
                grant.token = grant.token.saturating_sub(length);
                ring |= grant.token == 0;
            }
            let wants = process.wants(now);
            ring |= wants != process.said_wants && (grant.attentive || grant.token == 0);
            process.said_wants = wants;
            if ring {
                self.poll_at = self.poll_at.min(now + LATENCY);
            }
        }
    }

    /// Runs the GPU until `until`, or until something ends.
    fn execute(&mut self, until: Nanos) {
        let (owner, began) = self.owner;
        if self.processes[owner].queue.is_empty() || self.now >= began + self.turn {
            let count = self.processes.len();
            let mut others = (1..=count).map(|step| (owner + step) % count);
            let Some(next) = others.find(|next| !self.processes[*next].queue.is_empty()) else {
                self.now = until;
                return;
            };
            self.owner = (next, self.now + if next == owner { 0 } else { self.switch });
        }
        let (owner, began) = self.owner;
        if self.now < began {
            self.switching += (began.min(until) - self.now) as f64;
            self.now = began.min(until);
            return;
        }
        let process = &mut self.processes[owner];
        let batch = process.queue.front_mut().unwrap();
        let mut step = until.min(began + self.turn) - self.now;
        if batch.spins {
            process.arrivals = process.releases + 1;
        } else {
            step = step.min(batch.left);
            batch.left -= step;
        }
        self.now += step;
        self.ran[process.id.job.0 as usize] += step;
        if batch.left > 0 {
            return;
        }
        let start = batch.launched.max(process.last_end);
        let ended = Batch { start, end: self.now, expected: batch.expected };
        if !process.frozen {
            self.scheduler.handle_batch(self.now, process.id, ended);
        }
        process.spans.rotate_right(1);
        process.spans[0] = (self.now - start) / (batch.length / process.load.kernel);
        process.queue.pop_front();
        process.last_end = self.now;
        if process.queue.is_empty() && process.to_launch == 0 {
            let gap = process.load.gap;
            process.slowest_burst = process.slowest_burst.max(self.now - process.wakes_at);
            process.wakes_at = self.now + self.random.u64(gap / 2..=gap + gap / 2);
            process.to_launch = process.load.burst;
        }
    }
}
