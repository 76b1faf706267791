//! The little of a kubeconfig that the agent needs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;

use super::read;

pub struct Kubeconfig {
    path: PathBuf,
    document: Value,
}

impl Kubeconfig {
    pub fn read(path: &Path) -> Result<Self> {
        // The parser's error would quote the file, and with it a key.
        let document = serde_saphyr::from_slice(&read(path)?).ok();
        let document = document.with_context(|| format!("{} is not YAML", path.display()))?;
        Ok(Self { path: path.into(), document })
    }

    pub fn server(&self) -> Result<&str> {
        self.field("cluster", "server").with_context(|| self.lacks("server"))
    }

    pub fn identity(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let chain = CertificateDer::pem_slice_iter(&self.pem("client-certificate")?).flatten().collect();
        let key = PrivateKeyDer::from_pem_slice(&self.pem("client-key")?).ok();
        Ok((chain, key.with_context(|| self.lacks("client-key"))?))
    }

    /// kubeadm embeds the first host's certificate, and later points at the file that the kubelet renews.
    fn pem(&self, name: &str) -> Result<Vec<u8>> {
        if let Some(data) = self.field("user", &format!("{name}-data")) {
            return BASE64_STANDARD.decode(data).ok().with_context(|| self.lacks(name));
        }
        let file = self.field("user", name).with_context(|| self.lacks(name))?;
        read(&self.path.parent().unwrap_or(&self.path).join(file))
    }

    /// A field of the current context's `cluster` or `user`.
    fn field(&self, kind: &str, name: &str) -> Option<&str> {
        let entry = |kind: &str, name: &Value| {
            let mut entries = self.document[format!("{kind}s")].as_array()?.iter();
            entries.find(|entry| entry["name"] == *name)?.get(kind)
        };
        let context = entry("context", &self.document["current-context"])?;
        entry(kind, &context[kind])?[name].as_str()
    }

    fn lacks(&self, what: &str) -> String {
        format!("the current context of {} has no usable {what}", self.path.display())
    }
}
