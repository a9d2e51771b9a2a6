use std::thread;
use std::time::{Duration, Instant};

use crate::args::Format;
use crate::client::Client;
use crate::render;

/// How long to wait for the daemon to let go of an empty GPU.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// nvidia-smi's index, or a UUID
    gpu: String,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args, drained: bool) -> anyhow::Result<()> {
    let client = Client::from_env();
    let mut status = client.change_gpu(&args.gpu, drained)?;
    super::warn(&status.warnings);

    let deadline = Instant::now() + PATIENCE;
    while let [gpu] = &status.gpus[..]
        && (gpu.drained && !gpu.released && gpu.jobs.is_empty() && gpu.unmanaged.is_empty())
        && Instant::now() < deadline
    {
        thread::sleep(Duration::from_millis(50));
        let uuid = gpu.uuid.clone();
        status = client.status(None)?;
        status.gpus.retain(|gpu| gpu.uuid == uuid);
    }
    args.format.print(&status, |status| {
        let state = |gpu| render::closure(gpu).unwrap_or("Open to new jobs.".into());
        status.gpus.iter().map(|gpu| format!("GPU {}: {}", gpu.index, state(gpu))).collect()
    })
}
