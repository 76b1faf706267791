//! What kubeadm is given, and where that makes it put things.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::document::Document;
use super::{Config, Role};
use crate::bootstrap::{admission, sha256};
use crate::kubeadm::Version;

impl Config {
    pub fn for_init(&self, version: &Version, token: &str, skip_checks: bool) -> Result<Vec<Value>> {
        let (mut init, address) = self.bound()?;
        init.set("localAPIEndpoint.advertiseAddress", address)?;
        // It does not expire, since a joiner may boot, or be approved, at any time.
        init.extend("bootstrapTokens", [json!({"token": token, "ttl": "0s", "groups": [admission::GROUP]})])?;
        init.extend(
            "skipPhases",
            ["show-join-command"].into_iter().chain(skip_checks.then_some("preflight")),
        )?;
        let mut cluster = self.cluster.clone();
        // Left out, it would be asked of the internet.
        cluster.set("kubernetesVersion", Some(version))?;
        Ok([init.value, cluster.value].into_iter().chain(self.components.clone()).collect())
    }

    pub fn for_join(&self) -> Result<Vec<Value>> {
        Ok(vec![self.bound()?.0.value])
    }

    pub fn for_upgrade(&self) -> Value {
        self.upgrade.value.clone()
    }

    /// Of all that is used only to form the host.
    pub fn digest(&self) -> String {
        let token = match &self.role {
            Role::Seeder { token } => token.as_deref(),
            Role::Joiner { .. } => None,
        };
        let all = json!([
            self.node.value,
            self.cluster.value,
            self.components,
            token,
            self.address,
            self.interface
        ]);
        sha256(all.to_string().as_bytes())
    }

    pub fn node_name(&self) -> Option<&str> {
        self.node.get("nodeRegistration.name").as_str()
    }

    pub fn certificates(&self) -> &Path {
        self.cluster.get("certificatesDir").as_str().unwrap_or("/etc/kubernetes/pki").as_ref()
    }

    pub fn ca_file(&self) -> PathBuf {
        self.certificates().join("ca.crt")
    }

    pub fn etcd_data(&self) -> &Path {
        self.cluster.get("etcd.local.dataDir").as_str().unwrap_or("/var/lib/etcd").as_ref()
    }

    /// This host's document with its address. An interface may get that only after the agent has started.
    fn bound(&self) -> Result<(Document, Option<IpAddr>)> {
        let address = self.interface.as_deref().map(address_of).transpose()?.or(self.address);
        let mut document = self.node.clone();
        let flag = address.map(|address| json!({"name": "node-ip", "value": address}));
        document.extend("nodeRegistration.kubeletExtraArgs", flag)?;
        Ok((document, address))
    }
}

/// The first IPv4 address, or else the first IPv6 one that is not only for its link.
fn address_of(interface: &str) -> Result<IpAddr> {
    let entries = nix::ifaddrs::getifaddrs().context("cannot list this host's addresses")?;
    let addresses = entries.filter(|it| it.interface_name == interface).filter_map(|it| {
        let address = it.address?;
        let v6 = address.as_sockaddr_in6().map(|it| it.ip()).filter(|ip| !ip.is_unicast_link_local());
        address.as_sockaddr_in().map(|it| IpAddr::from(it.ip())).or(v6.map(IpAddr::from))
    });
    let address = addresses.min_by_key(IpAddr::is_ipv6);
    address.with_context(|| {
        format!("network.bind.interface: {interface:?} has no address; bring it up, or correct the name")
    })
}
