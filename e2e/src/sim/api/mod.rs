//! A simulated kube-apiserver, on one host, over its cluster's store.

mod etcd;
mod eviction;
mod forward;
mod read;
mod status;
mod write;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use refit_api::Version;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::eviction::budget_status;
use self::status::Failure;
use super::cluster::Cluster;
use super::store::{KINDS, Kind, POD};

/// kube-apiserver's default `--request-timeout`.
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone)]
struct Server {
    cluster: Arc<Cluster>,
    address: IpAddr,
    version: Version,
    power: CancellationToken,
    authenticated: bool,
}

/// What a request's path names. The namespace and the name are empty where it has none.
#[derive(Clone)]
struct Target {
    kind: &'static Kind,
    namespace: String,
    name: String,
    subresource: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    label_selector: String,
    field_selector: String,
    watch: bool,
    resource_version: String,
    timeout_seconds: Option<u64>,
    ports: u16,
}

/// Hands each connection to the API server that `route` names at that moment, or else drops it.
pub async fn listen(listener: TcpListener, route: impl Fn() -> Option<(Arc<Cluster>, IpAddr)>) {
    loop {
        if let Some(((stream, _), (cluster, address))) = listener.accept().await.ok().zip(route()) {
            tokio::spawn(connect(stream, cluster, address));
        }
    }
}

async fn connect(stream: TcpStream, cluster: Arc<Cluster>, address: IpAddr) -> Result<()> {
    let running = cluster.read(|state| {
        let host = state.hosts.get(&address)?;
        Some((host.api_server.clone()?, host.power.clone()))
    });
    let Some((api, power)) = running else { return Ok(()) };
    stream.set_nodelay(true)?;
    let stream = stream.into_std()?;
    let socket = stream.try_clone()?;

    let serve = async {
        let stream = TlsAcceptor::from(api.tls).accept(TcpStream::from_std(stream)?).await?;
        let authenticated = stream.get_ref().1.peer_certificates().is_some();
        let server = Server { cluster, address, version: api.version, power: power.clone(), authenticated };
        let health = ["/readyz", "/livez", "/healthz"].into_iter();
        let router = health.fold(Router::new(), |router, path| router.route(path, get(ready)));
        let router = router.route("/version", get(version)).route("/metrics", get(metrics));
        serve_http(stream, router.fallback(handle).with_state(server)).await;
        anyhow::Ok(())
    };
    if power.run_until_cancelled(serve).await.is_none() {
        // A host without power closes nothing. Its client finds out only by sending, so a watch just goes quiet.
        TcpStream::from_std(socket)?.peek(&mut [0]).await?;
    }
    Ok(())
}

async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, router: Router) {
    let http = auto::Builder::new(TokioExecutor::new());
    // It is no fault of the server's if a client goes away.
    http.serve_connection_with_upgrades(TokioIo::new(stream), TowerToHyperService::new(router)).await.ok();
}

async fn ready(State(server): State<Server>) -> (StatusCode, &'static str) {
    if server.cluster.read(|state| state.serves(server.address)) {
        (StatusCode::OK, "ok")
    } else {
        (StatusCode::INTERNAL_SERVER_ERROR, "[-]etcd failed: reason withheld\nreadyz check failed")
    }
}

async fn version(State(Server { version, .. }): State<Server>) -> Json<Value> {
    Json(json!({
        "major": version.major().to_string(), "minor": version.minor().to_string(),
        "gitVersion": version.to_string(), "gitCommit": "", "gitTreeState": "clean", "buildDate": "",
        "goVersion": "", "compiler": "gc", "platform": "linux/amd64",
    }))
}

async fn metrics(State(server): State<Server>) -> Result<String, Failure> {
    server.authenticate()?;
    let series = |labels| format!("apiserver_requested_deprecated_apis{{{labels}}} 1\n");
    Ok(server.cluster.read(|state| state.deprecated_requests.iter().cloned().map(series).collect()))
}

async fn handle(
    State(server): State<Server>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
    Query(params): Query<Params>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: Bytes,
) -> Result<Response, Failure> {
    server.authenticate()?;
    let unknown = || Failure::new(404, "NotFound", "the server could not find the requested resource");
    if let Some(resources) = read::discover(uri.path()) {
        return Ok(resources);
    }
    let target = Target::parse(uri.path()).ok_or_else(unknown)?;
    // Without its etcd an API server accepts requests, and sits on them.
    let serving = server.cluster.until(|state| state.serves(server.address).then_some(()));
    tokio::time::timeout(REQUEST_TIMEOUT, serving)
        .await
        .map_err(|_| Failure::new(504, "Timeout", "request did not complete within the allotted timeout"))?;

    if method == Method::GET {
        return match (target.subresource.as_str(), upgrade) {
            ("", _) if params.watch => Ok(read::watch(server, target, params)),
            ("", _) => server.cluster.read(|state| read::get(&state.store, &target, &params)),
            ("log", _) if target.kind == POD => server.cluster.read(|state| read::log(state, &target)),
            ("portforward", Ok(upgrade)) if target.kind == POD => {
                forward::open(server, &target, params.ports, upgrade).await
            }
            _ => Err(unknown()),
        };
    }

    let body: Value = match body.is_empty() {
        true => Value::Null,
        false => serde_json::from_slice(&body).map_err(Failure::bad_request)?,
    };
    let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    server.cluster.write(|state| {
        state.writes += 1;
        let store = &mut state.store;
        let (code, object) = match (method, target.subresource.as_str()) {
            (Method::POST, "") => (StatusCode::CREATED, write::create(store, &target, body)?),
            (Method::PUT, "") => (StatusCode::OK, write::replace(store, &target, body)?),
            (Method::PATCH, "") => (StatusCode::OK, write::patch(store, &target, media_type, body)?),
            (Method::DELETE, "") => (StatusCode::OK, write::delete(store, &target, &body)?),
            (Method::POST, "eviction") if target.kind == POD => {
                (StatusCode::CREATED, eviction::evict(store, &target, &body["deleteOptions"])?)
            }
            _ => return Err(unknown()),
        };
        Ok((code, Json(&*object)).into_response())
    })
}

impl Server {
    fn authenticate(&self) -> Result<(), Failure> {
        let refusal = || Failure::new(403, "Forbidden", "User \"system:anonymous\" cannot do this");
        self.authenticated.then_some(()).ok_or_else(refusal)
    }
}

impl Target {
    fn parse(path: &str) -> Option<Self> {
        let path = path.replace("%3A", ":");
        let path = path.strip_prefix("/api/").or_else(|| path.strip_prefix("/apis/"))?;
        KINDS.iter().find_map(|kind| {
            let segments: Vec<_> = path.strip_prefix(kind.api_version)?.split('/').skip(1).collect();
            let (namespace, rest) = match segments.as_slice() {
                ["namespaces", namespace, rest @ ..] if kind.namespaced => (*namespace, rest),
                rest => ("", rest),
            };
            let segment = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
            let target =
                Self { kind, namespace: namespace.into(), name: segment(1), subresource: segment(2) };
            (segment(0) == kind.plural).then_some(target)
        })
    }
}
