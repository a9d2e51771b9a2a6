//! When each process may launch beyond its job's token, and what it must tell the daemon meanwhile.
//!
//! Beyond its token a job *yields*: it launches only when all the work that is queued on the GPU, its own
//! and the others', is about to run out. So the GPU stays busy, and others' work finds little in its way.

use std::cmp::Reverse;

use gpool_wire::page::UNBOUNDED;
use gpool_wire::time::{Order, TICK, TURN};

use crate::client::Client;
use crate::job::Job;
use crate::window::NARROWEST;
use crate::{Nanos, Priority};

/// The window beside a job of higher priority, and beside one that has been idle for a while.
const PRIORITY_WINDOW: Nanos = 2 * NARROWEST;
const STANDBY_WINDOW: Nanos = 2 * TURN;

/// What one measurement spans on a GPU that is shared.
const SHARED_BATCH: Nanos = TURN / 2;

/// Processes that want this much of the GPU between them keep it busy.
const ENOUGH_DEMAND: f64 = 0.8;

impl Job {
    /// Its priority, which an interactive job has only within its due.
    fn rank(&self) -> Priority {
        match self.terms.priority {
            Priority::Interactive if self.is_rationed() => Priority::Normal,
            priority => priority,
        }
    }
}

/// Finds the jobs that have a job of higher priority beside them.
pub fn rank(now: Nanos, jobs: &mut [&mut Job]) {
    let present = jobs.iter().filter(|job| !job.clients.is_empty() && !job.terms.paused);
    let highest_active =
        present.clone().filter(|job| !job.is_idle(now)).map(|job| job.rank()).max();
    let highest = present.map(|job| job.rank()).max();
    for job in jobs {
        job.outranked = match Some(job.rank()) {
            _ if job.terms.is_exempt => None,
            rank if rank < highest_active => Some(PRIORITY_WINDOW),
            rank if rank < highest => Some(STANDBY_WINDOW),
            _ => None,
        };
    }
}

#[derive(Debug, Default)]
pub struct Orders {
    /// When the GPU was last expected to run out of work.
    busy_until: Nanos,
}

impl Orders {
    /// `window` is that of the jobs that are over their dues.
    pub fn write(&mut self, now: Nanos, jobs: &mut [&mut Job], window: Nanos) {
        let active = jobs.iter().filter(|job| !job.is_idle(now));
        // A process that has only just joined may be about to launch.
        let may_launch = |job: &Job| !job.is_idle(now) || job.active_at.is_none();
        let processes: usize =
            jobs.iter().filter(|job| may_launch(job)).map(|job| job.clients.len()).sum();
        let lowest = active.filter(|job| job.outranked.is_some()).map(|job| job.rank()).min();
        let has_priority = |job: &Job| lowest.is_some_and(|lowest| job.rank() > lowest);
        let goes_first = |job: &Job| has_priority(job) || job.owed.is_some();

        let clients = |is: &dyn Fn(&Job) -> bool| -> Vec<&Client> {
            jobs.iter().filter(|job| is(job)).flat_map(|job| job.clients.values()).collect()
        };
        let backlog = |clients: &[&Client]| clients.iter().map(|it| it.backlog(now)).sum::<Nanos>();
        let (all, first) = (backlog(&clients(&|_| true)), clients(&goes_first));
        // A backlog is counted down by the clock, so it is understated while its process waits for a turn.
        // The earlier figure therefore stands for as long as a process that goes first has work.
        let first_has_work = first.iter().any(|it| it.heard(now).in_flight > 0);
        self.busy_until = (now + all).max(if first_has_work { self.busy_until } else { 0 });
        // However little a job with priority is waiting for, the others make way for it.
        let is_requested = clients(&has_priority).iter().any(|it| it.heard(now).is_waiting);
        let longest_lead = if is_requested { backlog(&first) / 2 } else { Nanos::MAX };

        let in_line = in_line(now, jobs);
        for (index, job) in jobs.iter_mut().enumerate() {
            let (is_alone, own_window) =
                (processes <= usize::from(may_launch(job)), job.outranked.unwrap_or(window));
            let order = Order {
                batch: match job.is_bounded() {
                    true => SHARED_BATCH.min(own_window),
                    false if is_alone => Order::default().batch,
                    false => SHARED_BATCH,
                },
                is_alone,
                window: own_window,
                tell_above: match () {
                    () if has_priority(job) => PRIORITY_WINDOW / 2,
                    () if goes_first(job) => window / 2,
                    () => UNBOUNDED,
                },
                has_priority: has_priority(job),
                ..Order::default()
            };
            let resumes_at = self.busy_until.saturating_sub((own_window / 2).min(longest_lead));
            job.is_released = false;
            for (slot, client) in &mut job.clients {
                let yield_until = match () {
                    () if in_line.contains(&(index, *slot)) => resumes_at.max(now + 2 * TICK),
                    // Its window takes care of its own work.
                    () if all > client.backlog(now) || first_has_work => resumes_at,
                    () => 0,
                };
                job.is_released |= yield_until.max(now) < client.order.yield_until;
                let (scale, heard_until) = (client.recent.scale(), client.heard(now).busy_until);
                client.order = Order { yield_until, scale, heard_until, ..order };
            }
        }
    }
}

/// Each yielding process has a kernel or two in flight, however narrow its window, and together they would
/// fill a wide one. So only enough of them to keep the GPU busy may launch, the furthest behind first.
/// These are the rest, by job and slot.
fn in_line(now: Nanos, jobs: &[&mut Job]) -> Vec<(usize, usize)> {
    let mut yielding = Vec::new();
    for (index, job) in jobs.iter().enumerate().filter(|(_, job)| job.is_yielding()) {
        let balance = job.bound.as_ref().map_or(0.0, |bound| bound.bucket.balance());
        for (slot, client) in job.clients.iter().filter(|(_, client)| client.is_active(now)) {
            let place = (Reverse(job.rank()), -balance as i64, client.recent.used().to_bits());
            yielding.push((place, client.recent.demand(), (index, *slot)));
        }
    }
    yielding.sort_by_key(|(place, ..)| *place);
    let mut ahead = 0.0;
    yielding.retain(|(_, demand, _)| {
        let is_enough = ahead > ENOUGH_DEMAND;
        ahead += demand;
        is_enough
    });
    yielding.into_iter().map(|(.., process)| process).collect()
}
