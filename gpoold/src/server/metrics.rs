//! Serves `/metrics` over HTTP, wherever the config says now.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Shared;
use crate::metrics;

const MOST_CONNECTIONS: usize = 64;
/// A connection makes one request, and has this long for it.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);

pub(super) async fn serve(shared: &Shared) {
    let mut addresses = shared.settings.metrics.subscribe();
    loop {
        let address = *addresses.borrow_and_update();
        tokio::select! {
            () = serve_at(address, shared) => {}
            _ = addresses.changed() => {}
        }
    }
}

async fn serve_at(address: Option<SocketAddr>, shared: &Shared) {
    note(shared, None).await;
    let Some(address) = address else { return pending().await };
    let listener = listen(address, shared).await;
    let (places, turn) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), Arc::new(Mutex::new(())));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RETRY).await;
            continue;
        };
        let (shared, turn) = (shared.clone(), turn.clone());
        let service = service_fn(move |request| answer(request, shared.clone(), turn.clone()));
        let served = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { drop((timeout(PATIENCE, served).await, place)) });
    }
}

/// A port that is taken must not stop the scheduling, so status says so and it is tried again.
async fn listen(address: SocketAddr, shared: &Shared) -> TcpListener {
    let mut has_warned = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                note(shared, None).await;
                tracing::info!(address = %listener.local_addr().unwrap_or(address), "serving metrics");
                return listener;
            }
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                let failure = format!(
                    "cannot serve metrics at {address}: {error}. Choose another metrics.listen"
                );
                tracing::error!("{failure}");
                note(shared, Some(failure)).await;
            }
            Err(_) => {}
        }
        sleep(RETRY).await;
    }
}

async fn note(shared: &Shared, failure: Option<String>) {
    let registry = shared.registry.clone();
    let _ = spawn_blocking(move || registry.lock().note_failed_metrics(failure)).await;
}

async fn answer(
    request: Request<Incoming>,
    shared: Shared,
    turn: Arc<Mutex<()>>,
) -> Result<Response<String>, Infallible> {
    let (status, body) = match request.uri().path() {
        "/metrics" => {
            let turn = turn.lock_owned().await;
            let text = spawn_blocking(move || {
                let snapshot = shared.registry.lock().metrics();
                (metrics::text(&snapshot), drop(turn)).0
            });
            let failed = (StatusCode::INTERNAL_SERVER_ERROR, String::new());
            text.await.map_or(failed, |text| (StatusCode::OK, text))
        }
        _ => (StatusCode::NOT_FOUND, "gpool's metrics are at /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, kind);
    Ok(response)
}
