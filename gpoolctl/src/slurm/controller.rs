//! Questions for Slurm's controller, through Slurm's own commands.

use std::fs;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::record::Record;

const PATIENCE: Duration = Duration::from_secs(5);

/// How this node's slurmd reaches its cluster.
#[derive(Clone, Serialize, Deserialize)]
pub struct Controller {
    pub conf: PathBuf,
    pub node: String,
    /// The folder of Slurm's commands, if it is known. Slurm gives its hooks no PATH.
    bin: Option<PathBuf>,
}

impl Controller {
    /// For a hook, which slurmd has started.
    pub fn of_hook() -> anyhow::Result<Self> {
        let conf = super::Cluster::find().context("there is no slurm.conf")?;
        let node = super::variable("SLURMD_NODENAME").context("SLURMD_NODENAME is not set")?;
        let parent = |process: &procfs::process::Process| {
            procfs::process::Process::new(process.stat().ok()?.ppid).ok()
        };
        let programs = std::iter::successors(procfs::process::Process::myself().ok(), parent)
            .filter_map(|it| it.exe().ok());
        let mut slurms = programs.filter(|path| {
            path.file_name().is_some_and(|it| it.to_string_lossy().starts_with("slurm"))
        });
        let bin = slurms.next().and_then(|path| Some(path.parent()?.with_file_name("bin")));
        Ok(Self { conf, node, bin: bin.filter(|bin| bin.join("scontrol").exists()) })
    }

    /// `None` if the controller has no such job.
    pub fn job(&self, job: u32) -> anyhow::Result<Option<Record>> {
        let word = format!("{:016x}", fastrand::u64(..));
        let mut scontrol = self.command("scontrol");
        // The format must have a % in it.
        scontrol.env("SLURM_TIME_FORMAT", format!("{word}%%"));
        match output(scontrol.args(["--details", "show", "job", &job.to_string()])) {
            Err(error) if error.to_string().contains("Invalid job id") => Ok(None),
            printed => Record::parse(&printed?, job, &self.node, &word).map(Some),
        }
    }

    /// The controller may have forgotten the job by now, so this goes to the accounting database.
    pub fn comment(&self, job: u32, text: &str) -> anyhow::Result<()> {
        let text = text.replace(['"', '\'', '`', '\\'], "");
        let (which, what) = (format!("jobid={job}"), format!("AdminComment={text}"));
        output(self.command("sacctmgr").args([
            "--immediate",
            "modify",
            "job",
            "where",
            &which,
            "set",
            &what,
        ]))
        .map(drop)
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin.as_ref().map_or(name.into(), |bin| bin.join(name)));
        command.env("SLURM_CONF", &self.conf);
        command
    }
}

/// Runs a command for a short while at most.
fn output(command: &mut Command) -> anyhow::Result<String> {
    let name =
        PathBuf::from(command.get_program()).file_name().unwrap_or_default().display().to_string();
    // Not pipes, which would fill, nor files, for which there may be no room.
    let scratch =
        || rustix::fs::memfd_create("gpool", rustix::fs::MemfdFlags::CLOEXEC).map(fs::File::from);
    let (stdout, stderr) = (scratch()?, scratch()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
    let deadline = Instant::now() + PATIENCE;
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if Instant::now() < deadline => thread::sleep(Duration::from_millis(2)),
            None => {
                child.kill()?;
                child.wait()?;
                bail!("{name} got no answer in {PATIENCE:?}");
            }
        }
    };
    let read = |mut file: fs::File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        anyhow::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    let (printed, said) = (read(stdout)?, read(stderr)?);
    let last_words = || said.lines().last().or(printed.lines().last()).unwrap_or("nothing").trim();
    ensure!(status.success(), "{name} failed, saying: {}", last_words());
    Ok(printed)
}
