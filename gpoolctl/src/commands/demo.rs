//! The demo runs the commands that it shows. Its figures are the kernels that each job saw finish, so
//! they owe nothing to gpool's own measurements, and mean the same on a real GPU.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, ensure};
use gpool_api::quantity::Percent;
use gpool_load::Progress;
use serde::Serialize;

use crate::args::Format;
use crate::private_daemon::{Dependant, Home};
use crate::render;

/// How long a change is given to take effect, and how long it is then measured for.
const SETTLE: Duration = Duration::from_millis(600);
const MEASURE: Duration = Duration::from_millis(2400);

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
    let home = Home::new(None)?;
    home.remove_if_interrupted()?;
    let gpu = home.room()?.gpu_name(&uuid)?;
    let _daemon = home.start_daemon(&home.environment())?;

    let report =
        Report { gpu: gpu.clone(), simulated: gpu.contains("Simulated"), steps: Vec::new() };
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

struct Job {
    _process: Dependant,
    progress: Receiver<Progress>,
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
        let own = env::current_exe()?;
        let mut command = Command::new(&own);
        command.args(
            line.split(' ')
                .map(|word| if word == "gpoolctl" { own.as_os_str() } else { word.as_ref() }),
        );
        command
            .envs(self.home.environment())
            .env("CUDA_VISIBLE_DEVICES", &self.uuid)
            .stdin(Stdio::null());
        Ok(command)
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
        let mut process =
            Dependant::spawn(self.command(line)?.arg("--progress").stdout(Stdio::piped()))?;
        let lines =
            BufReader::new(process.0.stdout.take().context("the job has no output")?).lines();
        let (sender, progress) = mpsc::channel();
        thread::spawn(move || {
            let read = |line: io::Result<String>| line.ok()?.parse().ok();
            lines.map_while(read).try_for_each(|report| sender.send(report))
        });
        progress
            .recv_timeout(Duration::from_secs(60))
            .ok()
            .with_context(|| format!("`gpoolctl {line}` did not start"))?;
        Ok(Job { _process: process, progress })
    }

    fn measure(
        &mut self,
        step: &'static str,
        small: &Job,
        large: Option<&Job>,
    ) -> anyhow::Result<()> {
        thread::sleep(SETTLE);
        let from = gpool_wire::sys::now();
        thread::sleep(MEASURE);
        let part = |job: &Job| {
            let reports: Vec<_> =
                job.progress.try_iter().filter(|report| report.at >= from).collect();
            let [first, .., last] = reports[..] else {
                anyhow::bail!("a job has stopped making progress")
            };
            Ok((last.done - first.done) as f64 / (last.at - first.at) as f64)
        };
        let (small, large) = (part(small)?, large.map(part).transpose()?);
        let rest = large.map_or(String::new(), |large| {
            format!(", large {}, together {}", Percent(large), Percent(small + large))
        });
        self.say(&format!("  => measured: small {}{rest}", Percent(small)))?;
        self.report.steps.push(Step { step, small, large });
        Ok(())
    }
}
