use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use gpool_api::quantity::Share;
use gpool_replay::{Options, SACCT};

use crate::args::{self, Format};
use crate::render;

#[derive(clap::Args)]
#[command(after_help = format!("To make a trace: {SACCT}"))]
pub struct Args {
    /// What sacct printed, or a list of pods as in Alibaba's GPU trace of 2023. - is standard input
    trace: PathBuf,
    /// How many GPUs the cluster has
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    gpus: u32,
    /// What a Slurm job that had one GPU gets in its place
    #[arg(long, value_name = "SHARE", default_value = "25%")]
    slice: Share,
    /// How much of what it asked for a job keeps busy, where the trace does not say [default: 25% for
    /// Slurm jobs, 100% for pods]
    #[arg(long, value_name = "SHARE")]
    busy: Option<Share>,
    /// Each GPU's memory [default: the smallest usual size that fits the jobs]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    gpu_memory: Option<u64>,
    /// How many shards each GPU has, for jobs that had shards
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    shards: u32,
    /// Draw the queue and the GPUs in use, over time, in this file
    #[arg(long, value_name = "FILE", visible_alias = "chart")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { trace, gpus, slice, busy, gpu_memory, shards, svg, format } = args;
    let is_the_trace =
        |svg: &PathBuf| svg.canonicalize().is_ok_and(|it| trace.canonicalize().ok() == Some(it));
    anyhow::ensure!(
        !svg.as_ref().is_some_and(is_the_trace),
        "the chart would replace the trace. Give --svg another file"
    );

    let options = Options {
        gpus,
        slice: slice.fraction(),
        busy: busy.map(Share::fraction),
        gpu_memory,
        shards,
    };
    let file = read(&trace).with_context(|| format!("cannot read {trace:?}"))?;
    let report = gpool_replay::replay(&file, &options)
        .with_context(|| format!("cannot replay {trace:?}"))?;
    if let Some(path) = svg {
        fs::write(&path, render::chart(&report))
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    format.print(&report, render::replay)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path != "-" {
        return fs::read(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map(|_| bytes)
}

fn memory(text: &str) -> Result<u64, String> {
    Some(args::bytes(text)?).filter(|bytes| *bytes >= 1 << 30).ok_or("the least is 1G".into())
}
