//! Condition types, and reading them from any resource.

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

pub const AVAILABLE: &str = "Available";
pub const READY: &str = "Ready";
pub const UP_TO_DATE: &str = "UpToDate";
pub const PAUSED: &str = "Paused";
pub const DELETING: &str = "Deleting";
pub const ROLLING_OUT: &str = "RollingOut";
pub const SCALING_UP: &str = "ScalingUp";
pub const SCALING_DOWN: &str = "ScalingDown";
pub const MACHINES_READY: &str = "MachinesReady";
pub const MACHINES_UP_TO_DATE: &str = "MachinesUpToDate";

pub const BOOTSTRAP_CONFIG_READY: &str = "BootstrapConfigReady";
pub const DATA_SECRET_AVAILABLE: &str = "DataSecretAvailable";
pub const INFRASTRUCTURE_READY: &str = "InfrastructureReady";
pub const HOST_ASSOCIATED: &str = "AssociateBareMetalHost";
pub const NODE_READY: &str = "NodeReady";
pub const NODE_HEALTHY: &str = "NodeHealthy";
pub const METAL3_DATA_READY: &str = "Metal3DataReady";

pub const HEALTH_CHECK_SUCCEEDED: &str = "HealthCheckSucceeded";
pub const OWNER_REMEDIATED: &str = "OwnerRemediated";
pub const EXTERNALLY_REMEDIATED: &str = "ExternallyRemediated";
pub const REMEDIATION_ALLOWED: &str = "RemediationAllowed";
pub const REMEDIATING: &str = "Remediating";

pub const REMOTE_CONNECTION_PROBE: &str = "RemoteConnectionProbe";
pub const CONTROL_PLANE_INITIALIZED: &str = "ControlPlaneInitialized";
pub const CONTROL_PLANE_AVAILABLE: &str = "ControlPlaneAvailable";
pub const CONTROL_PLANE_MACHINES_READY: &str = "ControlPlaneMachinesReady";
pub const CONTROL_PLANE_MACHINES_UP_TO_DATE: &str = "ControlPlaneMachinesUpToDate";
pub const WORKERS_AVAILABLE: &str = "WorkersAvailable";
pub const WORKER_MACHINES_READY: &str = "WorkerMachinesReady";
pub const WORKER_MACHINES_UP_TO_DATE: &str = "WorkerMachinesUpToDate";

pub const INITIALIZED: &str = "Initialized";
pub const CERTIFICATES_AVAILABLE: &str = "CertificatesAvailable";
pub const ETCD_CLUSTER_HEALTHY: &str = "EtcdClusterHealthy";
pub const CONTROL_PLANE_COMPONENTS_HEALTHY: &str = "ControlPlaneComponentsHealthy";
pub const API_SERVER_POD_HEALTHY: &str = "APIServerPodHealthy";
pub const CONTROLLER_MANAGER_POD_HEALTHY: &str = "ControllerManagerPodHealthy";
pub const SCHEDULER_POD_HEALTHY: &str = "SchedulerPodHealthy";
pub const ETCD_POD_HEALTHY: &str = "EtcdPodHealthy";
pub const ETCD_MEMBER_HEALTHY: &str = "EtcdMemberHealthy";
pub const NODE_KUBEADM_LABELS_AND_TAINTS_SET: &str = "NodeKubeadmLabelsAndTaintsSet";

/// refit's own. True while something must happen before the object can reach its spec. The reason is
/// a stable code; the message names the object, the cause and the remedy.
pub const WAITING: &str = "Waiting";
/// refit's own. True while machines differ from a template that was edited in place.
pub const TEMPLATE_DRIFT: &str = "TemplateDrift";
/// refit's own. True while a kubelet is not the version that its Machine asks for.
pub const VERSION_MISMATCH: &str = "VersionMismatch";
/// refit's own. True while the spec sets a field that refit stores but does not act on.
pub const UNSUPPORTED_FIELDS: &str = "UnsupportedFields";

/// A resource that reports conditions in its status.
pub trait Conditions {
    fn conditions(&self) -> &[Condition];

    fn conditions_mut(&mut self) -> &mut Vec<Condition>;

    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions().iter().find(|condition| condition.type_ == type_)
    }

    fn is_true(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }

    fn is_false(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "False")
    }
}

macro_rules! impl_conditions {
    ($($kind:ty),+ $(,)?) => {$(
        impl Conditions for $kind {
            fn conditions(&self) -> &[Condition] {
                self.status.as_ref().map_or(&[], |status| &status.conditions)
            }

            fn conditions_mut(&mut self) -> &mut Vec<Condition> {
                &mut self.status.get_or_insert_default().conditions
            }
        }
    )+};
}

impl_conditions!(
    crate::bootstrap::KubeadmConfig,
    crate::cluster::Cluster,
    crate::cluster::Machine,
    crate::cluster::MachineDeployment,
    crate::cluster::MachineHealthCheck,
    crate::cluster::MachineSet,
    crate::control_plane::KubeadmControlPlane,
    crate::ipam::contract::IpAddressClaim,
    crate::metal3::Metal3Cluster,
    crate::metal3::Metal3Machine,
    crate::policy::UpgradePolicy,
    crate::upgrade::ClusterUpgrade,
);
