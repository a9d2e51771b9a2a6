//! The gRPC service: messages in, the registry's answers out.

use gpool_api::v1::change_job_request::Change as Asked;
use gpool_api::v1::gpool_server::Gpool;
use gpool_api::v1::{self};
use tonic::{Request, Response, Status};

use super::Shared;
use super::messages::{read_priority, read_request, read_share, read_size, read_span};
use super::peers::{Lane, Peer};
use crate::logging::audit;
use crate::process::Process;
use crate::registry::{self, Change, Refusal, Registry};
use crate::report::Report;
use crate::users;

#[tonic::async_trait]
impl Gpool for Shared {
    async fn get_status(
        &self,
        request: Request<v1::GetStatusRequest>,
    ) -> Result<Response<v1::Status>, Status> {
        let (peer, v1::GetStatusRequest { job: only, history }) =
            (peer(&request)?, request.into_inner());
        let work = move |shared: &Shared, _: &Peer| {
            let mut status = shared.current(|registry| {
                let mut status = registry.status(only.as_deref())?;
                if history {
                    registry.add_history(&mut status);
                }
                Ok::<_, Refusal>(status)
            })?;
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
        let request = read_request(request.into_inner())?;
        let work = move |shared: &Shared, peer: &Peer| {
            let caller = shared.caller(peer)?;
            shared.registry.lock().start(&caller, &request)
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
        let v1::ChangeJobRequest { job, change, for_seconds } = request.into_inner();
        let lasts = for_seconds.map(read_span).transpose()?;
        if lasts.is_some() && !matches!(change, Some(Asked::Share(_))) {
            return Err(Status::invalid_argument("only a share can be set for a time"));
        }
        let change = match change {
            Some(Asked::Share(share)) => Change::Share(read_share("share", share)?, lasts),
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

    async fn get_queue(
        &self,
        request: Request<v1::GetQueueRequest>,
    ) -> Result<Response<v1::Queue>, Status> {
        let work = |shared: &Shared, _: &Peer| shared.current(|registry| registry.queue());
        Ok(Response::new(self.blocking(peer(&request)?, Lane::Requests, work).await))
    }

    async fn get_why(
        &self,
        request: Request<v1::GetWhyRequest>,
    ) -> Result<Response<v1::Why>, Status> {
        let (peer, job) = (peer(&request)?, request.into_inner().job);
        let work = move |shared: &Shared, _: &Peer| shared.current(|registry| registry.why(&job));
        Ok(Response::new(self.blocking(peer, Lane::Requests, work).await?))
    }

    async fn get_report(
        &self,
        request: Request<v1::GetReportRequest>,
    ) -> Result<Response<v1::Report>, Status> {
        let (peer, v1::GetReportRequest { since_seconds, by }) =
            (peer(&request)?, request.into_inner());
        let by = by.parse().map_err(Status::invalid_argument)?;
        let span = since_seconds.map(read_span).transpose()?;
        let work = move |shared: &Shared, _: &Peer| {
            let now = registry::unix_now();
            let since = span.map_or(0, |span| now.saturating_sub(span.as_millis() as u64));
            let (since, past, open) = shared.current(|registry| registry.past(since));
            let mut report = Report::new(by, since);
            let unreadable = past.read(|stretch| report.add(stretch, false));
            open.into_iter().for_each(|stretch| report.add(stretch, true));
            report.finish(now, unreadable)
        };
        Ok(Response::new(self.blocking(peer, Lane::Requests, work).await))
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
            let json = shared.current(|registry| registry.export()).to_string();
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
