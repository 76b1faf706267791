//! Standing back from a cluster that is being restored.

use std::sync::Arc;
use std::time::Duration;

use kube::runtime::controller::Action;
use refit_api::cluster::Cluster;
use refit_api::control_plane::KubeadmControlPlane;
use refit_planner::{Blocker, restore};

use super::{Reader, Result};

/// A restore is too rare to watch every control plane for its end.
pub fn after_restore() -> Action {
    Action::requeue(Duration::from_secs(15))
}

impl Reader<'_> {
    /// While this is `Some`, Nodes and hosts are the restore's, and tell nothing of their Machines' health.
    pub async fn restoring(self, cluster: &Cluster) -> Result<Option<Blocker>> {
        Ok(self.restorable(cluster).await?.and_then(|control_plane| restore::under_way(&control_plane)))
    }

    pub async fn restore_awaits_answer(self, cluster: &Cluster) -> Result<bool> {
        Ok(self
            .restorable(cluster)
            .await?
            .is_some_and(|control_plane| restore::awaits_answer(&control_plane)))
    }

    async fn restorable(self, cluster: &Cluster) -> Result<Option<Arc<KubeadmControlPlane>>> {
        let Some(reference) = &cluster.spec.control_plane_ref else { return Ok(None) };
        Ok(self.follow(cluster, reference).await?.ok())
    }
}
