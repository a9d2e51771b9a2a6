//! From the jobs' accounts and priorities to their tokens, and to each process's order.
//!
//! Beyond its token a job *yields*: it launches only when all the work that is queued on the GPU, its own
//! and the others', is about to run out. So the GPU stays busy, and others' work finds little in its way.

use gpool_wire::page::{Page, UNBOUNDED};
use gpool_wire::time::{Order, TICK, TURN, Token};

use crate::bucket::Bucket;
use crate::dues::knob;
use crate::job::{Client, Job};
use crate::stall::OVERDRAFT;
use crate::{MICROSECOND, MOST_DEBT, Nanos, Priority, Stall};

/// The window beside a job of higher priority, and beside one that has been idle for a while.
const PRIORITY_WINDOW: Nanos = 400 * MICROSECOND;
const STANDBY_WINDOW: Nanos = 2 * TURN;

/// What one measurement spans on a GPU that is shared.
const SHARED_BATCH: Nanos = TURN / 2;

/// What a job may do until the next poll.
pub struct Grant<'a> {
    pub token: Token,
    /// Whether a launch that is waiting may now be able to go.
    pub wakes: bool,
    job: &'a Job,
}

impl Grant<'_> {
    /// `spent` is what the gate said before the job's slots were last read. Then wake the gate, if it `wakes`.
    pub fn write(&self, page: &Page, spent: u64, now: Nanos) {
        for (slot, client) in &self.job.clients {
            page.slots[*slot].set_order(client.order);
        }
        page.gate.grant(spent, self.token, now);
    }
}

impl Job {
    /// Whose way it must keep out of, and who must keep out of its way.
    pub fn rank(&self) -> Priority {
        match self.terms.priority {
            Priority::Interactive if self.is_rationed() => Priority::Normal,
            priority => priority,
        }
    }

    fn token(&self) -> Token {
        let limit =
            if self.terms.paused { 0 } else { self.cap.as_ref().map_or(UNBOUNDED, Bucket::token) };
        let share = self.bound.as_ref().map_or(UNBOUNDED, |bound| bound.bucket.token());
        Token { share: if self.outranked.is_some() { 0 } else { share }, limit }
    }

    /// `stall` is the worst of its stalls on all GPUs.
    pub fn grant(&self, now: Nanos, stall: Stall) -> Grant<'_> {
        let is_starved = |it: &Client| it.is_active(now) && it.activity.in_flight == 0;
        let buckets = self.cap.iter().chain(self.bound.iter().map(|bound| &bound.bucket));
        let least = match stall {
            _ if self.terms.paused => 0,
            Stall::Late
                if knob("LATE", 1.0) > 0.0
                    && buckets.map(Bucket::debt).all(|debt| debt < OVERDRAFT)
                    && self.clients.values().any(is_starved) =>
            {
                TICK
            }
            Stall::None | Stall::Late => 0,
            Stall::Stuck => MOST_DEBT,
        };
        let Token { share, limit } = self.token();
        let token = Token { share: share.max(least), limit: limit.max(least) };
        Grant { token, wakes: token.limit > 0 && (token.share > 0 || self.is_released), job: self }
    }

    /// Whether the next tick may change what it may do.
    pub fn is_bounded(&self) -> bool {
        self.token() != Token::OPEN
    }
}

/// Finds the jobs that have a job of higher priority beside them, and their windows.
pub fn rank(now: Nanos, jobs: &mut [&mut Job]) {
    let highest = |is: &dyn Fn(&Job) -> bool| {
        let present = jobs.iter().filter(|job| !job.clients.is_empty() && !job.terms.paused);
        present.filter(|job| is(job)).map(|job| job.rank()).max()
    };
    let (active, present) = (highest(&|job| !job.is_idle(now)), highest(&|_| true));
    for job in jobs {
        job.outranked = match Some(job.rank()) {
            _ if job.terms.is_exempt => None,
            rank if rank < active => Some(PRIORITY_WINDOW),
            rank if rank < present => Some(STANDBY_WINDOW),
            _ => None,
        };
    }
}

/// Writes each process's order. `busy_until` is when the GPU was last expected to run out of work.
pub fn order(now: Nanos, jobs: &mut [&mut Job], window: Nanos, busy_until: &mut Nanos) {
    let backlog = |client: &Client| client.backlog(now);
    let lowest = jobs
        .iter()
        .filter(|job| job.outranked.is_some() && !job.is_idle(now))
        .map(|job| job.rank())
        .min();
    let has_priority = |job: &Job| lowest.is_some_and(|lowest| job.rank() > lowest);
    let goes_first = |job: &Job| has_priority(job) || job.owed.is_some();

    // A backlog is counted down by the clock, so it is understated while its process waits for a turn.
    // The earlier figure therefore stands for as long as a process that goes first has work.
    let first = jobs.iter().filter(|job| goes_first(job)).flat_map(|job| job.clients.values());
    let (is_awaited, first_backlog) =
        (first.clone().any(|it| it.heard(now).in_flight > 0), first.map(backlog).sum::<Nanos>());
    let all: Nanos = jobs.iter().flat_map(|job| job.clients.values()).map(backlog).sum();
    *busy_until = (now + all).max(if is_awaited { *busy_until } else { 0 });
    let is_requested = jobs
        .iter()
        .filter(|job| has_priority(job))
        .flat_map(|job| job.clients.values())
        .any(|it| it.heard(now).is_waiting);

    let present =
        jobs.iter().filter(|job| !job.is_idle(now)).map(|job| job.clients.len()).sum::<usize>();
    let waiting_turn = behind_the_first(now, jobs);
    for (index, job) in jobs.iter_mut().enumerate() {
        let (is_alone, is_bounded) = (present <= usize::from(!job.is_idle(now)), job.is_bounded());
        let (has_priority, goes_first) = (has_priority(job), goes_first(job));
        let window = if has_priority { PRIORITY_WINDOW } else { window };
        let own_window = job.outranked.unwrap_or(window);
        let lead = if is_requested {
            (own_window / 2).min(first_backlog / 2)
        } else {
            (own_window as f64 * knob("LEAD", 0.5)) as Nanos
        };
        let yields = job.outranked.is_some() || job.bound.is_some();
        job.is_released = false;
        for (slot, client) in &mut job.clients {
            // Its window takes care of its own work.
            let others_are_busy = all > backlog(client) || is_awaited;
            let mut yield_until =
                if yields && others_are_busy { busy_until.saturating_sub(lead) } else { 0 };
            if waiting_turn.contains(&(index, *slot)) {
                yield_until = yield_until.max(now + 2 * TICK);
            }
            job.is_released |=
                yield_until < client.order.yield_until && client.order.yield_until > now;
            let shared = (SHARED_BATCH as f64 * knob("BATCH", 1.0)) as Nanos;
            client.order = Order {
                batch: match () {
                    () if yields => {
                        shared.min((own_window as f64 * knob("WB", 1.0)) as Nanos).max(200_000)
                    }
                    () if is_alone && !is_bounded => Order::default().batch,
                    () => shared,
                },
                scale: client.recent.scale(),
                is_alone,
                yield_until,
                window: own_window.max(200_000),
                tell_above: if goes_first {
                    (window as f64 * knob("LEAD", 0.5)) as Nanos
                } else {
                    UNBOUNDED
                },
                heard_until: client.activity.busy_until,
                has_priority,
            };
        }
    }
}

/// Each yielding process has a kernel or two in flight, however narrow its window, and together they would
/// fill a wide one. So only enough of them to keep the GPU busy may launch, the furthest behind first.
/// These are the rest, by job and slot.
fn behind_the_first(now: Nanos, jobs: &[&mut Job]) -> Vec<(usize, usize)> {
    let mut yielding = Vec::new();
    for (index, job) in
        jobs.iter().enumerate().filter(|(_, job)| job.token().share == 0 && job.token().limit > 0)
    {
        let balance = job.bound.as_ref().map_or(0.0, |bound| bound.bucket.balance());
        for (slot, client) in job.clients.iter().filter(|(_, client)| client.is_active(now)) {
            let place = (
                std::cmp::Reverse(job.rank()),
                -balance as i64,
                (client.recent.used() * 1e6) as i64,
            );
            yielding.push((place, client.recent.demand(), (index, *slot)));
        }
    }
    yielding.sort_by_key(|(place, ..)| *place);
    let mut taken = 0.0;
    yielding.retain(|(_, demand, _)| {
        let is_full = taken > 0.8;
        taken += demand;
        is_full
    });
    yielding.into_iter().map(|(.., process)| process).collect()
}
