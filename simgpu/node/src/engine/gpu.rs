//! One GPU's hardware scheduler and copy engines.

use super::work::{Lane, Work};
use crate::Config;
use crate::ids::{ContextId, GpuId, SeatId};
use crate::words::words;

/// A context, unique within the node. Turns go round in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    seat: SeatId,
    context: ContextId,
}
words!(Owner { seat, context });

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Gpu {
    id: GpuId,
    /// The context that is loaded. It stays loaded while the GPU is idle.
    resident: Option<Owner>,
    switch_end_ns: u64,
    turn_end_ns: u64,
    /// All the time spent switching.
    pub switch_ns: u64,
}
words!(Gpu { id, resident, switch_end_ns, turn_end_ns, switch_ns });

impl Gpu {
    pub(super) fn new(id: GpuId) -> Gpu {
        Gpu { id, ..Gpu::default() }
    }

    pub(super) fn id(&self) -> GpuId {
        self.id
    }

    /// The lane's context and its kernel's remaining time, if it has one to run on this GPU.
    fn runnable(&self, lane: &Lane) -> Option<(Owner, u64)> {
        let ns = match lane.head.work {
            Work::Compute { ns, .. } => ns,
            Work::Spin => u64::MAX,
            _ => return None,
        };
        let owner = Owner { seat: lane.seat, context: lane.queue.context };
        (lane.queue.gpu == self.id).then_some((owner, ns))
    }

    fn running_ns(&self, lane: &Lane) -> Option<u64> {
        self.runnable(lane).filter(|(owner, _)| Some(*owner) == self.resident).map(|(_, ns)| ns)
    }

    /// The index and remaining time of the transfer on each copy engine: the one that has waited longest.
    fn transfers(&self, lanes: &[Lane]) -> impl Iterator<Item = (usize, u64)> + use<> {
        let mut first: [Option<(usize, u64)>; 3] = [None; 3];
        for (index, lane) in lanes.iter().enumerate() {
            if let Work::Transfer { ns, link } = lane.head.work
                && lane.queue.gpu == self.id
                && first[link as usize]
                    .is_none_or(|(at, _)| lane.head_since_ns < lanes[at].head_since_ns)
            {
                first[link as usize] = Some((index, ns));
            }
        }
        first.into_iter().flatten()
    }

    /// Starts the next turn, if this one is over or its context has nothing to run.
    pub(super) fn dispatch(&mut self, lanes: &[Lane], now_ns: u64, config: &Config) {
        let in_turn =
            now_ns < self.turn_end_ns && lanes.iter().any(|lane| self.running_ns(lane).is_some());
        if in_turn || now_ns < self.switch_end_ns {
            return;
        }
        let waiting = lanes.iter().filter_map(|lane| self.runnable(lane)).map(|(owner, _)| owner);
        let Some(next) = waiting.min_by_key(|owner| (Some(*owner) <= self.resident, *owner)) else {
            self.turn_end_ns = 0;
            return;
        };
        let changes = self.resident.replace(next).is_some_and(|previous| previous != next);
        self.switch_end_ns = now_ns + if changes { config.switch.as_nanos() as u64 } else { 0 };
        self.turn_end_ns = self.switch_end_ns + config.turn.as_nanos() as u64;
    }

    /// How long this GPU goes on as it is.
    pub(super) fn steady_for_ns(&self, lanes: &[Lane], now_ns: u64) -> u64 {
        let compute = if now_ns < self.switch_end_ns {
            self.switch_end_ns - now_ns
        } else {
            let running = lanes.iter().filter_map(|lane| self.running_ns(lane));
            match running.fold((0, u64::MAX), |(count, least), ns| (count + 1, ns.min(least))) {
                (0, _) => u64::MAX,
                (count, least) => least.saturating_mul(count).min(self.turn_end_ns - now_ns),
            }
        };
        self.transfers(lanes).map(|(_, ns)| ns).fold(compute, u64::min)
    }

    /// Runs for `span_ns`, which is at most [`Gpu::steady_for_ns`]. Returns whose kernels ran.
    pub(super) fn run(&mut self, lanes: &mut [Lane], now_ns: u64, span_ns: u64) -> Option<SeatId> {
        for (index, _) in self.transfers(lanes) {
            if let Work::Transfer { ns, .. } = &mut lanes[index].head.work {
                *ns -= span_ns;
            }
        }
        if now_ns < self.switch_end_ns {
            self.switch_ns += span_ns;
            return None;
        }
        // The context's streams share the span equally, to the nanosecond.
        let count = lanes.iter().filter(|lane| self.running_ns(lane).is_some()).count() as u64;
        for (rank, lane) in
            (0..).zip(lanes.iter_mut().filter(|lane| self.running_ns(lane).is_some()))
        {
            if let Work::Compute { ns, .. } = &mut lane.head.work {
                *ns -= span_ns / count + u64::from(rank < span_ns % count);
            }
        }
        self.resident.filter(|_| count > 0).map(|owner| owner.seat)
    }
}
