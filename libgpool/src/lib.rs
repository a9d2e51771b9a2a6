//! The shim: a preloaded library that holds a CUDA process to its job's share and memory limit.
//!
//! It lives in other people's processes. It does nothing until CUDA is used, never loads the driver
//! itself, installs no signal handler, lets no panic out, and bounds every wait by the clock or by
//! the daemon's heartbeat. When it cannot do its work, the call goes to the driver unchanged.
//!
//! `hooks` lists what is intercepted and `interpose` gets the calls there. `gate` holds launches
//! back and measures them, as `gpool_meter` decides. `memory` keeps the limit, and `session` talks to the daemon.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)
)]
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod abi;
mod batches;
mod capture;
mod context;
mod copy;
mod driver;
mod gate;
mod graph;
#[cfg(test)]
mod headers;
mod hooks;
mod host;
mod interpose;
mod keeper;
mod memory;
mod nvml;
mod process;
mod say;
mod session;
mod streams;
mod waits;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even after a panic under it: slightly wrong books are better than a broken job.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
