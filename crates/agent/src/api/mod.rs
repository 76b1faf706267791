//! Talking to an API server. Callers set the deadlines.
//!
//! Files are read anew for each connection: on first boot they do not exist yet, and later they are renewed.

mod kubeconfig;
pub mod own_node;
mod url;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::header::{CONTENT_TYPE, HOST, USER_AGENT};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio_rustls::TlsConnector;

use self::kubeconfig::Kubeconfig;
pub use self::url::Url;

pub const DEFAULT_CA: &str = "/etc/kubernetes/pki/ca.crt";
pub const DEFAULT_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

/// More than etcd stores of any object.
pub const LARGEST_OBJECT: usize = 2 << 20;

/// kubeadm puts this name in every API server's certificate, and no loopback address.
const API_SERVER_NAME: &str = "kubernetes";

/// How to reach this host's API server.
#[derive(clap::Args)]
#[group(skip)]
pub struct Access {
    /// What to probe; any 2xx answer is healthy [default: /readyz on loopback, at the kubeconfig's port]
    #[arg(long, value_name = "URL")]
    pub health_url: Option<Url>,
    /// The CA that signed the API server's certificate
    #[arg(long, value_name = "FILE", default_value = DEFAULT_CA)]
    pub ca_file: PathBuf,
    /// The kubelet's credentials: for its Node, and for the probe if anonymous requests are refused
    #[arg(long, value_name = "FILE", default_value = DEFAULT_KUBECONFIG)]
    pub kubeconfig: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Anonymous,
    Kubelet,
}

impl Access {
    pub fn local(&self) -> Result<Url> {
        match &self.health_url {
            Some(url) => Ok(url.clone()),
            None => Url::readyz_beside(Kubeconfig::read(&self.kubeconfig)?.server()?),
        }
    }

    pub async fn connect(&self, url: Url, caller: Caller) -> Result<Connection> {
        let dial = async || {
            let stream = TcpStream::connect(url.address).await?;
            stream.set_nodelay(true).map(|()| stream)
        };
        let failure = || format!("cannot connect to {}", url.address);
        if !url.tls {
            let stream = dial().await.with_context(failure)?;
            return Connection::over(stream, url).await;
        }
        let connector = TlsConnector::from(Arc::new(self.tls(caller)?));
        let secure = async |name: &str| {
            let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
            connector.connect(name, dial().await?).await
        };
        let stream = match secure(API_SERVER_NAME).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => secure(&url.host).await,
            outcome => outcome,
        };
        let stream = stream.with_context(failure)?;
        Connection::over(stream, url).await
    }

    fn tls(&self, caller: Caller) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&read(&self.ca_file)?).flatten());
        ensure!(!roots.is_empty(), "{} holds no certificate", self.ca_file.display());
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots);
        match caller {
            Caller::Anonymous => Ok(config.with_no_client_auth()),
            Caller::Kubelet => {
                let (chain, key) = Kubeconfig::read(&self.kubeconfig)?.identity()?;
                let config = config.with_client_auth_cert(chain, key);
                config.with_context(|| format!("cannot use the credentials of {}", self.kubeconfig.display()))
            }
        }
    }
}

/// One HTTP/1.1 connection, closed when dropped.
pub struct Connection {
    pub url: Url,
    sender: SendRequest<String>,
    driver: AbortHandle,
}

impl Connection {
    async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, url: Url) -> Result<Self> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        Ok(Self { url, sender, driver: tokio::spawn(driver).abort_handle() })
    }

    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response<Incoming>> {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, self.url.authority())
            .header(USER_AGENT, concat!("refit-agent/", env!("CARGO_PKG_VERSION")))
            .header(CONTENT_TYPE, kind)
            .body(body.map(|body| body.to_string()).unwrap_or_default())?;
        self.sender.ready().await?;
        Ok(self.sender.send_request(request).await?)
    }

    /// As [`Self::send`], failing unless the answer is a success.
    pub async fn call(&mut self, method: Method, path: &str, body: Option<Value>) -> Result<Incoming> {
        let response = self.send(method.clone(), path, body).await?;
        ensure!(response.status().is_success(), "{method} {path} is answered with {}", response.status());
        Ok(response.into_body())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub async fn collect(body: Incoming) -> Result<Bytes> {
    Ok(Limited::new(body, LARGEST_OBJECT).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes())
}

pub async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, work).await.map_err(|_| anyhow!("no answer within {deadline:?}"))?
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
