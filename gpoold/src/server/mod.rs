//! The daemon's sockets. A connection's first byte says whether it is gRPC or a shim, and the socket
//! that containers get takes only shims.

mod connection;
mod grpc;
mod messages;
mod metrics;
mod peers;
mod shim;
mod socket;

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use gpool_api::v1::gpool_server::{GpoolServer, SERVICE_NAME};
use gpool_wire::handshake::MAGIC;
use nix::sys::socket::{MsgFlags, recv};
use parking_lot::Mutex;
use sd_notify::NotifyState;
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use self::connection::{Connection, TO_BE_REFUSED};
use self::peers::{Lane, Peer, Peers};
pub use self::socket::Socket;
use crate::registry::{Refusal, Registry};
use crate::settings::Settings;
use crate::store::Receipts;
use crate::users::Caller;

/// How long a new connection has to say what it wants.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: usize = 64 << 10;
const MOST_STREAMS: u32 = 8;

/// The registry, for tasks. Its work reads `/proc`, so it runs on a thread that may block.
#[derive(Clone)]
struct Shared {
    registry: Arc<Mutex<Registry>>,
    settings: Arc<Settings>,
    receipts: Receipts,
}

impl Shared {
    async fn blocking<T: Send + 'static>(
        &self,
        peer: Peer,
        lane: Lane,
        work: impl FnOnce(&Self, &Peer) -> T + Send + 'static,
    ) -> T {
        let (shared, turn) = (self.clone(), peer.turn(lane).await);
        // The turn goes with the work, which goes on even if the client has hung up.
        let done = tokio::task::spawn_blocking(move || (work(&shared, &peer), drop(turn)).0);
        done.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    fn caller(&self, peer: &Peer) -> Result<Caller, Refusal> {
        let roster = self.registry.lock().roster();
        let pid = peer.credentials.pid().and_then(|pid| pid.try_into().ok());
        let identify = |pid| Caller::identify(pid, peer.credentials.uid(), &roster);
        pid.and_then(identify).ok_or(Refusal::Invisible)
    }
}

/// Serves until the daemon is told to stop. It is healthy while it `has_gpus`.
pub fn serve(
    socket: Socket,
    for_containers: Option<Socket>,
    registry: Arc<Mutex<Registry>>,
    settings: Settings,
    has_gpus: watch::Receiver<bool>,
) -> anyhow::Result<()> {
    let receipts = registry.lock().receipts();
    let shared = Shared { registry, settings: Arc::new(settings), receipts };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(16).build()?;

    let served = runtime.block_on(async {
        let listener = UnixListener::from_std(socket.listener()?)?;
        let contained =
            for_containers.as_ref().map(|it| UnixListener::from_std(it.listener()?)).transpose()?;
        let (clients, incoming) = mpsc::channel(64);
        let (reporter, health) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(gpool_api::v1::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let grpc = tonic::transport::Server::builder()
            .max_concurrent_streams(MOST_STREAMS)
            .add_service(
                GpoolServer::new(shared.clone()).max_decoding_message_size(LONGEST_REQUEST),
            )
            .add_service(health.max_decoding_message_size(LONGEST_REQUEST))
            .add_service(reflection().build_v1()?.max_decoding_message_size(LONGEST_REQUEST))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(LONGEST_REQUEST))
            .serve_with_incoming(ReceiverStream::new(incoming));
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let hang_up = signal(SignalKind::hangup())?;

        tracing::info!(socket = ?socket.path(), version = env!("CARGO_PKG_VERSION"), "ready");
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        tokio::select! {
            biased;
            () = report_health(reporter, has_gpus) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = reload_on(hang_up, &shared) => {}
            () = metrics::serve(&shared) => {}
            ended = grpc => ended.context("cannot serve gRPC")?,
            () = accept(listener, contained, clients, &shared) => {}
        }
        tracing::info!("stopping; running jobs go on ungated, and keep their memory limits");
        shared.current(Registry::save_tallies);
        let _ = shared.receipts.on_disk().await;
        Ok(())
    });
    runtime.shutdown_background();
    served
}

async fn report_health(reporter: HealthReporter, mut has_gpus: watch::Receiver<bool>) {
    loop {
        let (status, words) = match *has_gpus.borrow_and_update() {
            true => (ServingStatus::Serving, "Sharing GPUs"),
            false => (ServingStatus::NotServing, "Waiting for NVIDIA's driver"),
        };
        for service in ["", SERVICE_NAME] {
            reporter.set_service_status(service, status).await;
        }
        let _ = sd_notify::notify(&[NotifyState::Status(words)]);
        if has_gpus.changed().await.is_err() {
            return;
        }
    }
}

async fn reload_on(mut signal: Signal, shared: &Shared) {
    while signal.recv().await.is_some() {
        let shared = shared.clone();
        let reloaded =
            tokio::task::spawn_blocking(move || shared.settings.reload(&shared.registry));
        if let Ok(Ok(_)) = reloaded.await {
            tracing::info!(target: "audit", by = "SIGHUP", "reloaded the config");
        }
    }
}

async fn accept(
    listener: UnixListener,
    contained: Option<UnixListener>,
    grpc: mpsc::Sender<io::Result<Connection>>,
    shared: &Shared,
) {
    let mut peers = Peers::default();
    loop {
        let (accepted, takes_grpc) = tokio::select! {
            accepted = listener.accept() => (accepted, true),
            Some(accepted) = async { Some(contained.as_ref()?.accept().await) } => (accepted, false),
        };
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Most likely there are no descriptors left, and trying again at once would spin.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let Some(peer) = stream.peer_cred().ok().and_then(|who| peers.admit(who)) else { continue };
        let patience = if peer.check_place().is_ok() { PATIENCE } else { TO_BE_REFUSED };
        let (grpc, shared) = (grpc.clone(), shared.clone());
        tokio::spawn(tokio::time::timeout(patience, async move {
            let routed = match first_byte(&stream).await {
                Ok(byte) if byte == MAGIC[0] || !takes_grpc => {
                    shim::greet(stream, peer, &shared).await
                }
                Ok(_) => {
                    let sent = grpc.send(Ok(Connection::new(stream, peer))).await;
                    sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
                }
                Err(error) => Err(error),
            };
            if let Err(error) = routed {
                tracing::debug!(%error, "dropped a connection");
            }
        }));
    }
}

async fn first_byte(stream: &UnixStream) -> io::Result<u8> {
    let mut byte = [0];
    let peek = || Ok(recv(stream.as_raw_fd(), &mut byte, MsgFlags::MSG_PEEK)?);
    match stream.async_io(Interest::READABLE, peek).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(byte[0]),
    }
}
