use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use macro_rules_attribute::apply;

use super::MachineTemplate;
use crate::common::{Deprecated, LegacyStatus, MachineNaming, VersionCount};
use crate::schema::{is_default, keyed};

/// A number of like Machines: one revision of a MachineDeployment.
#[apply(schema!)]
#[derive(CustomResource)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineSet", namespaced)]
#[kube(status = "MachineSetStatus", category = "cluster-api", derive = "Default", derive = "PartialEq")]
#[kube(shortname = "ms")]
#[kube(printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"))]
#[kube(printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"))]
#[kube(printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"))]
#[kube(printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"))]
#[kube(printcolumn(name = "Available", type_ = "integer", json_path = ".status.availableReplicas"))]
#[kube(printcolumn(name = "Up-to-date", type_ = "integer", json_path = ".status.upToDateReplicas"))]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Version", type_ = "string", json_path = ".spec.template.spec.version"))]
pub struct MachineSetSpec {
    pub cluster_name: String,
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    pub selector: LabelSelector,
    pub template: MachineTemplate,
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_naming: MachineNaming,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion: SetDeletion,
}

#[apply(schema!)]
pub struct SetDeletion {
    /// Which Machines go first among equals when scaling down.
    pub order: Option<DeletionOrder>,
}

#[apply(choice!)]
#[derive(Default)]
pub enum DeletionOrder {
    #[default]
    Random,
    Newest,
    Oldest,
}

#[apply(schema!)]
pub struct MachineSetStatus {
    #[schemars(transform = keyed(&["type"]))]
    pub conditions: Vec<Condition>,
    pub selector: Option<String>,
    pub replicas: Option<i32>,
    pub ready_replicas: Option<i32>,
    pub available_replicas: Option<i32>,
    pub up_to_date_replicas: Option<i32>,
    #[schemars(transform = keyed(&["version"]))]
    pub versions: Vec<VersionCount>,
    pub observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deprecated: Deprecated<LegacySetStatus>,
}

#[apply(schema!)]
pub struct LegacySetStatus {
    #[serde(flatten)]
    pub status: LegacyStatus,
    pub fully_labeled_replicas: Option<i32>,
    pub ready_replicas: Option<i32>,
    pub available_replicas: Option<i32>,
}
