//! The timing model: a pure function of its state, the queued operations and the time.

mod gpu;
#[cfg(test)]
mod tests;
mod work;

use gpu::Gpu;
use work::Lane;
pub(crate) use work::{Finished, Op};
pub use work::{Link, Queue, Work};

use crate::Config;
use crate::ids::{GpuId, SeatId, Seq, SlotId, StreamId};
use crate::words::words;

// These keep the engine within a shared buffer.
const MAX_LANES: usize = 1536;
const MAX_TALLIES: usize = 1536;
const MAX_FINISHED: usize = 256;
/// How far a prediction may reach past the start of another process's spinning kernel.
const PAST_A_SPIN_NS: u64 = 200_000;

/// What is kept outside the engine, so that the engine stays small enough to copy at each launch.
pub(crate) trait Ops {
    /// The operation that its stream queued after the one in `slot`.
    fn behind(&self, seat: SeatId, slot: SlotId) -> Op;
    /// The totals of a tally that was dropped.
    fn saved_totals(&self, seat: SeatId, gpu: GpuId) -> Totals;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    pub run_ns: u64,
    pub kernels: u64,
}
words!(Totals { run_ns, kernels });

/// What a seat has run on a GPU. It is kept while the seat has work there or shows in a sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub seat: SeatId,
    pub gpu: GpuId,
    pub totals: Totals,
    /// Run time in the sample that is being taken, and in the last complete one.
    sampling_ns: u64,
    pub sampled_ns: u64,
}
words!(Tally { seat, gpu, totals, sampling_ns, sampled_ns });

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Engine {
    /// Nothing finishes before this time. It is the first word, so that it can be read alone.
    pub quiet_until_ns: u64,
    pub now_ns: u64,
    pub gpus: Vec<Gpu>,
    lanes: Vec<Lane>,
    tallies: Vec<Tally>,
    pub finished: Vec<Finished>,
}
words!(Engine { quiet_until_ns, now_ns, gpus, lanes, tallies, finished });

impl Engine {
    pub fn new(config: &Config, now_ns: u64) -> Engine {
        let gpus = config.all().map(Gpu::new).collect();
        Engine { now_ns, gpus, ..Engine::default() }
    }

    /// Runs until `to_ns`. Returns false if it stopped early because `finished` must be emptied first.
    pub fn advance(&mut self, to_ns: u64, config: &Config, ops: &impl Ops) -> bool {
        self.run_until(to_ns, config, ops, |_| false)
    }

    /// When the first of a seat's operations will finish if nothing more is queued, or else `limit_ns`.
    /// It is cut short where a neighbour spins, since that can end at any moment and free the GPU.
    pub fn predict(
        mut self,
        seat: SeatId,
        any_of: &[(StreamId, Seq)],
        limit_ns: u64,
        config: &Config,
        ops: &impl Ops,
    ) -> u64 {
        self.lanes.iter_mut().filter(|lane| lane.seat != seat).for_each(Lane::fuse);
        let done =
            |engine: &Engine| any_of.iter().any(|&(stream, seq)| engine.is_past(seat, stream, seq));
        let own = self.tallies.iter().filter(|tally| tally.seat == seat);
        let gpus: Vec<_> = own.map(|tally| tally.gpu).collect();
        let spins = |lane: &Lane| {
            lane.head.work == Work::Spin && lane.seat != seat && gpus.contains(&lane.queue.gpu)
        };
        let unsure = |engine: &Engine| done(engine) || engine.lanes.iter().any(spins);
        while !self.run_until(limit_ns, config, ops, unsure) {
            self.finished.clear();
        }
        let limit_ns = limit_ns.min(self.now_ns + PAST_A_SPIN_NS);
        while !self.run_until(limit_ns, config, ops, done) {
            self.finished.clear();
        }
        self.now_ns
    }

    /// Queues an operation at the engine's present time. Returns false if there is no room for its stream.
    pub fn submit(&mut self, seat: SeatId, queue: Queue, op: Op, ops: &impl Ops) -> bool {
        if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.is(seat, queue.stream)) {
            lane.push(op.work);
            return true;
        }
        if self.lanes.len() == MAX_LANES || self.tallies.len() == MAX_TALLIES {
            return false;
        }
        if self.tally(seat, queue.gpu).is_none() {
            let totals = ops.saved_totals(seat, queue.gpu);
            self.tallies.push(Tally { seat, gpu: queue.gpu, totals, ..Tally::default() });
        }
        self.lanes.push(Lane::new(seat, queue, op, self.now_ns));
        true
    }

    /// Ends the [`Work::Hold`] or [`Work::Spin`] at the head of a stream.
    pub fn release(&mut self, seat: SeatId, stream: StreamId) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.is(seat, stream)) {
            match lane.head.work {
                Work::Hold => lane.head.work = Work::Mark,
                // A preempted kernel sees nothing until its context's next turn.
                Work::Spin => lane.head.work = Work::Compute { ns: 1, kernels: 1 },
                _ => {}
            }
        }
    }

    /// Drops all of a seat's work.
    pub fn evict(&mut self, seat: SeatId) {
        self.lanes.retain(|lane| lane.seat != seat);
        for tally in self.tallies.iter_mut().filter(|tally| tally.seat == seat) {
            (tally.sampling_ns, tally.sampled_ns) = (0, 0);
        }
    }

    /// Hands over the tallies that are no longer needed.
    pub fn drop_idle_tallies(&mut self, mut save: impl FnMut(&Tally)) {
        let busy = |tally: &Tally| {
            tally.sampling_ns + tally.sampled_ns > 0
                || self
                    .lanes
                    .iter()
                    .any(|lane| lane.seat == tally.seat && lane.queue.gpu == tally.gpu)
        };
        self.tallies.extract_if(.., |tally| !busy(tally)).for_each(|tally| save(&tally));
    }

    pub fn tally(&self, seat: SeatId, gpu: GpuId) -> Option<&Tally> {
        self.tallies.iter().find(|tally| tally.seat == seat && tally.gpu == gpu)
    }

    pub fn totals(&self, seat: SeatId, gpu: GpuId, ops: &impl Ops) -> Totals {
        self.tally(seat, gpu).map_or_else(|| ops.saved_totals(seat, gpu), |tally| tally.totals)
    }

    pub fn busy_seats(&self) -> impl Iterator<Item = SeatId> {
        self.lanes.iter().map(|lane| lane.seat)
    }

    fn is_past(&self, seat: SeatId, stream: StreamId, seq: Seq) -> bool {
        !self.lanes.iter().any(|lane| lane.is(seat, stream) && lane.head.seq <= seq)
    }

    fn run_until(
        &mut self,
        to_ns: u64,
        config: &Config,
        ops: &impl Ops,
        stop: impl Fn(&Engine) -> bool,
    ) -> bool {
        let period_ns = config.sample.as_nanos() as u64;
        loop {
            if !self.retire(ops) {
                self.quiet_until_ns = self.now_ns;
                return false;
            }
            let mut steady_ns = u64::MAX;
            for gpu in &mut self.gpus {
                gpu.dispatch(&self.lanes, self.now_ns, config);
                steady_ns = steady_ns.min(gpu.steady_for_ns(&self.lanes, self.now_ns));
            }
            self.quiet_until_ns = self.now_ns.saturating_add(steady_ns);
            if self.now_ns >= to_ns || stop(self) {
                return true;
            }
            let sampled = self.tallies.iter().any(|tally| tally.sampling_ns + tally.sampled_ns > 0);
            let idle = steady_ns == u64::MAX && !sampled;
            let sample_end_ns =
                if idle { u64::MAX } else { (self.now_ns / period_ns + 1) * period_ns };
            self.run(self.quiet_until_ns.min(to_ns).min(sample_end_ns) - self.now_ns);
            if self.now_ns == sample_end_ns {
                for tally in &mut self.tallies {
                    tally.sampled_ns = std::mem::take(&mut tally.sampling_ns);
                }
            }
        }
    }

    fn run(&mut self, span_ns: u64) {
        for gpu in &mut self.gpus {
            if let Some(seat) = gpu.run(&mut self.lanes, self.now_ns, span_ns) {
                let tally = tally_mut(&mut self.tallies, seat, gpu.id());
                tally.totals.run_ns += span_ns;
                tally.sampling_ns += span_ns;
            }
        }
        self.now_ns += span_ns;
    }

    /// Finishes every operation that needs no more time. Returns false if `finished` filled up first.
    fn retire(&mut self, ops: &impl Ops) -> bool {
        while let Some(index) = self.lanes.iter().position(|lane| self.is_spent(lane)) {
            if self.finished.len() == MAX_FINISHED {
                return false;
            }
            let lane = &mut self.lanes[index];
            let (seat, Op { slot, seq, work }) = (lane.seat, lane.head);
            self.finished.push(Finished { seat, slot, seq, at_ns: self.now_ns });
            if let Work::Compute { kernels, .. } = work {
                let totals = &mut tally_mut(&mut self.tallies, seat, lane.queue.gpu).totals;
                totals.kernels = totals.kernels.saturating_add(kernels);
            }
            if lane.behind > 0 {
                lane.pop(ops.behind(seat, slot), self.now_ns);
            } else {
                self.lanes.remove(index);
            }
        }
        true
    }

    fn is_spent(&self, lane: &Lane) -> bool {
        match lane.head.work {
            Work::Compute { ns, .. } | Work::Transfer { ns, .. } => ns == 0,
            Work::Mark => true,
            Work::After { stream, seq } => self.is_past(lane.seat, stream, seq),
            Work::Hold | Work::Spin => false,
        }
    }
}

fn tally_mut(tallies: &mut [Tally], seat: SeatId, gpu: GpuId) -> &mut Tally {
    let tally = tallies.iter_mut().find(|tally| tally.seat == seat && tally.gpu == gpu);
    tally.expect("a tally is kept while its seat has a lane")
}
