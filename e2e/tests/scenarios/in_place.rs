//! Kubernetes upgrades in place, on simulated hosts.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use refit_api::bootstrap::KubeadmConfig;
use refit_api::conditions::TEMPLATE_DRIFT;
use refit_api::keys::annotation;
use refit_e2e::bed::{Bed, NEW, OLD, Shape, View};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::sim::UpdateFate;
use refit_planner::Code;
use serde_json::{Value, json};

use crate::steps::{came_and_went, delete_machine, nothing_rolls, rack, raised, says, status_is};
use crate::updates::{halted, is_tidy};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(in_place_machines_are_upgraded_as_planned_and_replaced_later_at_the_new_version),
        scenario!(d4_a_node_that_returns_on_the_old_version_halts_the_upgrade),
        scenario!(d5_a_change_that_needs_a_reimage_is_blocked_until_the_policy_allows_one),
    ]
}

fn policy(method: &str) -> Value {
    json!({"method": method, "updater": {"image": "agent", "allowOutage": true}})
}

/// Each Machine's UID, with its host and the image on that.
pub fn identities(view: &View) -> Vec<Value> {
    let identity = |machine: &_| {
        let host = view.host_of(machine);
        json!([ResourceExt::uid(machine), host.map(|it| it.name_any()), host.map(|it| &it.spec.image)])
    };
    view.machines.iter().map(|machine| identity(machine)).collect()
}

async fn in_place_machines_are_upgraded_as_planned_and_replaced_later_at_the_new_version(
    bed: Bed,
) -> Result<()> {
    let before = bed.create_cluster(Shape::new(3, 2, 0)).await?;
    bed.govern(policy("InPlace")).await?;
    // As if they were old. kubeadm renews them.
    let stale =
        json!({"metadata": {"annotations": {annotation::CERTIFICATES_EXPIRY: "2001-01-01T00:00:00Z"}}});
    for machine in before.control_plane_machines() {
        let (api, patch) = (bed.api::<KubeadmConfig>(), Patch::Merge(&stale));
        let config = machine.spec.bootstrap.config_ref.as_ref().context("a Machine has no config")?;
        api.patch(&config.name, &PatchParams::default(), &patch).await?;
    }
    bed.observer.mark().await?;
    let journey = bed.journey(&[NEW], "a").await?;
    let plan = bed.refit(&journey.after(&["plan", "-o", "json"])).await?.json(0)?;
    let summary = &plan["summary"];
    ensure!(summary["updates"] == 5 && summary["reimages"] == 0 && summary["wipes"] == 0, "{summary}");
    let hosts = plan["hosts"].as_array().context("the plan has no hosts")?;
    ensure!(hosts.iter().all(|host| host["fate"] == "updated"), "{hosts:?}");

    bed.refit(&journey.after(&["apply", "--yes"])).await?.ended_with(0)?;
    let view = bed.settled().await?;
    ensure!(identities(&view) == identities(&before), "{:?}", identities(&view));
    ensure!(
        view.machines.iter().all(|it| it.spec.parsed_version() == Some(NEW)),
        "a Machine is not at {NEW}"
    );
    came_and_went(&bed, (0, 0)).await?;
    bed.wait_for("the certificates have been read anew", |view| {
        view.control_plane_machines().iter().all(|machine| {
            let expiry = machine.status.as_ref().and_then(|status| status.certificates_expiry_date.as_ref());
            expiry > machine.metadata.creation_timestamp.as_ref()
        })
    })
    .await?;
    let runs = rack(&bed)?.update_runs();
    let (done, planned) =
        (runs.iter().map(|run| json!(run.node)), hosts.iter().map(|host| host["host"].clone()));
    ensure!(done.eq(planned), "the plan had {hosts:?}, and this happened: {runs:?}");
    let firsts: Vec<_> = runs.iter().flat_map(|run| &run.kubernetes).map(|order| order.first).collect();
    ensure!(firsts == [true, false, false, false, false], "{runs:?}");
    ensure!(runs.iter().all(|run| run.cordoned.len() == 1 && !run.led_etcd), "{runs:?}");
    let drift = view.control_plane.iter().find_map(|own| raised(&**own, TEMPLATE_DRIFT));
    let drift = drift.or_else(|| view.deployments.iter().find_map(|own| raised(&**own, TEMPLATE_DRIFT)));
    ensure!(drift.is_none(), "{drift:?}");
    let again = bed.refit(&["plan", "-o", "json"]).await?.json(0)?;
    ensure!(again["steps"] == json!([]), "{again}");

    for old in [&view.workers()[0], &view.control_plane_machines()[0]] {
        delete_machine(&bed, &old.name_any()).await?;
        bed.wait_for("it is gone", |view| view.machine(&old.name_any()).is_none()).await?;
        bed.settled().await?;
    }
    let kubelets = bed.kubelet_versions().await?;
    ensure!(kubelets.len() == 5 && kubelets.values().all(|it| *it == NEW.to_string()), "{kubelets:?}");
    came_and_went(&bed, (2, 2)).await
}

async fn d4_a_node_that_returns_on_the_old_version_halts_the_upgrade(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(3, 1, 0)).await?;
    bed.govern(policy("InPlace")).await?;
    let nodes: Vec<_> = bed.nodes().await?.iter().map(ResourceExt::name_any).collect();
    let steer = |fate| nodes.iter().try_for_each(|node| rack(&bed)?.steer_updates(node, fate));
    steer(UpdateFate::Pretend)?;
    bed.observer.mark().await?;
    bed.roll_control_plane(&NEW, "a").await?;
    bed.roll_workers(&NEW, "a").await?;
    says(halted(&bed).await?, &[&format!("Ready with the kubelet {OLD}, and not {NEW}")])?;
    status_is(&bed, "Halted", "UpdateFailed").await?;
    nothing_rolls(&bed).await?;
    ensure!(rack(&bed)?.update_runs().len() == 1, "another Node has started");
    ensure!(
        bed.view().machines.iter().all(|it| it.spec.parsed_version() == Some(OLD)),
        "a Machine has moved on"
    );

    steer(UpdateFate::Fail)?;
    bed.refit_line("retry --yes", 0).await?;
    let says_why = |halt: &refit_planner::Blocker| halt.message.contains("no space is left");
    bed.ledger_is("its host says why it has failed", |ledger| ledger.halt.as_ref().is_some_and(says_why))
        .await?;

    bed.roll_workers(&OLD, "a").await?;
    bed.roll_control_plane(&OLD, "a").await?;
    let warns = |halt: &refit_planner::Blocker| halt.message.contains("static pods may still run");
    bed.ledger_is("going back does not end the halt", |ledger| ledger.halt.as_ref().is_some_and(warns))
        .await?;
    steer(UpdateFate::Succeed)?;
    bed.roll_control_plane(&NEW, "a").await?;
    bed.roll_workers(&NEW, "a").await?;
    bed.wait_for("all are upgraded", |view| {
        view.machines.iter().all(|it| it.spec.parsed_version() == Some(NEW))
    })
    .await?;
    bed.settled().await?;
    for node in &nodes {
        is_tidy(&bed, node).await?;
    }
    came_and_went(&bed, (0, 0)).await
}

async fn d5_a_change_that_needs_a_reimage_is_blocked_until_the_policy_allows_one(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 2, 1)).await?;
    bed.govern(policy("InPlace")).await?;
    bed.observer.mark().await?;
    let field = "spec.template.spec.infrastructureRef";
    bed.roll_workers(&OLD, "b").await?;
    says(bed.workers_blocked(Code::ReimageNeeded).await?, &[field, "PreferInPlace"])?;
    let plan = bed.refit(&["plan", "-o", "json"]).await?.json(3)?;
    ensure!(plan["blockers"][0]["code"] == "ReimageNeeded" && plan["steps"] == json!([]), "{plan}");
    for worker in view.workers() {
        let host = view.host_of(&worker).context("a worker has no host")?.name_any();
        says(&plan["blockers"][0]["message"], &[field, &host])?;
    }
    nothing_rolls(&bed).await?;

    bed.edit_policy(policy("PreferInPlace")).await?;
    let is_new = |it: &std::sync::Arc<_>| view.machine(&ResourceExt::name_any(&**it)).is_none();
    bed.wait_for("both are replaced", |view| view.workers().iter().all(is_new)).await?;
    bed.settled().await?;
    ensure!(rack(&bed)?.update_runs().is_empty(), "a Node was updated in place");
    came_and_went(&bed, (2, 2)).await
}
