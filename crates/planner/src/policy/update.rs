//! What the ledger keeps of updates in place.

use jiff::Timestamp;
use refit_api::node_update::{self, Leave};
use serde::{Deserialize, Serialize};

use crate::Blocker;
use crate::in_place::{Mark, Target};

/// One update of one Node, from the download to the uncordoning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Update {
    /// These three are those of the agent's permit.
    pub id: String,
    pub node_uid: String,
    pub boot_id: String,
    /// `None` for an update of packages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// It is the first of its control plane to go to the target's version.
    pub first: bool,
    pub outage: bool,
    pub step: UpdateStep,
    /// When that step began, or was last retried.
    pub since: Timestamp,
    /// The ledger's, at that time.
    pub attempt: u32,
    /// Leave to apply is being taken back, since its agent has not used it and should no longer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Blocker>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum UpdateStep {
    /// With the hooks before the drain. Until it ends, the update is judged anew at each look, as any ask is.
    #[default]
    Downloading,
    Draining,
    /// It waits for its control plane.
    Drained,
    /// Once its agent has begun to install, it cannot be called off.
    Applying,
    /// The agent is done, and the Node has yet to bear it out.
    Verifying,
    /// With the hooks after it.
    Returning,
    Ending,
}

/// A Node with package updates that wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Backlog {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub security: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approved: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
}

impl Update {
    /// What its agent is to read. It stays until the end, so that the report on it does too.
    pub fn permit(&self) -> Option<node_update::Permit> {
        (self.step < UpdateStep::Ending && !self.withdrawn).then(|| node_update::Permit {
            id: self.id.clone(),
            node_uid: self.node_uid.clone(),
            boot_id: self.boot_id.clone(),
            leave: if self.step < UpdateStep::Applying { Leave::Download } else { Leave::Apply },
            kubernetes: (self.target.as_ref())
                .map(|it| node_update::Kubernetes { first: self.first, ..it.kubernetes.clone() }),
        })
    }

    pub fn cordons(&self) -> bool {
        (UpdateStep::Draining..UpdateStep::Ending).contains(&self.step)
    }

    /// What its Machine is to bear, but for the control plane's answer.
    pub fn mark(&self) -> Option<Mark> {
        (UpdateStep::Draining..UpdateStep::Returning).contains(&self.step).then(|| Mark {
            id: self.id.clone(),
            drained: self.step > UpdateStep::Draining,
            outage: self.outage,
            version: self.target.as_ref().map(|target| target.kubernetes.version.clone()),
            spared: false,
        })
    }
}
