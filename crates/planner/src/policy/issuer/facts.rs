//! What the issuer is told of a cluster.

use jiff::{SignedDuration, Timestamp};
use refit_api::Version;

use crate::in_place::{Mark, NodeFacts, Route};
use crate::policy::Ask;
use crate::{Blocker, Code};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterFacts {
    pub cluster: String,
    /// Why nothing may be decided, such as an invalid policy.
    pub fault: Option<Blocker>,
    /// The `fault` is that it has no policy any more. Its updates are seen to their ends.
    pub orphaned: bool,
    /// Its Nodes have been read.
    pub sees_nodes: bool,
    pub budget: usize,
    /// In the order in which they roll.
    pub pools: Vec<Pool>,
    /// See [`plan_of`](crate::policy::plan_of).
    pub plan: String,
    pub wave: usize,
    pub retry: Option<String>,
    /// It has never had a control plane, so there is nothing to protect yet.
    pub creating: bool,
    /// A ClusterUpgrade has edits to make, so the run goes on between two stages.
    pub stages_left: bool,
    /// When a ClusterUpgrade was last aborted or rolled back.
    pub aborted: Option<Timestamp>,
    /// The start of a run that was aborted with no owner left to hold.
    pub aborted_run: Option<Timestamp>,
    /// What the windows say to a whole replacement, and to the removal that follows a surge.
    pub whole: Admission,
    pub removal: Admission,
}

/// Whether work may start now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// `lifted` describes the override, if only that lets it.
    Open {
        start_by: Option<Timestamp>,
        lifted: Option<String>,
    },
    Shut {
        blocker: Blocker,
        opens: Option<Timestamp>,
    },
}

impl Default for Admission {
    fn default() -> Self {
        Self::Open { start_by: None, lifted: None }
    }
}

/// A control plane, a MachineDeployment with its sets, or a set that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// `Kind/name`.
    pub title: String,
    pub control_plane: bool,
    pub generation: i64,
    pub replicas: usize,
    pub max_unavailable: usize,
    pub version: Option<String>,
    pub fingerprint: String,
    /// A deployment's own come before those of its sets.
    pub asks: Vec<Ask>,
    /// One of its askers has not spoken for its present spec, and may be acting on an earlier ask.
    pub behind: bool,
    pub paused: bool,
    /// It is paused for good, unless an operator says otherwise.
    pub aborted: bool,
    /// Nothing replaces its outdated machines.
    pub on_delete: bool,
    /// It can create no machine until the control plane has rolled.
    pub awaits_control_plane: bool,
    /// The owner itself bears the approval of its fingerprint.
    pub approved: bool,
    /// A machine of its stage that will not come up.
    pub failure: Option<Blocker>,
    /// When the next one runs out of time.
    pub deadline: Option<Timestamp>,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub created: Timestamp,
    pub node: Option<String>,
    pub host: Option<String>,
    pub version: Option<String>,
    pub outdated: bool,
    pub deleting: bool,
    pub available: bool,
    /// A health check has given it up.
    pub condemned: bool,
    pub rebooting: bool,
    pub asks_reboot: bool,
    /// It bears the approval of its pool's fingerprint.
    pub approved: bool,
    /// Why it must not be wiped: a hold, its data, or that neither can be found out.
    pub kept: Option<Blocker>,
    /// `None` if the policy replaces every machine, or if there is nothing to replace this one for.
    pub route: Option<Route>,
    pub mark: Option<Mark>,
    /// It has been upgraded in place, and has yet to be moved to its set.
    pub moving: bool,
    /// As its status has it.
    pub kubelet: Option<Version>,
    pub drain: DrainLimits,
    /// `None` also while the cluster has no updater.
    pub node_facts: Option<NodeFacts>,
}

/// What a Machine says of its drain. Each time counts from the drain's beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DrainLimits {
    pub excluded: bool,
    pub pods: Option<SignedDuration>,
    pub volumes: Option<SignedDuration>,
}

impl ClusterFacts {
    /// Whether any machine is to go. If none is, there is no need to ask the workload cluster anything.
    pub fn is_busy(&self) -> bool {
        self.has_outdated() || self.pools.iter().any(|pool| !pool.asks.is_empty())
    }

    pub fn has_outdated(&self) -> bool {
        self.pools.iter().flat_map(Pool::due).next().is_some()
    }

    pub(super) fn title(&self) -> String {
        format!("Cluster/{}", self.cluster)
    }

    pub(super) fn pool(&self, title: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.title == title)
    }
}

impl Pool {
    pub(super) fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    pub(super) fn staying(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.deleting)
    }

    /// The machines that its rollout has yet to take out.
    pub(super) fn due(&self) -> impl Iterator<Item = &Member> {
        self.staying().filter(|member| member.outdated && !self.on_delete)
    }

    pub(super) fn is_short(&self) -> bool {
        self.staying().count() < self.replicas
    }

    pub(super) fn asks_for(&self, machine: &str) -> bool {
        self.asks.iter().any(|ask| ask.machine.as_deref() == Some(machine))
            || self.member(machine).is_some_and(|member| member.asks_reboot)
    }
}

impl Member {
    pub(super) fn title(&self) -> String {
        format!("Machine/{}", self.name)
    }

    pub(super) fn serves(&self) -> bool {
        self.available && !self.deleting && !self.rebooting
    }

    pub(super) fn is_held(&self) -> bool {
        self.kept.as_ref().is_some_and(|why| why.code == Code::NodeHeld)
    }

    pub(super) fn goes_in_place(&self) -> bool {
        matches!(self.route, Some(Route::InPlace(_)))
    }

    /// Why it must not be touched. Its data is in no danger `in_place`.
    pub(super) fn keep(&self, in_place: bool) -> Option<&Blocker> {
        self.kept.as_ref().filter(|why| !(in_place && why.code == Code::LocalData))
    }

    /// `None` while it is not known.
    pub(super) fn is_kept(&self) -> Option<bool> {
        self.keep(self.goes_in_place())
            .map_or(Some(false), |why| (why.code != Code::WorkloadUnreachable).then_some(true))
    }
}
