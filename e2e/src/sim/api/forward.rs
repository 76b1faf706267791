//! Port-forwarding over WebSocket, to a host's etcd or API server.
//!
//! Each message begins with its channel: 0 for data, 1 for errors. The first on each holds the port.

use std::time::Duration;

use anyhow::Result;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_rustls::TlsAcceptor;

use super::read::find;
use super::status::Failure;
use super::{Server, Target, etcd, serve_http};
use crate::sim::store::Fields;

const DATA: u8 = 0;
const ERROR: u8 = 1;
const BUFFER: usize = 16 * 1024;
const ETCD_PORT: u16 = 2379;
/// How long it takes to find that a host is not there. On a real network it is about three seconds.
const NO_ROUTE: Duration = Duration::from_millis(500);

pub async fn open(
    server: Server,
    pod: &Target,
    port: u16,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Failure> {
    let host = server.cluster.read(|state| {
        let pod = find(&state.store, pod)?;
        Ok(state.host_of(pod.node().unwrap_or_default()).map(|host| {
            let member = host.member.clone().filter(|_| port == ETCD_PORT && state.member_runs(host));
            let api = host.api_server.clone().filter(|api| port == api.address.port());
            (host.power.clone(), member, api)
        }))
    })?;
    let Some((power, member, api)) = host else {
        tokio::time::sleep(NO_ROUTE).await;
        return Err(Failure::new(500, "", "error dialing backend: connect: no route to host"));
    };

    let cluster = server.cluster;
    let forward = async move |mut socket: WebSocket| {
        for channel in [DATA, ERROR] {
            socket.send(frame(channel, &port.to_le_bytes())).await?;
        }
        let (near, far) = tokio::io::duplex(BUFFER);
        let (tls, router) = match (&member, api) {
            (Some(member), _) => (member.tls.clone(), etcd::router(cluster.clone(), member.clone())),
            // Only its certificate is of interest.
            (None, Some(api)) => (api.tls, axum::Router::new()),
            (None, None) => {
                let refusal = format!("error forwarding port {port}: connect: connection refused");
                return Ok(socket.send(frame(ERROR, refusal.as_bytes())).await?);
            }
        };
        let listen = async {
            let removed = cluster
                .until(|state| state.etcd.as_ref()?.member(member.as_ref()?.id).is_none().then_some(()));
            let stream = TlsAcceptor::from(tls).accept(far).await?;
            tokio::select! {
                () = serve_http(stream, router) => {}
                // A removed member exits, once it has had the time to answer.
                () = async { removed.await; tokio::time::sleep(NO_ROUTE).await } => {}
            }
            anyhow::Ok(())
        };
        tokio::join!(listen, relay(socket, near)).1
    };
    Ok(upgrade.protocols(["v4.channel.k8s.io"]).on_upgrade(async move |socket| {
        server.power.run_until_cancelled(power.run_until_cancelled(forward(socket))).await;
    }))
}

async fn relay(mut socket: WebSocket, mut stream: DuplexStream) -> Result<()> {
    let mut buffer = vec![0; BUFFER];
    loop {
        tokio::select! {
            message = socket.recv() => match message.transpose()? {
                Some(Message::Binary(bytes)) => stream.write_all(bytes.get(1..).unwrap_or_default()).await?,
                Some(Message::Close(_)) | None => return Ok(()),
                Some(_) => {}
            },
            read = stream.read(&mut buffer) => match read? {
                0 => return Ok(socket.send(Message::Close(None)).await?),
                length => socket.send(frame(DATA, &buffer[..length])).await?,
            },
        }
    }
}

fn frame(channel: u8, payload: &[u8]) -> Message {
    Message::binary([&[channel], payload].concat())
}
