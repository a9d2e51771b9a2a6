//! From a profile's calls and work to a trace. All threads and streams are merged into one.

use std::collections::{BTreeMap, HashMap};

use super::activity::{Activity, Kind, Work};
use crate::{Call, Op};

/// In microseconds. A call that took longer was waiting for the GPU, and a replay does its own waiting.
const LONGEST_CALL: f64 = 12.0;
/// In microseconds. A longer gap is taken to be the profiler's own, or a part of starting up.
const LONGEST_GAP: f64 = 100_000.0;

pub fn calls(Activity { calls: mut host_calls, mut work, .. }: Activity) -> Vec<Call> {
    host_calls.sort_by(|a, b| a.start.total_cmp(&b.start));
    let device = busiest_device(&work);
    let (mut calls, mut functions) = (Vec::new(), HashMap::new());
    // The host's time that no row has yet, and when the last call returned.
    let (mut host, mut returned) = (0.0, None);

    for call in host_calls {
        // Removed, since a runtime call and the driver call inside it can share a correlation.
        let work = call.correlation.and_then(|id| work.remove(&id)).unwrap_or_default();
        let gap = returned.map_or(0.0, |returned: f64| call.start - returned);
        host += gap.clamp(0.0, LONGEST_GAP) + call.length.min(LONGEST_CALL);
        returned = Some(call.start + call.length);
        let mut take_host = || {
            let time = std::mem::take(&mut host).min(LONGEST_GAP + LONGEST_CALL);
            (time * 1000.0).round() as u64
        };

        if work.pieces > 0 && Some(work.device) == device {
            let (op, blocks) = match call.kind {
                Kind::Graph => (Op::Graph, 1),
                _ => (Op::Kernel, work.blocks.or(call.blocks).unwrap_or(1)),
            };
            let next = functions.len() as u32;
            let function = *functions.entry((op, work.identity)).or_insert(next);
            calls.push(Call { op, host: take_host(), function, blocks, gpu: work.time });
        }
        if call.kind == Kind::Wait || (work.blocks_the_host && call.kind != Kind::Graph) {
            let sync = Call::sync(take_host());
            // Before the first launch there is nothing to wait for.
            calls.extend((!calls.is_empty()).then_some(sync));
        }
    }
    // The profiler itself waits for the GPU when it stops.
    if calls.last().is_some_and(|last| last.op != Op::Sync) {
        calls.push(Call::sync(0));
    }
    calls
}

/// A trace is of one GPU, and a process can use several.
fn busiest_device(work: &HashMap<u64, Work>) -> Option<u32> {
    let mut times = BTreeMap::<u32, u64>::new();
    for work in work.values().filter(|work| work.pieces > 0) {
        *times.entry(work.device).or_default() += work.time;
    }
    times.into_iter().max_by_key(|(_, time)| *time).map(|(device, _)| device)
}
