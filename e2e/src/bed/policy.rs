//! Putting a cluster under an UpgradePolicy.

use anyhow::Result;
use refit_api::policy::UpgradePolicy;
use refit_planner::policy::{Asks, Ledger};
use serde_json::{Value, json};

use super::{Bed, View};

/// The name of the UpgradePolicy that [`Bed::govern`] creates.
pub const POLICY: &str = "rules";

impl Bed {
    /// Creates the policy [`POLICY`], and waits until every control plane and pool heeds it.
    pub async fn govern(&self, spec: Value) -> Result<()> {
        self.create_policy(POLICY, spec).await?;
        for site in self.sites() {
            site.wait_for("every owner heeds the policy", |view| {
                view.control_plane.iter().all(|pool| Asks::of(&**pool).is_some())
                    && view.deployments.iter().all(|pool| Asks::of(&**pool).is_some())
            })
            .await?;
        }
        Ok(())
    }

    /// Unless the spec says otherwise, a change does not rest before it starts. Returns as [`Self::edit`] does.
    pub async fn create_policy(&self, name: &str, spec: Value) -> Result<Vec<String>> {
        let mut policy = json!({
            "apiVersion": "refit.cluster.x-k8s.io/v1alpha1",
            "kind": "UpgradePolicy",
            "metadata": {"name": name},
            "spec": {"gatherSeconds": 0},
        });
        json_patch::merge(&mut policy["spec"], &spec);
        self.create(&policy).await
    }

    /// Merges this into the `spec` of [`POLICY`].
    pub async fn edit_policy(&self, spec: Value) -> Result<Vec<String>> {
        self.edit::<UpgradePolicy>(POLICY, json!({"spec": spec})).await
    }

    /// Waits until the Cluster's ledger is as wanted. `what` completes "until ...".
    pub async fn ledger_is(&self, what: &str, holds: impl Fn(&Ledger) -> bool) -> Result<Ledger> {
        self.wait_to_find(what, |view: &View| Ledger::of(view.cluster.as_deref()?).ok().filter(&holds)).await
    }
}
