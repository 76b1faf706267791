//! The configuration file: a KubicInitConfiguration, and any of kubeadm's documents for what that cannot say.

mod document;
mod fields;
mod for_kubeadm;
mod values;

use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use self::document::{Document, take_one};
use self::fields::Fields;
use crate::kubeadm::program::is_token;

const KIND: &str = "KubicInitConfiguration";
const API_VERSIONS: [&str; 2] = ["kubic.suse.com/v1alpha2", "kubic.suse.com/v1alpha1"];

/// Not `Debug`, as it holds the token.
pub enum Role {
    Seeder { token: Option<String> },
    Joiner { seeder: String },
}

pub struct Config {
    pub role: Role,
    pub auto_approve: bool,
    pub kubeadm: PathBuf,
    pub warnings: Vec<String>,
    /// The InitConfiguration or the JoinConfiguration.
    node: Document,
    cluster: Document,
    /// The kubelet's and kube-proxy's.
    components: Vec<Value>,
    upgrade: Document,
    address: Option<IpAddr>,
    interface: Option<String>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.display();
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {file}; check --config"))?;
        let exposed = path.metadata().is_ok_and(|it| it.permissions().mode() & 0o004 != 0);
        let mut config = Self::parse(&text, exposed).with_context(|| file.to_string())?;
        config.warnings.iter_mut().for_each(|warning| *warning = format!("{file}: {warning}"));
        Ok(config)
    }

    fn parse(text: &str, exposed: bool) -> Result<Self> {
        let mut documents = documents(text)?;
        let kubic = take_one(&mut documents, KIND)?;
        let mut fields =
            Fields::new(kubic.with_context(|| format!("no document has `kind: {KIND}`; add that"))?);
        let remedy = format!("write {}", API_VERSIONS[0]);
        let version = fields.text("apiVersion", &remedy, |it| API_VERSIONS.contains(&it).then_some(()))?;
        version.with_context(|| format!("apiVersion is missing; {remedy}"))?;
        fields.text("kind", "", |_| Some(()))?;

        let remedy = "give a host's name or address, and a port unless it is 6443";
        let seeder = fields.text("clusterFormation.seeder", remedy, values::endpoint)?;
        let remedy = "give one from `kubeadm token generate`, in quotes if it is all digits";
        let token =
            fields.text("clusterFormation.token", remedy, |it| is_token(it).then(|| it.to_owned()))?;
        let remedy = "write true or false, without quotes";
        let auto_approve = fields.take("clusterFormation.autoApprove", remedy, Value::as_bool)?;
        let remedy = "give sha256: and 64 hexadecimal digits, as the seeder logs them";
        let ca_hash = fields.text("certificates.caCrtHash", remedy, values::ca_hash)?;
        let kubeadm = fields.text("paths.kubeadm", "give an absolute path", values::absolute)?;
        let address = fields.text("network.bind.address", "give an IP address", |it| it.parse().ok())?;
        let interface = fields.text("network.bind.interface", "give its name", |it| Some(it.into()))?;

        let mut config = Self {
            node: Document::take(
                &mut documents,
                if seeder.is_some() { "JoinConfiguration" } else { "InitConfiguration" },
            )?,
            cluster: Document::take(&mut documents, "ClusterConfiguration")?,
            upgrade: Document::take(&mut documents, "UpgradeConfiguration")?,
            components: Vec::new(),
            role: seeder
                .map_or_else(|| Role::Seeder { token: token.clone() }, |seeder| Role::Joiner { seeder }),
            auto_approve: auto_approve.unwrap_or(true),
            kubeadm: kubeadm.as_deref().unwrap_or("kubeadm").into(),
            warnings: Vec::new(),
            address: address.filter(|address: &IpAddr| !address.is_unspecified()),
            interface,
        };
        config.read_cluster(&mut fields)?;
        // Before the checks below, so that a misspelt token is not reported as a missing one.
        config.warnings = fields.finish()?;
        config.read_others(documents)?;
        if exposed && token.is_some() {
            config.warnings.push("every user can read clusterFormation.token; `chmod 600` the file".into());
        }
        if config.address.is_some() && config.interface.take().is_some() {
            config.warnings.push("network.bind.interface is not acted on, as the address is given".into());
        }
        for verb in ["apply", "node"] {
            config.upgrade.reserve(&format!("{verb}.dryRun"), "run kubeadm by hand for that")?;
        }
        config.upgrade.reserve("apply.kubernetesVersion", "install the kubeadm of that version")?;
        match &config.role {
            Role::Seeder { .. } => config.complete_seeder(ca_hash.is_some())?,
            Role::Joiner { seeder } => config.complete_joiner(seeder.clone(), token, ca_hash)?,
        }
        Ok(config)
    }

    /// The fields that go to kubeadm as they are.
    fn read_cluster(&mut self, fields: &mut Fields) -> Result<()> {
        let cluster = &mut self.cluster;
        let (subnet, names) = ("give a subnet such as 172.16.0.0/13", "give names or addresses");
        cluster.set("networking.podSubnet", fields.text("network.podSubnet", subnet, values::subnets)?)?;
        cluster.set(
            "networking.serviceSubnet",
            fields.text("network.serviceSubnet", subnet, values::subnets)?,
        )?;
        let domain =
            fields.text("network.dns.domain", "give a domain such as cluster.local", values::host)?;
        cluster.set("networking.dnsDomain", domain.map(|it| it.to_lowercase()))?;
        cluster.set(
            "certificatesDir",
            fields.text("certificates.directory", "give an absolute path", values::absolute)?,
        )?;
        for (from, to) in [
            ("network.dns.externalFqdn", "apiServer.certSANs"),
            ("etcd.local.serverCertSANs", "etcd.local.serverCertSANs"),
            ("etcd.local.peerCertSANs", "etcd.local.peerCertSANs"),
        ] {
            let hosts = fields.take(from, names, values::hosts)?.unwrap_or_default();
            cluster.extend(to, hosts.iter().map(|it| it.to_lowercase()))?;
        }
        let socket =
            fields.text("runtime.engine", "write containerd, crio or docker", values::runtime_socket)?;
        self.node.set("nodeRegistration.criSocket", socket)
    }

    fn read_others(&mut self, documents: Vec<Value>) -> Result<()> {
        let seeds = matches!(self.role, Role::Seeder { .. });
        for document in documents {
            match document["kind"].as_str().unwrap_or_default() {
                "KubeletConfiguration" | "KubeProxyConfiguration" if seeds => self.components.push(document),
                kind @ ("KubeletConfiguration" | "KubeProxyConfiguration" | "InitConfiguration") => {
                    self.warnings.push(format!("the {kind} is not acted on; only the seeder reads it"));
                }
                "JoinConfiguration" => {
                    self.warnings.push("the JoinConfiguration is not acted on, as no seeder is named".into());
                }
                kind => bail!(
                    "a document's kind is {kind:?}, which is not kubeadm's; move it to the --manifests folder"
                ),
            }
        }
        Ok(())
    }

    fn complete_seeder(&mut self, has_ca_hash: bool) -> Result<()> {
        self.node.reserve("bootstrapTokens", "use clusterFormation.token")?;
        self.node.reserve("dryRun", "run kubeadm by hand for that")?;
        self.cluster.reserve("kubernetesVersion", "install the kubeadm of that version")?;
        // kubic-init's defaults.
        self.cluster.set_default("networking.podSubnet", "172.16.0.0/13")?;
        self.cluster.set_default("networking.serviceSubnet", "172.24.0.0/16")?;
        if has_ca_hash {
            self.warnings.push("certificates.caCrtHash is not acted on, as no seeder is named".into());
        }
        Ok(())
    }

    fn complete_joiner(
        &mut self,
        seeder: String,
        token: Option<String>,
        ca_hash: Option<String>,
    ) -> Result<()> {
        ensure!(token.is_some(), "clusterFormation.token is missing; a joiner needs the seeder's");
        let ca_file = self.ca_file();
        let join = &mut self.node;
        join.reserve("discovery", "use clusterFormation and certificates.caCrtHash")?;
        join.reserve("dryRun", "run kubeadm by hand for that")?;
        join.reserve("caCertPath", "use certificates.directory")?;
        join.reserve(
            "controlPlane",
            "join a control-plane host with kubeadm, and start the agent afterwards",
        )?;
        join.set("caCertPath", Some(ca_file))?;
        join.set("discovery.bootstrapToken.apiServerEndpoint", Some(seeder))?;
        join.set("discovery.bootstrapToken.token", token)?;
        // Ten years: kubeadm has no way to say "until an administrator approves".
        join.set_default("timeouts.tlsBootstrap", "87600h")?;
        if ca_hash.is_none() {
            join.set("discovery.bootstrapToken.unsafeSkipCAVerification", Some(true))?;
            self.warnings.push(
                "certificates.caCrtHash is not set, so whoever has the token can pose as the seeder; \
                 set it to the hash that the seeder logs"
                    .into(),
            );
        }
        join.extend("discovery.bootstrapToken.caCertHashes", ca_hash)?;
        let settings = self.cluster.value.as_object().into_iter().flat_map(|fields| fields.keys());
        let unused =
            settings.filter(|name| !["apiVersion", "kind", "certificatesDir"].contains(&name.as_str()));
        self.warnings.extend(unused.map(|name| {
            let fields = match name.as_str() {
                "networking" => "network.podSubnet, serviceSubnet and dns.domain are".into(),
                "apiServer" => "network.dns.externalFqdn and the ClusterConfiguration's apiServer are".into(),
                name => format!("{name} is"),
            };
            format!("{fields} not acted on by a joiner; the seeder's settings hold")
        }));
        Ok(())
    }
}

fn documents(text: &str) -> Result<Vec<Value>> {
    // The parser's own message would quote the file, and with it the token.
    let parsed = serde_saphyr::from_multiple::<Value>(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let place = error.location().map_or("it".into(), |at| format!("line {}", at.line()));
        anyhow!(
            "{place} is not valid YAML; check the indentation, the quotes, and that no field is there twice"
        )
    });
    Ok(parsed?.into_iter().filter(|document| !document.is_null()).collect())
}

#[cfg(test)]
mod properties;
