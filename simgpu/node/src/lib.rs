//! A node of simulated GPUs, shared by processes through one mapped file.
//!
//! [`Node`] creates and observes it. [`Client`] is one process's attachment, on which the simulated
//! `libcuda.so.1` is built. No process ever waits for another: every change is computed on a private
//! copy and published by one compare-and-swap, so a client may be killed or stopped at any instruction.

pub mod abi;
mod birth;
mod calls;
mod client;
mod clock;
mod config;
mod engine;
mod error;
mod identity;
mod ids;
mod inject;
mod layout;
mod ledger;
mod mig;
mod node;
mod record;
mod seat;
mod versioned;
mod words;

pub use birth::Birth;
pub use calls::{CallCounts, CountedCall};
pub use client::{Client, Ticket};
pub use clock::now_ns;
pub use config::{Config, MAX_GPUS};
pub use engine::{Link, Queue, Work};
pub use error::Error;
pub use identity::{COMPUTE_CAPABILITY, CUDA_VERSION, GPU_NAME, Identity, MULTIPROCESSORS};
pub use ids::{BlockId, ContextId, GpuId, Seq, StreamId};
pub use ledger::{OutOfMemory, Residence};
pub use mig::{Instance, MigLayout};
pub use node::Node;
pub use record::{GpuRecord, ProcessRecord, Record};

/// The environment variable that holds the path of the node's file.
pub const NODE_ENV: &str = "SIMGPU_NODE";
/// The environment variable that replaces [`Config::function_load`] for one process, in microseconds.
pub const FUNCTION_LOAD_ENV: &str = "SIMGPU_FUNCTION_LOAD_US";
