//! Loads that are judged by the kernels that they see finish. Such figures owe nothing to gpool's own
//! measurements, and mean the same on a real GPU.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, bail};
use gpool_load::Progress;
use gpool_wire::sys::{self, Nanos};

use crate::private_daemon::Dependant;

/// How long a change is given to take effect, and how long it is then measured for.
const SETTLE: Duration = Duration::from_millis(600);
const MEASURE: Duration = Duration::from_millis(2400);

/// This program with the words of `line`, on one GPU and with one daemon.
pub fn gpoolctl(line: &str, uuid: &str, socket: &Path) -> io::Result<Command> {
    let own = env::current_exe()?;
    let mut command = Command::new(&own);
    let words = line.split(' ');
    command
        .args(words.map(|word| if word == "gpoolctl" { own.as_os_str() } else { word.as_ref() }));
    command.env(gpool_wire::env::SOCKET, socket).env("CUDA_VISIBLE_DEVICES", uuid);
    command.stdin(Stdio::null());
    Ok(command)
}

/// Lets the jobs settle and then run, and says when the part to be measured began.
pub fn pass_a_window() -> Nanos {
    thread::sleep(SETTLE);
    let from = sys::now();
    thread::sleep(MEASURE);
    from
}

pub struct Job {
    _process: Dependant,
    progress: Receiver<Progress>,
}

impl Job {
    /// Starts a command that ends in `gpoolctl burn`, and waits until its first kernels have run.
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        let mut process = Dependant::spawn(command.arg("--progress").stdout(Stdio::piped()))?;
        let output = process.0.stdout.take().context("it has no output")?;
        let (sender, progress) = mpsc::channel();
        thread::spawn(move || {
            let read = |line: io::Result<String>| line.ok()?.parse().ok();
            BufReader::new(output)
                .lines()
                .map_while(read)
                .try_for_each(|report| sender.send(report))
        });
        progress.recv_timeout(Duration::from_secs(60)).ok().context("none of its kernels ran")?;
        Ok(Self { _process: process, progress })
    }

    /// Its fraction of the GPU's time since `from`.
    pub fn part(&self, from: Nanos) -> anyhow::Result<f64> {
        let reports: Vec<_> = self.progress.try_iter().filter(|report| report.at >= from).collect();
        let [first, .., last] = reports[..] else { bail!("a job has stopped making progress") };
        Ok((last.done - first.done) as f64 / (last.at - first.at) as f64)
    }
}
