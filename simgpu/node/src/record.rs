//! The simulator's own account of who ran and who holds memory.

use crate::engine::Engine;
use crate::ledger::{Account, Ledger};
use crate::{Birth, CallCounts, GpuId, Node};

#[derive(Clone, Debug)]
pub struct Record {
    /// The time that the figures describe, on `CLOCK_MONOTONIC`.
    pub now_ns: u64,
    /// In the order of [`Config::all`](crate::Config::all).
    pub gpus: Vec<GpuRecord>,
}

#[derive(Clone, Debug)]
pub struct GpuRecord {
    pub uuid: String,
    /// All the time spent changing context.
    pub switch_ns: u64,
    /// What processes hold. The driver's reserve is not included.
    pub memory_used_bytes: u64,
    /// The live processes, and those that exited most recently.
    pub processes: Vec<ProcessRecord>,
}

#[derive(Clone, Debug)]
pub struct ProcessRecord {
    /// As it knows itself.
    pub pid: u32,
    pub birth: Birth,
    /// All the time that its work has executed: partial kernels included, switches and transfers not.
    pub run_ns: u64,
    /// Kernels that have finished. Those of a graph count when it does.
    pub kernels: u64,
    /// Everything that it holds, contexts and managed memory included.
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    /// Stale handles used, and captures invalidated.
    pub faults: u64,
    pub calls: CallCounts,
    /// The part of `memory_bytes` that NVML's process list omits.
    pub managed_bytes: u64,
    pub contexts: u32,
    /// Its run time in the last complete utilisation sample.
    pub sampled_ns: u64,
    pub exited: bool,
}

impl Record {
    pub(crate) fn of(node: &Node, engine: &Engine, ledger: &Ledger) -> Record {
        let process = |account: &Account| {
            let totals = account.own_totals(|seat, gpu| engine.totals(seat, gpu, node.layout()));
            let tally = account.seat.and_then(|seat| engine.tally(seat, account.gpu));
            ProcessRecord {
                pid: account.pid,
                birth: account.birth,
                run_ns: totals.run_ns,
                kernels: totals.kernels,
                memory_bytes: account.fixed_bytes + account.managed_bytes,
                peak_memory_bytes: account.peak_bytes,
                faults: account.faults,
                calls: account.seat.map_or(account.calls, |seat| node.layout().calls(seat).read()),
                managed_bytes: account.managed_bytes,
                contexts: account.contexts,
                sampled_ns: tally.map_or(0, |tally| tally.sampled_ns),
                exited: account.seat.is_none(),
            }
        };
        let gpus = (0..).map(GpuId).zip(&engine.gpus).map(|(id, gpu)| GpuRecord {
            uuid: node.config().identity(id).uuid_text(),
            switch_ns: gpu.switch_ns,
            memory_used_bytes: ledger.used_bytes(id, node.config()),
            processes: ledger
                .accounts
                .iter()
                .filter(|account| account.gpu == id)
                .map(process)
                .collect(),
        });
        Record { now_ns: engine.now_ns, gpus: gpus.collect() }
    }
}
