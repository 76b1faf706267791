//! The `bootstrap.cluster.x-k8s.io` group.

mod cluster;
mod host;
mod node;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use macro_rules_attribute::apply;

pub use self::cluster::*;
pub use self::host::*;
pub use self::node::*;
use crate::common::{Deprecated, TemplateMeta};
use crate::schema::{is_default, keyed};

/// How one host runs kubeadm, and what else cloud-init does on it.
#[apply(schema!)]
#[derive(CustomResource)]
#[kube(group = "bootstrap.cluster.x-k8s.io", version = "v1beta2", kind = "KubeadmConfig", namespaced)]
#[kube(status = "KubeadmConfigStatus", category = "cluster-api", derive = "Default", derive = "PartialEq")]
#[kube(printcolumn(
    name = "Cluster",
    type_ = "string",
    json_path = r#".metadata.labels.cluster\.x-k8s\.io/cluster-name"#
))]
#[kube(printcolumn(
    name = "Data secret created",
    type_ = "boolean",
    json_path = ".status.initialization.dataSecretCreated"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct KubeadmConfigSpec {
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_configuration: ClusterConfiguration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub init_configuration: InitConfiguration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub join_configuration: JoinConfiguration,
    pub files: Vec<File>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_setup: DiskSetup,
    /// Lines of fstab, each as a list of its fields.
    pub mounts: Vec<Vec<String>>,
    /// Commands for early in every boot.
    pub boot_commands: Vec<String>,
    pub pre_kubeadm_commands: Vec<String>,
    pub post_kubeadm_commands: Vec<String>,
    pub users: Vec<User>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ntp: Ntp,
    /// The format of the bootstrap data; `cloud-config` unless set.
    pub format: Option<Format>,
    /// kubeadm's log level.
    pub verbosity: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignition: Ignition,
}

impl KubeadmConfigSpec {
    /// Whether etcd runs elsewhere than on the control-plane hosts.
    pub fn external_etcd(&self) -> bool {
        self.cluster_configuration.etcd.external.is_some()
    }
}

#[apply(schema!)]
pub struct KubeadmConfigStatus {
    #[schemars(transform = keyed(&["type"]))]
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub initialization: ConfigInitialization,
    pub data_secret_name: Option<String>,
    pub observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deprecated: Deprecated,
}

#[apply(schema!)]
pub struct ConfigInitialization {
    pub data_secret_created: Option<bool>,
}

/// What KubeadmConfigs are cloned from. To change hosts, create another template and point at it.
#[apply(schema!)]
#[derive(CustomResource)]
#[kube(group = "bootstrap.cluster.x-k8s.io", version = "v1beta2", kind = "KubeadmConfigTemplate", namespaced)]
#[kube(category = "cluster-api", derive = "Default", derive = "PartialEq")]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct KubeadmConfigTemplateSpec {
    pub template: KubeadmConfigTemplateResource,
}

#[apply(schema!)]
pub struct KubeadmConfigTemplateResource {
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: KubeadmConfigSpec,
}
