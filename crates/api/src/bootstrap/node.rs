//! kubeadm's settings for one node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use macro_rules_attribute::apply;

use super::Arg;
use crate::schema::{is_default, keyed};

/// For `kubeadm init`, which only a cluster's first host runs.
#[apply(schema!)]
pub struct InitConfiguration {
    pub bootstrap_tokens: Vec<BootstrapToken>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_registration: NodeRegistration,
    #[serde(rename = "localAPIEndpoint")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub local_api_endpoint: ApiEndpoint,
    pub skip_phases: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub patches: Patches,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeouts: Timeouts,
}

/// For `kubeadm join`.
#[apply(schema!)]
pub struct JoinConfiguration {
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_registration: NodeRegistration,
    pub ca_cert_path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub discovery: Discovery,
    /// Present, even if empty, on a host that joins the control plane.
    pub control_plane: Option<JoinControlPlane>,
    pub skip_phases: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub patches: Patches,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeouts: Timeouts,
}

#[apply(schema!)]
pub struct JoinControlPlane {
    #[serde(rename = "localAPIEndpoint")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub local_api_endpoint: ApiEndpoint,
}

/// Where this host's own API server listens.
#[apply(schema!)]
pub struct ApiEndpoint {
    pub advertise_address: Option<String>,
    pub bind_port: Option<i32>,
}

#[apply(schema!)]
pub struct NodeRegistration {
    pub name: Option<String>,
    pub cri_socket: Option<String>,
    /// If absent, kubeadm taints control-plane nodes. An empty list means no taints.
    pub taints: Option<Vec<Taint>>,
    #[schemars(transform = keyed(&["name", "value"]))]
    pub kubelet_extra_args: Vec<Arg>,
    pub ignore_preflight_errors: Vec<String>,
    pub image_pull_policy: Option<PullPolicy>,
    pub image_pull_serial: Option<bool>,
}

#[apply(choice!)]
#[derive(Default)]
pub enum PullPolicy {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

/// A token for `kubeadm init` to create.
#[apply(schema!)]
pub struct BootstrapToken {
    pub token: String,
    pub description: Option<String>,
    pub ttl_seconds: Option<i32>,
    pub expires: Option<Time>,
    pub usages: Vec<String>,
    pub groups: Vec<String>,
}

#[apply(schema!)]
pub struct Patches {
    /// A directory on the host with patches for the components that kubeadm deploys.
    pub directory: Option<String>,
}

#[apply(schema!)]
pub struct Timeouts {
    pub control_plane_component_health_check_seconds: Option<i32>,
    pub kubelet_health_check_seconds: Option<i32>,
    #[serde(rename = "kubernetesAPICallSeconds")]
    pub kubernetes_api_call_seconds: Option<i32>,
    #[serde(rename = "etcdAPICallSeconds")]
    pub etcd_api_call_seconds: Option<i32>,
    pub tls_bootstrap_seconds: Option<i32>,
    pub discovery_seconds: Option<i32>,
}

/// How a joining host finds the cluster and comes to trust it. Unless a file is named, what is missing
/// of `bootstrapToken` is filled in.
#[apply(schema!)]
pub struct Discovery {
    #[serde(default, skip_serializing_if = "is_default")]
    pub bootstrap_token: TokenDiscovery,
    pub file: Option<FileDiscovery>,
    pub tls_bootstrap_token: Option<String>,
}

#[apply(schema!)]
pub struct TokenDiscovery {
    pub token: Option<String>,
    pub api_server_endpoint: Option<String>,
    pub ca_cert_hashes: Vec<String>,
    #[serde(rename = "unsafeSkipCAVerification")]
    pub unsafe_skip_ca_verification: Option<bool>,
}

#[apply(schema!)]
pub struct FileDiscovery {
    pub kube_config_path: String,
    /// What to write at that path, if the host does not have the file already.
    pub kube_config: Option<DiscoveryKubeconfig>,
}

#[apply(schema!)]
pub struct DiscoveryKubeconfig {
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: KubeconfigCluster,
    pub user: KubeconfigUser,
}

/// The server and the CA are the Cluster's unless set.
#[apply(schema!)]
pub struct KubeconfigCluster {
    pub server: Option<String>,
    pub tls_server_name: Option<String>,
    #[serde(rename = "insecureSkipTLSVerify")]
    pub insecure_skip_tls_verify: Option<bool>,
    /// PEM, in base64.
    pub certificate_authority_data: Option<String>,
    #[serde(rename = "proxyURL")]
    pub proxy_url: Option<String>,
}

#[apply(schema!)]
pub struct KubeconfigUser {
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<AuthExec>,
}

#[apply(schema!)]
pub struct AuthProvider {
    pub name: String,
    pub config: BTreeMap<String, String>,
}

/// A program on the host that prints credentials.
#[apply(schema!)]
pub struct AuthExec {
    pub command: String,
    pub args: Vec<String>,
    pub env: Vec<AuthExecEnv>,
    pub api_version: Option<String>,
    pub provide_cluster_info: Option<bool>,
}

#[apply(schema!)]
pub struct AuthExecEnv {
    pub name: String,
    pub value: String,
}
