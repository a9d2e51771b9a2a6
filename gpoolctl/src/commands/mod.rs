mod bench;
mod burn;
mod cdi;
mod config;
mod demo;
mod device_plugin;
mod doctor;
mod drain;
mod export;
mod install;
mod node_wide;
mod pause;
mod queue;
mod record;
mod replay;
mod report;
mod residue;
mod resume;
mod run;
mod sandbox;
mod selftest;
mod set_cap;
mod set_memory;
mod set_priority;
mod set_share;
mod slurm;
mod status;
mod top;
mod uninstall;
mod visible_gpus;
mod why;

use std::ffi::OsStr;
use std::io;
use std::process::ExitCode;

use gpool_api::v1::ChangeJobResponse;
use gpool_api::v1::change_job_request::Change;

use crate::args::Format;
use crate::client::Client;
use crate::render;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the GPUs and their jobs: share, time used, waiting and memory
    Status(status::Args),
    /// Watch the GPUs and their jobs, and change shares
    Top(top::Args),
    /// Show where a job's time goes, and whether a larger share would help
    Why(why::Args),
    /// Show what jobs have used, ended ones too
    Report(report::Args),
    /// Run a command as a job
    Run(run::Args),
    /// Show who waits for room, and for what
    Queue(queue::Args),
    /// Change the part of its GPUs' time that a job is sure of
    SetShare(set_share::Args),
    /// Put a ceiling on a job's time, even on an idle GPU, or lift it
    SetCap(set_cap::Args),
    /// Change a job's memory limit, or lift it
    SetMemory(set_memory::Args),
    /// Make a job interactive, normal or background
    SetPriority(set_priority::Args),
    /// Hold a job's launches
    Pause(pause::Args),
    /// Release a paused job's launches
    Resume(resume::Args),
    /// Close a GPU to new jobs, and let go of it for maintenance once it is empty
    Drain(drain::Args),
    /// Reopen a GPU, and clear its fault
    Undrain(drain::Args),
    /// Check the installation, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Prove on a GPU that shares and limits hold, and that memory does not leak between jobs
    Selftest(selftest::Args),
    /// Check the daemon's config file, or put it into effect
    #[command(subcommand)]
    Config(config::Args),
    /// Set a Slurm node up to enforce shards, or see what a Slurm job used
    #[command(subcommand)]
    Slurm(slurm::Args),
    /// Let podman and Docker take a slice by name
    #[command(subcommand)]
    Cdi(cdi::Args),
    /// Offer each GPU to Kubernetes as slices
    DevicePlugin(gpool_kubernetes::Options),
    /// Manage every CUDA process on this machine, with no need for `gpoolctl run`
    NodeWide(node_wide::Args),
    /// Print the daemon's store as JSON
    Export(export::Args),
    /// Install this gpoolctl and its gpoold under /usr/local, and start the service
    Install(install::Args),
    /// Undo `install`. The config and the store stay
    Uninstall,
    /// Watch two jobs share a GPU: a real one if there is one, or else a simulated one
    Demo(demo::Args),
    /// Measure the split and the throughput, beside the driver alone and other tools
    Bench(bench::Args),
    /// Show what sharing would have done for a cluster's recorded jobs
    Replay(replay::Args),
    /// Run a command on a private, simulated node that has its own daemon
    Sandbox(sandbox::Args),
    /// In a sandbox, show the simulated GPUs' own record of who ran for how long
    Record(record::Args),
    /// Load a GPU with kernels of a known length
    Burn(burn::Args),
    /// List the UUIDs of the GPUs that CUDA shows a process
    #[command(hide = true)]
    VisibleGpus,
    /// Count a word in newly allocated device memory
    #[command(hide = true)]
    Residue(residue::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => return run::run(args),
            Self::Sandbox(args) => return sandbox::run(args),
            Self::Demo(args) => return demo::run(args),
            Self::Doctor(args) => return doctor::run(args),
            Self::Selftest(args) => return selftest::run(args),
            Self::Drain(args) => drain::run(args, true),
            Self::Undrain(args) => drain::run(args, false),
            Self::Config(args) => config::run(args),
            Self::Slurm(args) => slurm::run(args),
            Self::Cdi(args) => cdi::run(args),
            Self::DevicePlugin(options) => device_plugin::run(options),
            Self::NodeWide(args) => node_wide::run(args),
            Self::Export(args) => export::run(args),
            Self::Install(args) => install::run(args),
            Self::Uninstall => uninstall::run(),
            Self::Residue(args) => residue::run(args),
            Self::Status(args) => status::run(args),
            Self::Top(args) => top::run(args),
            Self::Why(args) => why::run(args),
            Self::Report(args) => report::run(args),
            Self::Queue(args) => queue::run(args),
            Self::SetShare(args) => set_share::run(args),
            Self::SetCap(args) => set_cap::run(args),
            Self::SetMemory(args) => set_memory::run(args),
            Self::SetPriority(args) => set_priority::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Pause(args) => pause::run(args),
            Self::Resume(args) => resume::run(args),
            Self::Record(args) => record::run(args),
            Self::Burn(args) => burn::run(args),
            Self::VisibleGpus => visible_gpus::run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// Makes a change, and prints what came of it.
fn change(job: &str, change: Change, format: Format) -> anyhow::Result<()> {
    let response = Client::from_env().change_job(job, change.clone())?;
    print_change(job, change, &response, format)
}

fn print_change(
    job: &str,
    change: Change,
    response: &ChangeJobResponse,
    format: Format,
) -> anyhow::Result<()> {
    warn(&response.warnings);
    format.print(response, |response| render::change(job, change, &response.gpus))
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|it| eprintln!("gpoolctl: warning: {}", render::printable(it)));
}

/// Says that a command could not be started, and gives the status that a shell would.
fn cannot_run(program: &OsStr, error: &io::Error) -> ExitCode {
    let (status, remedy) = match error.kind() {
        io::ErrorKind::NotFound => (127, "Check its name and your PATH"),
        _ => (126, "Check that it is a program that you may execute"),
    };
    eprintln!("gpoolctl: cannot run {program:?}: {error}. {remedy}");
    ExitCode::from(status)
}
