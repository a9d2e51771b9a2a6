//! `libnvidia-ml.so.1` for a node of simulated GPUs. It only reads the node's record.

mod device;
mod events;
mod exports;
mod mig;
mod sensors;
mod status;
mod system;
mod usage;
