//! The demo runs the commands that it shows. Its figures are the kernels that each job saw finish, so
//! they owe nothing to gpool's own measurements, and mean the same on a real GPU.

use std::env;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Output};

use anyhow::{Context, ensure};
use gpool_api::quantity::Percent;
use serde::Serialize;

use crate::args::Format;
use crate::private_daemon::Home;
use crate::watched::{self, Job};
use crate::{local, render};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    gpu: String,
    simulated: bool,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    step: &'static str,
    /// Each job's fraction of the GPU's time.
    small: f64,
    large: Option<f64>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let uuid = match super::visible_gpus::ask() {
        Ok(mut uuids) => uuids.swap_remove(0),
        Err(why) if env::var_os(simgpu::NODE_ENV).is_some() => return Err(why),
        Err(_) => {
            let mut again = Command::new(env::current_exe()?);
            again.args(["sandbox", "--no-daemon", "--", "gpoolctl", "demo"]);
            return Err(again.args(args.format.json.then_some("--json")).exec().into());
        }
    };
    local::check_may_lend(&uuid)?;
    let home = Home::new(None)?;
    home.remove_if_interrupted()?;
    let gpu = home.room()?.gpu_name(&uuid)?;
    let _daemon = home.start_daemon(&home.environment())?;

    let report = Report { gpu: gpu.clone(), simulated: gpu == simgpu::GPU_NAME, steps: Vec::new() };
    let mut demo = Demo { home: &home, uuid, quiet: args.format.json, report };
    demo.say(&render::which_gpu(&gpu, demo.report.simulated))?;
    demo.play()?;
    if args.format.json {
        args.format.print(&demo.report, |_| String::new())?;
    }
    Ok(ExitCode::SUCCESS)
}

struct Demo<'a> {
    home: &'a Home,
    uuid: String,
    quiet: bool,
    report: Report,
}

impl Demo<'_> {
    fn play(&mut self) -> anyhow::Result<()> {
        self.say("\nTwo busy jobs without gpool. The driver splits the GPU evenly.")?;
        let (small, large) = (self.start("burn", false)?, self.start("burn", false)?);
        self.measure("without gpool", &small, Some(&large))?;
        drop((small, large));

        self.say("\nThe same two with shares.")?;
        let small =
            self.start("run --name small --share 30% --memory 2G -- gpoolctl burn", true)?;
        let large = self.start("run --name large --share 70% -- gpoolctl burn", true)?;
        self.measure("30/70", &small, Some(&large))?;
        self.show("status")?;

        self.say("\nAn operator changes the shares while they run.")?;
        self.show("set-share large 40%")?;
        self.show("set-share small 60%")?;
        self.measure("60/40", &small, Some(&large))?;

        self.say("\nA third job asks for more memory than its limit. The others run on.")?;
        let greedy =
            self.output("run --name greedy --memory 1G -- gpoolctl burn --allocate 2G --for 0s")?;
        let refused = String::from_utf8_lossy(&greedy.stderr).contains("CUDA_ERROR_OUT_OF_MEMORY");
        ensure!(refused, "the allocation was not refused, as it should have been");
        self.measure("after a refused allocation", &small, Some(&large))?;

        self.say("\nWith its neighbour paused, a job borrows the idle time.")?;
        self.show("pause large")?;
        self.measure("alone", &small, None)
    }

    fn say(&self, text: &str) -> io::Result<()> {
        if self.quiet { Ok(()) } else { writeln!(io::stdout(), "{text}") }
    }

    fn command(&self, line: &str) -> io::Result<Command> {
        watched::gpoolctl(line, &self.uuid, &self.home.socket())
    }

    fn output(&self, line: &str) -> anyhow::Result<Output> {
        self.say(&format!("  $ gpoolctl {line}"))?;
        let output = self.command(line)?.output()?;
        let text =
            String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
        text.lines().try_for_each(|line| self.say(format!("  {line}").trim_end()))?;
        Ok(output)
    }

    fn show(&self, line: &str) -> anyhow::Result<()> {
        ensure!(self.output(line)?.status.success(), "`gpoolctl {line}` failed");
        Ok(())
    }

    /// Starts a load, and waits until its first kernels have run.
    fn start(&self, line: &str, shown: bool) -> anyhow::Result<Job> {
        if shown {
            self.say(&format!("  $ gpoolctl {line} &"))?;
        }
        Job::start(&mut self.command(line)?)
            .with_context(|| format!("`gpoolctl {line}` did not start"))
    }

    fn measure(
        &mut self,
        step: &'static str,
        small: &Job,
        large: Option<&Job>,
    ) -> anyhow::Result<()> {
        let from = watched::pass_a_window();
        let (small, large) = (small.part(from)?, large.map(|job| job.part(from)).transpose()?);
        let rest = large.map_or(String::new(), |large| {
            format!(", large {}, together {}", Percent(large), Percent(small + large))
        });
        self.say(&format!("  => measured: small {}{rest}", Percent(small)))?;
        self.report.steps.push(Step { step, small, large });
        Ok(())
    }
}
