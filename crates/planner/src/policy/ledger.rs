//! All that has been decided for one cluster. It is an annotation, as a move drops the status.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use serde::{Deserialize, Serialize};

use super::Reason;
use crate::{Blocker, Code};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// The name of the policy under which it was written.
    pub policy: String,
    /// Each takes one seat of the budget, until its machine's place is filled again.
    pub permits: Vec<Permit>,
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
    /// It may be deleted, or rebooted if that was asked.
    #[serde(default)]
    pub may_remove: bool,
    /// Neither may begin later than this. The seat stays taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_by: Option<Timestamp>,
}

impl Ledger {
    /// An empty one if the Cluster has none.
    pub fn of(cluster: &Cluster) -> Result<Self, Blocker> {
        let Some(text) = cluster.annotations().get(annotation::LEDGER) else { return Ok(Self::default()) };
        serde_json::from_str(text).map_err(|error| {
            Blocker::new(
                Code::PolicyInvalid,
                format!("Cluster/{}", cluster.name_any()),
                format!("its annotation {} cannot be read: {error}", annotation::LEDGER),
                "run the release of refit that wrote it, or remove the annotation",
            )
        })
    }

    pub fn permit(&self, machine: &str) -> Option<&Permit> {
        self.permits.iter().find(|permit| permit.machine == machine)
    }
}
