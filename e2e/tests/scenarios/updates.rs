//! Package updates in place, on simulated hosts.

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use refit_api::keys::{annotation, label};
use refit_api::policy::UpgradePolicy;
use refit_e2e::bed::{Bed, POLICY, Shape, View};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::sim::UpdateFate;
use refit_planner::in_place::{DAEMON_SET, Mark};
use refit_planner::policy::{Ledger, UpdateStep};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use crate::health::check_health;
use crate::replaced::Pool;
use crate::steps::{came_and_went, delete_machine, machine_on, names, node_is, rack, says, status_is};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(d2_d7_approved_nodes_are_updated_in_turn_and_a_held_one_is_skipped),
        scenario!(d3_a_node_that_never_returns_halts_the_rest_and_its_deletion_frees_the_permit),
        scenario!(updates_are_called_off_in_the_drain_and_seen_through_without_a_policy),
    ]
}

pub async fn label_node(bed: &Bed, node: &str, key: &str, value: Option<&str>) -> Result<()> {
    patch_node(bed, node, json!({"metadata": {"labels": {key: value}}})).await
}

async fn patch_node(bed: &Bed, node: &str, patch: Value) -> Result<()> {
    let patch = Patch::Merge(patch);
    bed.in_workload("the Node is changed", |client| async {
        Ok(Api::<Node>::all(client).patch(node, &PatchParams::default(), &patch).await.map(drop)?)
    })
    .await
}

pub async fn halted(bed: &Bed) -> Result<Blocker> {
    let halt =
        bed.wait_to_find("the cluster halts", |view| Ledger::of(view.cluster.as_deref()?).ok()?.halt).await?;
    ensure!(halt.code == Code::UpdateFailed, "{halt}");
    Ok(halt)
}

/// Waits until the Node has nothing left of an update.
pub async fn is_tidy(bed: &Bed, node: &str) -> Result<()> {
    let tidy = |node: &Value| {
        node["spec"]["unschedulable"] != true
            && node["metadata"]["labels"][label::UPDATE_APPROVED].is_null()
            && node["metadata"]["annotations"][annotation::UPDATE_PERMIT].is_null()
    };
    node_is(bed, node, "is uncordoned, with no permit and no go-ahead", tidy).await
}

fn nodes_of(view: &View, control_plane: bool) -> Result<Vec<String>> {
    let machines = view.machines.iter().filter(|machine| machine.is_control_plane() == control_plane);
    let mut nodes = machines.map(|machine| Ok(names(view, machine)?.1)).collect::<Result<Vec<_>>>()?;
    nodes.sort();
    Ok(nodes)
}

async fn step_is(bed: &Bed, step: UpdateStep) -> Result<Ledger> {
    let has = |ledger: &Ledger| ledger.permits.iter().flat_map(|it| &it.update).any(|it| it.step == step);
    bed.ledger_is(&format!("an update is at {step:?}"), has).await
}

async fn d2_d7_approved_nodes_are_updated_in_turn_and_a_held_one_is_skipped(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(3, 3, 0)).await?;
    let (plane, workers) = (nodes_of(&view, true)?, nodes_of(&view, false)?);
    let (held, web) = (&workers[0], bed.deploy_web().await?);
    let job = json!({"spec": {"template": {"spec": {"containers": [{"name": "a", "image": "a"}]}}}});
    let hooks = ["BeforeCluster", "BeforeNode", "AfterNode", "AfterCluster"]
        .map(|when| json!({"name": when.to_lowercase(), "when": when, "job": job}));
    // The budget would let all three members go at once.
    bed.govern(json!({"budget": 3, "hooks": hooks, "updater": {"image": "agent"}})).await?;
    bed.observer.mark().await?;
    for node in plane.iter().chain(&workers) {
        rack(&bed)?.offer_updates(node, node != &workers[2])?;
    }
    label_node(&bed, held, label::HOLD, Some("true")).await?;
    bed.ledger_is("all are behind", |it| it.backlog.len() == 6 && it.backlog[held].held).await?;
    ensure!(rack(&bed)?.update_runs().is_empty() && rack(&bed)?.job_runs().is_empty(), "none had a go-ahead");

    let one_member = bed.always("one member is out at most", |view| {
        view.control_plane_machines().iter().filter(|machine| Mark::of(machine).is_some()).count() <= 1
    });
    let its_machine = machine_on(&bed, held).await?;
    let no_permit = bed.always("the held Node has no permit", move |view| {
        view.cluster.iter().flat_map(|it| Ledger::of(it)).all(|ledger| ledger.permit(&its_machine).is_none())
    });
    says(bed.refit_line("approve --packages security --yes", 0).await?, &["5 Nodes", "while it is held"])?;
    bed.ledger_is("only two are left", |it| it.backlog.len() == 2 && it.is_at_rest()).await?;
    drop((one_member, no_permit));

    let runs = rack(&bed)?.update_runs();
    let mut updated: Vec<_> = runs.iter().map(|run| &run.node).collect();
    ensure!(
        plane.contains(updated[0]) && runs[0].cordoned.len() == 1,
        "the first was not a member alone: {runs:?}"
    );
    for run in &runs {
        let members = run.cordoned.iter().filter(|node| plane.contains(node)).count();
        ensure!(
            run.cordoned.contains(&run.node) && run.pods == 0 && members <= 1 && !run.led_etcd,
            "{run:?}"
        );
        is_tidy(&bed, &run.node).await?;
    }
    let mut expected: Vec<_> = plane.iter().chain([&workers[1]]).collect();
    updated.sort();
    expected.sort();
    ensure!(updated == expected, "{updated:?} were updated");
    ensure!(rack(&bed)?.job_runs().len() == 2 + 2 * runs.len(), "{:?}", rack(&bed)?.job_runs());
    web.kept_running().await?;

    let status = status_is(&bed, "Settled", "").await?;
    let left = json!([
        {"node": held, "securityFix": true, "approved": true, "held": true},
        {"node": workers[2], "securityFix": false, "approved": false, "held": false},
    ]);
    ensure!(status["policy"]["updates"] == left, "{status}");
    let text = bed.refit_line("status", 0).await?;
    let row = |line: &str| line.split_whitespace().eq([held.as_str(), "security", "fix", "held"]);
    ensure!(text.lines().any(row), "{text}");

    label_node(&bed, held, label::HOLD, None).await?;
    bed.edit_policy(json!({"updater": {"autoApprove": "All"}})).await?;
    bed.ledger_is("none is left", |it| it.backlog.is_empty() && it.is_at_rest()).await?;
    bed.settled().await?;
    came_and_went(&bed, (0, 0)).await
}

async fn d3_a_node_that_never_returns_halts_the_rest_and_its_deletion_frees_the_permit(
    bed: Bed,
) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 3, 1)).await?;
    let workers = nodes_of(&view, false)?;
    check_health(&bed, Pool::Workers, json!({})).await?;
    let updater = json!({"image": "agent", "autoApprove": "SecurityFixes"});
    bed.govern(json!({"budget": 2, "updater": updater})).await?;
    bed.observer.mark().await?;
    let (lost, machine) = (&workers[0], machine_on(&bed, &workers[0]).await?);
    rack(&bed)?.steer_updates(lost, UpdateFate::Hang)?;
    rack(&bed)?.offer_updates(lost, true)?;
    step_is(&bed, UpdateStep::Applying).await?;
    node_is(&bed, lost, "reboots", |node| node.to_string().contains("Rebooting")).await?;
    rack(&bed)?.offer_updates(&workers[1], true)?;
    bed.driver.cut_power(lost).await?;

    // The health check would have given it up after a second of this.
    node_is(&bed, lost, "is silent", |node| node.to_string().contains("NodeStatusUnknown")).await?;
    bed.edit_policy(json!({"machineTimeoutSeconds": 6})).await?;
    says(halted(&bed).await?, &[&machine, "has not moved on for 6 s", "Rebooting", "refit retry"])?;
    status_is(&bed, "Halted", "UpdateFailed").await?;
    ensure!(!refit_planner::health::is_condemned(&bed.api().get(&machine).await?), "it was given up");
    came_and_went(&bed, (0, 0)).await?;
    ensure!(rack(&bed)?.update_runs().len() == 1, "another Node has started");

    bed.edit_policy(json!({"machineTimeoutSeconds": null})).await?;
    delete_machine(&bed, &machine).await?;
    // Its host may get the replacement.
    rack(&bed)?.steer_updates(lost, UpdateFate::Succeed)?;
    bed.ledger_is("the permit is free, and the halt stands", |it| it.permits.is_empty() && it.halt.is_some())
        .await?;
    bed.wait_for("it is replaced", |view| view.machine(&machine).is_none()).await?;
    bed.refit_line("retry --yes", 0).await?;
    bed.ledger_is("the rest is updated", |it| !it.backlog.contains_key(&workers[1]) && it.is_at_rest())
        .await?;
    bed.settled().await.map(drop)
}

async fn updates_are_called_off_in_the_drain_and_seen_through_without_a_policy(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 1, 0)).await?;
    let (plane, worker) = (&nodes_of(&view, true)?[0], &nodes_of(&view, false)?[0]);
    let _web = bed.deploy_web().await?;
    // With nowhere for them to go, their budget never lets the drain end.
    patch_node(&bed, plane, json!({"spec": {"unschedulable": true}})).await?;
    bed.govern(json!({"updater": {"image": "agent"}})).await?;
    let approve = async |node: &str| {
        rack(&bed)?.offer_updates(node, false)?;
        bed.ledger_is("it is behind", |ledger| ledger.backlog.contains_key(node)).await?;
        label_node(&bed, node, label::UPDATE_APPROVED, Some("true")).await
    };
    approve(plane).await?;
    bed.ledger_is("it is refused, and no run is open for it", |ledger| {
        ledger.run.is_none() && ledger.waiting.values().any(|it| it.code == Code::ApiOutage)
    })
    .await?;
    says(bed.refit_line("status", 0).await?, &["allowOutage"])?;
    label_node(&bed, plane, label::UPDATE_APPROVED, None).await?;

    approve(worker).await?;
    status_is(&bed, "Rolling", "DisruptionBudget").await?;
    bed.refit_line("approve --packages all --revoke", 0).await?;
    is_tidy(&bed, worker).await?;
    bed.settled().await?;
    ensure!(rack(&bed)?.update_runs().is_empty(), "it was updated all the same");

    rack(&bed)?.steer_updates(worker, UpdateFate::Doze)?;
    bed.edit_policy(json!({"updater": {"drain": "Skip", "image": "agent:2"}})).await?;
    approve(worker).await?;
    step_is(&bed, UpdateStep::Applying).await?;
    label_node(&bed, worker, label::UPDATE_APPROVED, None).await?;
    is_tidy(&bed, worker).await?;
    bed.ledger_is("its unused leave is taken back", |ledger| ledger.permits.is_empty()).await?;

    rack(&bed)?.steer_updates(worker, UpdateFate::Hang)?;
    approve(worker).await?;
    node_is(&bed, worker, "reboots", |node| node.to_string().contains("Rebooting")).await?;
    let daemon_set = async || {
        let api = Api::<DaemonSet>::namespaced(bed.workload().await?, DAEMON_SET.0);
        anyhow::Ok(api.get_opt(DAEMON_SET.1).await?)
    };
    bed.api::<UpgradePolicy>().delete(POLICY, &DeleteParams::default()).await?;
    let is_orphaned =
        |ledger: &Ledger| ledger.waiting.values().any(|it| it.message.contains("left its policy"));
    bed.ledger_is("the update is still followed", is_orphaned).await?;
    says(json!(daemon_set().await?), &["agent:2"])?;
    rack(&bed)?.steer_updates(worker, UpdateFate::Succeed)?;
    let has_let_go =
        |view: &View| view.cluster.iter().all(|it| !it.annotations().contains_key(annotation::LEDGER));
    bed.wait_for("the ledger is gone", has_let_go).await?;
    is_tidy(&bed, worker).await?;
    ensure!(daemon_set().await?.is_none(), "the DaemonSet is still there");
    ensure!(rack(&bed)?.update_runs()[0].pods > 0, "it was drained");
    bed.settled().await.map(drop)
}
