//! What a cluster's policy is doing.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::policy::{Approval, Override};
use refit_api::updater::Method;
use serde::Serialize;

use crate::Blocker;
use crate::inventory::Inventory;
use crate::policy::{self, Backlog, Reason, Turns};
use crate::upgrade::Rules;

/// Part of `refit status -o json`, so its fields are stable.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Oversight {
    /// `None` if several select the cluster.
    pub name: Option<String>,
    pub approval: Option<Approval>,
    pub method: Method,
    /// `None` if the policy is invalid, or cannot be seen.
    pub budget: Option<usize>,
    pub seats: Vec<Taken>,
    /// Machines that are not replaced, for a hold or for their data.
    pub held: Vec<String>,
    /// The one in force.
    #[serde(rename = "override")]
    pub override_: Option<Override>,
    pub halt: Option<Blocker>,
    /// The Cluster whose failure halts all of the policy's.
    pub fleet_halted_by: Option<String>,
    /// The Nodes with package updates waiting, held ones included.
    pub updates: Vec<Behind>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Behind {
    pub node: String,
    pub security_fix: bool,
    pub approved: bool,
    pub held: bool,
}

/// A seat of the budget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Taken {
    /// It may be gone, while its replacement is on the way.
    pub machine: String,
    pub owner: String,
    pub reason: Reason,
}

impl Oversight {
    pub(super) fn of(inventory: &Inventory, rules: &Rules<'_>, now: Timestamp) -> Self {
        let Rules { policy, ledger, fault, .. } = rules;
        let seats = ledger.permits.iter().map(|permit| Taken {
            machine: permit.machine.clone(),
            owner: permit.owner.clone(),
            reason: permit.reason,
        });
        // Only the issuer sees the Nodes.
        let held = inventory.machines.iter().filter(|(name, machine)| {
            ledger.kept.contains(*name)
                || policy.is_some_and(|it| policy::hold_of(it, machine, None).is_some())
        });
        let updates = ledger.backlog.iter().map(|(node, &Backlog { security, approved, held })| Behind {
            node: node.clone(),
            security_fix: security,
            approved,
            held,
        });
        let hidden = Rules::are_hidden(inventory).then(|| ledger.policy.clone());
        Self {
            name: policy.map(ResourceExt::name_any).or(hidden),
            approval: policy.and_then(|policy| policy.spec.approval),
            method: inventory.method(),
            budget: policy.filter(|_| fault.is_none()).map(|policy| policy::budget(policy, inventory)),
            seats: seats.collect(),
            held: held.map(|(name, _)| name.clone()).collect(),
            override_: policy::override_of(&inventory.cluster, now).ok().flatten(),
            halt: rules.halt(),
            fleet_halted_by: policy.and_then(|policy| Some(Turns::of(policy).ok()?.halt?.cluster)),
            updates: updates.collect(),
        }
    }
}
