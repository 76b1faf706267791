use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use refit_e2e::management::Manager;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::fixture::{Fixture, eventually, object};

const KINDS: [&str; 2] = ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"];

fn decode(field: &Value) -> Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(field.as_str().context("the field is not set")?)?)
}

async fn bundle(f: &Fixture, kind: &str) -> Result<Vec<u8>> {
    decode(&f.get(&format!("{kind}/{}", f.namespace)).await?["webhooks"][0]["clientConfig"]["caBundle"])
}

/// Makes a new connection, as an API server that trusts only `bundle` would.
async fn handshake(manager: &Manager, bundle: &[u8]) -> Result<()> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
    let stream = TcpStream::connect(manager.webhook).await?;
    TlsConnector::from(Arc::new(config)).connect(manager.webhook.ip().into(), stream).await?;
    Ok(())
}

async fn admit(f: &Fixture, name: &str) -> Result<String> {
    f.create(&object("bootstrap.", "KubeadmConfigTemplate", name, json!({ "template": {} }))).await
}

pub async fn a_removed_ca_bundle_is_put_back(f: &Fixture) -> Result<()> {
    f.manager.start(&[]).await?;
    let remove = json!([{ "op": "remove", "path": "/webhooks/0/clientConfig/caBundle" }]).to_string();
    for kind in KINDS {
        let before = bundle(f, kind).await?;
        f.kubectl(&["patch", kind, &f.namespace, "--type=json", "--patch", &remove]).await?;
        assert_eq!(eventually(|| bundle(f, kind)).await?, before);
    }
    eventually(|| admit(f, "a")).await.map(drop)
}

pub async fn replicas_rotate_their_certificate_without_a_refusal(f: &Fixture) -> Result<()> {
    let replicas = [&f.manager, &f.manager.replica()?];
    let idle = ["--roles=bootstrap"];
    tokio::try_join!(replicas[0].start(&idle), replicas[1].start(&idle))?;
    let secret = format!("secret/{}-webhook-certificate", f.namespace);
    let stored = async || decode(&f.get_in("refit-system", &secret).await?["data"]["tls.crt"]);
    let all_serve = async |certificate: &[u8]| {
        tokio::try_join!(handshake(replicas[0], certificate), handshake(replicas[1], certificate)).is_ok()
    };
    let old = stored().await?;
    ensure!(all_serve(&old).await, "the replicas do not share one certificate");

    // A certificate in its last days, which must be replaced, and must never be served on the way.
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".into()])?;
    params.not_after = (SystemTime::now() + Duration::from_hours(48)).into();
    let key = rcgen::KeyPair::generate()?;
    let aged = params.self_signed(&key)?.pem();
    let patch = json!({ "stringData": { "tls.crt": aged, "tls.key": key.serialize_pem() } }).to_string();
    f.kubectl(&["patch", "-n", "refit-system", &secret, "--patch", &patch]).await?;

    for round in 0..1000 {
        for kind in KINDS {
            ensure!(all_serve(&bundle(f, kind).await?).await, "a replica is not trusted by the {kind}");
        }
        admit(f, &format!("t{round}")).await?;
        let current = stored().await?;
        if current != old && all_serve(&current).await {
            ensure!(current != aged.as_bytes(), "the aged certificate is served");
            return admit(f, "after").await.map(drop);
        }
    }
    anyhow::bail!("the certificate was not rotated")
}
