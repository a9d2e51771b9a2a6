//! Real processes on the simulated GPU, judged by that GPU's own record and not by gpool's figures.

mod bad_input;
mod bench;
mod chaos;
mod checks;
mod clients;
mod crowds;
mod failures;
mod harness;
mod installation;
mod invisibility;
mod jobs;
mod launch_routes;
mod lookup_routes;
mod maintenance;
mod memory;
mod memory_routes;
mod priorities;
mod progress;
mod sandbox;
mod service;
mod settings;
mod shares;
mod spinning;
mod system;
mod unmanaged;
mod users;
