//! kubeadm's settings for a whole cluster.

use std::collections::BTreeMap;

use macro_rules_attribute::apply;

use crate::schema::{is_default, keyed, opaque};

/// What every control-plane host has in common. The cluster's name, networks and version come from
/// the Cluster and the Machine.
#[apply(schema!)]
pub struct ClusterConfiguration {
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: Etcd,
    /// The API's `host:port`; the Cluster's endpoint unless set.
    pub control_plane_endpoint: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_server: ApiServer,
    #[serde(default, skip_serializing_if = "is_default")]
    pub controller_manager: Component,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduler: Component,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dns: Image,
    pub certificates_dir: Option<String>,
    pub image_repository: Option<String>,
    pub feature_gates: BTreeMap<String, bool>,
    pub certificate_validity_period_days: Option<i32>,
    pub ca_certificate_validity_period_days: Option<i32>,
    /// The kind of keys that are generated; RSA-2048 unless set.
    pub encryption_algorithm: Option<EncryptionAlgorithm>,
}

#[apply(choice!)]
#[derive(Default)]
pub enum EncryptionAlgorithm {
    #[serde(rename = "ECDSA-P256")]
    EcdsaP256,
    #[serde(rename = "ECDSA-P384")]
    EcdsaP384,
    #[default]
    #[serde(rename = "RSA-2048")]
    Rsa2048,
    #[serde(rename = "RSA-3072")]
    Rsa3072,
    #[serde(rename = "RSA-4096")]
    Rsa4096,
}

/// At most one of the two.
#[apply(schema!)]
pub struct Etcd {
    #[serde(default, skip_serializing_if = "is_default")]
    pub local: LocalEtcd,
    pub external: Option<ExternalEtcd>,
}

/// An etcd member on each control-plane host.
#[apply(schema!)]
pub struct LocalEtcd {
    pub image_repository: Option<String>,
    pub image_tag: Option<String>,
    pub data_dir: Option<String>,
    #[schemars(transform = keyed(&["name", "value"]))]
    pub extra_args: Vec<Arg>,
    pub extra_envs: Vec<EnvVar>,
    #[serde(rename = "serverCertSANs")]
    pub server_cert_sans: Vec<String>,
    #[serde(rename = "peerCertSANs")]
    pub peer_cert_sans: Vec<String>,
}

/// An etcd that someone else runs, and where on the hosts its credentials go.
#[apply(schema!)]
pub struct ExternalEtcd {
    pub endpoints: Vec<String>,
    pub ca_file: String,
    pub cert_file: String,
    pub key_file: String,
}

#[apply(schema!)]
pub struct ApiServer {
    #[schemars(transform = keyed(&["name", "value"]))]
    pub extra_args: Vec<Arg>,
    pub extra_volumes: Vec<HostPathMount>,
    pub extra_envs: Vec<EnvVar>,
    #[serde(rename = "certSANs")]
    pub cert_sans: Vec<String>,
}

/// Additions to a static pod of the control plane.
#[apply(schema!)]
pub struct Component {
    #[schemars(transform = keyed(&["name", "value"]))]
    pub extra_args: Vec<Arg>,
    pub extra_volumes: Vec<HostPathMount>,
    pub extra_envs: Vec<EnvVar>,
}

/// Another image than kubeadm's choice.
#[apply(schema!)]
pub struct Image {
    pub image_repository: Option<String>,
    pub image_tag: Option<String>,
}

/// A command-line flag, without its dashes.
#[apply(schema!)]
pub struct Arg {
    pub name: String,
    pub value: String,
}

#[apply(schema!)]
pub struct EnvVar {
    pub name: String,
    pub value: Option<String>,
    /// As in a Pod.
    #[schemars(schema_with = "opaque")]
    pub value_from: Option<serde_json::Value>,
}

#[apply(schema!)]
pub struct HostPathMount {
    pub name: String,
    pub host_path: String,
    pub mount_path: String,
    pub read_only: Option<bool>,
    pub path_type: Option<String>,
}
