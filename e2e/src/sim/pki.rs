//! The serving certificates that kubeadm issues on a host.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, PublicKeyData};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

pub struct Authority {
    certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

/// Which server a certificate is for.
#[derive(Clone, Copy)]
pub enum Server {
    /// Lets a client without a certificate connect, as `/readyz` is open to all.
    Api,
    Etcd,
}

impl Authority {
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self> {
        Ok(Self {
            certificate: CertificateDer::from_pem_slice(certificate.as_bytes())?,
            issuer: Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?,
        })
    }

    /// The pin of its public key, as `caCertHashes` has it.
    pub fn hash(&self) -> String {
        format!("sha256:{}", hex::encode(digest(&SHA256, &self.issuer.key().subject_public_key_info())))
    }

    /// Settings for a server that shows a new certificate, and accepts only this authority's from clients.
    pub fn serve(&self, server: Server, names: Vec<String>, validity: Duration) -> Result<Arc<ServerConfig>> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone())?;
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let (common_name, clients, protocols) = match server {
            Server::Api => ("kube-apiserver", clients.allow_unauthenticated(), vec!["h2", "http/1.1"]),
            Server::Etcd => ("etcd", clients, vec!["h2"]),
        };

        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.not_before = (SystemTime::now() - Duration::from_mins(5)).into();
        params.not_after = (SystemTime::now() + validity).into();
        // An elliptic key, where kubeadm's is RSA: it takes microseconds to make.
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];

        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.build()?)
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        config.alpn_protocols = protocols.into_iter().map(Vec::from).collect();
        Ok(Arc::new(config))
    }
}
