//! gRPC connections to the members, kept between surveys because each costs three handshakes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prost::Message;
use refit_kubeadm::certificates::{KeyPair, client_certificate};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use crate::tunnel::{self, Failure, Tunnel};

const CLIENT_PORT: u16 = 2379;
/// The name that upstream uses, in case etcd's own authorization refers to it.
const CLIENT_NAME: &str = "cluster-api.x-k8s.io";
const CERTIFICATE_VALIDITY: Duration = Duration::from_hours(48);
const CERTIFICATE_REUSE: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Links {
    identity: Mutex<Option<Identity>>,
    open: Mutex<HashMap<String, Link>>,
}

struct Identity {
    ca: String,
    issued: Instant,
    tls: Arc<ClientConfig>,
}

struct Link {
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

    /// The link is put back only after a success, so one that fails or is timed out gets dialled anew.
    pub(super) async fn unary<A: Message + Default + 'static>(
        &self,
        client: &kube::Client,
        tls: &Arc<ClientConfig>,
        node: &str,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<A, Failure> {
        let known = self.open.lock().remove(node);
        let link = match known {
            Some(link) => link,
            None => dial(client, node, tls.clone()).await?,
        };
        let mut grpc = Grpc::new(link.channel.clone());
        grpc.ready().await?;
        let answer = grpc
            .unary(tonic::Request::new(request), PathAndQuery::from_static(method), ProstCodec::default())
            .await
            .map_err(|status| status.message().to_owned())?;
        self.open.lock().insert(node.into(), link);
        Ok(answer.into_inner())
    }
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

async fn dial(client: &kube::Client, node: &str, tls: Arc<ClientConfig>) -> Result<Link, Failure> {
    let (tunnel, stream) =
        tunnel::open(client, &format!("etcd-{node}"), CLIENT_PORT, "localhost", tls).await?;
    let mut stream = Some(TokioIo::new(stream));
    let connector =
        tower::service_fn(move |_| std::future::ready(stream.take().ok_or("the tunnel has closed")));
    let channel = Endpoint::from_static("http://localhost").connect_with_connector(connector).await?;
    Ok(Link { channel, _tunnel: tunnel })
}
