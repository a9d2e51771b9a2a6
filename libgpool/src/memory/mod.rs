//! The memory limit: reserve, allocate, then let the daemon reconcile with NVML.
//!
//! `account` keeps the process's figures on the page and decides what fits. `plain`, `pools`,
//! `graphs` and `vmm` each follow one way of allocating. Whatever they miss is `overhead`.

mod account;
pub mod graphs;
pub mod info;
mod overhead;
pub mod plain;
pub mod pools;
mod stragglers;
pub mod vmm;

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

pub use self::account::Account;

/// What the process has allocated, on all of its GPUs: a free names no GPU.
#[derive(Default)]
pub struct Books {
    plain: Mutex<plain::Allocations>,
    vmm: Mutex<vmm::Handles>,
    pools: Mutex<pools::Pools>,
    graphs: Mutex<graphs::Graphs>,
    /// Whether `pools` or `graphs` has ever had an entry. Most processes never need their locks.
    pooled: AtomicBool,
}
