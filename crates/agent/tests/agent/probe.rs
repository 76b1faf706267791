//! What counts as a ready API server.

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::net::{TcpListener, TcpSocket};

use crate::host::Host;
use crate::server::{Ca, Mood, Server};

/// The complaint, if the probe fails.
async fn probe(host: &Host, flags: &str) -> Option<String> {
    let output = host.command("probe", flags).output().await.unwrap();
    (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap())
}

async fn fails_with(host: &Host, flags: &str, cause: &str) {
    let complaint = probe(host, flags).await;
    assert!(complaint.as_ref().is_some_and(|text| text.contains(cause)), "{complaint:?}");
}

#[tokio::test]
async fn a_refusal_a_500_and_silence_all_fail() {
    let host = Host::new().await;
    assert_eq!(probe(&host, "").await, None);
    host.server.set(Mood::Failing);
    fails_with(&host, "", "500").await;
    host.server.set(Mood::Hanging);
    fails_with(&host, "--timeout 200ms", "no answer within 200ms").await;

    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    fails_with(&host, &format!("--health-url https://{}/readyz", closed.local_addr().unwrap()), "refused")
        .await;
}

#[tokio::test]
async fn with_anonymous_requests_off_the_kubelets_certificate_is_used_from_a_file_or_embedded() {
    let host = Host::new().await;
    host.server.state.lock().anonymous_is_off = true;
    assert_eq!(probe(&host, "").await, None);

    let data = format!("-data: {}", BASE64_STANDARD.encode(host.read("kubelet.pem")));
    host.write("kubelet.pem", "");
    fails_with(&host, "", "401 Unauthorized: the current context of kubelet.conf has no usable").await;
    host.write("kubelet.conf", &host.read("kubelet.conf").replace(": kubelet.pem", &data));
    assert_eq!(probe(&host, "").await, None);
}

#[tokio::test]
async fn ipv6_and_the_port_come_from_the_kubeconfig() {
    if TcpListener::bind("[::1]:0").await.is_err() {
        return eprintln!("skipped: this machine has no IPv6 loopback");
    }
    let host = Host::bare("[::1]:0").await;
    host.write_credentials();
    assert_eq!(probe(&host, "").await, None);
}

#[tokio::test]
async fn the_certificate_must_be_the_cas_and_name_an_api_server_or_the_urls_host() {
    let host = Host::new().await;
    let at = async |ca, name| {
        format!("--health-url https://{}/readyz", Server::start("127.0.0.1:0", ca, name).await.address)
    };
    assert_eq!(probe(&host, &at(&host.ca, "127.0.0.1").await).await, None);
    fails_with(&host, &at(&host.ca, "other").await, "invalid peer certificate").await;
    let stranger = Ca::new();
    fails_with(&host, &at(&stranger, "kubernetes").await, "invalid peer certificate").await;
}

#[tokio::test]
async fn a_broken_kubeconfig_is_named_and_not_quoted() {
    let host = Host::new().await;
    host.write("kubelet.conf", "client-key-data: SECRET\n\t- [");
    assert_eq!(probe(&host, "").await.unwrap(), "error: kubelet.conf is not YAML\n");
}
