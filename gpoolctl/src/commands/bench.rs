use std::io::{self, Write};
use std::time::Duration;
use std::{env, thread};

use clap::ValueEnum;
use procfs::{CpuInfo, Current};

use crate::args::{self, Format};
use crate::bench::report::Report;
use crate::bench::{Bench, Part, Peer, WorkloadArgs};
use crate::private_daemon::Home;
use crate::{local, render};

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: mixes, or with --trace only the traces]
    #[arg(value_name = "PART")]
    parts: Vec<Part>,
    /// Only the mixes and measures whose names start with this
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// How long each measurement lasts
    #[arg(long = "for", value_name = "TIME", default_value = "10s", value_parser = long_enough)]
    time: Duration,
    /// How long the jobs run before it
    #[arg(long, value_name = "TIME", default_value = "1500ms", value_parser = args::time)]
    warm_up: Duration,
    /// How many times each is taken
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeats: u32,
    /// Also measure a preloaded library with its environment, as 'lib.so LIMIT={percent}'. In a value,
    /// {percent} is the job's share, {job} its name, and {folder} a folder that lasts for one trial
    #[arg(long, value_name = "LIBRARY NAME=VALUE…")]
    peer: Vec<Peer>,
    /// The blocks in each kernel's grid, which matter to tools that count them
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    blocks: u32,
    /// Use the simulated GPU even if there is a real one
    #[arg(long)]
    simulated: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    workloads: WorkloadArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let workloads = args.workloads.read()?;
    let home = Home::new(None)?;
    home.remove_if_interrupted()?;
    let simulated = args.simulated || env::var_os(simgpu::NODE_ENV).is_some();
    let real = if simulated { None } else { super::visible_gpus::ask().ok() };
    let real = real.map(|mut uuids| uuids.swap_remove(0));
    real.as_deref().map(local::check_may_lend).transpose()?;
    let processor = CpuInfo::current().ok().and_then(|info| info.model_name(0).map(String::from));
    let mut report = Report {
        gpu: real.as_ref().map_or(Ok(simgpu::GPU_NAME.into()), |uuid| home.gpu_name(uuid))?,
        simulated: real.is_none(),
        processor: processor.unwrap_or(env::consts::ARCH.into()),
        cores: thread::available_parallelism()?.into(),
        seconds: args.time.as_secs_f64(),
        repeats: args.repeats,
        parts: Vec::new(),
    };

    let Args { parts, only, time, warm_up, repeats, peer: peers, blocks, format, .. } = args;
    let is_asked =
        |part: &Part| *part != Part::All && (parts.contains(part) || parts.contains(&Part::All));
    let mut parts: Vec<_> = Part::value_variants().iter().copied().filter(is_asked).collect();
    if !workloads.mixes.is_empty() {
        parts.push(Part::Traces);
    } else if parts.is_empty() {
        parts.push(Part::Mixes);
    }
    let say = |text: String| if format.json { Ok(()) } else { write!(io::stdout(), "{text}") };
    let heading = render::bench::heading(&report, &parts) + "\n";
    Bench { home, real, peers, workloads, only, blocks, warm_up, time, repeats }.run(
        &parts,
        || say(heading),
        |section| {
            say(render::bench::section(&section, &report))?;
            report.parts.push(section);
            Ok(())
        },
    )?;
    if format.json { format.print(&report, |_| String::new()) } else { Ok(()) }
}

fn long_enough(text: &str) -> Result<Duration, String> {
    let time = Some(args::time(text)?).filter(|time| time.as_millis() >= 200);
    time.ok_or("measure for 200ms or more".into())
}
