//! The daemon's one socket. A connection's first byte says whether it is gRPC or a shim.

mod grpc;
mod shim;
mod socket;

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use gpool_api::v1::gpool_server::GpoolServer;
use gpool_wire::handshake::MAGIC;
use nix::sys::socket::{MsgFlags, recv};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

pub use self::socket::Socket;
use crate::registry::{Refusal, Registry};
use crate::users::Caller;

/// How long a new connection has to say what it wants.
const PATIENCE: Duration = Duration::from_secs(5);

/// The registry, for tasks. Its work reads `/proc` and writes the store, so it runs on a thread that
/// may block.
#[derive(Clone)]
struct Shared {
    registry: Arc<Mutex<Registry>>,
    admin_group: Option<String>,
}

impl Shared {
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let shared = self.clone();
        match tokio::task::spawn_blocking(move || work(&shared)).await {
            Ok(result) => result,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }

    fn caller(&self, peer: Option<UCred>) -> Result<Caller, Refusal> {
        let identify = |peer: UCred| {
            Caller::identify(peer.pid()?.try_into().ok()?, peer.uid(), self.admin_group.as_deref())
        };
        peer.and_then(identify).ok_or(Refusal::Invisible)
    }
}

/// Serves until the daemon is told to stop.
pub fn serve(socket: Socket, registry: Arc<Mutex<Registry>>) -> anyhow::Result<()> {
    let admin_group = registry.lock().admin_group();
    let shared = Shared { registry, admin_group };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(4).build()?;

    let served = runtime.block_on(async {
        let listener = UnixListener::from_std(socket.listener()?)?;
        let (clients, incoming) = mpsc::channel(64);
        let service = GpoolServer::new(shared.clone()).max_decoding_message_size(64 << 10);
        let grpc = tonic::transport::Server::builder()
            .serve_with_incoming(service, ReceiverStream::new(incoming));
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;

        tracing::info!(socket = %socket.path().display(), "ready");
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        tokio::select! {
            ended = grpc => ended.context("cannot serve gRPC")?,
            () = accept(listener, clients, &shared) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    });
    tracing::info!("stopping; running jobs go on ungated, and keep their memory limits");
    shared.registry.lock().flush();
    runtime.shutdown_background();
    served
}

async fn accept(
    listener: UnixListener,
    grpc: mpsc::Sender<io::Result<UnixStream>>,
    shared: &Shared,
) {
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Most likely there are no descriptors left, and trying again at once would spin.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (grpc, shared) = (grpc.clone(), shared.clone());
        tokio::spawn(tokio::time::timeout(PATIENCE, async move {
            let routed = match first_byte(&stream).await {
                Ok(byte) if byte == MAGIC[0] => shim::greet(stream, &shared).await,
                Ok(_) => grpc.send(Ok(stream)).await.map_err(io::Error::other),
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
