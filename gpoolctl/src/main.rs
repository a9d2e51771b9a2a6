//! gpool's command line. Each command has a file under `commands`; `render` turns answers into text.

mod apptainer;
mod args;
mod bench;
mod checks;
mod client;
mod commands;
mod embedded;
mod installation;
mod local;
mod modes;
mod private_daemon;
mod render;
mod slurm;
mod terminal;
mod watched;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;

/// Runs CUDA jobs on shared GPUs, and shows and changes their shares.
#[derive(Parser)]
#[command(
    name = "gpoolctl",
    version,
    after_help = "GPOOL_SOCKET names the daemon's socket, if it is not the usual one."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        // Whoever was reading has stopped, as `head` does.
        if error
            .downcast_ref()
            .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        eprintln!("gpoolctl: {error:#}");
        ExitCode::FAILURE
    })
}
