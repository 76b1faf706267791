//! What the clusters of one policy have settled between them. It is an annotation on the policy.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use refit_api::keys::annotation;
use refit_api::policy::UpgradePolicy;
use serde::{Deserialize, Serialize};

use super::plan_of;
use super::stored::stored;
use crate::inventory::Inventory;
use crate::{Blocker, Code};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Turns {
    /// The clusters that have their turn.
    pub rolling: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<FleetHalt>,
}

/// One cluster's failure, which stops the others. It ends with a retry of that cluster, with its deletion,
/// or once it holds nobody.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetHalt {
    pub cluster: String,
    pub cause: Blocker,
    /// The failed cluster's retry annotation at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    /// The clusters that it holds, each with the plan that it had. One that gets a plan later is held too:
    /// the same commit may only have been slow to reach it.
    #[serde(default)]
    pub plans: BTreeMap<String, String>,
    /// Those whose plans have changed since.
    #[serde(default)]
    pub released: BTreeSet<String>,
}

impl Turns {
    pub fn of(policy: &UpgradePolicy) -> Result<Self, Blocker> {
        stored(policy, annotation::TURNS)
    }

    /// The halt for all, if it holds the cluster with the plan that it has.
    pub fn halt_of(&self, inventory: &Inventory) -> Option<Blocker> {
        let halt = self.halt.as_ref()?;
        halt.holds(&inventory.cluster.name_any(), &plan_of(inventory)).then(|| halt.blocker())
    }

    /// Forgets the clusters that have been deleted, or are no longer selected.
    pub fn among(mut self, selected: impl Fn(&str) -> bool) -> Self {
        self.rolling.retain(|cluster| selected(cluster));
        self.halt = self.halt.filter(|halt| selected(&halt.cluster));
        if let Some(halt) = &mut self.halt {
            halt.plans.retain(|cluster, _| selected(cluster));
            halt.released.retain(|cluster| selected(cluster));
        }
        self
    }
}

impl FleetHalt {
    pub(super) fn holds(&self, cluster: &str, plan: &str) -> bool {
        !self.released.contains(cluster) && self.plans.get(cluster).is_none_or(|held| held == plan)
    }

    pub fn blocker(&self) -> Blocker {
        halted_by(&self.cluster, &self.cause)
    }
}

pub(super) fn halted_by(cluster: &str, cause: &Blocker) -> Blocker {
    Blocker::new(
        Code::FleetHalted,
        format!("Cluster/{cluster}"),
        format!(
            "its rollout has failed, which halts all of its policy ({}: {})",
            cause.object, cause.message
        ),
        "correct the change in each cluster; or mend the cause, and run refit retry",
    )
}
