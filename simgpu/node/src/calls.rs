//! Counts of the calls that a shim adds to a job's own, by which tests judge its overhead.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::words::words;

#[derive(Clone, Copy, Debug)]
pub enum CountedCall {
    EventRecord,
    ContextQuery,
    CaptureQuery,
}

/// How often a process has made each call, on all its GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallCounts {
    /// Timed or not. A graph's event nodes are not calls.
    pub event_records: u64,
    /// `cuCtxGetCurrent`, `cuCtxGetDevice`, `cuStreamGetCtx` and `cuStreamGetDevice`.
    pub context_queries: u64,
    /// `cuStreamIsCapturing` and `cuStreamGetCaptureInfo`.
    pub capture_queries: u64,
}
words!(CallCounts { event_records, context_queries, capture_queries });

/// A live process's counts, in the node's file.
#[repr(C)]
pub(crate) struct CallCounters([AtomicU64; 3]);

impl CallCounters {
    pub fn reset(&self) {
        self.0.iter().for_each(|counter| counter.store(0, Relaxed));
    }

    pub fn count(&self, call: CountedCall) {
        self.0[call as usize].fetch_add(1, Relaxed);
    }

    pub fn read(&self) -> CallCounts {
        let of = |call: CountedCall| self.0[call as usize].load(Relaxed);
        CallCounts {
            event_records: of(CountedCall::EventRecord),
            context_queries: of(CountedCall::ContextQuery),
            capture_queries: of(CountedCall::CaptureQuery),
        }
    }
}
