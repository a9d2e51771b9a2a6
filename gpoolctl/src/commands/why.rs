use std::thread;
use std::time::{Duration, Instant};

use crate::args::Format;
use crate::client::Client;
use crate::render;

/// How long to wait for a verdict on a job that has only just started or changed.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    job: String,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (client, began) = (Client::from_env(), Instant::now());
    let mut why = client.why(&args.job)?;
    while why.gpus.iter().any(|gpu| gpu.verdict == "measuring") && began.elapsed() < PATIENCE {
        thread::sleep(PATIENCE / 10);
        why = client.why(&args.job)?;
    }
    args.format.print(&why, render::why)
}
