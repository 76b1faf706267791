//! Standing back from a cluster that is being restored.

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
        let Some(reference) = &cluster.spec.control_plane_ref else { return Ok(None) };
        let control_plane = self.follow::<KubeadmControlPlane>(cluster, reference).await?;
        Ok(control_plane.ok().and_then(|control_plane| restore::under_way(&control_plane)))
    }
}
