//! TLS to a static pod, through the API server's port forwarding, which needs no route to the host.

use std::io;
use std::sync::Arc;

use futures::future::{Ready, ready};
use futures::{SinkExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::core::Request;
use kube::{Client, Resource};
use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Bytes, Message};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::session::KUBE_SYSTEM;

/// Each message begins with its channel. The first on each channel only repeats the port.
const DATA: u8 = 0;
const ERRORS: u8 = 1;
/// kube's own forwarder holds a quarter of a MiB, and a fleet has a tunnel to every etcd member.
const READ_BUFFER: usize = 4096;

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Ends the stream when dropped, whichever task has that by then.
pub(crate) type Tunnel = DropGuard;

/// `name` is one that kubeadm puts in the pod's certificate on every host. The caller sets the deadline.
pub(crate) async fn open(
    client: &Client,
    pod: &str,
    port: u16,
    name: &'static str,
    tls: Arc<ClientConfig>,
) -> Result<(Tunnel, TlsStream<impl AsyncRead + AsyncWrite + Unpin + Send + use<>>), Failure> {
    let request = Request::new(Pod::url_path(&(), Some(KUBE_SYSTEM))).portforward(pod, &[port])?;
    let socket = client.connect(request).await?.into_stream().into_inner();
    let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER);
    let (sent, received) = WebSocketStream::from_raw_socket(socket, Role::Client, Some(config)).await.split();

    let (end, mut channels) = (CancellationToken::new(), Channels::default());
    let received = received.map_err(io::Error::other).try_filter_map(move |it| ready(channels.data(it)));
    let reader = StreamReader::new(received.take_until(end.clone().cancelled_owned()).boxed());
    let writer = SinkWriter::new(CopyToBytes::new(sent.sink_map_err(io::Error::other).with(frame)));
    let stream =
        TlsConnector::from(tls).connect(ServerName::try_from(name)?, tokio::io::join(reader, writer));
    Ok((end.drop_guard(), stream.await?))
}

fn frame(data: Bytes) -> Ready<io::Result<Message>> {
    ready(Ok(Message::binary([&[DATA], &data[..]].concat())))
}

#[derive(Default)]
struct Channels {
    greeted: [bool; 2],
}

impl Channels {
    /// What a message has for the reader. One on the channel of errors says why the port cannot be reached.
    fn data(&mut self, message: Message) -> io::Result<Option<Bytes>> {
        let Message::Binary(message) = message else { return Ok(None) };
        let Some((&channel, rest)) = message.split_first().filter(|(_, rest)| !rest.is_empty()) else {
            return Ok(None);
        };
        let greeted = self.greeted.get_mut(usize::from(channel));
        match (greeted.map(|greeted| std::mem::replace(greeted, true)), channel) {
            (Some(false), _) => Ok(None),
            (_, DATA) => Ok(Some(message.slice(1..))),
            (_, ERRORS) => Err(io::Error::other(String::from_utf8_lossy(rest))),
            _ => Err(io::Error::other(format!("the port forwarding has no channel {channel}"))),
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greetings_and_empty_messages_are_not_data_and_errors_are_passed_on() {
        let mut channels = Channels::default();
        let mut read =
            |bytes: &'static [u8]| channels.data(Message::binary(bytes)).map_err(|it| it.to_string());
        assert_eq!([&b""[..], b"\0", b"\0\x4b\x09", b"\x01\x4b\x09"].map(&mut read), [const { Ok(None) }; 4]);
        assert_eq!(read(b"\0ab"), Ok(Some("ab".into())));
        assert_eq!(read(b"\x01refused"), Err("refused".into()));
        assert_eq!(read(b"\x07ab"), Err("the port forwarding has no channel 7".into()));
    }
}
