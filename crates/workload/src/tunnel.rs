//! TLS to a static pod, through the API server's port forwarding, which needs no route to the host.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use kube::{Api, Client};
use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use tokio::io::DuplexStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::session::KUBE_SYSTEM;

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Ends the forwarding when dropped, which a bare [`Portforwarder`] does not.
pub(crate) struct Tunnel(Portforwarder);

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// `name` is one that kubeadm puts in the pod's certificate on every host. The caller sets the deadline.
pub(crate) async fn open(
    client: &Client,
    pod: &str,
    port: u16,
    name: &'static str,
    tls: Arc<ClientConfig>,
) -> Result<(Tunnel, TlsStream<DuplexStream>), Failure> {
    let pods = Api::<Pod>::namespaced(client.clone(), KUBE_SYSTEM);
    let mut tunnel = Tunnel(pods.portforward(pod, &[port]).await?);
    let stream = tunnel.0.take_stream(port).ok_or("the port was not forwarded")?;
    Ok((tunnel, TlsConnector::from(tls).connect(ServerName::try_from(name)?, stream).await?))
}

/// A client configuration that trusts this authority alone.
pub(crate) fn trusting(ca_pem: &str) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Failure> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(ca_pem.as_bytes()) {
        roots.add(certificate?)?;
    }
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots))
}
