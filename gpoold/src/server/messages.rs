//! Between gRPC's messages and the registry's own types.

use std::time::Duration;

use gpool_api::asked::MARKS;
use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_api::{span, v1};
use gpool_config::Choice;
use gpool_scheduler::JobId;
use tonic::{Code, Status};

use crate::registry::{Refusal, Request};

pub fn read_request(asked: v1::CreateJobRequest) -> Result<Request, Status> {
    if asked.gpu_count == Some(0) {
        return Err(Status::invalid_argument("a job needs at least one GPU"));
    }
    if asked.ticket.is_some_and(|ticket| !MARKS.contains(&ticket)) {
        return Err(Status::invalid_argument("a ticket is a number from 2^48 up to 2^62"));
    }
    let cap = asked.cap.map(|cap| read_share("cap", cap)).transpose()?;
    let memory = read_size(asked.memory.unwrap_or_default())?;
    Ok(Request {
        name: asked.name,
        command: asked.command,
        gpus: asked.gpus,
        count: asked.gpu_count.map(|count| count as usize),
        choice: Choice {
            profile: asked.profile,
            share: asked.share.map(|share| read_share("share", share)).transpose()?,
            cap: (cap.is_some() || asked.no_cap).then_some(cap),
            memory: (memory.is_some() || asked.no_memory_limit).then_some(memory),
            priority: asked.priority.as_deref().map(read_priority).transpose()?,
        },
        ticket: asked.ticket.map(JobId),
    })
}

pub fn read_span(seconds: f64) -> Result<Duration, Status> {
    let span = Duration::try_from_secs_f64(seconds).ok();
    span.filter(|span| !span.is_zero() && *span <= span::LONGEST).ok_or_else(|| {
        Status::invalid_argument(format!(
            "bad time {seconds}: give seconds, above 0 and up to ten years"
        ))
    })
}

pub fn read_share(what: &str, fraction: f64) -> Result<Share, Status> {
    Share::from_fraction(fraction).map_err(|why| invalid(&format!("{what} {fraction}"), &why))
}

pub fn read_size(size: v1::Size) -> Result<Option<Size>, Status> {
    Size::from_message(size).map_err(|why| invalid("memory limit", &why))
}

pub fn read_priority(name: &str) -> Result<Priority, Status> {
    name.parse().map_err(|why| invalid("priority", &why))
}

fn invalid(what: &str, why: &dyn std::error::Error) -> Status {
    Status::invalid_argument(format!("bad {what}: {why}"))
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let code = match refusal {
            NoSuchJob { .. } | NoSuchGpu { .. } | NoUsage(_) | NoSuchProfile(_) => Code::NotFound,
            BadName(_) | TooSmallForContext { .. } | TooFewGpus { .. } => Code::InvalidArgument,
            NameTaken(_) | TicketTaken => Code::AlreadyExists,
            TimeTaken { .. } | MemoryTaken { .. } | OverQuota { .. } => Code::ResourceExhausted,
            OverCeiling { .. } | Earmarked { .. } | TooFewFit { .. } => Code::ResourceExhausted,
            TooManyJobs(_) | TooManyConnections(_) => Code::ResourceExhausted,
            NotYours { .. } | AboveGrant { .. } | PausedByAdmin(_) => Code::PermissionDenied,
            NotThePods(_) => Code::PermissionDenied,
            AdminOnly(_) | Overseen(_) | Scheduled(_) | InSlurmJob(_) => Code::PermissionDenied,
            Closed { .. } | NoDriver(_) | Queued(_) => Code::FailedPrecondition,
            Invisible => Code::Unauthenticated,
            OtherVersion(_) => Code::FailedPrecondition,
        };
        Self::new(code, refusal.to_string())
    }
}
