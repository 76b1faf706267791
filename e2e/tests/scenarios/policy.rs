//! What an UpgradePolicy does to direct edits and to remediation.

use anyhow::{Result, ensure};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};
use refit_api::keys::annotation;
use refit_api::policy::UpgradePolicy;
use refit_e2e::bed::{Bed, CLUSTER, OLD, POLICY, Shape, View, WORKERS};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::wait::retry;
use refit_planner::Code;
use refit_planner::policy::Ledger;
use serde_json::json;

use crate::health::{check_health, is_replaced};
use crate::preflight::{BLOCKED, bind_local_volume, finds, plan};
use crate::replaced::{Pool, replaces};
use crate::steps::{annotate, came_and_went, freeze, limits, names, refused, says};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(b18_policy_rolls_one_commit_to_seven_pools_in_order_and_one_host_at_a_time),
        scenario!(b17_policy_keeps_local_data_from_a_direct_edit_and_from_remediation),
        scenario!(policy_starts_nothing_with_no_upgrade_role_nor_while_it_overlaps_or_is_invalid),
    ]
}

async fn b18_policy_rolls_one_commit_to_seven_pools_in_order_and_one_host_at_a_time(bed: Bed) -> Result<()> {
    let order = [CLUSTER, "storage", "batch", "edge", "gpu", "ingress", WORKERS];
    // Left to themselves all pools would start at once, and `gpu` would lose all three of its machines.
    bed.create_cluster_with(Shape::new(1, 1, 9), |manifests| {
        manifests.add_pool("batch", 1);
        manifests.add_pool("edge", 1);
        manifests.workers["spec"]["rollout"] = limits(0, "100%");
        for (name, replicas) in [("gpu", 3), ("ingress", 1), ("storage", 1)] {
            manifests.add_pool(name, replicas);
        }
    })
    .await?;
    bed.govern(json!({"budget": 1, "poolOrder": ["storage", "batch"], "gatherSeconds": 5})).await?;
    bed.observer.hold_to_budget(1);
    bed.observer.mark().await?;

    // The version stays, so that no skew rule makes the pools wait for the control plane.
    for pool in order[1..].iter().rev() {
        bed.roll_pool(pool, &OLD, "b").await?;
    }
    bed.roll_control_plane(&OLD, "b").await?;
    let before = bed.view();
    let is_new = |name: &String| name.starts_with("gpu") && before.machine(name).is_none();
    bed.wait_for("a new machine is in gpu", |view| view.machine_names().iter().any(is_new)).await?;
    bed.manager.restart().await?;
    bed.settled().await?;

    let deeds = bed.observer.deeds().await?;
    let mut rolled: Vec<_> = deeds.iter().filter_map(|deed| deed.owner.rsplit('/').next()).collect();
    rolled.dedup();
    ensure!(rolled == order, "the pools rolled in the order {rolled:?}");
    came_and_went(&bed, (9, 9)).await
}

async fn b17_policy_keeps_local_data_from_a_direct_edit_and_from_remediation(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 1, 1)).await?;
    bed.govern(json!({})).await?;
    bed.observer.hold_to_budget(1);
    check_health(&bed, Pool::Workers, json!({})).await?;

    let edit = async |_: &str| bed.roll_workers(&OLD, "b").await.map(drop);
    replaces(
        &bed,
        Pool::Workers,
        (&OLD, "b"),
        waits_for_leave_to_wipe(&bed, "disk-1", Code::LocalData, edit),
    )
    .await?;
    // Until then the worker counts as new, and its failure would halt the rollout.
    bed.ledger_is("the run has ended", Ledger::is_at_rest).await?;
    let condemn =
        async |machine: &str| annotate(&bed, machine, annotation::REMEDIATE_MACHINE, Some("")).await;
    replaces(
        &bed,
        Pool::Workers,
        (&OLD, "b"),
        waits_for_leave_to_wipe(&bed, "disk-2", Code::RemediationHeld, condemn),
    )
    .await
    .map(drop)
}

/// Puts a volume on the one worker, which `cause` then gives a reason to go.
async fn waits_for_leave_to_wipe(
    bed: &Bed,
    volume: &str,
    shown: Code,
    cause: impl AsyncFnOnce(&str) -> Result<()>,
) -> Result<View> {
    let view = bed.view();
    let (machine, host) = names(&view, &view.workers()[0])?;
    bind_local_volume(bed, volume, &host).await?;

    let frozen = freeze(bed);
    cause(&machine).await?;
    let held = |view: &View| View::blocker(view.cluster.as_deref()?).filter(|it| it.message.contains(volume));
    let blocker = bed.wait_to_find("the Cluster names the volume", held).await?;
    ensure!(blocker.code == shown, "{blocker:?}");
    says(blocker, &[&host, "default/orders", "refit approve"])?;
    drop(frozen);

    bed.refit_line(&format!("approve --machine {host} --acknowledge LocalData --yes"), 0).await?;
    is_replaced(bed, &machine).await
}

async fn policy_starts_nothing_with_no_upgrade_role_nor_while_it_overlaps_or_is_invalid(
    bed: Bed,
) -> Result<()> {
    bed.create_cluster(Shape::new(1, 1, 1)).await?;
    let window = |zone| json!({"windows": [{"start": "00:00", "end": "24:00", "timeZone": zone}]});
    refused(bed.create_policy(POLICY, window("Europe/Berlim")).await, &["timeZone", "Europe/Berlin"])?;
    bed.manager.stop().await?;
    bed.manager.start(&["--roles=core,bootstrap,control-plane,infrastructure,ipam"]).await?;
    bed.govern(window("Europe/Berlin")).await?;
    bed.observer.hold_to_budget(1);
    bed.observer.mark().await?;

    let frozen = freeze(&bed);
    bed.roll_workers(&OLD, "b").await?;
    bed.workers_blocked(Code::PermitPending).await?;
    bed.roll_control_plane(&OLD, "b").await?;
    says(bed.control_plane_blocked(Code::PermitPending).await?, &["upgrade"])?;

    bed.create_policy("rival", json!({})).await?;
    bed.manager.restart().await?;
    let both = ["UpgradePolicy/rival", "UpgradePolicy/rules"];
    says(bed.control_plane_blocked(Code::PolicyOverlap).await?, &both)?;
    finds(&plan(&bed, &[], BLOCKED).await?["blockers"], Code::PolicyOverlap, &both)?;

    admit_anything(&bed).await?;
    retry(bed.backend.deadline(), || bed.edit_policy(window("Europe/Berlim"))).await?;
    bed.api::<UpgradePolicy>().delete("rival", &DeleteParams::default()).await?;
    let fault = ["spec.windows[0].timeZone", "Europe/Berlim"];
    says(bed.control_plane_blocked(Code::PolicyInvalid).await?, &fault)?;
    finds(&plan(&bed, &[], BLOCKED).await?["blockers"], Code::PolicyInvalid, &fault)?;
    drop(frozen);

    bed.edit_policy(window("Europe/Berlin")).await?;
    bed.settled().await?;
    came_and_went(&bed, (2, 2)).await
}

/// Takes the bed's validating webhooks out, as in an installation that has none.
async fn admit_anything(bed: &Bed) -> Result<()> {
    let configurations = Api::<ValidatingWebhookConfiguration>::all(bed.client.clone());
    let mut own = configurations.get(&bed.namespace).await?;
    own.webhooks.iter_mut().flatten().for_each(|webhook| webhook.rules = None);
    configurations.replace(&own.name_any(), &PostParams::default(), &own).await?;
    Ok(())
}
