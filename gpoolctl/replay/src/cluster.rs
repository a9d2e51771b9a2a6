//! A queue in front of a pool of GPUs, on virtual time. Times are in seconds.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use gpool_scheduler::shares::{self, Want};

use crate::outcome::Moment;

/// A whole GPU, in millionths.
pub const ALL: u32 = gpool_scheduler::Part::ALL.0;

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub arrives: f64,
    /// How long it runs with nothing in its way.
    pub length: f64,
    pub gpus: u32,
    /// Its share of one GPU, if it does not have whole ones.
    pub part: Option<u32>,
    /// The part of each GPU's time that it wants.
    pub busy: f64,
}

pub struct History {
    /// When each job started and ended.
    pub spans: Vec<(f64, f64)>,
    /// How things stood after each change.
    pub moments: Vec<Moment>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    WholeJobEnds(usize),
    /// It is void if the GPU's jobs have changed since.
    TenantEnds {
        gpu: usize,
        version: u64,
    },
}

#[derive(Default)]
struct SharedGpu {
    tenants: Vec<Tenant>,
    room: u32,
    version: u64,
}

struct Tenant {
    job: usize,
    /// Against its speed alone.
    speed: f64,
    /// When it would end at that speed.
    ends: f64,
}

struct Cluster<'a> {
    jobs: &'a [Job],
    spans: Vec<(f64, f64)>,
    now: f64,
    /// By the bits of the time, which sort as the time does since it is not negative.
    events: BinaryHeap<Reverse<(u64, Event)>>,
    empty: u32,
    shared: Vec<SharedGpu>,
    /// The places in `shared` that have tenants, by their room, and those that have none.
    by_room: BTreeSet<(u32, usize)>,
    vacant: Vec<usize>,
}

/// The jobs are in order of arrival, and none wants more GPUs than there are.
pub fn run(jobs: &[Job], gpus: u32) -> History {
    let mut cluster = Cluster {
        jobs,
        spans: Vec::with_capacity(jobs.len()),
        now: 0.0,
        events: BinaryHeap::new(),
        empty: gpus,
        shared: Vec::new(),
        by_room: BTreeSet::new(),
        vacant: Vec::new(),
    };
    let (mut arrived, mut moments) = (0, Vec::new());
    loop {
        let arrival = jobs.get(arrived).map(|job| job.arrives);
        let event = cluster.events.peek().map(|Reverse((at, event))| (f64::from_bits(*at), *event));
        match (event.filter(|(at, _)| arrival.is_none_or(|arrival| *at <= arrival)), arrival) {
            (Some((at, event)), _) => {
                cluster.events.pop();
                if !cluster.handle(at, event) {
                    continue;
                }
            }
            (None, Some(at)) => (cluster.now, arrived) = (at, arrived + 1),
            (None, None) => return History { spans: cluster.spans, moments },
        }
        while cluster.spans.len() < arrived && cluster.start_next() {}
        moments.push(Moment {
            seconds: cluster.now,
            jobs_waiting: (arrived - cluster.spans.len()) as f64,
            gpus_held: f64::from(gpus - cluster.empty),
        });
    }
}

impl Cluster<'_> {
    /// Says whether there was room for the job at the head of the queue.
    fn start_next(&mut self) -> bool {
        let number = self.spans.len();
        let job = self.jobs[number];
        let ends = self.now + job.length;
        match job.part {
            Some(part) => {
                let fullest = self.by_room.range((part, 0)..).next().map(|(_, gpu)| *gpu);
                let Some(gpu) = fullest.or_else(|| self.share_another()) else { return false };
                self.shared[gpu].tenants.push(Tenant { job: number, speed: 1.0, ends });
                self.replan(gpu);
            }
            None if job.gpus > self.empty => return false,
            None => {
                self.empty -= job.gpus;
                self.events.push(Reverse((ends.to_bits(), Event::WholeJobEnds(number))));
            }
        }
        self.spans.push((self.now, ends));
        true
    }

    fn share_another(&mut self) -> Option<usize> {
        self.empty = self.empty.checked_sub(1)?;
        self.vacant.pop().or_else(|| {
            self.shared.push(SharedGpu::default());
            Some(self.shared.len() - 1)
        })
    }

    /// Says whether the event still stood.
    fn handle(&mut self, at: f64, event: Event) -> bool {
        match event {
            Event::TenantEnds { gpu, version } if self.shared[gpu].version != version => {
                return false;
            }
            Event::TenantEnds { gpu, .. } => {
                self.now = at;
                for tenant in self.shared[gpu].tenants.extract_if(.., |tenant| tenant.ends <= at) {
                    self.spans[tenant.job].1 = at;
                }
                self.replan(gpu);
            }
            Event::WholeJobEnds(job) => {
                (self.now, self.empty) = (at, self.empty + self.jobs[job].gpus)
            }
        }
        true
    }

    /// Divides a GPU's time anew, after its tenants have changed.
    fn replan(&mut self, number: usize) {
        let (gpu, jobs, now) = (&mut self.shared[number], self.jobs, self.now);
        let part = |tenant: &Tenant| jobs[tenant.job].part.unwrap_or(ALL);
        let want = |tenant: &Tenant| {
            let demand = jobs[tenant.job].busy;
            Want { weight: f64::from(part(tenant)), demand, background: false, gets: demand }
        };
        let mut wants: Vec<_> = gpu.tenants.iter().map(want).collect();
        if wants.iter().map(|want| want.demand).sum::<f64>() > 1.0 {
            shares::fill(&mut wants);
        }
        for (tenant, Want { demand, gets, .. }) in gpu.tenants.iter_mut().zip(wants) {
            let speed = if gets < demand { gets / demand } else { 1.0 };
            if speed != tenant.speed {
                (tenant.ends, tenant.speed) =
                    (now + (tenant.ends - now) * tenant.speed / speed, speed);
            }
        }

        self.by_room.remove(&(gpu.room, number));
        (gpu.room, gpu.version) =
            (ALL - gpu.tenants.iter().map(part).sum::<u32>(), gpu.version + 1);
        match gpu.tenants.iter().map(|tenant| tenant.ends.to_bits()).min() {
            Some(at) => {
                self.by_room.insert((gpu.room, number));
                self.events
                    .push(Reverse((at, Event::TenantEnds { gpu: number, version: gpu.version })));
            }
            None => {
                self.vacant.push(number);
                self.empty += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(arrives: f64, length: f64, percent: u32, busy: f64) -> Job {
        let part = (percent < 100).then_some(percent * 10_000);
        Job { arrives, length, gpus: percent.div_ceil(100), part, busy }
    }

    #[test]
    fn time_goes_by_share_and_what_one_job_leaves_goes_to_the_others() {
        let jobs = [job(0.0, 30.0, 25, 1.0), job(0.0, 30.0, 75, 1.0)];
        assert_eq!(run(&jobs, 1).spans, [(0.0, 60.0), (0.0, 40.0)]);
        let jobs = [job(0.0, 30.0, 25, 1.0), job(0.0, 100.0, 75, 0.25)];
        assert_eq!(run(&jobs, 1).spans, [(0.0, 40.0), (0.0, 100.0)]);
    }

    #[test]
    fn a_job_with_whole_gpus_waits_until_they_are_empty_and_is_not_overtaken() {
        let jobs = [job(0.0, 10.0, 25, 0.1), job(1.0, 5.0, 200, 1.0), job(2.0, 0.0, 25, 0.0)];
        assert_eq!(run(&jobs, 2).spans, [(0.0, 10.0), (10.0, 15.0), (15.0, 15.0)]);
    }

    #[test]
    fn every_job_gets_its_share_and_no_gpu_gives_more_than_it_has() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let one =
                |at| job(f64::from(at), 20.0 * random.f64(), random.u32(1..130), random.f64());
            let jobs: Vec<_> = (0..40).map(one).collect();
            let History { spans, moments } = run(&jobs, 2);
            for (job, (start, end)) in jobs.iter().zip(&spans) {
                let slowest =
                    (job.busy * f64::from(ALL) / f64::from(job.part.unwrap_or(ALL))).max(1.0);
                assert!(*start >= job.arrives);
                assert!((job.length - 1e-6..job.length * slowest + 1e-6).contains(&(end - start)));
            }
            let held: f64 = moments
                .windows(2)
                .map(|it| it[0].gpus_held * (it[1].seconds - it[0].seconds))
                .sum();
            let work: f64 =
                jobs.iter().map(|job| job.length * job.busy * f64::from(job.gpus)).sum();
            assert!(work <= held + 1e-6 && moments.last().unwrap().gpus_held == 0.0);
        }
    }
}
