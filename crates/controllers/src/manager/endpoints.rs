//! `/healthz`, `/readyz` and `/metrics`.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::Error;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Readiness says nothing of Leases: a replica that holds none still serves the webhooks.
pub(super) fn health(ready: Arc<AtomicBool>, shutdown: CancellationToken) -> Router {
    let readiness = move || async move {
        match (shutdown.is_cancelled(), ready.load(Ordering::Relaxed)) {
            (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
            (false, false) => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
            (false, true) => (StatusCode::OK, "ok\n"),
        }
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness))
}

pub(super) fn metrics(registry: Registry) -> Router {
    let registry = Arc::new(registry);
    let scrape = move || async move {
        let mut text = String::new();
        encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
    };
    Router::new().route("/metrics", get(scrape))
}

/// `name` is the one in the address's flag.
pub(super) fn bind(name: &'static str, address: SocketAddr) -> Result<TcpListener, Error> {
    let listener =
        TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map_err(|source| Error::Serve { name, address, source })
}

/// Binds at once, and serves when the future is polled.
pub(super) fn serve(
    name: &'static str,
    address: SocketAddr,
    routes: Router,
    stop: CancellationToken,
) -> Result<impl Future<Output = Result<(), Error>>, Error> {
    let listener = bind(name, address)?;
    let server = async { axum_server::from_tcp(listener)?.serve(routes.into_make_service()).await };
    Ok(async move {
        let ended = stop.run_until_cancelled(server).await.unwrap_or(Ok(()));
        ended.map_err(|source| Error::Serve { name, address, source })
    })
}
