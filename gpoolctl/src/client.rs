//! Calls to the daemon, and what to tell someone when it does not answer.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use anyhow::{anyhow, bail};
use gpool_api::v1::gpool_client::GpoolClient;
use gpool_api::v1::{self, change_job_request::Change};
use gpool_wire::container;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_ANSWER: usize = 256 << 20;

/// No daemon has answered, as against one that has said no.
#[derive(Debug)]
pub struct Down {
    pub cause: String,
    remedy: &'static str,
}

impl fmt::Display for Down {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.cause, self.remedy)
    }
}

pub struct Client {
    socket: PathBuf,
    patience: Duration,
}

impl Client {
    pub fn from_env() -> Self {
        let named = std::env::var_os(gpool_wire::env::SOCKET).filter(|path| !path.is_empty());
        Self::at(named.map_or_else(|| gpool_wire::DEFAULT_SOCKET.into(), PathBuf::from))
    }

    pub fn at(socket: PathBuf) -> Self {
        Self { socket, patience: PATIENCE }
    }

    pub fn waiting(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub fn status(&self, job: Option<String>) -> anyhow::Result<v1::Status> {
        let request = v1::GetStatusRequest { job, history: false };
        self.call(async |daemon| daemon.get_status(request).await)
    }

    pub fn status_with_history(&self) -> anyhow::Result<v1::Status> {
        let request = v1::GetStatusRequest { job: None, history: true };
        self.call(async |daemon| daemon.get_status(request).await)
    }

    pub fn queue(&self) -> anyhow::Result<v1::Queue> {
        self.call(async |daemon| daemon.get_queue(v1::GetQueueRequest {}).await)
    }

    pub fn why(&self, job: &str) -> anyhow::Result<v1::Why> {
        self.call(async |daemon| daemon.get_why(v1::GetWhyRequest { job: job.into() }).await)
    }

    pub fn report(&self, request: v1::GetReportRequest) -> anyhow::Result<v1::Report> {
        self.call(async |daemon| daemon.get_report(request).await)
    }

    /// An older daemon would ignore the time and make the change for good, so it is turned down first.
    pub fn set_share_for(
        &self,
        job: &str,
        share: f64,
        lasts: Duration,
    ) -> anyhow::Result<v1::ChangeJobResponse> {
        self.queue()?;
        let (change, for_seconds) = (Some(Change::Share(share)), Some(lasts.as_secs_f64()));
        let request = v1::ChangeJobRequest { job: job.into(), change, for_seconds };
        self.call(async |daemon| daemon.change_job(request).await)
    }

    pub fn create_job(
        &self,
        request: v1::CreateJobRequest,
    ) -> anyhow::Result<v1::CreateJobResponse> {
        self.call(async |daemon| daemon.create_job(request).await)
    }

    pub fn change_job(&self, job: &str, change: Change) -> anyhow::Result<v1::ChangeJobResponse> {
        let request =
            v1::ChangeJobRequest { job: job.into(), change: Some(change), for_seconds: None };
        self.call(async |daemon| daemon.change_job(request).await)
    }

    pub fn usage(&self, job: &str) -> anyhow::Result<v1::Usage> {
        self.call(async |daemon| daemon.get_usage(v1::GetUsageRequest { job: job.into() }).await)
    }

    pub fn change_gpu(&self, gpu: &str, drained: bool) -> anyhow::Result<v1::Status> {
        let request = v1::ChangeGpuRequest { gpu: gpu.into(), drained };
        self.call(async |daemon| daemon.change_gpu(request).await)
    }

    pub fn reload(&self) -> anyhow::Result<v1::ReloadResponse> {
        self.call(async |daemon| daemon.reload(v1::ReloadRequest {}).await)
    }

    pub fn export(&self) -> anyhow::Result<String> {
        Ok(self.call(async |daemon| daemon.export(v1::ExportRequest {}).await)?.json)
    }

    fn call<T>(
        &self,
        request: impl AsyncFnOnce(&mut GpoolClient<Channel>) -> Result<Response<T>, Status>,
    ) -> anyhow::Result<T> {
        let (socket, patience) = (self.socket.display(), self.patience);
        if container::is_inside() && self.socket == Path::new(gpool_wire::DEFAULT_SOCKET) {
            bail!(Down {
                cause: "gpoold takes no commands from this container".into(),
                remedy: "Run gpoolctl on the host",
            });
        }
        let exchange = async {
            let endpoint = Endpoint::from_shared(format!("unix://{socket}"))?;
            let channel = endpoint.connect().await.map_err(|_| self.unreachable())?;
            let answer =
                request(&mut GpoolClient::new(channel).max_decoding_message_size(LONGEST_ANSWER))
                    .await;
            answer.map(Response::into_inner).map_err(|status| match status.code() {
                Code::Unknown | Code::Unavailable | Code::Cancelled | Code::Internal => anyhow!(Down {
                    cause: format!("gpoold at {socket} broke off ({})", status.message()),
                    remedy: "See `journalctl -u gpoold`, and check with `gpoolctl status` whether \
                             the request took effect",
                }),
                Code::Unimplemented => self.too_old(),
                _ => anyhow!("{}", status.message()),
            })
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { tokio::time::timeout(patience, exchange).await }).map_err(|_| {
            anyhow!(Down {
                cause: format!("gpoold at {socket} did not answer within {patience:?}"),
                remedy: "See `journalctl -u gpoold`, or restart it with `systemctl restart gpoold`",
            })
        })?
    }

    pub fn too_old(&self) -> anyhow::Error {
        anyhow!(
            "gpoold at {} is older than this gpoolctl. Upgrade and restart it",
            self.socket.display()
        )
    }

    /// tonic's error hides the cause, so this finds it again.
    fn unreachable(&self) -> anyhow::Error {
        let socket = self.socket.display();
        match UnixStream::connect(&self.socket).err() {
            Some(error)
                if !matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                anyhow!(
                    "cannot reach gpoold at {socket}: {error}. Check that path and its permissions, or \
                 name another in GPOOL_SOCKET"
                )
            }
            _ => anyhow!(Down {
                cause: format!("gpoold is not running: nothing listens at {socket}"),
                remedy: "Start it with `systemctl start gpoold`, name its socket in GPOOL_SOCKET, or \
                         try gpool without it in `gpoolctl sandbox`",
            }),
        }
    }
}
