//! Waiting for the cluster to reach a state, and holding it to one.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use refit_api::cluster::Machine;
use refit_planner::{Blocker, Code};
use tokio::sync::watch;

use super::{Bed, Guard, View};

impl Bed {
    pub fn view(&self) -> View {
        self.tracker.views.borrow().clone()
    }

    /// For following the view as it changes.
    pub fn views(&self) -> watch::Receiver<View> {
        self.tracker.views.clone()
    }

    /// Every Machine that has existed, as it was last seen.
    pub fn machines_ever(&self) -> Vec<Arc<Machine>> {
        self.tracker.machines_ever()
    }

    /// Fails the scenario if any later view breaks the rule, for as long as the guard is kept.
    pub fn always(&self, what: &str, holds: impl Fn(&View) -> bool + Send + Sync + 'static) -> Guard {
        self.tracker.enforce(what, holds)
    }

    /// Waits until `find` finds something. It may miss a state that lasts only a moment.
    pub async fn wait_to_find<T>(&self, what: &str, mut find: impl FnMut(&View) -> Option<T>) -> Result<T> {
        let mut views = self.views();
        let search = async {
            loop {
                let view = views.borrow_and_update().clone();
                if let Some(found) = find(&view) {
                    return Ok(found);
                }
                views.changed().await?;
            }
        };
        let deadline = self.backend.deadline();
        let found = tokio::time::timeout(deadline, search).await;
        found.map_err(|_| anyhow!("waited {} s in vain until {what}", deadline.as_secs()))?
    }

    /// Waits for a condition, and returns the view in which it held. `what` completes "until ...".
    pub async fn wait_for(&self, what: &str, mut holds: impl FnMut(&View) -> bool) -> Result<View> {
        self.wait_to_find(what, |view| holds(view).then(|| view.clone())).await
    }

    /// Waits until every pool has reached its spec, and every other host is spare.
    pub async fn settled(&self) -> Result<View> {
        let settled = self.wait_for("the cluster has settled", |view| view.unsettled().is_none()).await;
        settled.with_context(|| self.view().unsettled().unwrap_or_default())
    }

    /// Waits until the Cluster shows a blocker with this code, whoever it is that waits.
    pub async fn cluster_blocked(&self, code: Code) -> Result<Blocker> {
        self.wait_to_find(&format!("the Cluster waits for {code}"), |view| {
            View::blocker(view.cluster.as_deref()?).filter(|blocker| blocker.code == code)
        })
        .await
    }

    /// Waits until the KubeadmControlPlane and the Cluster both show a blocker with this code.
    pub async fn control_plane_blocked(&self, code: Code) -> Result<Blocker> {
        self.blocked("the KubeadmControlPlane", code, |view| View::blocker(view.control_plane.as_deref()?))
            .await
    }

    /// Waits until a MachineDeployment and the Cluster both show a blocker with this code.
    pub async fn workers_blocked(&self, code: Code) -> Result<Blocker> {
        self.blocked("a MachineDeployment", code, |view| {
            let mut blockers = view.deployments.iter().filter_map(|pool| View::blocker(pool.as_ref()));
            blockers.find(|blocker| blocker.code == code)
        })
        .await
    }

    async fn blocked(
        &self,
        pool: &str,
        code: Code,
        of_pool: impl Fn(&View) -> Option<Blocker>,
    ) -> Result<Blocker> {
        self.wait_to_find(&format!("{pool} and the Cluster wait for {code}"), |view| {
            let on_cluster = View::blocker(view.cluster.as_deref()?)?;
            of_pool(view).filter(|blocker| blocker.code == code && on_cluster.code == code)
        })
        .await
    }
}
