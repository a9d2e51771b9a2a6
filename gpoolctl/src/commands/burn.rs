use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Context;
use gpool_api::quantity::Percent;
use gpool_load::{Burner, Bursts, Load};
use gpool_wire::size::Bytes;
use serde::Serialize;

use crate::args::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// How long each kernel runs
    #[arg(long, value_name = "TIME", default_value = "500us", value_parser = humantime::parse_duration)]
    kernel: Duration,
    /// Launch this many kernels and wait for them, again and again [default: keep the GPU busy]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    burst: Option<u64>,
    /// Sleep for 0.5 to 1.5 times this long after each burst
    #[arg(long, value_name = "TIME", requires = "burst", value_parser = humantime::parse_duration)]
    gap: Option<Duration>,
    /// Stop after this long [default: never]
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Allocate this much device memory first, and hold it
    #[arg(long, value_name = "SIZE", value_parser = args::bytes)]
    allocate: Option<u64>,
    /// As kernels finish, print the time on CLOCK_MONOTONIC and their total time, in nanoseconds
    #[arg(long, conflicts_with = "json")]
    progress: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Summary {
    kernels: u64,
    seconds: f64,
    /// The kernels' time as a fraction of the whole.
    used: f64,
    memory_total_bytes: u64,
    memory_free_bytes: u64,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let burner = Burner::open()?;
    if let Some(bytes) = args.allocate {
        let (free, total) = burner.memory()?;
        burner.hold(bytes).with_context(|| {
            format!(
                "cannot allocate {}, with {} of {} free",
                Bytes(bytes),
                Bytes(free),
                Bytes(total)
            )
        })?;
    }
    let (memory_free_bytes, memory_total_bytes) = burner.memory()?;

    let bursts = args.burst.map(|kernels| Bursts { kernels, gap: args.gap.unwrap_or_default() });
    let progress = |kernels: u64| {
        if args.progress {
            let done = u128::from(kernels) * args.kernel.as_nanos();
            let _ = writeln!(io::stdout(), "{} {done}", gpool_wire::sys::now());
        }
    };
    let start = Instant::now();
    let until = args.duration.and_then(|duration| start.checked_add(duration));
    let kernels = burner.run(Load { kernel: args.kernel, bursts }, until, progress)?;

    let seconds = start.elapsed().as_secs_f64();
    let used = kernels as f64 * args.kernel.as_secs_f64() / seconds;
    let summary = Summary { kernels, seconds, used, memory_total_bytes, memory_free_bytes };
    args.format.print(&summary, |_| {
        format!("{kernels} kernels in {seconds:.2} s: {} of the GPU's time", Percent(used))
    })
}
