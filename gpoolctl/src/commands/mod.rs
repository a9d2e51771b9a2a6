mod bench;
mod burn;
mod demo;
mod pause;
mod record;
mod resume;
mod run;
mod sandbox;
mod set_cap;
mod set_memory;
mod set_priority;
mod set_share;
mod status;
mod visible_gpus;

use std::ffi::OsStr;
use std::io;
use std::process::ExitCode;

use gpool_api::v1::change_job_request::Change;

use crate::args::Format;
use crate::client::Client;
use crate::render;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the GPUs and their jobs: share, time used, waiting and memory
    Status(status::Args),
    /// Run a command as a job
    Run(run::Args),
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
    /// Watch two jobs share a GPU: a real one if there is one, or else a simulated one
    Demo(demo::Args),
    /// Measure the split and the throughput, beside the driver alone and other tools
    Bench(bench::Args),
    /// Run a command on a private, simulated node that has its own daemon
    Sandbox(sandbox::Args),
    /// In a sandbox, show the simulated GPUs' own record of who ran for how long
    Record(record::Args),
    /// Load a GPU with kernels of a known length
    Burn(burn::Args),
    /// List the UUIDs of the GPUs that CUDA shows a process
    #[command(hide = true)]
    VisibleGpus,
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => return run::run(args),
            Self::Sandbox(args) => return sandbox::run(args),
            Self::Demo(args) => return demo::run(args),
            Self::Status(args) => status::run(args),
            Self::SetShare(args) => set_share::run(args),
            Self::SetCap(args) => set_cap::run(args),
            Self::SetMemory(args) => set_memory::run(args),
            Self::SetPriority(args) => set_priority::run(args),
            Self::Bench(args) => bench::run(args),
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
    response.warnings.iter().for_each(|warning| eprintln!("gpoolctl: warning: {warning}"));
    format.print(&response, |response| render::change(job, change, &response.gpus))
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
