//! What a plan finds of a policy.

use std::sync::Arc;

use kube::ResourceExt;
use refit_api::keys::{annotation, label};
use refit_api::upgrade::ClusterUpgradeSpec;
use refit_planner::journey::Journey;
use refit_planner::policy::{FleetHalt, Ledger, Turns, plan_of};
use refit_planner::{Blocker, Code, plan};
use serde_json::{Value, json};

use crate::case::{CONTROL_PLANE, Case, OLD, WORKERS, only};

const POLICY: &str = "UpgradePolicy/rules";

fn govern(case: &mut Case, title: &str, spec: Value) {
    case.add("refit.cluster.x-k8s.io/v1alpha1", title, json!({"spec": spec}));
}

fn governed(spec: Value) -> Case {
    let mut case = Case::new();
    case.roll_workers(OLD);
    govern(&mut case, POLICY, spec);
    case
}

fn annotate(case: &mut Case, title: &str, key: &str, value: Value) {
    case.edit(title, json!({"metadata": {"annotations": {key: value.to_string()}}}));
}

fn failure() -> Blocker {
    Blocker::new(Code::HookFailed, "Job/migrate", "it has failed", "run refit retry")
}

#[test]
fn a_policy_that_is_invalid_or_overlaps_blocks_only_its_own_clusters() {
    governed(json!({})).is_clear();
    governed(json!({"budget": 0})).blocks(Code::PolicyInvalid, &[POLICY, "spec.budget"]);
    governed(json!({"budget": 0, "clusterSelector": {"matchLabels": {"a": "b"}}})).is_clear();
    let mut case = governed(json!({}));
    govern(&mut case, "UpgradePolicy/more", json!({}));
    case.blocks(Code::PolicyOverlap, &[POLICY, "UpgradePolicy/more"]);
}

#[test]
fn a_controller_that_asks_for_no_permits_blocks_unless_it_is_refits_and_the_policy_is_only_proposed() {
    let mut case = governed(json!({}));
    case.edit(WORKERS, json!({"metadata": {"generation": 1}, "status": {"observedGeneration": 1}}));
    case.blocks(Code::PolicyNotEnforced, &[WORKERS]);

    let time = "2026-01-01T00:00:00Z";
    let waiting = json!({"type": "Waiting", "status": "False", "reason": "No", "message": "", "lastTransitionTime": time});
    for owner in [CONTROL_PLANE, WORKERS] {
        case.edit(owner, json!({"status": {"conditions": [waiting]}}));
    }
    case.is_clear();
    case.edit(POLICY, json!({"metadata": {"uid": "1"}}));
    case.blocks(Code::PolicyNotEnforced, &[WORKERS]);
    annotate(&mut case, WORKERS, annotation::ASKS, json!({"generation": 1}));
    case.is_clear();
}

#[test]
fn a_halt_blocks_until_it_is_retried() {
    let mut case = governed(json!({}));
    annotate(
        &mut case,
        "Cluster/prod",
        annotation::LEDGER,
        json!(Ledger { halt: Some(failure()), ..Ledger::default() }),
    );
    case.blocks(Code::HookFailed, &["Job/migrate"]);
    annotate(&mut case, "Cluster/prod", annotation::RETRY, json!(1));
    case.is_clear();
}

#[test]
fn another_clusters_halt_blocks_unless_the_plan_corrects_this_one() {
    let mut case = governed(json!({}));
    let (plans, cluster) = ([("prod".into(), plan_of(&case.inventory()))].into(), "staging".into());
    let halt = FleetHalt { cluster, cause: failure(), retry: None, plans, released: [].into() };
    annotate(&mut case, POLICY, annotation::TURNS, json!(Turns { halt: Some(halt), ..Turns::default() }));
    case.blocks(Code::FleetHalted, &["Cluster/staging"]);
    case.stage(WORKERS, json!({"template": {"spec": {"failureDomain": "west"}}})).is_clear();
}

#[test]
fn waits_that_will_end_and_what_could_not_be_seen_are_warnings() {
    let mut case = governed(json!({}));
    annotate(&mut case, POLICY, annotation::TURNS, json!({"rolling": ["staging"]}));
    case.warns(Code::FleetTurn, &["waits for staging"]);
    case.edit(POLICY, json!({"spec": {"fleet": {"maxConcurrent": 2}}}));
    case.is_clear();
    annotate(&mut case, "Cluster/prod", annotation::OVERRIDE, json!(true));
    case.warns(Code::OutsideWindow, &["lifts nothing"]);

    let mut case = Case::new();
    case.roll_workers(OLD).facts.forbidden.push("UpgradePolicy".into());
    case.warns(Code::NotChecked, &["may not list the kind UpgradePolicy"]);
}

#[test]
fn a_policy_may_allow_local_data_to_be_wiped() {
    let mut case = governed(json!({}));
    case.edit("Machine/worker-0", json!({"metadata": {"labels": {label::HOLDS_DATA: "true"}}}));
    case.blocks(Code::LocalData, &[]);
    case.edit(POLICY, json!({"spec": {"localData": "Allow"}}));
    case.warns(Code::LocalData, &["localData: Allow"]);
}

#[test]
fn a_nodes_labels_hold_its_machine() {
    let mut case = Case::new();
    govern(&mut case, POLICY, json!({"holdSelector": {"matchLabels": {"pinned": "yes"}}}));
    case.stage(CONTROL_PLANE, json!({"version": "v1.33.5"}));
    for name in ["cp-0", "cp-1", "cp-2", "worker-0", "worker-1"] {
        case.edit(&format!("Machine/{name}"), json!({"spec": {"providerID": name}}));
    }
    Arc::make_mut(&mut case.contents().nodes[1]).labels_mut().insert("pinned".into(), "yes".into());
    let mut inventory = case.inventory();
    inventory.settle();
    let journey = Journey { stages: case.stages.clone(), ..Journey::default() };
    let plan = plan::make(&inventory, &ClusterUpgradeSpec::default(), journey, &case.facts);
    assert_eq!(plan.forecast.held, ["cp-1"], "{:#?}", plan.findings);
    let holds: Vec<_> = plan.findings.warnings.into_iter().filter(|it| it.code == Code::NodeHeld).collect();
    only(&holds, Code::NodeHeld, &["Machine/cp-1", "Node/host-cp-1"]);
}
