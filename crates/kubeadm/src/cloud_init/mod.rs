//! The user data that turns a freshly imaged host into a node.
//!
//! Files and commands reach the host byte for byte, but for the Jinja that cloud-init expands in them.

mod go_template;
mod jinja;
mod modules;
mod template;

use std::collections::BTreeMap;

use refit_api::Version;
use refit_api::bootstrap::{KubeadmConfigSpec, Ntp, SecretKey, SecretSource};
use refit_api::cluster::Cluster;
use serde_json::{Value, json};

use self::modules::list;
use crate::certificates::{self, ClusterCertificates};
use crate::{config, discovery};

pub const INIT_CONFIG: &str = "/run/kubeadm/kubeadm.yaml";
pub const JOIN_CONFIG: &str = "/run/kubeadm/kubeadm-join-config.yaml";
/// By Cluster API's contract, this exists once kubeadm has succeeded.
pub const SUCCESS_FILE: &str = "/run/cluster-api/bootstrap-success.complete";
/// Writing it also makes the directory of the success file.
const SCRIPT: &str = "/run/cluster-api/run-kubeadm.sh";

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// A cluster's first host.
    Init(&'a ClusterCertificates),
    ControlPlane(&'a ClusterCertificates),
    /// A worker gets no key, only the CA's certificate to pin.
    Worker {
        ca: &'a str,
    },
}

pub struct Input<'a> {
    /// For a join by token, with the token in it.
    pub spec: &'a KubeadmConfigSpec,
    pub cluster: &'a Cluster,
    pub version: &'a Version,
    pub role: Role<'a>,
    /// The data of the Secrets that [`secret_names`] gives, by name and key.
    pub secrets: &'a BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    /// The control plane's `spec.version`, for files that are templates.
    pub control_plane_version: Option<&'a str>,
}

/// No variant quotes a file's content.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Secret {} does not exist, or has no key {}", .0.name, .0.key)]
    MissingSecret(SecretKey),
    #[error("line {line} of the template for {path} has an action that refit cannot expand")]
    Template { path: String, line: usize },
    #[error("the content for {path} is binary, but its encoding says base64")]
    NotBase64 { path: String },
    #[error("the Cluster has no control-plane endpoint to join")]
    NoEndpoint,
    #[error("the cluster's CA cannot be pinned: {0}")]
    Authority(certificates::Error),
}

impl Error {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::MissingSecret(_) => "create the Secret with that key, in the same namespace",
            Self::Template { .. } => {
                "use only string constants and, if the control plane has a version, {{ .controlPlane.version }}"
            }
            Self::NotBase64 { .. } => "remove the file's encoding, or set it to gzip",
            Self::NoEndpoint => "set spec.controlPlaneEndpoint on the Cluster or on its infrastructure",
            Self::Authority(_) => "restore tls.crt in the cluster's CA Secret",
        }
    }
}

impl Input<'_> {
    fn secret(&self, SecretSource { secret }: &SecretSource) -> Result<&[u8], Error> {
        let value = self.secrets.get(&secret.name).and_then(|data| data.get(&secret.key));
        value.map(Vec::as_slice).ok_or_else(|| Error::MissingSecret(secret.clone()))
    }
}

/// The Secrets that a spec takes files and passwords from.
pub fn secret_names(spec: &KubeadmConfigSpec) -> impl Iterator<Item = &str> {
    let files = spec.files.iter().filter_map(|file| file.content_from.as_ref());
    let passwords = spec.users.iter().filter_map(|user| user.passwd_from.as_ref());
    files.chain(passwords).map(|source| source.secret.name.as_str())
}

pub fn render(input: &Input<'_>) -> Result<String, Error> {
    let spec = input.spec;
    // The operator's files come after the keys, so that they can replace or extend them.
    let mut files = match input.role {
        Role::Init(certificates) | Role::ControlPlane(certificates) => key_files(spec, certificates),
        Role::Worker { .. } => Vec::new(),
    };
    for file in &spec.files {
        files.push(modules::file(file, input)?);
    }
    let (verb, config_path, own_files) = match input.role {
        Role::Init(_) => ("init", INIT_CONFIG, init_files(input)),
        Role::ControlPlane(certificates) => ("join", JOIN_CONFIG, join_files(input, &certificates.ca.cert)?),
        Role::Worker { ca } => ("join", JOIN_CONFIG, join_files(input, ca)?),
    };
    files.extend(own_files);
    files.push(root_file(SCRIPT, "0640", include_str!("run-kubeadm.sh")));

    let verbosity = spec.verbosity.map(|level| format!(" --v={level}")).unwrap_or_default();
    let kubeadm = format!(
        "sh {SCRIPT} kubeadm {verb} --config {config_path}{verbosity} && echo success > {SUCCESS_FILE}"
    );
    let commands = [&spec.pre_kubeadm_commands[..], &[kubeadm], &spec.post_kubeadm_commands].concat();
    let users = spec.users.iter().map(|user| modules::user(user, input)).collect::<Result<Vec<_>, _>>()?;
    let filesystems: Vec<_> = spec.disk_setup.filesystems.iter().map(modules::filesystem).collect();
    Ok(template::cloud_config(&json!({
        "write_files": files,
        "bootcmd": list(&spec.boot_commands),
        "runcmd": commands,
        "users": list(&users),
        "ntp": (spec.ntp != Ntp::default()).then_some(&spec.ntp),
        "disk_setup": modules::disk_setup(&spec.disk_setup.partitions),
        "fs_setup": list(&filesystems),
        "mounts": list(&spec.mounts),
    })))
}

fn init_files(input: &Input<'_>) -> Vec<Value> {
    let documents = config::init(input.spec, input.cluster, input.version);
    vec![root_file(INIT_CONFIG, "0640", &documents.each_ref().map(template::write).join("---\n"))]
}

fn join_files(input: &Input<'_>, ca: &str) -> Result<Vec<Value>, Error> {
    let mut spec = input.spec.clone();
    let endpoint = input.cluster.spec.control_plane_endpoint.authority();
    discovery::complete(&mut spec.join_configuration.discovery, endpoint, ca)?;
    let document =
        config::join(&spec, input.cluster, input.version, matches!(input.role, Role::ControlPlane(_)));
    let mut files = vec![root_file(JOIN_CONFIG, "0640", &template::write(&document))];
    if let Some(file) = &spec.join_configuration.discovery.file
        && let Some(kubeconfig) = &file.kube_config
    {
        files.push(root_file(
            &file.kube_config_path,
            "0640",
            &template::write(&discovery::kubeconfig(kubeconfig)),
        ));
    }
    Ok(files)
}

fn key_files(spec: &KubeadmConfigSpec, certificates: &ClusterCertificates) -> Vec<Value> {
    let config = &spec.cluster_configuration;
    let directory = config.certificates_dir.as_deref().unwrap_or("/etc/kubernetes/pki").trim_end_matches('/');
    let mut pairs = vec![
        (&certificates.ca, "ca.crt", "ca.key"),
        (&certificates.front_proxy, "front-proxy-ca.crt", "front-proxy-ca.key"),
        (&certificates.service_account, "sa.pub", "sa.key"),
    ];
    let mut files = Vec::new();
    if let Some(external) = &config.etcd.external {
        files.push((external.ca_file.clone(), "0640", &certificates.etcd.cert));
        if let Some(client) = &certificates.etcd_client {
            files.push((external.cert_file.clone(), "0640", &client.cert));
            files.push((external.key_file.clone(), "0600", &client.key));
        }
    } else {
        pairs.push((&certificates.etcd, "etcd/ca.crt", "etcd/ca.key"));
    }
    for (pair, cert, key) in pairs {
        files.push((format!("{directory}/{cert}"), "0640", &pair.cert));
        files.push((format!("{directory}/{key}"), "0600", &pair.key));
    }
    // Without a CA's key file, kubeadm expects the host to bring its certificates.
    files.retain(|(_, _, content)| !content.is_empty());
    files.iter().map(|(path, permissions, content)| root_file(path, permissions, content)).collect()
}

fn root_file(path: &str, permissions: &str, content: &str) -> Value {
    json!({ "path": path, "owner": "root:root", "permissions": permissions, "content": content })
}
