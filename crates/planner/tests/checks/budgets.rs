use refit_api::keys::{annotation, label};
use refit_planner::Code;
use refit_planner::forecast::Action;
use serde_json::{Value, json};

use crate::case::{CORE, Case, OLD, WORKERS, parse};

/// A budget over the pod `db-0`, on the worker that goes.
fn guarded(counts: [i32; 3], pod: Value) -> Case {
    let mut case = Case::new();
    case.roll_workers(OLD);
    add_pod(&mut case, "db-0", pod);
    add_budget(&mut case, "db", counts);
    case
}

fn add_pod(case: &mut Case, name: &str, patch: Value) {
    let mut pod = json!({
        "metadata": {"namespace": "shop", "name": name, "labels": {"app": "db"}, "ownerReferences": owner("StatefulSet")},
        "spec": {"nodeName": "host-worker-0", "containers": []},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    json_patch::merge(&mut pod, &patch);
    case.contents().pods.push(parse(pod));
}

fn owner(kind: &str) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": "db", "uid": "1", "controller": true}])
}

fn add_budget(case: &mut Case, name: &str, [expected, healthy, desired]: [i32; 3]) {
    let allowed = if expected == 0 { 0 } else { (healthy - desired).max(0) };
    case.contents().budgets.push(parse(json!({
        "metadata": {"namespace": "shop", "name": name, "generation": 1},
        "spec": {"selector": {"matchLabels": {"app": "db"}}},
        "status": {
            "observedGeneration": 1, "expectedPods": expected, "currentHealthy": healthy,
            "desiredHealthy": desired, "disruptionsAllowed": allowed,
        },
    })));
}

const TIGHT: [i32; 3] = [1, 1, 1];

#[test]
fn a_budget_without_slack_is_named_with_its_pod() {
    let phrases =
        ["PodDisruptionBudget/shop/db", "needs 1 of 1 pod", "Pod shop/db-0 from Node host-worker-0"];
    guarded(TIGHT, json!({})).blocks(Code::DisruptionBudget, &phrases);
    guarded([2, 2, 1], json!({})).is_clear();
    guarded([1, 1, 0], json!({})).is_clear();
}

#[test]
fn pods_have_nowhere_to_go_while_the_only_node_is_upgraded_in_place() {
    let mut case = guarded([2, 2, 1], json!({}));
    add_pod(&mut case, "db-1", json!({}));
    case.forecast.steps.clear();
    case.step(Action::Update, "worker-0", "host-worker-0").is_clear();
    case.contents().nodes.truncate(1);
    case.blocks(Code::DisruptionBudget, &["needs 1 of 2 pods", "no other Node", "updater.drain"]);
}

#[test]
fn a_budget_that_is_spent_for_now_only_warns() {
    guarded([3, 2, 2], json!({})).warns(Code::DisruptionBudget, &["2 of 3 pods healthy", "shop/db-0"]);
}

#[test]
fn pods_that_no_drain_evicts_or_no_budget_holds_do_not_count() {
    for pod in [
        json!({"spec": {"nodeName": "host-worker-1"}}),
        json!({"metadata": {"namespace": "other"}}),
        json!({"metadata": {"labels": {"app": "web"}}}),
        json!({"metadata": {"labels": {label::DRAIN: "skip"}}}),
        json!({"metadata": {"labels": {label::DRAIN: "wait-completed"}}}),
        json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}),
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
        json!({"status": {"phase": "Pending"}}),
        json!({"status": {"phase": "Succeeded"}}),
    ] {
        guarded(TIGHT, pod).is_clear();
    }
}

#[test]
fn a_daemon_stays_only_while_its_set_exists() {
    let mut case = guarded(TIGHT, json!({"metadata": {"ownerReferences": owner("DaemonSet")}}));
    case.blocks(Code::DisruptionBudget, &[]);
    case.contents().daemon_sets.insert(("shop".into(), "db".into()));
    case.is_clear();
}

#[test]
fn a_drain_rule_skips_the_pods_of_the_namespaces_that_it_selects() {
    let mut case = guarded(TIGHT, json!({}));
    let pods = json!([{"namespaceSelector": {"matchLabels": {"tier": "storage"}}}]);
    case.add(CORE, "MachineDrainRule/keep", json!({"spec": {"drain": {"behavior": "Skip"}, "pods": pods}}));
    case.blocks(Code::DisruptionBudget, &[]);
    case.contents()
        .namespaces
        .push(parse(json!({"metadata": {"name": "shop", "labels": {"tier": "storage"}}})));
    case.is_clear();

    let malformed = json!([{"selector": {"matchExpressions": [{"key": "a", "operator": "Like"}]}}]);
    case.edit("MachineDrainRule/keep", json!({"spec": {"pods": malformed}}));
    case.blocks(Code::InvalidSpec, &["MachineDrainRule/keep"]);
}

#[test]
fn a_drain_that_gives_up_warns_and_one_that_is_left_out_does_not() {
    let mut case = guarded(TIGHT, json!({}));
    case.edit(
        WORKERS,
        json!({"spec": {"template": {"spec": {"deletion": {"nodeDrainTimeoutSeconds": 60}}}}}),
    );
    case.warns(Code::DisruptionBudget, &["after nodeDrainTimeoutSeconds"]);
    case.edit("Machine/worker-0", json!({"metadata": {"annotations": {annotation::EXCLUDE_DRAIN: ""}}}));
    case.is_clear();
}

#[test]
fn an_unready_pod_leaves_if_the_others_meet_the_budget_or_its_policy_allows() {
    let unready = || json!({"status": {"conditions": null}});
    guarded([2, 1, 1], unready()).is_clear();
    let mut case = guarded([1, 0, 1], unready());
    case.blocks(Code::DisruptionBudget, &[]);
    case.contents().budgets[0].spec.as_mut().unwrap().unhealthy_pod_eviction_policy =
        Some("AlwaysAllow".into());
    case.is_clear();
}

#[test]
fn pods_without_a_controller_use_up_a_budget() {
    let bare = || json!({"metadata": {"ownerReferences": null}});
    let mut case = guarded([2, 2, 1], bare());
    case.is_clear();
    add_pod(&mut case, "db-1", bare());
    case.blocks(Code::DisruptionBudget, &["no controller would replace 2"]);
    guarded([0, 1, 0], bare()).blocks(Code::DisruptionBudget, &["cannot tell how many"]);
}

#[test]
fn two_budgets_over_one_pod_block_however_generous() {
    let mut case = guarded([3, 3, 0], json!({}));
    add_budget(&mut case, "all", [3, 3, 0]);
    case.blocks(Code::DisruptionBudget, &["overlaps with all", "shop/db-0"]);
}

#[test]
fn an_empty_selector_selects_every_pod_and_a_missing_one_none() {
    let mut case = guarded(TIGHT, json!({}));
    case.contents().budgets[0].spec = Some(parse(json!({"selector": {}})));
    case.blocks(Code::DisruptionBudget, &[]);
    case.contents().budgets[0].spec = Some(parse(json!({})));
    case.is_clear();
}

#[test]
fn a_status_from_before_the_last_edit_is_not_trusted() {
    let mut case = guarded([2, 2, 1], json!({}));
    case.contents().budgets[0].metadata.generation = Some(2);
    case.warns(Code::NotChecked, &["PodDisruptionBudget/shop/db is older"]);
}
