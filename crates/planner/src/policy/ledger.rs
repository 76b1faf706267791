//! All that has been decided for one cluster. It is an annotation, as a move drops the status.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use serde::{Deserialize, Serialize};

use super::stored::stored;
use super::{Backlog, Reason, Update, fingerprint, plan_of};
use crate::Blocker;
use crate::inventory::Inventory;
use crate::upgrade::Owner;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// The name of the policy under which it was written.
    pub policy: String,
    /// Each takes one seat of the budget, until its machine's place is filled again.
    pub permits: Vec<Permit>,
    /// New machines that have filled one permit's place, for as long as another could take them for its own.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub filled: BTreeSet<String>,
    /// Owners whose stage has been approved and prepared, by `Kind/name`, with the generation that was judged.
    pub open: BTreeMap<String, i64>,
    /// Machines that would get no permit, so that owners offer others first.
    pub kept: BTreeSet<String>,
    /// Machines that have been approved, which owners offer first.
    pub preferred: BTreeSet<String>,
    /// Why the asks of each asker are not granted, by `Kind/name`. The Cluster's entry is for what no owner
    /// waits for, such as the hooks after the last machine.
    pub waiting: BTreeMap<String, Blocker>,
    /// The failure that stops the rollout, until an operator retries or the spec changes.
    pub halt: Option<Blocker>,
    /// What `halt` is a failure of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halted: Option<Halted>,
    /// The Cluster's retry annotation, as it was last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    /// How many halts have ended. It tells a hook's Job from the one that failed before.
    pub attempt: u32,
    pub run: Option<Run>,
    /// The owners that have machines to replace, by `Kind/name`. They outlast a run that is aborted.
    pub stages: BTreeMap<String, Stage>,
    /// When a machine last went or came back, from which gates soak.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calm_since: Option<Timestamp>,
    /// The cluster has the updater's DaemonSet, or is about to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub updater: bool,
    /// By the name of the Node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub backlog: BTreeMap<String, Backlog>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Halted {
    /// `Kind/name`. `None` if a hook of the whole cluster has failed.
    pub owner: Option<String>,
    /// The owner's fingerprint, or else the cluster's plan.
    pub fingerprint: String,
    pub hook: Option<String>,
}

/// A cluster's whole rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub started: Timestamp,
    /// See [`plan_of`].
    pub plan: String,
    /// When `plan` last changed.
    pub changed: Timestamp,
    pub phase: Phase,
    /// The version that the control plane had, for the hooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The `plan` for which the earlier waves have been waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleared: Option<String>,
    /// A machine has been replaced or updated, as none may be for a change that was taken back.
    pub replaced: bool,
    /// The hooks of the whole cluster that have succeeded.
    pub hooks: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// It has not had its turn, so there is nothing to clean up.
    #[default]
    Waiting,
    Rolling,
    /// Only hooks are left.
    Completed,
    /// Only the clean-up is left.
    Aborted,
}

/// One owner, on its way to one fingerprint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stage {
    pub fingerprint: String,
    /// When it was first seen, or last retried.
    pub since: Timestamp,
    /// Machines from before this time are not of its making, or were judged long ago.
    pub after: Timestamp,
    /// It has been approved at some time.
    pub approved: bool,
    /// Its owner is held for good, so no run waits for it.
    pub aborted: bool,
    /// A machine has been let go or surged in this run.
    pub begun: bool,
    /// A new machine has come through, so the next need not go alone.
    pub proven: bool,
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: String,
    pub taken: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Permit {
    pub machine: String,
    /// `Kind/name` of its control plane, its MachineDeployment, or a MachineSet that has none.
    pub owner: String,
    pub reason: Reason,
    pub issued: Timestamp,
    /// Its replacement may be created as a surge.
    #[serde(default)]
    pub may_add: bool,
    /// It may be deleted.
    #[serde(default)]
    pub may_remove: bool,
    /// Its host may be switched off and on.
    #[serde(default)]
    pub may_reboot: bool,
    /// None of these may begin later than this. The seat stays taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_by: Option<Timestamp>,
    /// It is updated in place, and neither deleted nor replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Update>,
    #[serde(default)]
    pub progress: Progress,
}

/// How far a permit has come. Only the issuer reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// It is a step of the owner's stage, even if its machine has fallen ill since.
    pub staged: bool,
    /// The gates have held, and the hooks before the drain have begun.
    pub gated: bool,
    /// Since when it has been refused, though it is `gated`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupted: Option<Timestamp>,
    /// When leave to take it out was withdrawn. Its owner may have read that leave just before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withdrawn: Option<Timestamp>,
    /// It is for an update in place, even if that has been interrupted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_place: bool,
    /// Its machine is being deleted, or has gone.
    pub left: bool,
    /// When the youngest machine of the pool was created, as the permit was issued.
    pub youngest: Timestamp,
    /// The machines of that very second, which the time alone would not tell from a replacement.
    pub elders: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement: Option<String>,
    /// The version that its machine had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The hooks that have succeeded, or that an abort has left out.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub hooks: BTreeSet<String>,
}

impl Permit {
    /// One that allows nothing yet.
    pub fn new(
        machine: impl Into<String>,
        owner: impl Into<String>,
        reason: Reason,
        issued: Timestamp,
    ) -> Self {
        Self {
            machine: machine.into(),
            owner: owner.into(),
            reason,
            issued,
            may_add: false,
            may_remove: false,
            may_reboot: false,
            start_by: None,
            update: None,
            progress: Progress::default(),
        }
    }
}

impl Ledger {
    /// An empty one if the Cluster has none.
    pub fn of(cluster: &Cluster) -> Result<Self, Blocker> {
        stored(cluster, annotation::LEDGER)
    }

    pub fn permit(&self, machine: &str) -> Option<&Permit> {
        self.permits.iter().find(|permit| permit.machine == machine)
    }

    /// Whether no permit, hook or run is left.
    pub fn is_at_rest(&self) -> bool {
        self.permits.is_empty() && self.run.is_none()
    }

    /// The halt, unless a retry or an edit has ended it and the issuer has yet to look.
    pub fn standing_halt(&self, inventory: &Inventory) -> Option<&Blocker> {
        let unchanged = |halted: &Halted| match &halted.owner {
            None => plan_of(inventory) == halted.fingerprint,
            Some(title) => Owner::all(inventory)
                .iter()
                .any(|owner| owner.title() == *title && fingerprint(owner) == halted.fingerprint),
        };
        let retried = inventory.cluster.annotations().get(annotation::RETRY) != self.retry.as_ref();
        self.halt.as_ref().filter(|_| !retried && self.halted.as_ref().is_none_or(unchanged))
    }
}
