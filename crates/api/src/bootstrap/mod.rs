//! The `bootstrap.cluster.x-k8s.io` group.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use macro_rules_attribute::apply;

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
    pub pre_kubeadm_commands: Vec<String>,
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
