//! UpgradePolicy: when, and how far, the machines of a cluster may be taken out of service.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use macro_rules_attribute::apply;

use crate::conditions::Condition;
use crate::schema::{is_default, keyed};
use crate::updater::{Method, Updater};
use crate::upgrade::Object;

/// The rules for every rollout and remediation of the Clusters that it selects in its namespace.
#[apply(schema!)]
#[derive(CustomResource)]
#[kube(group = "refit.cluster.x-k8s.io", version = "v1alpha1", kind = "UpgradePolicy")]
#[kube(plural = "upgradepolicies", namespaced, status = "UpgradePolicyStatus", category = "cluster-api")]
#[kube(derive = "Default", derive = "PartialEq")]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(name = "Clusters", type_ = "integer", json_path = ".status.selected"))]
#[kube(printcolumn(name = "Rolling", type_ = "integer", json_path = ".status.rolling"))]
#[kube(printcolumn(
    name = "Waiting",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Waiting")].reason"#
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct UpgradePolicySpec {
    /// Empty selects every Cluster of the namespace. A Cluster may have only one policy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster_selector: LabelSelector,
    /// When machines may be replaced. Without any, always.
    #[schemars(length(max = 100))]
    pub windows: Vec<Window>,
    /// How long a replacement is taken to last, to fit it into a window. Unless set, as the hosts took before.
    #[schemars(range(min = 1))]
    pub machine_seconds: Option<u32>,
    /// What an operator must approve. Unless set, nothing.
    pub approval: Option<Approval>,
    /// Nodes that are not replaced, beside those labelled `refit.cluster.x-k8s.io/hold`.
    pub hold_selector: Option<LabelSelector>,
    /// Whether a host with local volumes, or marked as holding data, may be wiped unasked. `Block` unless set.
    pub local_data: Option<LocalData>,
    /// How many of a cluster's machines may be out at once: a number, or a percentage. 1 unless set.
    pub budget: Option<IntOrString>,
    /// MachineDeployments that follow the control plane, in this order. The others come after, by name.
    pub pool_order: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fleet: Fleet,
    /// How long a change rests before anything starts, so that all of a commit has arrived. 5 unless set.
    pub gather_seconds: Option<u32>,
    /// The seconds that a new Machine has to become available. An hour unless set.
    #[schemars(range(min = 1))]
    pub machine_timeout_seconds: Option<u32>,
    /// All must hold before the next machine goes.
    #[schemars(length(max = 50), transform = keyed(&["name"]))]
    pub gates: Vec<Gate>,
    /// Those of one moment run one after another, in this order.
    #[schemars(length(max = 50), transform = keyed(&["name"]))]
    pub hooks: Vec<Hook>,
    /// Takes a snapshot before each stage of the control plane.
    pub snapshots: Option<Snapshots>,
    /// How a machine comes by a new Kubernetes version. `Replace` unless set; the others need `updater`.
    pub method: Option<Method>,
    /// Runs an updater on every Node, for package updates and for upgrades in place.
    pub updater: Option<Updater>,
}

impl UpgradePolicySpec {
    pub const DEFAULT_GATHER_SECONDS: u32 = 5;
}

/// A time of the week, on the wall clocks of one zone.
#[apply(schema!)]
pub struct Window {
    /// The days on which it opens. Without any, every day.
    pub days: Vec<Day>,
    /// As in `22:00`.
    pub start: String,
    /// If this is not after `start`, it is on the next day.
    pub end: String,
    /// An IANA name, such as `Europe/Berlin` or `UTC`.
    pub time_zone: String,
}

#[apply(choice!)]
pub enum Day {
    Monday,
    Tuesday,
    Wednesday,
    Thursday,
    Friday,
    Saturday,
    Sunday,
}

#[apply(choice!)]
pub enum Approval {
    /// The rollout of each control plane and MachineDeployment.
    Stage,
    /// Each machine that is replaced.
    Machine,
}

#[apply(choice!)]
pub enum LocalData {
    Block,
    Allow,
}

/// The rules between the selected clusters.
#[apply(schema!)]
pub struct Fleet {
    /// How many clusters roll at once. 1 unless set.
    #[schemars(range(min = 1))]
    pub max_concurrent: Option<u32>,
    /// A cluster belongs to the first wave that has it, and waits for the earlier ones. The others go last.
    pub waves: Vec<Wave>,
    /// Whether a failure in one cluster halts all. True unless set.
    pub halt_on_failure: Option<bool>,
}

/// The Clusters that are named, and those that are selected.
#[apply(schema!)]
pub struct Wave {
    pub names: Vec<String>,
    pub selector: Option<LabelSelector>,
}

/// Something in the workload cluster that must hold. It has either `object` or `job`.
#[apply(schema!)]
pub struct Gate {
    pub name: String,
    /// For how long it must have held without a break, since the last machine. 0 unless set.
    pub soak_seconds: Option<u32>,
    pub object: Option<ObjectCheck>,
    /// It holds while this succeeds.
    pub job: Option<Job>,
    /// The pause between two runs of `job`. 30 unless set.
    #[schemars(range(min = 1))]
    pub period_seconds: Option<u32>,
}

/// It has `name` or `selector`, and `condition` or `field`.
#[apply(schema!)]
pub struct ObjectCheck {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// Every object that it selects must pass, and there must be one.
    pub selector: Option<LabelSelector>,
    pub condition: Option<ConditionCheck>,
    pub field: Option<FieldCheck>,
}

#[apply(schema!)]
pub struct ConditionCheck {
    #[serde(rename = "type")]
    pub type_: String,
    /// `True` unless set.
    pub status: Option<String>,
}

#[apply(schema!)]
pub struct FieldCheck {
    /// A JSONPath, such as `.status.ceph.health`.
    pub path: String,
    /// The values that pass, as text.
    pub values: Vec<String>,
}

#[apply(schema!)]
pub struct Hook {
    pub name: String,
    pub when: Moment,
    pub job: Job,
    /// Runs the Job on the Node that it is for. Only with `BeforeNode` and `AfterNode`.
    pub on_node: Option<bool>,
}

#[apply(choice!)]
#[derive(Default, strum::Display)]
pub enum Moment {
    /// Before the first machine of a cluster's rollout.
    #[default]
    BeforeCluster,
    /// Before a Node is drained.
    BeforeNode,
    /// Once its replacement is available.
    AfterNode,
    /// After the last machine, unless the rollout was aborted.
    AfterCluster,
    /// Last, however the rollout has ended.
    Cleanup,
}

/// A Job in the workload cluster.
#[apply(schema!)]
pub struct Job {
    /// `kube-system` unless set.
    pub namespace: Option<String>,
    /// It has failed if it takes longer. 600 unless set.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
    /// The `spec` of a `batch/v1` Job.
    pub spec: Object,
}

impl Job {
    pub const DEFAULT_NAMESPACE: &str = "kube-system";
    pub const DEFAULT_TIMEOUT_SECONDS: u32 = 600;
}

/// Where snapshots are kept. It has either `directory` or `s3`.
#[apply(schema!)]
pub struct Snapshots {
    /// An absolute path, as the manager sees it.
    pub directory: Option<String>,
    pub s3: Option<S3>,
    /// How many are kept of each cluster. 10 unless set.
    #[schemars(range(min = 1))]
    pub keep: Option<u32>,
    /// age public keys (`age1...`) to encrypt to. Without any, snapshots are not encrypted.
    pub recipients: Vec<String>,
}

#[apply(schema!)]
pub struct S3 {
    pub bucket: String,
    pub prefix: Option<String>,
    /// The URL of a store other than Amazon's.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// A Secret with `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and optionally `ca.crt`.
    pub credentials_secret_name: String,
}

#[apply(schema!)]
pub struct UpgradePolicyStatus {
    /// How many Clusters it selects.
    pub selected: Option<u32>,
    /// How many of them have their turn.
    pub rolling: Option<u32>,
    /// Those that roll, wait or have halted.
    #[schemars(transform = keyed(&["name"]))]
    pub clusters: Vec<ClusterStanding>,
    pub observed_generation: Option<i64>,
    #[schemars(transform = keyed(&["type"]))]
    pub conditions: Vec<Condition>,
}

#[apply(schema!)]
pub struct ClusterStanding {
    pub name: String,
    pub state: Standing,
    /// The code of what it waits for.
    pub waiting: Option<String>,
    pub message: Option<String>,
    #[serde(rename = "override")]
    pub override_: Option<Override>,
}

#[apply(choice!)]
#[derive(Default)]
pub enum Standing {
    #[default]
    Waiting,
    Rolling,
    Halted,
}

/// Lifts a cluster's windows for a while. As JSON, it is the Cluster's annotation
/// `refit.cluster.x-k8s.io/override`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Override {
    pub since: Time,
    pub until: Time,
    pub reason: String,
    /// Who asked for it, in their own words or their client's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Override {
    pub const MAX_HOURS: i64 = 24;
}
