//! The gRPC service: messages in, the registry's answers out.

use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_api::v1::change_job_request::Change as Asked;
use gpool_api::v1::gpool_server::Gpool;
use gpool_api::v1::{self};
use tonic::{Code, Request, Response, Status};

use super::Shared;
use super::peers::{Lane, Peer};
use crate::logging::audit;
use crate::process::Process;
use crate::registry::{self, Change, Refusal, Registry, Terms};
use crate::users;

#[tonic::async_trait]
impl Gpool for Shared {
    async fn get_status(
        &self,
        request: Request<v1::GetStatusRequest>,
    ) -> Result<Response<v1::Status>, Status> {
        let (peer, only) = (peer(&request)?, request.into_inner().job);
        let work = move |shared: &Shared, _: &Peer| {
            let mut status = shared.current(|registry| registry.status(only.as_deref()))?;
            if let Some(only) = only {
                status.gpus.iter_mut().for_each(|gpu| gpu.jobs.retain(|job| job.id == only));
            }
            name_strangers(&mut status.gpus);
            Ok(Response::new(status))
        };
        self.blocking(peer, Lane::Requests, work).await
    }

    async fn create_job(
        &self,
        request: Request<v1::CreateJobRequest>,
    ) -> Result<Response<v1::CreateJobResponse>, Status> {
        let peer = peer(&request)?;
        let v1::CreateJobRequest { name, command, gpus, share, cap, memory, priority } =
            request.into_inner();
        let terms = Terms {
            share: share.map(|share| read_share("share", share)).transpose()?,
            cap: cap.map(|cap| read_share("cap", cap)).transpose()?,
            memory: read_size(memory.unwrap_or_default())?,
            priority: priority.as_deref().map(read_priority).transpose()?.unwrap_or_default(),
        };
        let work = move |shared: &Shared, peer: &Peer| {
            let (caller, request) =
                (shared.caller(peer)?, registry::Request { name, command, gpus, terms });
            shared.registry.lock().start(&caller, request)
        };
        let created = self.blocking(peer, Lane::Arrivals, work).await?;
        // The job starts even if it cannot be stored. Status says so.
        let _ = self.receipts.on_disk().await;
        Ok(Response::new(created))
    }

    async fn change_job(
        &self,
        request: Request<v1::ChangeJobRequest>,
    ) -> Result<Response<v1::ChangeJobResponse>, Status> {
        let peer = peer(&request)?;
        let v1::ChangeJobRequest { job, change } = request.into_inner();
        let change = match change {
            Some(Asked::Share(share)) => Change::Share(read_share("share", share)?),
            Some(Asked::Cap(cap)) => {
                Change::Cap(cap.fraction.map(|cap| read_share("cap", cap)).transpose()?)
            }
            Some(Asked::Memory(size)) => Change::Memory(read_size(size)?),
            Some(Asked::Priority(name)) => Change::Priority(read_priority(&name)?),
            Some(Asked::Paused(paused)) => Change::Paused(paused),
            None => {
                return Err(Status::invalid_argument(
                    "the request names no change that this gpoold knows",
                ));
            }
        };
        let work = move |shared: &Shared, peer: &Peer| {
            let caller = shared.caller(peer)?;
            shared.current(|registry| {
                registry.change(&caller, &job, change)?;
                registry.status(Some(&job))
            })
        };
        let v1::Status { gpus, warnings, .. } = self.change(peer, work).await?;
        Ok(Response::new(v1::ChangeJobResponse { gpus, warnings }))
    }

    async fn get_usage(
        &self,
        request: Request<v1::GetUsageRequest>,
    ) -> Result<Response<v1::Usage>, Status> {
        let (peer, job) = (peer(&request)?, request.into_inner().job);
        let work = move |shared: &Shared, _: &Peer| shared.current(|registry| registry.usage(&job));
        Ok(Response::new(self.blocking(peer, Lane::Requests, work).await?))
    }

    async fn change_gpu(
        &self,
        request: Request<v1::ChangeGpuRequest>,
    ) -> Result<Response<v1::Status>, Status> {
        let (peer, v1::ChangeGpuRequest { gpu, drained }) = (peer(&request)?, request.into_inner());
        let work = move |shared: &Shared, peer: &Peer| {
            let caller = shared.caller(peer)?;
            shared.current(|registry| registry.drain(&caller, &gpu, drained))
        };
        Ok(Response::new(self.change(peer, work).await?))
    }

    async fn reload(
        &self,
        request: Request<v1::ReloadRequest>,
    ) -> Result<Response<v1::ReloadResponse>, Status> {
        let work = |shared: &Shared, peer: &Peer| {
            let caller = shared.caller(peer)?;
            caller.require_admin("reload the config")?;
            let reloaded = shared.settings.reload(&shared.registry);
            let warnings = reloaded.map_err(|why| Status::failed_precondition(why.to_string()))?;
            audit!(caller, "reloaded the config");
            Ok(Response::new(v1::ReloadResponse { warnings }))
        };
        self.blocking(peer(&request)?, Lane::Requests, work).await
    }

    async fn export(
        &self,
        request: Request<v1::ExportRequest>,
    ) -> Result<Response<v1::ExportResponse>, Status> {
        let work = |shared: &Shared, peer: &Peer| {
            shared.caller(peer)?.require_admin("export the store")?;
            let json = shared.current(|registry| registry.export());
            Ok(Response::new(v1::ExportResponse { json }))
        };
        self.blocking(peer(&request)?, Lane::Requests, work).await
    }
}

impl Shared {
    /// Makes a change, and answers when it is on disk, or with a warning if it is not.
    async fn change(
        &self,
        peer: Peer,
        work: impl FnOnce(&Self, &Peer) -> Result<v1::Status, Refusal> + Send + 'static,
    ) -> Result<v1::Status, Refusal> {
        let named = |shared: &Self, peer: &Peer| {
            let mut status = work(shared, peer)?;
            name_strangers(&mut status.gpus);
            Ok::<_, Refusal>(status)
        };
        let mut status = self.blocking(peer, Lane::Requests, named).await?;
        let warning = self.receipts.on_disk().await.err();
        let warning = warning.filter(|warning| !status.warnings.contains(warning));
        status.warnings.extend(warning);
        Ok(status)
    }

    /// Works on the registry with its ended jobs gone.
    pub(super) fn current<T>(&self, work: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registry = self.registry.lock();
        registry.refresh();
        work(&mut registry)
    }
}

fn peer<T>(request: &Request<T>) -> Result<Peer, Refusal> {
    let peer = request.extensions().get::<Peer>().ok_or(Refusal::Invisible)?;
    peer.check_place().map(|()| peer.clone())
}

fn name_strangers(gpus: &mut [v1::Gpu]) {
    for stranger in gpus.iter_mut().flat_map(|gpu| &mut gpu.unmanaged) {
        stranger.user = Process::find(stranger.pid).and_then(Process::uid).map(users::name);
    }
}

fn read_share(what: &str, fraction: f64) -> Result<Share, Status> {
    Share::from_fraction(fraction).map_err(|why| invalid(&format!("{what} {fraction}"), &why))
}

fn read_size(size: v1::Size) -> Result<Option<Size>, Status> {
    Size::from_message(size).map_err(|why| invalid("memory limit", &why))
}

fn read_priority(name: &str) -> Result<Priority, Status> {
    name.parse().map_err(|why| invalid("priority", &why))
}

fn invalid(what: &str, why: &dyn std::error::Error) -> Status {
    Status::invalid_argument(format!("bad {what}: {why}"))
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let code = match refusal {
            NoSuchJob { .. } | NoSuchGpu { .. } | NoUsage(_) => Code::NotFound,
            BadName(_) | TooSmallForContext { .. } => Code::InvalidArgument,
            NameTaken(_) => Code::AlreadyExists,
            TimeTaken { .. } | MemoryTaken { .. } | OverQuota { .. } => Code::ResourceExhausted,
            TooManyJobs(_) | TooManyConnections(_) => Code::ResourceExhausted,
            NotYours { .. } | AboveGrant { .. } | PausedByAdmin(_) => Code::PermissionDenied,
            AdminOnly(_) | Overseen(_) | Scheduled(_) | InSlurmJob(_) => Code::PermissionDenied,
            Closed { .. } | NoDriver(_) => Code::FailedPrecondition,
            Invisible => Code::Unauthenticated,
        };
        Self::new(code, refusal.to_string())
    }
}
