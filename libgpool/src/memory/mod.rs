//! The memory limit: reserve, allocate, then let the daemon reconcile with NVML.
//!
//! `account` keeps the process's figures on the page and decides what fits. Each other module follows
//! one way of allocating. Whatever they miss, such as modules and the driver's own growth, NVML shows
//! within a second and the daemon charges as overhead.

mod account;
pub mod graphs;
pub mod info;
pub mod plain;
pub mod pools;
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
