//! Waiting, as a value.

use std::fmt;

use refit_api::conditions::{self, Condition, Conditions};

/// Why something waits. The names are stable: they are the reasons of the `Waiting` condition.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    strum::Display,
    strum::EnumString,
    strum::EnumIter,
)]
pub enum Code {
    // The spec.
    InvalidSpec,
    UnsupportedKind,
    ReferenceMissing,
    RequestRefused,
    Paused,
    VersionSkew,
    OnDelete,
    // The cluster.
    InfrastructureNotReady,
    CertificatesMissing,
    ControlPlaneNotInitialized,
    ControlPlaneNotStable,
    WorkloadUnreachable,
    // A host.
    NoHostAvailable,
    HostProvisioning,
    HostDeprovisioning,
    HostError,
    HostLost,
    ReservedHostBusy,
    HostDataPending,
    AddressPending,
    AddressUnavailable,
    // A machine that is coming.
    BootstrapDataPending,
    NodeNotJoined,
    KubeadmFailed,
    NodeNotReady,
    NetworkPluginMissing,
    KubeletVersionMismatch,
    MachineNotAvailable,
    // A machine that has failed.
    MachineUnhealthy,
    TooManyUnhealthy,
    RemediationHeld,
    // A machine that is going.
    MachineDeleting,
    DeletionHook,
    Draining,
    DisruptionBudget,
    VolumesAttached,
    // The control plane.
    ComponentUnhealthy,
    EtcdUnreachable,
    EtcdMemberUnhealthy,
    EtcdMemberUnknown,
    EtcdLearnerPending,
    EtcdQuorumAtRisk,
    VipHandoff,
    LastControlPlaneMachine,
    CorefileNeedsMigration,
    // A plan.
    ManagedElsewhere,
    UpgradeInProgress,
    EditNotCarried,
    UnplannedWipe,
    VersionAssumed,
    ImageUnchanged,
    ImageUnavailable,
    NicMissing,
    LocalData,
    EtcdAlarm,
    EtcdTooOld,
    ApiRemoved,
    ApiOutage,
    ProvisionerStranded,
    SnapshotsAtRisk,
    NotChecked,
    // A ClusterUpgrade.
    ReferenceChanged,
    MachineFailed,
    RollbackUnsafe,
    RoleMissing,
    // A policy.
    PolicyInvalid,
    PolicyOverlap,
    PolicyNotEnforced,
    PermitPending,
    OutsideWindow,
    WindowTooShort,
    ApprovalPending,
    NodeHeld,
    BudgetSpent,
    PoolOrder,
    FleetTurn,
    FleetHalted,
    GateClosed,
    GateSoaking,
    HookRunning,
    HookFailed,
    SnapshotPending,
    SnapshotFailed,
    // An update in place.
    Updating,
    UpdaterMissing,
    UpdateStuck,
    UpdateFailed,
    ReimageNeeded,
    // An installation of refit itself.
    RoleTaken,
    CrdIncompatible,
    InstallConflict,
    ManagerNotReady,
    // A restore.
    Restoring,
    RestoreFailed,
    // A swap.
    SwapAdvised,
    SwapUnfinished,
    EndpointShared,
    CannotMove,
    Downtime,
    RunsInBoth,
    ScaledElsewhere,
    TrafficNotMoved,
    ServiceSplit,
    CopyDiffers,
    NoRoom,
    WorkloadMoving,
}

impl Code {
    /// Whether every healthy rollout passes through this wait. The others may need an operator, so they
    /// raise a Warning Event and are shown first.
    pub fn is_routine(self) -> bool {
        use Code::*;
        matches!(
            self,
            InfrastructureNotReady
                | ControlPlaneNotInitialized
                | ControlPlaneNotStable
                | HostProvisioning
                | HostDeprovisioning
                | ReservedHostBusy
                | HostDataPending
                | AddressPending
                | BootstrapDataPending
                | NodeNotJoined
                | NodeNotReady
                | NetworkPluginMissing
                | MachineNotAvailable
                | MachineDeleting
                | Draining
                | ComponentUnhealthy
                | EtcdLearnerPending
                | VipHandoff
                | PermitPending
                | BudgetSpent
                | PoolOrder
                | FleetTurn
                | GateSoaking
                | HookRunning
                | SnapshotPending
                | Updating
                | Restoring
                | WorkloadMoving
        )
    }

    /// Whether an operator may let a plan go on in spite of it. These are about data and clients, which
    /// refit cannot judge, or about what it may have seen wrongly. Quorum and skew are never among them.
    pub fn can_be_acknowledged(self) -> bool {
        use Code::*;
        matches!(
            self,
            LocalData
                | DisruptionBudget
                | ApiRemoved
                | ImageUnavailable
                | ProvisionerStranded
                | SnapshotsAtRisk
        )
    }
}

/// What is being waited for. One blocker feeds the condition, the Event and the CLI.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Blocker {
    pub code: Code,
    /// `Kind/name` of the object at fault.
    pub object: String,
    /// The cause, with its numbers, as a clause without a full stop.
    pub message: String,
    /// What an operator can do, likewise.
    pub remedy: String,
}

/// What stops a plan, and what its reader should know.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Findings {
    pub blockers: Vec<Blocker>,
    pub warnings: Vec<Blocker>,
}

impl Findings {
    /// Adds those that are not here yet.
    pub fn extend(&mut self, other: Self) {
        for (ours, theirs) in [(&mut self.blockers, other.blockers), (&mut self.warnings, other.warnings)] {
            for finding in theirs {
                if !ours.contains(&finding) {
                    ours.push(finding);
                }
            }
        }
    }
}

const REMEDY: &str = ". Remedy: ";

impl Blocker {
    pub fn new(
        code: Code,
        object: impl Into<String>,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { code, object: object.into(), message: message.into(), remedy: remedy.into() }
    }

    /// Reads back a blocker that another role wrote as a condition's reason and message.
    pub fn from_condition(condition: &Condition) -> Option<Self> {
        let (object, rest) = condition.message.split_once(": ")?;
        // From the right, since the cause may quote a host's or a kubelet's own words.
        let (message, remedy) = rest.strip_suffix('.')?.rsplit_once(REMEDY)?;
        Some(Self::new(condition.reason.parse().ok()?, object, message, remedy))
    }

    /// What an object waits for: its `Waiting` condition, or the blocker in a provider's False `Ready`.
    pub fn of(object: &impl Conditions) -> Option<Self> {
        let read = |type_| Self::from_condition(object.condition(type_)?);
        read(conditions::WAITING).or_else(|| read(conditions::READY))
    }

    /// The one to show: the first that may need an operator, else the first.
    pub fn foremost(blockers: impl IntoIterator<Item = Self>) -> Option<Self> {
        blockers.into_iter().min_by_key(|blocker| blocker.code.is_routine())
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{REMEDY}{}.", self.object, self.message, self.remedy)
    }
}

impl std::error::Error for Blocker {}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn a_blocker_crosses_a_condition_whole() {
        let blocker = Blocker::new(Code::HostError, "BareMetalHost/a", "it says: no. Remedy: none", "fix it");
        let condition = Condition {
            type_: "Waiting".into(),
            status: "True".into(),
            reason: blocker.code.to_string(),
            message: blocker.to_string(),
            last_transition_time: Time(Default::default()),
            observed_generation: None,
        };
        assert_eq!(Blocker::from_condition(&condition), Some(blocker));
    }

    #[test]
    fn what_may_need_an_operator_is_shown_first() {
        let of = |code| Blocker::new(code, "a", "b", "c");
        let shown = Blocker::foremost([Code::Draining, Code::HostError, Code::NoHostAvailable].map(of));
        assert_eq!(shown, Some(of(Code::HostError)));
    }
}
