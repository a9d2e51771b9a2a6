//! Real processes on the simulated GPU, judged by that GPU's own record and not by gpool's figures.

mod bad_input;
mod bench;
mod clients;
mod failures;
mod harness;
mod invisibility;
mod jobs;
mod launch_routes;
mod lookup_routes;
mod memory;
mod memory_routes;
mod priorities;
mod progress;
mod sandbox;
mod shares;
mod spinning;
mod system;
