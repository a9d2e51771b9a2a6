//! Why a request is turned down, in words for whoever made it: the cause, then the remedy.

use gpool_api::name::BadName;
use gpool_api::quantity::{Percent, Share};
use gpool_config::NoSuchProfile;
use gpool_wire::handshake::VERSION;
use gpool_wire::size::Bytes;

use super::versions::remedy;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no job named {name:?}. {}", job_list(jobs))]
    NoSuchJob { name: String, jobs: Vec<String> },
    #[error("there is no GPU {name:?}. Choose from {}, by index or by UUID", gpus.join(", "))]
    NoSuchGpu { name: String, gpus: Vec<String> },
    #[error(transparent)]
    BadName(#[from] BadName),
    #[error(transparent)]
    NoSuchProfile(#[from] NoSuchProfile),
    #[error("job {0:?} is still waiting for room. `gpoolctl queue` shows why")]
    Queued(String),
    #[error("another process has that ticket. Draw another")]
    TicketTaken,
    #[error("the job asks for {asked} GPUs, and has {has} to choose from. Ask for fewer")]
    TooFewGpus { asked: usize, has: usize },
    #[error("the job needs {asked} GPUs, and {fit} can take it now: {cause}")]
    TooFewFit { asked: usize, fit: usize, cause: Box<Refusal> },
    #[error(
        "the room on GPU {gpu} is kept for requests that came first. Use --wait to join them; \
         `gpoolctl queue` shows who they are"
    )]
    Earmarked { gpu: u32, cause: Box<Refusal> },
    #[error(
        "the {}'s jobs may hold {most} of a GPU's memory together, and this would make it {total} on \
         GPU {gpu}. Ask for less, or ask an administrator",
        if *of_group { "group" } else { "user" }
    )]
    OverCeiling { gpu: u32, of_group: bool, most: Bytes, total: Bytes },
    #[error(
        "a job named {0:?} is already running or waiting. Choose another name, or leave --name out"
    )]
    NameTaken(String),
    #[error(
        "a memory limit of {limit} is too small: it includes the job's CUDA context, which needs \
         about {context}. Ask for more than that"
    )]
    TooSmallForContext { limit: Bytes, context: Bytes },
    #[error(
        "GPU {gpu} has {free} of its time unreserved, which is less than {asked}. Ask for less, \
         leave the share out, use --wait, or see `gpoolctl status` for the jobs that hold it"
    )]
    TimeTaken { gpu: u32, asked: Share, free: Percent },
    #[error(
        "GPU {gpu} has {free} of its {usable} of usable memory free, which is less than {asked}. \
         Ask for less, use --wait, or see `gpoolctl status` for what holds it"
    )]
    MemoryTaken { gpu: u32, asked: Bytes, free: Bytes, usable: Bytes },
    #[error(
        "a user may reserve {most} of a GPU's {what}, and this would make it {total} on GPU \
         {gpu}. Ask for less, or ask an administrator"
    )]
    OverQuota { gpu: u32, what: &'static str, most: String, total: String },
    #[error("job {job:?} belongs to {user}. Only they or an administrator can change it")]
    NotYours { job: String, user: String },
    #[error("job {job:?} was granted {what} of {granted}. Only an administrator can go above that")]
    AboveGrant { job: String, what: &'static str, granted: String },
    #[error("an administrator paused job {0:?}. Only an administrator can resume it")]
    PausedByAdmin(String),
    #[error(
        "this process is in job {0:?}, which an administrator has changed, and cannot leave it for \
         another. Start the new job from outside it"
    )]
    Overseen(String),
    #[error("only an administrator can {0}. Use sudo, or ask to join the config's admin_group")]
    AdminOnly(&'static str),
    #[error(
        "a user may have {0} jobs at once. Wait for one to end, or start several processes under \
         one `gpoolctl run`"
    )]
    TooManyJobs(usize),
    #[error("a user may have {0} such connections to gpoold at once. End some of your processes")]
    TooManyConnections(usize),
    #[error(
        "GPU {gpu} takes no new jobs: {why}. Choose another, or ask an administrator for \
         `gpoolctl undrain {gpu}`"
    )]
    Closed { gpu: u32, why: String },
    #[error(
        "Slurm or Kubernetes hands out GPU {0}, so nothing can be reserved on it here. Ask there for \
         a part of it, as with --gres=shard:N"
    )]
    Scheduled(u32),
    #[error(
        "Kubernetes did not give this container GPU {0}. Leave CUDA_VISIBLE_DEVICES as it was set"
    )]
    NotThePods(u32),
    #[error(
        "this process is in Slurm job {0}, which has its name and its terms from Slurm. Leave out \
         the options of `gpoolctl run`, and ask for more with --gres=shard:N"
    )]
    InSlurmJob(String),
    #[error(
        "this node has no record of a Slurm job {0:?}. Give its id as squeue does, on the node \
         that it ran on. Only the last 5000 are kept"
    )]
    NoUsage(String),
    #[error("gpoold is waiting for a GPU: {0}")]
    NoDriver(String),
    #[error(
        "gpoold cannot see the calling process. Run gpoold in the same pid namespace as its \
         jobs, or in one above it. If /proc has hidepid, give the service the group in its gid="
    )]
    Invisible,
    #[error("this shim speaks protocol version {0}, and gpoold speaks {VERSION}. {remedy}", remedy = remedy(*.0))]
    OtherVersion(u32),
}

impl Refusal {
    /// Without the remedy.
    pub fn cause(&self) -> String {
        self.to_string().split(". ").next().unwrap_or_default().into()
    }

    /// Whether a process that is refused must keep off the GPU. Otherwise it runs
    /// unmanaged, and tries again.
    pub fn denies(&self) -> bool {
        matches!(self, Self::Closed { .. } | Self::TooManyJobs(_) | Self::NotThePods(_))
    }
}

fn job_list(jobs: &[String]) -> String {
    const SHOWN: usize = 20;
    match jobs.len() {
        0 => "No jobs are running; start one with `gpoolctl run`".into(),
        1..=SHOWN => format!("The jobs are: {}", jobs.join(", ")),
        count => format!("`gpoolctl status` lists the {count} jobs that are running"),
    }
}
