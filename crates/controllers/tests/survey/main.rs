//! Reading for a plan, from servers on loopback.

// Helpers fail a test as its own assertions do, but clippy knows only `#[test]` functions for tests.
#![cfg(test)]

mod images;
mod objects;
mod policies;

use std::net::SocketAddr;

use axum::Router;
use tokio::net::TcpListener;

/// Serves until the test ends.
async fn serve(routes: Router) -> SocketAddr {
    // Fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

/// A port of ours that refuses connections, for as long as the socket is kept.
fn closed_port() -> (tokio::net::TcpSocket, SocketAddr) {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
