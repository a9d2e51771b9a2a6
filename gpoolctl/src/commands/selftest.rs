//! The jobs ask for no more than an ordinary user may have, and are judged by what they saw themselves.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, bail, ensure};
use gpool_api::quantity::Percent;
use gpool_api::v1;
use serde_json::{Value, json};

use super::residue::MEBIBYTES;
use crate::args::Format;
use crate::checks::Checks;
use crate::client::{Client, Down};
use crate::private_daemon::Home;
use crate::render;
use crate::watched::{self, Job};

#[derive(clap::Args)]
pub struct Args {
    /// nvidia-smi's index, or a UUID [default: the first that is idle]
    #[arg(long, value_name = "N")]
    gpu: Option<String>,
    #[command(flatten)]
    format: Format,
}

struct Trial {
    uuid: String,
    socket: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let home = Home::new(None)?;
    home.remove_if_interrupted()?;
    let (mut client, mut own_daemon) = (Client::from_env(), None);
    let status = client.status(None).or_else(|error| {
        error.downcast::<Down>()?;
        own_daemon = Some(home.start_daemon(&home.environment())?);
        client = Client::at(home.socket());
        client.status(None)
    })?;
    ensure!(
        status.mode != "observe",
        "gpoold is only observing, so there is nothing to prove. Set mode = \"enforce\" in its config"
    );
    let gpu = choose(&status, args.gpu.as_deref())?;
    let simulated = gpu.name == simgpu::GPU_NAME;
    if !args.format.json {
        let daemon =
            if own_daemon.is_some() { "a daemon of its own" } else { "the running daemon" };
        let which = render::which_gpu(&gpu.name, simulated);
        writeln!(io::stdout(), "Testing GPU {} with {daemon}. {which}", gpu.index)?;
    }

    let trial = Trial { uuid: gpu.uuid.clone(), socket: client.socket().into() };
    let mut checks = Checks::new(args.format);
    // A stall of the host can spoil one short window. What is really wrong is wrong in all three.
    let thrice = |check: fn(&Trial) -> anyhow::Result<String>| {
        check(&trial).or_else(|_| check(&trial)).or_else(|_| check(&trial))
    };
    checks.add("split", thrice(Trial::split))?;
    checks.add("limit", trial.limit())?;
    checks.add("overhead", thrice(Trial::overhead))?;
    checks.add("residue", trial.residue())?;
    checks.finish(json!({"gpu": gpu.name, "uuid": gpu.uuid, "simulated": simulated}))
}

fn choose<'a>(status: &'a v1::Status, named: Option<&str>) -> anyhow::Result<&'a v1::Gpu> {
    let is_idle = |gpu: &&v1::Gpu| gpu.jobs.is_empty() && render::closure(gpu).is_none();
    let Some(name) = named else {
        let quietest = status.gpus.iter().filter(is_idle).min_by_key(|gpu| gpu.unmanaged.len());
        return quietest.context(
            "no GPU is open and free of jobs, which would spoil the figures. See `gpoolctl status`, \
             or name one with --gpu",
        );
    };
    let found =
        status.gpus.iter().find(|gpu| gpool_api::name::names_gpu(name, gpu.index, &gpu.uuid));
    found.with_context(|| format!("there is no GPU {name:?}. `gpoolctl status` lists them"))
}

impl Trial {
    fn split(&self) -> anyhow::Result<String> {
        let start = |share| {
            Job::start(&mut self.command(&format!("run --share {share}% -- gpoolctl burn"))?)
        };
        let (small, large) = (start(15)?, start(35)?);
        let from = watched::pass_a_window();
        let (small, large) = (small.part(from)?, large.part(from)?);
        let said = format!("shares of 3 to 7 got {} and {}", Percent(small), Percent(large));
        ensure!(
            (small / (small + large) - 0.3).abs() <= 0.02,
            "{said}, which is over 2 points off. Check that nothing else uses the GPU"
        );
        Ok(said)
    }

    fn limit(&self) -> anyhow::Result<String> {
        let allocate =
            |size| format!("run --memory 2G -- gpoolctl burn --for 0s --json --allocate {size}");
        let seen = self.json(&allocate("512M"))?["memory_total_bytes"].clone();
        ensure!(
            seen == 2u64 << 30,
            "a job with a limit of 2 GiB saw {seen} bytes. Run `gpoolctl doctor`"
        );
        match self.json(&allocate("2G")) {
            Err(error) if error.to_string().contains("CUDA_ERROR_OUT_OF_MEMORY") => {
                Ok("a job with a limit of 2 GiB saw a card of that size, and was refused more"
                    .into())
            }
            Err(error) => Err(error),
            Ok(_) => bail!("a job went over its limit of 2 GiB. Run `gpoolctl doctor`"),
        }
    }

    fn overhead(&self) -> anyhow::Result<String> {
        let used = |prefix| {
            let summary = self.json(&format!("{prefix}burn --for 2s --json"))?;
            summary["used"].as_f64().context("the load gave no figure")
        };
        let (baseline, of) = match gpool_wire::node_wide::entry() {
            Some(_) => (1.0, "the GPU's time (in node-wide mode nothing runs without gpool)"),
            None => (used("")?, "its speed without gpool"),
        };
        let speed = used("run --share 30% -- gpoolctl ")? / baseline;
        let said = format!("a 30% job alone ran at {} of {of}", Percent(speed));
        ensure!(speed >= 0.97, "{said}, which is under 97%. Check that nothing else uses the GPU");
        Ok(said)
    }

    fn residue(&self) -> anyhow::Result<String> {
        let line = format!("run -- gpoolctl residue {}", fastrand::u32(1 << 24..u32::MAX));
        let words = (MEBIBYTES << 20) / 4;
        let written = self.json(&format!("{line} --fill"))?;
        ensure!(
            written == words,
            "a job read back only {written} of the {words} words that it wrote"
        );
        let found = self.json(&line)?;
        ensure!(
            found == 0,
            "a job found {found} words that the one before had freed. Do not share this GPU between \
             users who must not see each other's data, and tell NVIDIA"
        );
        Ok(format!(
            "a job found nothing of the {MEBIBYTES} MiB that the one before had filled and freed"
        ))
    }

    fn command(&self, line: &str) -> io::Result<Command> {
        watched::gpoolctl(line, &self.uuid, &self.socket)
    }

    fn json(&self, line: &str) -> anyhow::Result<Value> {
        let output = self.command(line)?.output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", said.lines().last().unwrap_or("a job failed"));
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}
