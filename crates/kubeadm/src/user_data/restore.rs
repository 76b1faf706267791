//! A first host that starts from a snapshot of etcd, and the sealed copy that it fetches.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::num::NonZeroU32;

use aws_lc_rs::cipher::{AES_256, EncryptionContext, StreamingEncryptingKey, UnboundCipherKey};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::{pbkdf2, rand};
use base64::prelude::{BASE64_STANDARD, Engine};
use refit_api::Version;
use refit_api::bootstrap::{Encoding, KubeadmConfigSpec};

use super::HostFile;

const SCRIPT_TEXT: &str = include_str!("restore-etcd.sh");
const CHUNK: usize = 1 << 16;

/// What a host needs in order to fetch a database and restore it. It is kept in a Secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    /// Of this restore. It gives etcd a cluster ID that no earlier member accepts.
    pub id: String,
    pub url: String,
    /// As [`seal`] returned it.
    pub key: String,
    /// Of the database before it was sealed, in hex.
    pub sha256: String,
    /// How far to raise etcd's revision.
    pub bump: u64,
}

impl Source {
    pub fn fields(&self) -> [(&'static str, String); 5] {
        let Self { id, url, key, sha256, bump } = self.clone();
        [("id", id), ("url", url), ("key", key), ("sha256", sha256), ("bump", bump.to_string())]
    }

    /// The reverse of [`Self::fields`]. Fails with the name of one that is missing or malformed.
    pub fn read(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, &'static str> {
        let field = |name, valid: fn(&str) -> bool| {
            let text = data.get(name).and_then(|bytes| str::from_utf8(bytes).ok());
            text.filter(|text| !text.is_empty() && valid(text)).map(String::from).ok_or(name)
        };
        let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Ok(Self {
            id: field("id", is_word)?,
            url: field("url", is_fetchable)?,
            key: field("key", is_word)?,
            sha256: field("sha256", is_word)?,
            bump: field("bump", is_word)?.parse().map_err(|_| "bump")?,
        })
    }

    /// The script, and its settings beside it. Those go in base64, where cloud-init expands nothing.
    pub(super) fn files(&self, script: &str) -> [HostFile; 2] {
        let settings: String =
            self.fields().iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        let beside = HostFile::root(&script.replace(".sh", ".conf"), "0600");
        [
            HostFile::root(script, "0600").holding(SCRIPT_TEXT),
            HostFile { encoding: Some(Encoding::Base64), ..beside.holding(BASE64_STANDARD.encode(settings)) },
        ]
    }
}

/// Whether it is an HTTP URL that stays one string in curl's configuration.
pub fn is_fetchable(url: &str) -> bool {
    let rest = url.strip_prefix("http://").or_else(|| url.strip_prefix("https://"));
    rest.is_some_and(|rest| {
        !rest.is_empty() && rest.bytes().all(|b| b.is_ascii_graphic() && !b"\"\\".contains(&b))
    })
}

/// Encrypts under a new key, which it returns, as `openssl enc -aes-256-ctr -md sha256 -iter 1` would.
/// The key is random, so more rounds would add nothing.
pub fn seal(mut plain: impl Read, mut sealed: impl Write) -> io::Result<String> {
    let failed = |_: Unspecified| io::Error::other("the cipher has failed");
    let (mut key, mut salt, mut derived, mut iv) = ([0; 32], [0; 8], [0; 48], [0; 16]);
    rand::fill(&mut key).and_then(|()| rand::fill(&mut salt)).map_err(failed)?;
    let key = hex::encode(key);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, NonZeroU32::MIN, &salt, key.as_bytes(), &mut derived);
    iv.copy_from_slice(&derived[32..]);
    let mut cipher = UnboundCipherKey::new(&AES_256, &derived[..32])
        .and_then(|key| StreamingEncryptingKey::less_safe_ctr(key, EncryptionContext::Iv128(iv.into())))
        .map_err(failed)?;

    sealed.write_all(&[b"Salted__".as_slice(), &salt].concat())?;
    let (mut input, mut output) = (vec![0; CHUNK], vec![0; CHUNK + AES_256.block_len()]);
    // A stream cipher holds nothing back for the end.
    loop {
        let length = plain.read(&mut input)?;
        if length == 0 {
            return sealed.flush().map(|()| key);
        }
        sealed.write_all(cipher.update(&input[..length], &mut output).map_err(failed)?.written())?;
    }
}

/// The spec with which `kubeadm init` accepts a data directory, and overwrites nothing that the snapshot holds.
pub(super) fn adapted(spec: &KubeadmConfigSpec, version: &Version) -> KubeadmConfigSpec {
    let mut spec = spec.clone();
    let init = &mut spec.init_configuration;
    init.skip_phases.extend(["upload-config", "bootstrap-token", "addon"].map(String::from));
    // kubeadm refuses to skip a phase that it does not have.
    init.skip_phases.extend((version.series() >= (1, 26)).then(|| "show-join-command".into()));

    let data = spec.cluster_configuration.etcd.local.data_dir.as_deref().unwrap_or("/var/lib/etcd");
    let ignored = &mut init.node_registration.ignore_preflight_errors;
    // It also refuses a check that is named beside `all`.
    if !ignored.iter().any(|check| check.eq_ignore_ascii_case("all")) {
        ignored.push(format!("DirAvailable-{}", data.replace('/', "-")));
    }
    spec
}
