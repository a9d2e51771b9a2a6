//! The gpool daemon.
//!
//! The `server` answers clients and shims, and changes the `registry` of jobs, which is kept in the
//! `store`. The registry tells the `engine` each job's terms. The engine runs on a thread of its own,
//! between the jobs' pages and the scheduler, and never waits for NVML, the disk or `/proc`.

#![forbid(unsafe_code)]

mod config;
mod engine;
mod nvml;
mod process;
mod registry;
mod server;
mod store;
mod users;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Context;
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use tracing_subscriber::EnvFilter;

use crate::config::Config;
use crate::engine::Engine;
use crate::nvml::Driver;
use crate::registry::Registry;
use crate::server::Socket;
use crate::store::Store;

/// Shares this machine's GPUs among unmodified CUDA jobs.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The config file [default: /etc/gpool/gpoold.toml, if there is one]
    #[arg(long, value_name = "FILE", env = "GPOOL_CONFIG")]
    config: Option<PathBuf>,
    /// Where to listen [default: /run/gpool/gpoold.sock]
    #[arg(long, value_name = "PATH", env = gpool_wire::env::SOCKET)]
    socket: Option<PathBuf>,
    /// Where to keep jobs and shares [default: /var/lib/gpool]
    #[arg(long, value_name = "DIR", env = "GPOOL_STATE_DIR")]
    state_dir: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gpoold: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: Args) -> anyhow::Result<()> {
    // These two come first, so that a start which fails on them leaves nothing behind.
    let config = Config::load(args.config.as_deref())?;
    let driver = Driver::open()?;
    start_logging(&config);
    allow_many_descriptors();

    let socket = Socket::bind(args.socket.as_ref().unwrap_or(&config.socket))?;
    let store = Store::open(args.state_dir.as_ref().unwrap_or(&config.state_dir))?;
    for card in driver.cards() {
        tracing::info!(index = card.index, uuid = card.uuid, name = card.name, "found a GPU");
    }

    let (hurry, hurried) = mpsc::sync_channel(1);
    let engine = Engine::new(driver.cards().len(), hurry).context("cannot start scheduling")?;
    let mut registry = Registry::new(config, driver.cards(), store, engine.clone())?;
    registry.observe(driver.sample());
    let registry = Arc::new(Mutex::new(registry));

    spawn("scheduler", move || engine.run())?;
    let observer = registry.clone();
    spawn("nvml", move || driver.watch(&hurried, |samples| observer.lock().observe(samples)))?;
    server::serve(socket, registry)
}

/// Starts a thread that the daemon cannot do without. If it ends, so does the daemon: jobs then run
/// ungated until the service is restarted, which is better than a daemon that only looks alive.
fn spawn(name: &'static str, work: impl FnOnce() + Send + 'static) -> anyhow::Result<()> {
    let watched = move || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        tracing::error!("the {name} thread has stopped");
        std::process::exit(1);
    };
    thread::Builder::new().name(name.into()).spawn(watched).context("cannot start a thread")?;
    Ok(())
}

fn start_logging(config: &Config) {
    let filter = EnvFilter::try_from_env("GPOOL_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("error,gpoold={}", config.log_level)));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
}

/// Each process and each job costs a descriptor for each GPU, and the usual soft limit is 1024.
fn allow_many_descriptors() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if let Err(error) = raised {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
