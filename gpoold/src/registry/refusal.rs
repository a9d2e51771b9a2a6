//! Why a request is turned down, in words for whoever made it: the cause, then the remedy.

use gpool_api::quantity::{Percent, Share};
use gpool_wire::size::Bytes;

use super::job::LONGEST_NAME;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no job named {name:?}. {}", job_list(jobs))]
    NoSuchJob { name: String, jobs: Vec<String> },
    #[error("there is no GPU {name:?}. Choose from {}, by index or by UUID", gpus.join(", "))]
    NoSuchGpu { name: String, gpus: Vec<String> },
    #[error(
        "{0:?} cannot be a job's name. Use 1 to {LONGEST_NAME} letters, digits and any of \
         -_.:/@+=, not starting with -"
    )]
    BadName(String),
    #[error("a job named {0:?} is already running. Choose another name, or leave --name out")]
    NameTaken(String),
    #[error(
        "a memory limit of {limit} is too small: it includes the job's CUDA context, which needs \
         about {context}. Ask for more than that"
    )]
    TooSmallForContext { limit: Bytes, context: Bytes },
    #[error(
        "GPU {gpu} has {free} of its time unreserved, which is less than {asked}. Ask for less, \
         leave the share out, or see `gpoolctl status` for the jobs that hold it"
    )]
    TimeTaken { gpu: u32, asked: Share, free: Percent },
    #[error(
        "GPU {gpu} has {free} of its {usable} of usable memory free, which is less than {asked}. \
         Ask for less, or see `gpoolctl status` for what holds it"
    )]
    MemoryTaken { gpu: u32, asked: Bytes, free: Bytes, usable: Bytes },
    #[error(
        "a user may reserve {most} of a GPU's {what}, and this would give you {total} on GPU \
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
        "gpoold cannot see the calling process. Run gpoold in the same pid namespace as its \
         jobs, or in one above it"
    )]
    Invisible,
}

fn job_list(jobs: &[String]) -> String {
    const SHOWN: usize = 20;
    match jobs.len() {
        0 => "No jobs are running; start one with `gpoolctl run`".into(),
        1..=SHOWN => format!("The jobs are: {}", jobs.join(", ")),
        count => format!("`gpoolctl status` lists the {count} jobs that are running"),
    }
}
