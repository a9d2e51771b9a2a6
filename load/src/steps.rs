//! Prepares a trace's calls, so that a replay has nothing to look up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use gpool_trace::{Call, Op, Trace};
use gpool_wire::sys::{MICROSECOND, Nanos};

use crate::driver::Handle;
use crate::{Burner, Error};

/// What a bare call costs the host. A trace's times include it, and the replay's call pays it again.
const LAUNCH_COST: Nanos = 4 * MICROSECOND;
const SYNC_COST: Nanos = MICROSECOND;

/// Each function is a module of its own. Past this many, they are used again.
const MOST_FUNCTIONS: usize = 512;
/// A GPU starts about a block a nanosecond, even if it ends at once. This leaves room for a slow one.
const BLOCK_TIME: Nanos = 2;
/// A grid of this size lengthens no kernel.
const SMALL_GRID: u32 = 1024;
/// A graph's length is fixed, so its launches are sorted into lengths this far apart, a graph for each.
const GRAPH_LENGTH_RATIO: f64 = 1.25;

pub struct Step {
    /// From the return of the previous call to the start of this one.
    pub wait: Nanos,
    pub action: Action,
    pub length: Duration,
    /// For a launch, the host's time since the previous launch and until the next.
    pub gap_before: Nanos,
    pub gap_after: Nanos,
}

#[derive(Clone, Copy)]
pub enum Action {
    Kernel { function: Handle, blocks: u32 },
    Graph(Handle),
    Sync,
}

impl Burner {
    pub(crate) fn steps(&self, trace: &Trace, stream: Handle) -> Result<Vec<Step>, Error> {
        let (functions, grids) = (self.functions(trace)?, grids(trace));
        let mut graphs = HashMap::new();
        for (key, length) in graph_lengths(trace) {
            let launch = || self.launch_function(functions[&key.0], length, 1, stream);
            graphs.insert(key, self.capture(stream, || launch().map(|()| length))?);
        }
        let step = |(call, (gap_before, gap_after)): (&Call, _)| {
            let (action, length, cost) = match call.op {
                Op::Kernel => {
                    let (function, blocks) = (functions[&call.function], grids[&call.blocks]);
                    (
                        Action::Kernel { function, blocks },
                        Duration::from_nanos(call.gpu),
                        LAUNCH_COST,
                    )
                }
                Op::Graph => {
                    let (graph, length) = graphs[&graph_key(call)];
                    (Action::Graph(graph), length, LAUNCH_COST)
                }
                Op::Sync => (Action::Sync, Duration::ZERO, SYNC_COST),
            };
            Step { wait: call.host.saturating_sub(cost), action, length, gap_before, gap_after }
        };
        Ok(trace.calls.iter().zip(gaps(&trace.calls)).map(step).collect())
    }

    /// By their numbers in the trace.
    fn functions(&self, trace: &Trace) -> Result<HashMap<u32, Handle>, Error> {
        let numbers: BTreeSet<_> = trace.launches().map(|call| call.function).collect();
        let loaded = (0..numbers.len().min(MOST_FUNCTIONS)).map(|_| self.driver.load_burn());
        let loaded = loaded.collect::<Result<Vec<_>, _>>()?;
        Ok(numbers.into_iter().zip(loaded.into_iter().cycle()).collect())
    }
}

/// The size to launch for each size in the trace: the same, unless starting that many blocks would
/// outlast a kernel. Sizes that differ still do, since a shim may tell kernels apart by them.
fn grids(trace: &Trace) -> HashMap<u32, u32> {
    let mut shortest = BTreeMap::new();
    for call in trace.launches().filter(|call| call.op == Op::Kernel) {
        let time = shortest.entry(call.blocks).or_insert(call.gpu);
        *time = call.gpu.min(*time);
    }
    let (mut taken, mut least_free) = (BTreeSet::new(), 1);
    let size = |(blocks, time): (u32, Nanos)| {
        let fits = (time / BLOCK_TIME).clamp(SMALL_GRID.into(), i32::MAX as u64) as u32;
        let mut size = blocks.clamp(1, fits);
        if taken.contains(&size) {
            least_free = (least_free..).find(|size| !taken.contains(size)).expect("sizes are few");
            size = least_free;
        }
        taken.insert(size);
        (blocks, size)
    };
    shortest.into_iter().map(size).collect()
}

fn graph_key(call: &Call) -> (u32, i32) {
    (call.function, (call.gpu.max(1) as f64).log(GRAPH_LENGTH_RATIO).round() as i32)
}

/// The mean length of the launches that each graph stands for.
fn graph_lengths(trace: &Trace) -> BTreeMap<(u32, i32), Duration> {
    let mut sums = BTreeMap::<_, (Nanos, u64)>::new();
    for call in trace.launches().filter(|call| call.op == Op::Graph) {
        let (time, count) = sums.entry(graph_key(call)).or_default();
        (*time, *count) = (*time + call.gpu, *count + 1);
    }
    sums.into_iter().map(|(key, (time, count))| (key, Duration::from_nanos(time / count))).collect()
}

/// [`Step::gap_before`] and [`Step::gap_after`] for each call. The first launch follows the last.
fn gaps(calls: &[Call]) -> Vec<(Nanos, Nanos)> {
    let mut gaps = vec![(0, 0); calls.len()];
    let Some(mut previous) = calls.iter().rposition(|call| call.op != Op::Sync) else {
        return gaps;
    };
    let mut gap: Nanos = calls[previous + 1..].iter().map(|call| call.host).sum();
    for (index, call) in calls.iter().enumerate() {
        gap += call.host;
        if call.op != Op::Sync {
            // However fast the host, a launch takes it this long.
            gap = gap.max(LAUNCH_COST);
            (gaps[index].0, gaps[previous].1) = (gap, gap);
            (previous, gap) = (index, 0);
        }
    }
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(op: Op, blocks: u32, gpu: Nanos) -> Call {
        Call { op, host: 10_000, function: 0, blocks, gpu }
    }

    #[test]
    fn a_grid_shrinks_only_if_it_would_outlast_its_kernel_and_stays_distinct() {
        let kernels =
            [(0, 1), (1, 1), (5000, 10_000), (6000, 4000), (7000, 4000), (u32::MAX, 1 << 35)];
        let calls = kernels.map(|(blocks, gpu)| launch(Op::Kernel, blocks, gpu)).into();
        let grids = grids(&Trace { calls });
        assert_eq!(
            kernels.map(|(blocks, _)| grids[&blocks]),
            [1, 2, 5000, 2000, 3, i32::MAX as u32]
        );
    }

    #[test]
    fn launches_of_like_length_share_a_graph() {
        let calls = [1000, 1020, 5000].map(|gpu| launch(Op::Graph, 1, gpu)).into();
        let lengths: Vec<_> = graph_lengths(&Trace { calls }).into_values().collect();
        assert_eq!(lengths, [1010, 5000].map(Duration::from_nanos));
    }

    #[test]
    fn a_gap_runs_through_syncs_and_round_the_end() {
        let kernel = launch(Op::Kernel, 1, 1);
        let gaps = gaps(&[kernel, Call::sync(1), kernel, Call::sync(20)]);
        assert_eq!(gaps, [(10_020, 10_001), (0, 0), (10_001, 10_020), (0, 0)]);
    }
}
