//! Why a file is not a trace.

use std::io;
use std::path::PathBuf;

use crate::MAX_CALLS;

#[derive(Debug, thiserror::Error)]
#[error("cannot read the trace {path:?}: {cause}")]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it ends too soon. Was it cut short, or is it still being written?")]
    GzipCutShort,
    #[error("it ends too soon, at line {0}. Was it cut short, or is it still being written?")]
    JsonCutShort(usize),
    #[error("it is over {} MiB, the most for {form}. Record fewer steps", .limit >> 20)]
    TooLarge { form: &'static str, limit: u64 },
    #[error("it has over {MAX_CALLS} calls, the most for a trace. Record fewer steps")]
    TooManyCalls,
    #[error("it is a spreadsheet or a zip archive. Save it as CSV, or unpack it")]
    Zip,
    #[error(
        "it is neither a PyTorch profile (.json or .json.gz) nor a table with the columns op, \
         host_us, function, blocks and gpu_us"
    )]
    UnknownForm,
    /// Names the line and what is wrong with it.
    #[error("{0}")]
    Malformed(String),
    #[error("it is JSON with no traceEvents. Save the profile with export_chrome_trace()")]
    NoEvents,
    #[error(
        "the profile has no GPU activity. Record it with \
         activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]"
    )]
    NoGpuActivity,
    #[error("it launches no kernel or graph (NCCL's kernels and host transfers do not count)")]
    NoLaunches,
    #[error("its launches take no time on the GPU")]
    NoTime,
}
