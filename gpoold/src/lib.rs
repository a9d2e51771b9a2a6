//! The gpool daemon.
//!
//! The `server` answers clients and shims, and changes the `registry` of jobs, which is kept in the
//! `store`. The registry tells the `engine` each job's terms. The engine runs on a thread of its own,
//! between the jobs' pages and the scheduler, and never waits for NVML, the disk or `/proc`.

#![forbid(unsafe_code)]

mod engine;
mod logging;
mod metrics;
mod nvml;
mod process;
mod registry;
mod report;
mod server;
mod settings;
mod store;
mod users;

use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Context;
use clap::Parser;
use gpool_config::{Args, Config};
use gpool_wire::notice::Notice;
use gpool_wire::{DEFAULT_SOCKET, grant};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::engine::Engine;
use crate::logging::Log;
use crate::nvml::Driver;
use crate::registry::Registry;
use crate::server::Socket;
use crate::settings::Settings;
use crate::store::Store;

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
    let driver = Driver::open();
    if !args.wait_for_driver {
        driver.require_gpus()?;
    }
    let first = driver.read();
    first.gpus.iter().try_for_each(|gpu| registry::usable(&config, &gpu.card).map(drop))?;
    let log = Log::start(config.log_level);
    allow_many_descriptors();

    let socket = Socket::open(args.socket.as_ref().unwrap_or(&config.socket))?;
    let store = Store::open(args.state_dir.as_ref().unwrap_or(&config.state_dir))?;
    let (hurry, hurried) = mpsc::sync_channel(1);
    let engine = Engine::new(hurry).context("cannot start scheduling")?;
    let metrics = watch::Sender::new(config.metrics.address());
    let settings = Settings { path: args.config, started_with: config.clone(), log, metrics };
    // Slurm's jobs come to the usual socket, whatever their environment says.
    let grants = (socket.path() == Path::new(DEFAULT_SOCKET)).then(|| grant::FOLDER.into());
    let for_containers = grants.as_ref().and_then(|_| Socket::for_containers());
    let notices =
        for_containers.iter().chain([&socket]).map(|it| Notice::path(it.path())).collect();
    let mut registry = Registry::new(config, store, engine.clone(), notices, grants);
    registry.observe(first);
    let (has_gpus, health) = watch::channel(registry.has_gpus());
    let registry = Arc::new(Mutex::new(registry));

    spawn("scheduler", move || engine.run())?;
    let regrouped = registry.clone();
    // A directory service can be slow, or not up yet.
    thread::spawn(move || settings::regroup(&regrouped));
    let observer = registry.clone();
    let observe = move |reading| {
        let mut registry = observer.lock();
        let orders = registry.observe(reading);
        let now = registry.has_gpus();
        has_gpus.send_if_modified(|was| std::mem::replace(was, now) != now);
        orders
    };
    spawn("nvml", move || driver.watch(&hurried, observe))?;
    server::serve(socket, for_containers, registry, settings, health)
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

/// Each process and each job costs a descriptor for each GPU, and the usual soft limit is 1024.
fn allow_many_descriptors() {
    let raised = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    if let Err(error) = raised {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
