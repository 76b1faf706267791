//! The serving certificate. It signs itself, so there is no CA with a key to guard and a rotation of its own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use time::OffsetDateTime;

const VALIDITY: Duration = Duration::from_hours(365 * 24);
const RENEW_BEFORE: Duration = Duration::from_hours(120 * 24);
/// For an API server whose clock is behind.
const BACKDATED: Duration = Duration::from_hours(1);
/// How long earlier certificates stay trusted, for the replicas that still serve them.
const OVERLAP: Duration = Duration::from_mins(10);

pub(super) struct Certificate {
    pub(super) pem: String,
    pub(super) tls: Arc<ServerConfig>,
    pub(super) expires: OffsetDateTime,
    issued: OffsetDateTime,
}

/// A certificate for `hosts`, and its key, in PEM.
pub(super) fn issue(hosts: &BTreeSet<String>, now: OffsetDateTime) -> Result<[String; 2], rcgen::Error> {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.clone()))?;
    params.distinguished_name.push(DnType::CommonName, "refit-webhook");
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    (params.not_before, params.not_after) = (now - BACKDATED, now + VALIDITY);
    let key = KeyPair::generate()?;
    Ok([params.self_signed(&key)?.pem(), key.serialize_pem()])
}

impl Certificate {
    /// `None` if it should be replaced: it is damaged, lacks one of `hosts`, or is near its end.
    pub(super) fn usable(
        pem: &[u8],
        key: &[u8],
        hosts: &BTreeSet<String>,
        now: OffsetDateTime,
    ) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(pem).ok()?;
        let parsed = ParsedCertificate::try_from(&der).ok()?;
        for host in hosts {
            rustls::client::verify_server_name(&parsed, &ServerName::try_from(host.as_str()).ok()?).ok()?;
        }
        let validity = x509_parser::parse_x509_certificate(&der).ok()?.1.validity().clone();
        let (begins, expires) = (validity.not_before.to_datetime(), validity.not_after.to_datetime());
        if now < begins || now + RENEW_BEFORE > expires {
            return None;
        }
        let key = PrivateKeyDer::from_pem_slice(key).ok()?;
        let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let tls = tls
            .with_safe_default_protocol_versions()
            .ok()?
            .with_no_client_auth()
            .with_single_cert(vec![der], key)
            .ok()?;
        Some(Self {
            pem: String::from_utf8(pem.into()).ok()?,
            tls: tls.into(),
            expires,
            issued: begins + BACKDATED,
        })
    }

    /// What a `caBundle` should become while this is the shared certificate and a replica serves `serving`.
    pub(super) fn bundle(&self, found: &str, serving: Option<&str>, now: OffsetDateTime) -> String {
        let mut bundle = String::from(if now < self.issued + OVERLAP { found } else { "" });
        for pem in serving.into_iter().chain([self.pem.as_str()]) {
            if !bundle.contains(pem) {
                if !bundle.is_empty() && !bundle.ends_with('\n') {
                    bundle.push('\n');
                }
                bundle.push_str(pem);
            }
        }
        bundle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: OffsetDateTime = OffsetDateTime::UNIX_EPOCH.saturating_add(time::Duration::days(20_000));

    fn hosts(names: &[&str]) -> BTreeSet<String> {
        names.iter().map(|name| name.to_string()).collect()
    }

    fn load([pem, key]: &[String; 2], names: &[&str], at: OffsetDateTime) -> Option<Certificate> {
        Certificate::usable(pem.as_bytes(), key.as_bytes(), &hosts(names), at)
    }

    #[test]
    fn a_certificate_is_replaced_when_it_ages_lacks_a_host_or_has_the_wrong_key() {
        let names = ["refit-webhook.refit-system.svc", "127.0.0.1", "::1"];
        let pair = issue(&hosts(&names), NOW).unwrap();
        let due = NOW + VALIDITY - RENEW_BEFORE;
        assert!(load(&pair, &names, due).is_some());
        assert!(load(&pair, &names, due + Duration::from_secs(1)).is_none());
        assert!(load(&pair, &["elsewhere.svc"], NOW).is_none());
        let [_, other_key] = issue(&hosts(&names), NOW).unwrap();
        assert!(load(&[pair[0].clone(), other_key], &names, NOW).is_none());
    }

    #[test]
    fn an_earlier_certificate_stays_trusted_for_the_overlap_and_while_it_is_served() {
        let [old, new] = [(); 2].map(|()| load(&issue(&hosts(&["a"]), NOW).unwrap(), &["a"], NOW).unwrap());
        let both = format!("{}{}", old.pem, new.pem);
        assert_eq!(new.bundle(&old.pem, None, NOW), both);
        assert_eq!(new.bundle(&both, Some(&new.pem), NOW), both);
        assert_eq!(new.bundle("", Some(&old.pem), NOW + OVERLAP), both);
        assert_eq!(new.bundle(&both, Some(&new.pem), NOW + OVERLAP), new.pem);
        assert_eq!(new.bundle("placeholder", None, NOW), format!("placeholder\n{}", new.pem));
    }
}
