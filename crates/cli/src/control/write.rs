//! The requests that steer a rollout.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::core::v1::Node;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use kube::runtime::wait::await_condition;
use kube::{Api, Client};
use refit_api::cluster::{Cluster, Machine, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::label::UPDATE_APPROVED;
use refit_api::upgrade::{ClusterUpgrade, OwnerKind};
use refit_controllers::survey;
use refit_planner::inventory::Inventory;
use refit_planner::progress;
use refit_planner::steer::{Change, Write};
use serde_json::json;

use crate::connect;

/// Longer than a new manager needs to take over the Lease of one that has died.
const NOTICE: Duration = Duration::from_secs(30);

/// False if the object has changed or gone since the decision, which must then be made again.
pub async fn send(client: &Client, cluster: &str, change: &Change) -> Result<bool> {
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
        Write::GoAhead { nodes, given } => return label(client, cluster, nodes, *given).await.map(|()| true),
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

async fn label(client: &Client, cluster: &str, nodes: &[String], given: bool) -> Result<()> {
    let objects = survey::objects(client, Some(client.default_namespace())).await?;
    let visit = connect::visit(client, &Inventory::new(cluster, &objects)?).await?;
    let api = Api::<Node>::all(visit.session().client().clone());
    let patch = Patch::Merge(json!({"metadata": {"labels": {UPDATE_APPROVED: given.then_some("true")}}}));
    for node in nodes {
        if let Err(error) = connect::in_time(api.patch(node, &PatchParams::default(), &patch)).await
            && connect::status_of(&error) != Some(404)
        {
            let why = connect::explain(error);
            bail!("Node/{node} cannot be labelled: {why} Remedy: run the command again, which is safe");
        }
    }
    Ok(())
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
