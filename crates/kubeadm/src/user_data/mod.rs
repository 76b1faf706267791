//! The user data that turns a freshly imaged host into a node, for cloud-init or for Ignition.

pub mod cloud_init;
mod files;
mod go_template;
pub mod ignition;
pub mod restore;

use std::collections::BTreeMap;

use refit_api::Version;
use refit_api::bootstrap::{Format, KubeadmConfigSpec, SecretKey, SecretSource, User};
use refit_api::cluster::Cluster;
use serde_json::Value;

use self::files::HostFile;
use crate::certificates::{self, ClusterCertificates};
use crate::token::Token;
use crate::{config, discovery, report};

/// By Cluster API's contract, this exists once kubeadm has succeeded.
pub const SUCCESS_FILE: &str = "/run/cluster-api/bootstrap-success.complete";
/// Writing it also makes the directory of the success file.
const SCRIPT: &str = "/run/cluster-api/run-kubeadm.sh";
const SCRIPT_TEXT: &str = include_str!("run-kubeadm.sh");
/// Where [`SCRIPT`] looks for what reports a failed join.
const SCRIPT_FOLDER: &str = "/run/cluster-api";
const REPORTER_TEXT: &str = include_str!("report-join.sh");
/// Under `/etc`, which Ignition can write too.
const RESTORER: &str = "/etc/restore-etcd.sh";

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// A cluster's first host.
    Init(&'a ClusterCertificates),
    /// The first host again, which starts from a snapshot.
    Restore(&'a ClusterCertificates, &'a restore::Source),
    ControlPlane(&'a ClusterCertificates),
    /// A worker gets no key, only the CA's certificate to pin.
    Worker {
        ca: &'a str,
    },
}

impl<'a> Role<'a> {
    fn ca(self) -> &'a str {
        match self {
            Self::Init(keys) | Self::Restore(keys, _) | Self::ControlPlane(keys) => &keys.ca.cert,
            Self::Worker { ca } => ca,
        }
    }

    fn runs_init(self) -> bool {
        matches!(self, Self::Init(_) | Self::Restore(..))
    }
}

pub struct Input<'a> {
    /// The KubeadmConfig's.
    pub name: &'a str,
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
    #[error("the content for {path} is not base64, but its encoding says so")]
    NotBase64 { path: String },
    #[error("the Cluster has no control-plane endpoint to join")]
    NoEndpoint,
    #[error("the cluster's CA cannot be pinned: {0}")]
    Authority(certificates::Error),
    #[error("ignition.containerLinuxConfig.additionalConfig {0}")]
    AdditionalConfig(String),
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
            Self::AdditionalConfig(_) => "correct it: docs/bootstrap.md lists what it may hold",
        }
    }
}

impl Input<'_> {
    fn secret(&self, SecretSource { secret }: &SecretSource) -> Result<&[u8], Error> {
        let value = self.secrets.get(&secret.name).and_then(|data| data.get(&secret.key));
        value.map(Vec::as_slice).ok_or_else(|| Error::MissingSecret(secret.clone()))
    }

    fn password(&self, user: &User) -> Result<Option<String>, Error> {
        Ok(match &user.passwd_from {
            // A hash that was piped into a Secret ends with a line break.
            Some(source) => Some(String::from_utf8_lossy(self.secret(source)?).trim().into()),
            None => user.passwd.clone(),
        })
    }
}

/// The Secrets that a spec takes files and passwords from.
pub fn secret_names(spec: &KubeadmConfigSpec) -> impl Iterator<Item = &str> {
    let files = spec.files.iter().filter_map(|file| file.content_from.as_ref());
    let passwords = spec.users.iter().filter_map(|user| user.passwd_from.as_ref());
    files.chain(passwords).map(|source| source.secret.name.as_str())
}

/// Manifests spell cloud-init's `sudo: false` as a string. As a rule it would break sudoers.
fn sudo_rule(user: &User) -> Option<&str> {
    user.sudo.as_deref().filter(|rule| !rule.eq_ignore_ascii_case("false"))
}

pub fn render(input: &Input<'_>) -> Result<String, Error> {
    match input.spec.format.unwrap_or_default() {
        Format::CloudConfig => cloud_init::render(input),
        Format::Ignition => ignition::render(input),
    }
}

impl Input<'_> {
    /// The command that runs kubeadm through [`SCRIPT`].
    fn kubeadm(&self, config_path: &str) -> String {
        let verb = if self.role.runs_init() { "init" } else { "join" };
        let verbosity = self.spec.verbosity.map(|level| format!(" --v={level}")).unwrap_or_default();
        let command = format!("sh {SCRIPT} kubeadm {verb} --config {config_path}{verbosity}");
        match self.role {
            Role::Restore(..) => format!("sh {RESTORER} {config_path} {command}"),
            _ => command,
        }
    }

    /// The script that reports a failed join, and its settings. Only a host with a token can.
    fn reporter(&self, folder: &str) -> Option<[HostFile; 2]> {
        let discovery = &self.spec.join_configuration.discovery.bootstrap_token;
        let token = Token::parse(discovery.token.as_ref().filter(|_| !self.role.runs_init())?)?;
        let endpoint = self.cluster.spec.control_plane_endpoint.authority();
        let server = discovery.api_server_endpoint.clone().or(endpoint)?;
        let settings = report::settings(self.name, &token, &server, self.role.ca());
        Some([
            HostFile::root(&format!("{folder}/report-join.sh"), "0600").holding(REPORTER_TEXT),
            HostFile::root(&format!("{folder}/report-join.conf"), "0600").holding(settings),
        ])
    }

    /// Keys, the operator's files, and kubeadm's configuration as `write` puts YAML. A later one wins.
    fn files(&self, config: HostFile, write: fn(&Value) -> String) -> Result<Vec<HostFile>, Error> {
        let mut files = match self.role {
            Role::Init(keys) | Role::Restore(keys, _) | Role::ControlPlane(keys) => {
                files::keys(self.spec, keys)
            }
            Role::Worker { .. } => Vec::new(),
        };
        for file in &self.spec.files {
            files.push(HostFile::resolve(file, self)?);
        }
        let mut spec = self.spec.clone();
        if let Role::Restore(_, source) = self.role {
            files.extend(source.files(RESTORER));
            spec = restore::adapted(&spec, self.version);
        }
        if self.role.runs_init() {
            let documents = config::init(&spec, self.cluster, self.version);
            files.push(config.holding(documents.each_ref().map(write).join("---\n")));
            return Ok(files);
        }
        let endpoint = self.cluster.spec.control_plane_endpoint.authority();
        discovery::complete(&mut spec.join_configuration.discovery, endpoint, self.role.ca())?;
        let control_plane = matches!(self.role, Role::ControlPlane(_));
        files.push(config.holding(write(&config::join(&spec, self.cluster, self.version, control_plane))));
        if let Some(file) = &spec.join_configuration.discovery.file
            && let Some(kubeconfig) = &file.kube_config
        {
            let text = write(&discovery::kubeconfig(kubeconfig));
            files.push(HostFile::root(&file.kube_config_path, "0640").holding(text));
        }
        Ok(files)
    }
}
