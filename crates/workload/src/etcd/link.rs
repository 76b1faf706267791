//! gRPC connections to the members, kept between surveys because each costs three handshakes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prost::Message;
use refit_kubeadm::certificates::{KeyPair, client_certificate};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use super::proto::Empty;
use crate::tunnel::{self, Failure, Tunnel};

const CLIENT_PORT: u16 = 2379;
/// The name that upstream uses, in case etcd's own authorization refers to it.
const CLIENT_NAME: &str = "cluster-api.x-k8s.io";
const CERTIFICATE_VALIDITY: Duration = Duration::from_hours(48);
const CERTIFICATE_REUSE: Duration = Duration::from_hours(24);
/// A link that has answered nothing for this long is dialled anew.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct Links {
    identity: Mutex<Option<Identity>>,
    open: Mutex<HashMap<String, Line>>,
}

struct Identity {
    ca: String,
    issued: Instant,
    tls: Arc<ClientConfig>,
}

type Dial = Shared<BoxFuture<'static, Result<Arc<Link>, String>>>;

struct Line {
    link: Dial,
    unanswered_since: Option<Instant>,
}

pub(super) struct Link {
    channel: Channel,
    _tunnel: Tunnel,
}

impl Links {
    pub(super) fn identity(&self, ca: &KeyPair) -> Result<Arc<ClientConfig>, Failure> {
        if let Some(known) = self.identity.lock().as_ref()
            && known.ca == ca.cert
            && known.issued.elapsed() < CERTIFICATE_REUSE
        {
            return Ok(known.tls.clone());
        }
        let tls = Arc::new(issue(ca)?);
        *self.identity.lock() =
            Some(Identity { ca: ca.cert.clone(), issued: Instant::now(), tls: tls.clone() });
        Ok(tls)
    }

    pub(super) fn keep_only(&self, nodes: &[String]) {
        self.open.lock().retain(|node, _| nodes.contains(node));
    }

    pub(super) async fn unary<A: Message + Default + 'static>(
        &self,
        client: &kube::Client,
        tls: &Arc<ClientConfig>,
        node: &str,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<A, Failure> {
        let answer = async {
            let link = self.link(client, tls, node).await?;
            let mut grpc = Grpc::new(link.channel.clone());
            grpc.ready().await?;
            let path = PathAndQuery::from_static(method);
            let answer = grpc.unary(tonic::Request::new(request), path, ProstCodec::default()).await;
            Ok(answer.map_err(|status| status.message().to_owned())?.into_inner())
        }
        .await;
        let mut open = self.open.lock();
        match (&answer, open.get_mut(node)) {
            (Ok(_), Some(line)) => line.unanswered_since = None,
            _ => drop(open.remove(node)),
        }
        answer
    }

    /// Dialling outlives a request's deadline. Otherwise a member whose handshakes take longer than that,
    /// as on a loaded host, would never be heard.
    fn link(&self, client: &kube::Client, tls: &Arc<ClientConfig>, node: &str) -> Dial {
        let mut open = self.open.lock();
        open.retain(|_, line| line.unanswered_since.is_none_or(|since| since.elapsed() < PATIENCE));
        let line = open.entry(node.into()).or_insert_with(|| {
            let task = AbortOnDropHandle::new(tokio::spawn(dial(client.clone(), node.into(), tls.clone())));
            let link = async {
                task.await.map_err(|why| why.to_string())?.map(Arc::new).map_err(|why| why.to_string())
            };
            Line { link: link.boxed().shared(), unanswered_since: None }
        });
        line.unanswered_since.get_or_insert_with(Instant::now);
        line.link.clone()
    }
}

/// A stream over a link of its own, so that it crowds out no survey. It ends when the link is dropped.
pub(super) async fn stream<A: Message + Default + 'static>(
    client: kube::Client,
    node: String,
    tls: Arc<ClientConfig>,
    method: &'static str,
) -> Result<(Link, Streaming<A>), Failure> {
    let link = dial(client, node, tls).await?;
    let mut grpc = Grpc::new(link.channel.clone());
    grpc.ready().await?;
    let (request, path) = (tonic::Request::new(Empty {}), PathAndQuery::from_static(method));
    let answer = grpc.server_streaming(request, path, ProstCodec::default()).await;
    Ok((link, answer.map_err(|status| status.message().to_owned())?.into_inner()))
}

fn issue(ca: &KeyPair) -> Result<ClientConfig, Failure> {
    let own = client_certificate(ca, CLIENT_NAME, None, Timestamp::now(), CERTIFICATE_VALIDITY)?;
    let mut tls = tunnel::trusting(&ca.cert)?.with_client_auth_cert(
        vec![CertificateDer::from_pem_slice(own.cert.as_bytes())?],
        PrivateKeyDer::from_pem_slice(own.key.as_bytes())?,
    )?;
    tls.alpn_protocols = vec![b"h2".to_vec()];
    Ok(tls)
}

async fn dial(client: kube::Client, node: String, tls: Arc<ClientConfig>) -> Result<Link, Failure> {
    let (tunnel, stream) =
        tunnel::open(&client, &format!("etcd-{node}"), CLIENT_PORT, "localhost", tls).await?;
    let mut stream = Some(TokioIo::new(stream));
    let connector =
        tower::service_fn(move |_| std::future::ready(stream.take().ok_or("the tunnel has closed")));
    let channel = Endpoint::from_static("http://localhost").connect_with_connector(connector).await?;
    Ok(Link { channel, _tunnel: tunnel })
}
