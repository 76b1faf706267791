//! The requests that steer a rollout.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use kube::runtime::wait::await_condition;
use kube::{Api, Client};
use refit_api::cluster::{Cluster, Machine, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::upgrade::{ClusterUpgrade, OwnerKind};
use refit_planner::progress;
use refit_planner::steer::{Change, Write};

use crate::connect;

/// Longer than a new manager needs to take over the Lease of one that has died.
const NOTICE: Duration = Duration::from_secs(30);

/// False if the object has changed or gone since the decision, which must then be made again.
pub async fn send(client: &Client, change: &Change) -> Result<bool> {
    let params = PatchParams { field_manager: Some(connect::FIELD_MANAGER.into()), ..PatchParams::default() };
    let merge = async |kind: ApiResource, name: &str, patch: &serde_json::Value| {
        let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind);
        connect::in_time(api.patch(name, &params, &Patch::Merge(patch))).await.map(drop)
    };
    let outcome = match &change.write {
        Write::PatchOwner { kind: OwnerKind::KubeadmControlPlane, name, patch } => {
            merge(ApiResource::erase::<KubeadmControlPlane>(&()), name, patch).await
        }
        Write::PatchOwner { kind: OwnerKind::MachineDeployment, name, patch } => {
            merge(ApiResource::erase::<MachineDeployment>(&()), name, patch).await
        }
        Write::PatchUpgrade { name, patch } => {
            merge(ApiResource::erase::<ClusterUpgrade>(&()), name, patch).await
        }
        Write::PatchCluster { name, patch } => merge(ApiResource::erase::<Cluster>(&()), name, patch).await,
        Write::PatchMachine { name, patch } => merge(ApiResource::erase::<Machine>(&()), name, patch).await,
        Write::DeleteMachine { name, uid } => {
            let this_one = Preconditions { uid: Some(uid.clone()), resource_version: None };
            let params = DeleteParams::background().preconditions(this_one);
            let api = Api::<Machine>::default_namespaced(client.clone());
            connect::in_time(api.delete(name, &params)).await.map(drop)
        }
    };
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if matches!(connect::status_of(&error), Some(404 | 409)) => Ok(false),
        Err(error) => bail!(
            "{}: cannot {}: {}. Remedy: mend that, and run the command again, which is safe",
            change.object,
            change.message,
            connect::explain(error).trim_end_matches('.')
        ),
    }
}

/// Waits until the `upgrade` role has acted on the spec. Without the role, a pause would hold nothing.
pub async fn noticed(client: &Client, name: &str) -> Result<()> {
    let has_acted = |upgrade: Option<&ClusterUpgrade>| {
        upgrade.is_none_or(|it| {
            it.status.as_ref().and_then(|it| it.observed_generation) >= it.metadata.generation
        })
    };
    let acted = async {
        while await_condition(Api::default_namespaced(client.clone()), name, has_acted).await.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let unheard = "the change is recorded, but no manager has acted on it, so the rollout goes on as it was";
    tokio::time::timeout(NOTICE, acted).await.map_err(|_| anyhow!(progress::role_missing(name, unheard)))
}
