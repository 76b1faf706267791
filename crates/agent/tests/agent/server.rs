//! As much of an API server as the agent uses.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use futures::stream;
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use refit_api::keys::annotation;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

pub const NODE: &str = "node-7";

pub struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "ca");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new([name.into()]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Ready,
    /// Answers 500 to everything.
    Failing,
    Hanging,
}

#[derive(Default)]
pub struct State {
    pub mood: Mood,
    pub anonymous_is_off: bool,
    pub connections: usize,
    pub probes: usize,
    /// Each value that the annotation was patched to.
    pub records: Vec<String>,
    pub patches: Vec<Value>,
    /// Changes the Node just before the next patch arrives.
    pub rival: Option<fn(&mut Value)>,
    /// Changes the Node between the answer to the next patch and any watch.
    pub late_rival: Option<fn(&mut Value)>,
}

#[derive(Clone)]
pub struct Server {
    pub address: SocketAddr,
    pub state: Arc<Mutex<State>>,
    pub node: watch::Sender<Value>,
}

impl Server {
    pub async fn start(address: &str, ca: &Ca, name: &str) -> Self {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(ca.0.der().clone()).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let (certificate, key) = ca.issue(name);
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.allow_unauthenticated().build().unwrap())
            .with_single_cert(vec![certificate.into()], key.into());
        let tls = TlsAcceptor::from(Arc::new(config.unwrap()));

        let listener = TcpListener::bind(address).await.unwrap();
        let node = watch::Sender::new(json!({"metadata": {"name": NODE}, "spec": {}}));
        let server = Self { address: listener.local_addr().unwrap(), state: Arc::default(), node };
        let handle = server.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (server, handshake) = (server.clone(), tls.accept(stream));
                tokio::spawn(async move {
                    let Ok(stream) = handshake.await else { return };
                    server.state.lock().connections += 1;
                    let known = stream.get_ref().1.peer_certificates().is_some();
                    let answer = async |request| Ok::<_, Infallible>(server.answer(request, known).await);
                    let _ = http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service_fn(&answer))
                        .await;
                });
            }
        });
        handle
    }

    pub fn set(&self, mood: Mood) {
        self.state.lock().mood = mood;
    }

    pub fn cordon(&self, cordoned: bool) {
        self.node.send_modify(|node| node["spec"]["unschedulable"] = cordoned.into());
    }

    pub fn records(&self) -> Vec<String> {
        self.state.lock().records.clone()
    }

    /// Lets the agent go round its loop many times.
    pub async fn more_probes(&self) {
        let enough = self.state.lock().probes + 40;
        crate::host::until("the agent has probed for a while", || self.state.lock().probes >= enough).await;
    }

    async fn answer(&self, request: Request<Incoming>, known: bool) -> Response {
        let (head, body) = request.into_parts();
        let line = format!("{} {}", head.method, head.uri);
        let is_probe = line == "GET /readyz";
        let (mood, open) = {
            let mut state = self.state.lock();
            state.probes += usize::from(is_probe);
            (state.mood, is_probe && !state.anonymous_is_off)
        };
        let watch = format!("GET /api/v1/nodes?watch=true&fieldSelector=metadata.name%3D{NODE}&");
        match mood {
            Mood::Hanging => std::future::pending().await,
            Mood::Failing => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            _ if !known && !open => StatusCode::UNAUTHORIZED.into_response(),
            _ if is_probe => "ok".into_response(),
            _ if line.ends_with("/selfsubjectreviews") => {
                let user = json!({"username": format!("system:node:{NODE}")});
                json!({"status": {"userInfo": user}}).to_string().into_response()
            }
            _ if line.starts_with(&watch) => self.events(),
            _ if line == format!("GET /api/v1/nodes/{NODE}") => {
                self.node.borrow().to_string().into_response()
            }
            _ if line == format!("PATCH /api/v1/nodes/{NODE}") => self
                .patch(serde_json::from_slice(&to_bytes(Body::new(body), 1 << 20).await.unwrap()).unwrap()),
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }

    fn patch(&self, patch: Value) -> Response {
        let mut state = self.state.lock();
        let mut outcome = Ok(());
        self.node.send_modify(|node| {
            if let Some(rival) = state.rival.take() {
                rival(node);
            }
            outcome = crate::patch::as_kubelet(node, &patch);
        });
        if outcome.is_ok() {
            state.records.extend(patch["metadata"]["annotations"][annotation::VIP].as_str().map(Into::into));
            state.patches.push(patch);
        }
        let answer = outcome.map(|()| self.node.borrow().to_string());
        if let Some(rival) = state.late_rival.take() {
            self.node.send_modify(rival);
        }
        answer.into_response()
    }

    fn events(&self) -> Response {
        let mut node = self.node.subscribe();
        node.mark_changed();
        let lines = stream::unfold(node, async |mut node| {
            node.changed().await.ok()?;
            let event = json!({"type": "MODIFIED", "object": *node.borrow_and_update()});
            Some((Ok::<_, Infallible>(format!("{event}\n")), node))
        });
        Body::from_stream(lines).into_response()
    }
}
