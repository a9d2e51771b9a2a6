//! What a program asked of a GPU: its launches and its waits, in the host's order. A job that replays
//! a trace repeats it for ever.
//!
//! [`Trace::read`] takes a table of calls or a PyTorch profile, and [`judge`] says how well jobs
//! shared a GPU.

mod error;
mod file;
pub mod judge;
mod profile;
mod table;

use std::path::Path;

pub use self::error::{Cause, Error};

/// The most calls in a trace.
pub const MAX_CALLS: usize = 1_000_000;
/// The longest that one call may take on the host or on the GPU, in nanoseconds.
pub const MAX_TIME: u64 = 60_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    pub calls: Vec<Call>,
}

/// One call that gives the GPU work or waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub op: Op,
    /// The host's own time from the return of the previous call to the return of this one, in
    /// nanoseconds. Time spent waiting for the GPU is no part of it.
    pub host: u64,
    /// A number for each distinct kernel or graph.
    pub function: u32,
    /// The grid's size.
    pub blocks: u32,
    /// How long the work ran on the GPU, in nanoseconds.
    pub gpu: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Kernel,
    Graph,
    /// Waits for all the work before it.
    Sync,
}

impl Call {
    pub fn sync(host: u64) -> Self {
        Self { op: Op::Sync, host, function: 0, blocks: 0, gpu: 0 }
    }
}

impl Trace {
    /// Reads either form, gzipped or not, whatever the file's name. The trace has at least one launch
    /// that takes time on the GPU.
    pub fn read(path: &Path) -> Result<Trace, Error> {
        let trace = file::read(path).and_then(|calls| Self { calls }.checked());
        trace.map_err(|cause| Error { path: path.into(), cause })
    }

    /// The same program on a host that takes `factor` times as long.
    pub fn with_host_times(mut self, factor: f64) -> Trace {
        for call in &mut self.calls {
            call.host = (call.host as f64 * factor).round() as u64;
        }
        self
    }

    /// Its kernels and graphs.
    pub fn launches(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.op != Op::Sync)
    }

    /// The GPU's time in one pass, in nanoseconds.
    pub fn gpu_time(&self) -> u64 {
        self.calls.iter().map(|call| call.gpu).sum()
    }

    /// The host's time in one pass, in nanoseconds.
    pub fn host_time(&self) -> u64 {
        self.calls.iter().map(|call| call.host).sum()
    }

    /// The trace as a table that [`Trace::read`] reads back exactly.
    pub fn to_csv(&self) -> String {
        table::write(&self.calls)
    }

    fn checked(self) -> Result<Self, Cause> {
        if self.calls.len() > MAX_CALLS {
            Err(Cause::TooManyCalls)
        } else if self.launches().next().is_none() {
            Err(Cause::NoLaunches)
        } else if self.gpu_time() == 0 {
            Err(Cause::NoTime)
        } else {
            Ok(self)
        }
    }
}

/// A time in a trace, if it is one that a call could take.
fn nanoseconds(microseconds: f64) -> Option<u64> {
    let time = (microseconds * 1000.0).round();
    (microseconds >= 0.0 && time <= MAX_TIME as f64).then_some(time as u64)
}
