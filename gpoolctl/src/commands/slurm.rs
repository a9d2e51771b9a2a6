use std::path::PathBuf;

use anyhow::{Context, anyhow};
use gpool_api::quantity::Share;
use nix::syslog::{Facility, LogFlags, Severity, openlog, syslog};
use serde_json::json;

use crate::args::Format;
use crate::client::Client;
use crate::slurm::snippets::{self, Wish};
use crate::slurm::{self, Cluster};
use crate::{local, render};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Print what Slurm's files still need, for this node to enforce shards. It changes nothing
    Config {
        /// Give jobs that ask for one GPU in this partition a slice of one, such as shared=25%
        #[arg(long, value_name = "PARTITION=SLICE", value_parser = shared)]
        shared: Vec<(String, Share)>,
        /// How many shards each GPU has [default: what it has now, or else 100]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1000))]
        shards: Option<u64>,
        /// [default: SLURM_CONF, or else /etc/slurm/slurm.conf]
        #[arg(long, value_name = "FILE")]
        slurm_conf: Option<PathBuf>,
        /// This node's name in slurm.conf [default: by its host name]
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show what a Slurm job has used on this node, and how many shards would have been enough
    Usage {
        /// As squeue shows it, such as 81234 or 81234_7
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Stand in for a Prolog that got no answer or an Epilog that never ran. gpool-slurm.service runs this
    Watch,
    #[command(hide = true)]
    Prolog,
    #[command(hide = true)]
    TaskProlog,
    #[command(hide = true)]
    Epilog {
        #[arg(long)]
        key: Option<u64>,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args {
        Args::Config { shared, shards, slurm_conf, node, format } => {
            let path = slurm_conf.or_else(Cluster::find);
            let path =
                path.context("there is no /etc/slurm/slurm.conf. Name the file with --slurm-conf")?;
            let cluster = Cluster::read(&path, node)?;
            let driver = local::gpus()
                .map_err(|why| anyhow!("cannot list the GPUs: {why}. Run this on a GPU node"))?;
            let missing = snippets::missing(
                &cluster,
                &driver.gpus,
                &local::config()?,
                &Wish { shards, shared },
            )?;
            let answer = json!({"node": cluster.node, "snippets": missing});
            format.print(&answer, |_| render::snippets(&cluster.node, &missing))
        }
        Args::Usage { job, format } => format.print(&Client::from_env().usage(&job)?, |usage| {
            usage.runs.iter().map(render::run).collect::<Vec<_>>().join("\n\n")
        }),
        Args::Watch => slurm::watch::run(),
        Args::Prolog => slurm::prolog::run().inspect_err(log),
        Args::TaskProlog => slurm::task_prolog::run().inspect_err(log),
        Args::Epilog { key } => slurm::epilog::run(key).inspect_err(log),
    }
}

/// Nobody reads a hook's output.
fn log(error: &anyhow::Error) {
    let _ = openlog(Some(c"gpool-slurm"), LogFlags::empty(), Facility::LOG_DAEMON)
        .and_then(|()| syslog(Severity::LOG_WARNING, &render::printable(&format!("{error:#}"))));
}

fn shared(text: &str) -> Result<(String, Share), String> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
    };
    let (name, slice) = text
        .split_once('=')
        .filter(|(name, _)| is_name(name))
        .ok_or("write a partition and its slice, as in shared=25%")?;
    Ok((name.into(), slice.parse().map_err(|why| format!("{why}"))?))
}
