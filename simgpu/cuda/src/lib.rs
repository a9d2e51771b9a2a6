//! `libcuda.so.1` for a node of simulated GPUs. It models time and memory, and computes nothing.
//!
//! `exports` lists every function and names its handler. A handler is safe code that runs with the
//! process's [`driver::Driver`] locked, and gives the lock up while it waits.

mod call;
mod context;
mod costs;
mod device;
mod driver;
mod event;
mod exports;
mod graph;
mod handle;
mod host;
mod launch;
mod library;
mod loading;
mod memory;
mod module;
mod private;
mod process;
mod resolver;
mod status;
mod stream;
