//! A cluster's certificate authorities, and the client certificates that refit signs with them.

use std::fmt;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, PublicKeyData, RsaKeySize,
};
use refit_api::bootstrap::EncryptionAlgorithm;
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::pem::Pem;

pub const DAY: Duration = Duration::from_hours(24);

/// Certificates are backdated by this much, for hosts that boot with their clock behind.
const CLOCK_SKEW: Duration = Duration::from_hours(1);

/// A certificate and its private key, both in PEM. The service-account pair has a public key as `cert`.
#[derive(Clone, PartialEq, Eq)]
pub struct KeyPair {
    pub cert: String,
    /// Empty for an authority whose key is kept elsewhere, such as an external etcd's.
    pub key: String,
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyPair").field("cert", &self.cert).finish_non_exhaustive()
    }
}

/// What every control-plane host of a cluster must share.
#[derive(Clone, Debug)]
pub struct ClusterCertificates {
    pub ca: KeyPair,
    pub front_proxy: KeyPair,
    pub service_account: KeyPair,
    pub etcd: KeyPair,
    /// The API servers' credentials for an external etcd.
    pub etcd_client: Option<KeyPair>,
}

/// No variant quotes its input, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the certificate is not X.509 in PEM or DER")]
    Certificate,
    #[error("the private key is not an unencrypted RSA or ECDSA key in PEM")]
    Key,
    #[error("the private key does not belong to the certificate")]
    Mismatch,
    #[error("the authority's subject repeats an attribute, which refit cannot name as an issuer")]
    Subject,
    #[error("the certificate would be valid beyond the year 9999")]
    Validity,
    #[error("cannot make a key or a certificate: {0}")]
    Generate(#[from] rcgen::Error),
}

/// A self-signed authority. An RSA key takes up to seconds, so call this off the async threads.
pub fn generate_ca(
    algorithm: EncryptionAlgorithm,
    now: Timestamp,
    validity: Duration,
) -> Result<KeyPair, Error> {
    let key = generate_key(algorithm)?;
    let mut params = params("kubernetes", None, now, validity)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages.extend([KeyUsagePurpose::KeyEncipherment, KeyUsagePurpose::KeyCertSign]);
    Ok(KeyPair { cert: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

/// The pair that signs service-account tokens. As slow as [`generate_ca`].
pub fn generate_service_account(algorithm: EncryptionAlgorithm) -> Result<KeyPair, Error> {
    let key = generate_key(algorithm)?;
    Ok(KeyPair { cert: key.public_key_pem(), key: key.serialize_pem() })
}

/// A client certificate signed by `ca`. Its key is ECDSA P-256, which is quick enough for async code.
pub fn client_certificate(
    ca: &KeyPair,
    common_name: &str,
    organization: Option<&str>,
    now: Timestamp,
    validity: Duration,
) -> Result<KeyPair, Error> {
    let ca_key = rcgen::KeyPair::from_pem(&ca.key).map_err(|_| Error::Key)?;
    let ca_der = first_der(ca.cert.as_bytes());
    let ca_cert = parse(&ca_der)?;
    if *ca_cert.public_key().subject_public_key.data != *ca_key.der_bytes() {
        return Err(Error::Mismatch);
    }
    let issuer = Issuer::from_ca_cert_der(&ca_der.as_slice().into(), ca_key)?;

    let key = generate_key(EncryptionAlgorithm::EcdsaP256)?;
    let mut params = params(common_name, organization, now, validity)?;
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
    params.use_authority_key_identifier_extension = true;
    let cert = params.signed_by(&key, &issuer)?;
    // rcgen keeps one value of each attribute, and no server would accept the result.
    if parse(cert.der())?.issuer().as_raw() != ca_cert.subject().as_raw() {
        return Err(Error::Subject);
    }
    Ok(KeyPair { cert: cert.pem(), key: key.serialize_pem() })
}

/// When a certificate, in PEM or DER, expires. Of a chain, the first counts.
pub fn not_after(certificate: &[u8]) -> Result<Timestamp, Error> {
    let seconds = parse(&first_der(certificate))?.validity().not_after.timestamp();
    // RFC 5280's date for "never" is a day past what a Timestamp holds.
    Ok(Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX))
}

/// The pins by which a joining host recognises the cluster: one for each certificate in the PEM.
pub fn ca_hashes(pem: &str) -> Result<Vec<String>, Error> {
    let hash =
        |der: Vec<u8>| Ok(format!("sha256:{}", hex::encode(digest(&SHA256, parse(&der)?.public_key().raw))));
    let hashes = pem_certificates(pem.as_bytes()).map(hash).collect::<Result<Vec<_>, Error>>()?;
    if hashes.is_empty() { Err(Error::Certificate) } else { Ok(hashes) }
}

fn generate_key(algorithm: EncryptionAlgorithm) -> Result<rcgen::KeyPair, rcgen::Error> {
    let rsa = |size| rcgen::KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
    match algorithm {
        EncryptionAlgorithm::EcdsaP256 => rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
        EncryptionAlgorithm::EcdsaP384 => rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
        EncryptionAlgorithm::Rsa2048 => rsa(RsaKeySize::_2048),
        EncryptionAlgorithm::Rsa3072 => rsa(RsaKeySize::_3072),
        EncryptionAlgorithm::Rsa4096 => rsa(RsaKeySize::_4096),
    }
}

fn params(
    common_name: &str,
    organization: Option<&str>,
    now: Timestamp,
    validity: Duration,
) -> Result<CertificateParams, Error> {
    let date = |at: Option<Timestamp>| {
        at.and_then(|at| OffsetDateTime::from_unix_timestamp(at.as_second()).ok()).ok_or(Error::Validity)
    };
    let mut params = CertificateParams::default();
    params.not_before = date(now.checked_sub(CLOCK_SKEW).ok())?;
    params.not_after = date(now.checked_add(validity).ok())?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}

fn pem_certificates(pem: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    Pem::iter_from_buffer(pem)
        .map_while(Result::ok)
        .filter(|pem| pem.label == "CERTIFICATE")
        .map(|pem| pem.contents)
}

fn first_der(pem_or_der: &[u8]) -> Vec<u8> {
    pem_certificates(pem_or_der).next().unwrap_or_else(|| pem_or_der.to_vec())
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    x509_parser::parse_x509_certificate(der).map(|(_, cert)| cert).map_err(|_| Error::Certificate)
}

#[cfg(test)]
pub(crate) mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use x509_parser::der_parser::parse_der;

    use super::*;

    pub(crate) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    pub(crate) fn ca() -> KeyPair {
        generate_ca(EncryptionAlgorithm::EcdsaP256, NOW, 3650 * DAY).unwrap()
    }

    fn assert_signs(ca: &KeyPair) {
        let client = client_certificate(ca, "admin", Some("system:masters"), NOW, DAY).unwrap();
        let (ca, client) = (first_der(ca.cert.as_bytes()), first_der(client.cert.as_bytes()));
        let (ca, client) = (parse(&ca).unwrap(), parse(&client).unwrap());
        client.verify_signature(Some(ca.public_key())).unwrap();
        assert!(ca.is_ca() && !client.is_ca());
        assert_eq!(client.subject().to_string(), "O=system:masters, CN=admin");
        assert!(client.extended_key_usage().unwrap().unwrap().value.client_auth);
    }

    #[test]
    fn an_authority_of_any_kind_signs_clients() {
        use EncryptionAlgorithm::*;
        for (algorithm, bits) in [(EcdsaP256, 256), (EcdsaP384, 384), (Rsa2048, 2048), (Rsa3072, 3072)] {
            let ca = generate_ca(algorithm, NOW, DAY).unwrap();
            let der = first_der(ca.cert.as_bytes());
            assert_eq!(parse(&der).unwrap().public_key().parsed().unwrap().key_size(), bits);
            assert_signs(&ca);
        }
    }

    #[test]
    fn keys_in_the_older_encodings_that_upstream_writes_are_read() {
        for (algorithm, label) in
            [(EncryptionAlgorithm::Rsa2048, "RSA"), (EncryptionAlgorithm::EcdsaP256, "EC")]
        {
            let ca = generate_ca(algorithm, NOW, DAY).unwrap();
            // PKCS#8 wraps the PKCS#1 or SEC 1 key as its third field.
            let pkcs8 = rcgen::KeyPair::from_pem(&ca.key).unwrap().serialize_der();
            let (_, fields) = parse_der(&pkcs8).unwrap();
            let inner = BASE64_STANDARD.encode(fields.as_sequence().unwrap()[2].as_slice().unwrap());
            let key =
                format!("-----BEGIN {label} PRIVATE KEY-----\n{inner}\n-----END {label} PRIVATE KEY-----\n");
            assert_signs(&KeyPair { key, ..ca });
        }
    }

    #[test]
    fn a_wrong_or_missing_key_is_named() {
        let sign = |key: String| client_certificate(&KeyPair { key, ..ca() }, "admin", None, NOW, DAY);
        assert!(matches!(sign(ca().key), Err(Error::Mismatch)));
        assert!(matches!(sign(String::new()), Err(Error::Key)));
    }

    #[test]
    fn expiry_is_read_from_pem_and_der() {
        let pem = ca().cert.into_bytes();
        assert_eq!(not_after(&pem).unwrap(), NOW + 3650 * DAY);
        assert_eq!(not_after(&first_der(&pem)).unwrap(), NOW + 3650 * DAY);
        assert!(not_after(b"neither").is_err());
    }

    #[test]
    fn every_certificate_of_a_bundle_is_pinned_by_its_public_key() {
        let (old, new) = (ca(), ca());
        let pin = |ca: &KeyPair| {
            let public_key = rcgen::KeyPair::from_pem(&ca.key).unwrap().subject_public_key_info();
            format!("sha256:{}", hex::encode(digest(&SHA256, &public_key)))
        };
        assert_eq!(ca_hashes(&format!("{}{}", old.cert, new.cert)).unwrap(), [pin(&old), pin(&new)]);
        assert!(ca_hashes(&old.key).is_err());
    }

    #[test]
    fn the_service_account_pair_has_a_public_key_and_debug_hides_the_private_one() {
        let pair = generate_service_account(EncryptionAlgorithm::EcdsaP256).unwrap();
        let shown = format!("{pair:?}");
        assert!(shown.contains("BEGIN PUBLIC KEY") && !shown.contains("PRIVATE"), "{shown}");
    }
}
