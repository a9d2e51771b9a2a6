use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, iter};

use anyhow::Context;
use gpool_api::quantity::{Percent, Size};
use gpool_load::{Burner, Load, Pace, Route, Total};
use gpool_trace::Trace;
use gpool_wire::size::Bytes;
use serde::Serialize;

use crate::args::{self, Format};
use crate::private_daemon::Dependant;

/// Set in the copies that `--processes` starts, so that they start none.
const COPY: &str = "GPOOL_BURN_COPY";

#[derive(clap::Args)]
pub struct Args {
    /// How long each kernel runs. A list is taken in turn, and 20usx9,5ms is nine of one and then one
    /// of the other
    #[arg(long, value_name = "TIME", default_value = "500us", value_delimiter = ',', value_parser = repeated)]
    kernel: Vec<(Duration, u16)>,
    /// Launch this many kernels and wait for them, again and again [default: keep the GPU busy]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    burst: Option<u64>,
    /// Sleep for 0.5 to 1.5 times this long after each burst
    #[arg(long, value_name = "TIME", requires = "burst", value_parser = args::time)]
    gap: Option<Duration>,
    /// How much work to keep queued, to keep the GPU busy
    #[arg(long, value_name = "TIME", default_value = "48ms", conflicts_with = "burst", value_parser = args::time)]
    queue: Duration,
    /// Launch on this many streams in turn [default: the default stream]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=128))]
    streams: Option<u32>,
    /// Launch the kernels as graphs
    #[arg(long, conflicts_with = "streams")]
    graphs: bool,
    /// Replay a launch trace again and again, in place of those kernels: a PyTorch profile (.json or
    /// .json.gz) or a table of calls (.csv)
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kernel", "burst", "gap", "queue", "streams", "graphs", "blocks"])]
    trace: Option<PathBuf>,
    /// Multiply the trace's host times by this
    #[arg(long, value_name = "FACTOR", requires = "trace", default_value = "1", value_parser = crate::bench::factor)]
    host_times: f64,
    /// Run the load in this many processes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=128))]
    processes: u32,
    /// The blocks in each kernel's grid, of one thread each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    blocks: u32,
    /// Stop after this long [default: never]
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Stop after this much GPU time, in each process
    #[arg(long, value_name = "TIME", value_parser = args::time)]
    work: Option<Duration>,
    /// Allocate this much device memory first, and hold it. A share is of the card that CUDA shows
    #[arg(long, value_name = "SIZE")]
    allocate: Option<Size>,
    /// As each run of kernels ends, print when (on CLOCK_MONOTONIC), the kernels' total time so far and
    /// how long that run took, in nanoseconds, and the pid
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
    let trace = args.trace.as_deref().map(Trace::read).transpose()?;
    let trace = trace.map(|trace| trace.with_host_times(args.host_times));
    let start_copy = |_| {
        Dependant::spawn(
            Command::new(env::current_exe()?).args(env::args_os().skip(1)).env(COPY, ""),
        )
    };
    let processes = if env::var_os(COPY).is_some() { 1 } else { args.processes };
    let mut copies = (1..processes).map(start_copy).collect::<Result<Vec<_>, _>>()?;

    let burner = Burner::open()?;
    if let Some(size) = args.allocate {
        let (free, total) = burner.memory()?;
        let bytes = size.bytes(total);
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

    let load = Load {
        kernels: args.kernel.iter().flat_map(|&(time, n)| iter::repeat_n(time, n.into())).collect(),
        blocks: args.blocks,
        route: match args.streams {
            _ if args.graphs => Route::Graph,
            Some(count) => Route::Streams(count),
            None => Route::DefaultStream,
        },
        pace: match args.burst {
            Some(kernels) => Pace::Bursts { kernels, gap: args.gap.unwrap_or_default() },
            None => Pace::Saturating(args.queue),
        },
    };
    let progress = |progress| {
        if args.progress {
            // In one write, since the copies share the output.
            let _ = io::stdout().write_all(format!("{progress}\n").as_bytes());
        }
    };
    let start = Instant::now();
    let is_enough = |total: Total| {
        args.duration.is_some_and(|duration| start.elapsed() >= duration)
            || args.work.is_some_and(|work| total.time >= work)
    };
    let Total { kernels, time } = match &trace {
        Some(trace) => burner.replay(trace, is_enough, progress),
        None => burner.run(&load, is_enough, progress),
    }?;
    let seconds = start.elapsed().as_secs_f64();
    for copy in &mut copies {
        anyhow::ensure!(copy.0.wait()?.success(), "one of the other processes failed");
    }

    let used = time.as_secs_f64() / seconds;
    let summary = Summary { kernels, seconds, used, memory_total_bytes, memory_free_bytes };
    args.format.print(&summary, |_| {
        format!("{kernels} kernels in {seconds:.2} s: {} of the GPU's time", Percent(used))
    })
}

/// A time, and how many times over.
fn repeated(text: &str) -> Result<(Duration, u16), String> {
    let (time, count) = text.split_once('x').unwrap_or((text, "1"));
    let count = count.parse().ok().filter(|count| *count > 0);
    Ok((args::time(time)?, count.ok_or("write a count from 1 to 65535 after the x")?))
}
