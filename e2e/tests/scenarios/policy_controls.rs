//! Steering a rollout that has a policy, from the command line.

use std::process::Stdio;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use refit_api::keys::{annotation, label};
use refit_e2e::bed::{Bed, NEW, OLD, Shape, WORKERS};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::sim::Step;
use refit_planner::Code;
use refit_planner::policy::Ledger;
use serde_json::{Value, json};

use crate::operation::causes_no_writes;
use crate::preflight::{finds, plan};
use crate::replaced::{Pool, replaces};
use crate::steps::{annotate, came_and_went, freeze, names, rack, says, status_is};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(policy_override_lifts_a_window_but_no_gate_and_leaves_nothing_to_write),
        scenario!(policy_approvals_lapse_with_the_image_and_pass_over_a_held_node),
        scenario!(policy_hooks_run_once_around_an_apply_and_clean_up_after_an_abort),
    ]
}

async fn label_node(bed: &Bed, node: &str, key: &str, value: Option<&str>) -> Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"labels": {key: value}}}));
    Api::<Node>::all(bed.workload().await?).patch(node, &PatchParams::default(), &patch).await?;
    Ok(())
}

/// What a plan says that the rollout will wait for.
async fn foreseen(bed: &Bed) -> Result<Value> {
    Ok(plan(bed, &[], 0).await?["warnings"].take())
}

async fn policy_override_lifts_a_window_but_no_gate_and_leaves_nothing_to_write(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 1, 1)).await?;
    let (_, node) = names(&view, &view.control_plane_machines()[0])?;
    let clock = |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%H:00").to_string();
    let (start, end) = (clock(6), clock(9));
    let field = json!({"path": ".metadata.labels.storage", "values": ["whole"]});
    let object = json!({"apiVersion": "v1", "kind": "Node", "name": node, "field": field});
    label_node(&bed, &node, "storage", Some("degraded")).await?;
    bed.govern(json!({
        "windows": [{"start": start, "end": end, "timeZone": "UTC"}],
        "gates": [{"name": "storage", "object": object, "soakSeconds": 1}],
    }))
    .await?;
    bed.observer.hold_to_budget(1);

    let change = async {
        let frozen = freeze(&bed);
        bed.roll_workers(&OLD, "b").await?;
        says(bed.workers_blocked(Code::OutsideWindow).await?, &[&start, "refit override"])?;
        finds(&foreseen(&bed).await?, Code::OutsideWindow, &[&start])?;

        bed.refit_line("override --for 1h --reason CVE-2026-1 --yes", 0).await?;
        says(bed.workers_blocked(Code::GateClosed).await?, &["storage", "degraded"])?;
        let status = status_is(&bed, "Rolling", "GateClosed").await?;
        ensure!(status["policy"]["override"]["reason"] == "CVE-2026-1", "{status:#}");

        bed.refit_line("override --end --yes", 0).await?;
        bed.workers_blocked(Code::OutsideWindow).await?;
        label_node(&bed, &node, "storage", Some("whole")).await?;
        status_is(&bed, "Rolling", "OutsideWindow").await?;
        drop(frozen);
        bed.refit_line("override --for 1h --reason CVE-2026-1 --yes", 0).await
    };
    replaces(&bed, Pool::Workers, (&OLD, "b"), change).await?;
    bed.ledger_is("the run has ended", Ledger::is_at_rest).await?;
    causes_no_writes(&bed).await
}

async fn policy_approvals_lapse_with_the_image_and_pass_over_a_held_node(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 2, 1)).await?;
    let ((held, node), other) = (names(&view, &view.workers()[0])?, view.workers()[1].name_any());
    // But for the hold, it would go first.
    annotate(&bed, &held, annotation::DELETE_MACHINE, Some("")).await?;
    label_node(&bed, &node, label::HOLD, Some("")).await?;
    bed.govern(json!({"approval": "Stage"})).await?;
    bed.observer.hold_to_budget(1);
    bed.observer.mark().await?;

    let frozen = freeze(&bed);
    bed.roll_workers(&OLD, "b").await?;
    let first = bed.workers_blocked(Code::ApprovalPending).await?;
    let waits = foreseen(&bed).await?;
    finds(&waits, Code::ApprovalPending, &["needs 1 approval, the first for the rollout that is due"])?;
    finds(&waits, Code::NodeHeld, &[&held])?;
    status_is(&bed, "Rolling", "ApprovalPending").await?;
    drop(frozen);

    bed.refit_line(&format!("approve --stage {WORKERS} --yes"), 0).await?;
    bed.wait_for("the other worker has gone", |view| view.machine(&other).is_none()).await?;
    says(bed.workers_blocked(Code::NodeHeld).await?, &[&held, label::HOLD])?;
    says(&status_is(&bed, "Rolling", "NodeHeld").await?["policy"]["held"], &[&held])?;
    came_and_went(&bed, (1, 1)).await?;

    let frozen = freeze(&bed);
    bed.roll_workers(&OLD, "c").await?;
    label_node(&bed, &node, label::HOLD, None).await?;
    bed.ledger_is("the hold has ended", |ledger| !ledger.kept.contains(&held)).await?;
    let second = bed.workers_blocked(Code::ApprovalPending).await?;
    ensure!(second.message != first.message, "both images have one fingerprint: {second}");
    bed.edit_policy(json!({"approval": "Machine"})).await?;
    drop(frozen);

    let younger = bed.view().workers().iter().map(|it| it.name_any()).find(|name| *name != held);
    let younger = younger.unwrap_or_default();
    bed.refit_line(&format!("approve --machine {younger} --yes"), 0).await?;
    bed.wait_for("the approved worker has gone", |view| view.machine(&younger).is_none()).await?;
    says(bed.workers_blocked(Code::ApprovalPending).await?, &[&format!("--machine {held}")])?;
    came_and_went(&bed, (2, 2)).await?;

    bed.refit_line("approve --yes", 0).await?;
    bed.settled().await?;
    came_and_went(&bed, (3, 3)).await
}

async fn policy_hooks_run_once_around_an_apply_and_clean_up_after_an_abort(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 1, 1)).await?;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "hook", "image": "pause"}]});
    let hook =
        |(name, when)| json!({"name": name, "when": when, "job": {"spec": {"template": {"spec": pod}}}});
    let hooks = [
        ("migrate", "BeforeCluster"),
        ("leave", "BeforeNode"),
        ("greet", "AfterNode"),
        ("add-ons", "AfterCluster"),
        ("tidy", "Cleanup"),
    ];
    bed.govern(json!({"hooks": hooks.map(hook)})).await?;
    bed.observer.hold_to_budget(1);
    bed.observer.mark().await?;
    let ran = || anyhow::Ok(Vec::from_iter(rack(&bed)?.job_runs().into_iter().map(|run| run.name)));

    let apply = bed.journey(&[NEW], "a").await?.after(&["apply", "--yes"]);
    says(bed.refit(&apply).await?.ended_with(0)?, &["has succeeded: 2 machines"])?;
    let whole = ran()?;
    ensure!(whole == ["migrate", "leave", "greet", "leave", "greet", "add-ons", "tidy"], "{whole:?} ran");
    bed.settled().await?;
    came_and_went(&bed, (2, 2)).await?;

    let mut boot = rack(&bed)?.hold(Step::Boot);
    let apply = bed.journey(&[NEW], "b").await?.after(&["apply", "--yes"]);
    let _follower = bed.refit_command(&apply).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    boot.reached().await?;
    let _frozen = freeze(&bed);
    bed.refit_line("abort", 0).await?;
    drop(boot);
    bed.ledger_is("the run has ended", |ledger| ledger.run.is_none()).await?;
    let aborted = ran()?.split_off(whole.len());
    ensure!(aborted == ["migrate", "tidy"], "{aborted:?} ran");
    status_is(&bed, "Aborted", "Paused").await.map(drop)
}
