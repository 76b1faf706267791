//! A newer refit on what an earlier one has stored.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Api, ResourceExt};
use refit_api::cluster::{Machine, MachineDeployment, MachineSet};
use refit_api::conditions::{Conditions, UP_TO_DATE};
use refit_api::control_plane::KubeadmControlPlane;
use refit_e2e::bed::{Bed, CLUSTER, NEW, OLD, Ran, Shape, WORKERS};
use refit_e2e::runner::Scenario;
use refit_e2e::wait::retry;
use refit_e2e::{dump, scenario};
use refit_planner::policy::{Ledger, Turns};
use serde_json::json;

use crate::adoption;
use crate::health::check_health;
use crate::replaced::Pool;
use crate::steps::{freeze, nothing_rolls, says};

/// Names the file to which a release's objects are to be dumped.
const FREEZE: &str = "REFIT_FREEZE";

pub fn scenarios() -> Result<Vec<Scenario>> {
    let mut all = vec![scenario!(b14_new_defaults_on_a_settled_cluster_roll_nothing)];
    let frozen = dump::frozen()?;
    ensure!(!frozen.is_empty() || std::env::var_os(FREEZE).is_some(), "e2e/frozen holds no dump");
    for path in frozen {
        let release = path.file_stem().unwrap_or_default().display();
        let name = format!("b14_what_{release}_stored_is_loaded_whole_and_left_settled");
        all.push(Scenario::new(name, async move |bed| is_left_settled(bed, path).await));
    }
    all.extend(
        std::env::var_os(FREEZE)
            .map(|path| Scenario::new("freeze", async |bed| store(bed, path.into()).await)),
    );
    Ok(all)
}

/// The earlier refit is one that had none of today's defaults.
async fn b14_new_defaults_on_a_settled_cluster_roll_nothing(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 2, 1)).await?;
    bed.observer.mark().await?;
    let _rule = freeze(&bed);
    bed.manager.stop().await?;
    for kind in [
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
    ] {
        let lenient = json!([{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]);
        let patch = Patch::<()>::Json(serde_json::from_value(lenient)?);
        Api::<DynamicObject>::all_with(bed.client.clone(), &kind)
            .patch(&bed.namespace, &Default::default(), &patch)
            .await?;
    }
    let bare = json!({"version": OLD.to_string()[1..], "deletion": null});
    retry(bed.backend.deadline(), || {
        bed.edit_control_plane(json!({"version": bare["version"], "rollout": null}))
    })
    .await?;
    bed.edit_workers(json!({"rollout": null, "template": {"spec": bare}})).await?;
    for set in bed.api::<MachineSet>().list(&Default::default()).await? {
        bed.edit::<MachineSet>(&set.name_any(), json!({"spec": {"template": {"spec": bare}}})).await?;
    }
    for machine in view.machine_names() {
        bed.edit::<Machine>(&machine, json!({"spec": bare})).await?;
    }
    bed.manager.start(&[]).await?;
    bed.settled().await?;

    // The next edit of an owner gives it the defaults, and its machines keep what they were made with.
    bed.edit_control_plane(json!({"kubeadmConfigSpec": {"format": "cloud-config"}})).await?;
    bed.edit::<MachineDeployment>(WORKERS, json!({"metadata": {"labels": {"edited": "yes"}}})).await?;
    let own = bed.api::<KubeadmControlPlane>().get(CLUSTER).await?.spec;
    let pool = bed.api::<MachineDeployment>().get(WORKERS).await?.spec;
    ensure!(own.rollout.strategy.is_some() && pool.rollout.strategy.is_some(), "no default was added");
    ensure!(
        own.version == OLD.to_string() && pool.template.spec.version == Some(own.version),
        "no version got its v"
    );
    let view = bed.settled().await?;
    ensure!(view.machines.iter().all(|machine| machine.is_true(UP_TO_DATE)), "a Machine is outdated");
    nothing_rolls(&bed).await
}

async fn is_left_settled(bed: Bed, path: PathBuf) -> Result<()> {
    let mut plan = bed.manager.management().refit();
    plan.args(["plan", "--output=json", "--from"]).arg(&path);
    let plan = Ran::of(plan, bed.backend.deadline()).await?.json(0)?;
    ensure!(plan["steps"] == json!([]), "the plan is {plan:#}");

    let originals = adoption::adopt(&bed, &path).await?;
    let has =
        |kind: &str| originals.iter().any(|it| it.types.as_ref().is_some_and(|types| types.kind == kind));
    ensure!(
        ["ClusterUpgrade", "UpgradePolicy", "Metal3Data", "IPClaim"].map(has) == [true; 4],
        "the dump is thin"
    );
    Ledger::of(bed.view().cluster.as_deref().context("there is no Cluster")?)?;
    for policy in bed.api::<refit_api::policy::UpgradePolicy>().list(&Default::default()).await? {
        Turns::of(&policy)?;
    }
    says(bed.refit_line("status", 0).await?, &[&NEW.to_string()])?;
    adoption::real_changes_are_seen(&bed).await
}

/// Uses as many kinds as a settled cluster can have, and upgrades it under a policy.
async fn store(bed: Bed, path: PathBuf) -> Result<()> {
    bed.create_cluster_with_data(Shape::new(3, 2, 1), json!({}), |_| {}).await?;
    bed.govern(json!({"budget": 1})).await?;
    bed.create(&json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "MachineDrainRule",
        "metadata": {"name": "storage-last"},
        "spec": {"drain": {"behavior": "Drain", "order": 100}, "pods": [{"selector": {"matchLabels": {"app": "storage"}}}]},
    }))
    .await?;
    bed.refit(&bed.journey(&[NEW], "b").await?.after(&["apply", "--yes"])).await?.ended_with(0)?;
    bed.settled().await?;
    let patient = json!([{"type": "Ready", "status": "Unknown", "timeoutSeconds": 300}]);
    check_health(&bed, Pool::Workers, json!({"checks": {"unhealthyNodeConditions": patient}})).await?;
    bed.observer.mark().await?;
    nothing_rolls(&bed).await?;
    dump::write(&bed, &path).await
}
