//! The pace of a rollout under a policy. By the defaults, a machine takes 780 s to come and 360 s to go.

use std::sync::Arc;

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::{annotation, label};
use refit_planner::forecast::{Action, Forecast};
use refit_planner::inventory::Inventory;
use refit_planner::{Code, Findings};
use serde_json::{Value, json};

use crate::fixtures::{blue_to, codes, patch, plane_to, reimage_blue, rhythm, run, settled};
use crate::manifests::{NEW, edit_pool, limits, manifests, pool};

const MACHINE: u64 = 780 + 360;

/// At noon on a Wednesday.
fn governed(objects: &[Value], spec: Value) -> Inventory {
    let mut inventory = settled(objects);
    let mut policy = json!({
        "apiVersion": "refit.cluster.x-k8s.io/v1alpha1",
        "kind": "UpgradePolicy",
        "metadata": {"name": "rules"},
        "spec": {"gatherSeconds": 0},
    });
    json_patch::merge(&mut policy["spec"], &spec);
    inventory.put(&policy).unwrap();
    inventory.now = Some("2026-01-07T12:00:00Z".parse().unwrap());
    inventory
}

fn workers(count: usize, spares: usize, rollout: Value) -> Vec<Value> {
    let mut objects = manifests(1, count, spares);
    patch(&mut objects, "MachineDeployment/blue", json!({"spec": {"rollout": rollout}}));
    objects
}

fn starts(forecast: &Forecast, action: Action) -> Vec<u64> {
    forecast.steps.iter().filter(|step| step.action == action).map(|step| step.start_seconds).collect()
}

fn machine<'a>(inventory: &'a mut Inventory, owner: &str, index: usize) -> &'a mut Machine {
    let mut own = inventory.machines.iter_mut().filter(|(name, _)| name.starts_with(owner));
    Arc::make_mut(own.nth(index).unwrap().1)
}

/// Returns the machine's name.
fn hold(inventory: &mut Inventory, owner: &str, index: usize) -> String {
    let machine = machine(inventory, owner, index);
    machine.labels_mut().insert(label::HOLD.into(), "true".into());
    machine.name_any()
}

#[test]
fn the_first_machine_goes_alone_and_then_as_many_as_the_budget_has() {
    for (rollout, first) in [(limits(5, 0), Action::Create), (limits(0, 5), Action::Delete)] {
        let objects = workers(5, 5, rollout);
        assert_eq!(starts(&run(&settled(&objects), &[reimage_blue()]), first), [0; 5]);
        for (budget, waves) in
            [(json!(null), [0, 1, 2, 3, 4]), (json!(2), [0, 1, 1, 2, 2]), (json!("50%"), [0, 1, 1, 1, 2])]
        {
            let forecast = run(&governed(&objects, json!({"budget": budget})), &[reimage_blue()]);
            assert_eq!((forecast.reimages(), &forecast.findings), (5, &Findings::default()));
            assert_eq!(starts(&forecast, first), waves.map(|wave| wave * MACHINE), "{budget}");
        }
    }
}

#[test]
fn a_pool_that_may_surge_or_not_needs_no_spare_under_a_budget() {
    for budget in [1, 2] {
        let forecast =
            run(&governed(&workers(4, 0, limits(1, 1)), json!({"budget": budget})), &[reimage_blue()]);
        assert_eq!((forecast.reimages(), forecast.findings), (4, Findings::default()));
    }
}

#[test]
fn one_commit_rolls_the_control_plane_and_then_the_pools_in_their_order() {
    let mut objects = manifests(1, 1, 5);
    objects.extend([pool("green", 1), pool("red", 1)]);
    let mut inventory = governed(&objects, json!({"poolOrder": ["red", "gone"], "budget": 3}));
    let image = json!({"template": {"spec": {"version": NEW, "infrastructureRef": {"name": "new"}}}});
    for stage in [plane_to(NEW), blue_to(NEW), edit_pool("green", image.clone()), edit_pool("red", image)] {
        inventory.edit(&stage).unwrap();
    }
    let forecast = run(&inventory, &[]);
    let creations = forecast.steps.iter().filter(|step| step.action == Action::Create);
    let owners: Vec<_> = creations.map(|step| step.owner.split_once('/').unwrap().1).collect();
    assert_eq!((owners, &forecast.findings), (vec!["lab", "red", "blue", "green"], &Findings::default()));
    assert_eq!(starts(&forecast, Action::Create), [0, 1, 2, 3].map(|turn| turn * MACHINE));
}

#[test]
fn growing_is_free_and_shrinking_keeps_to_the_budget() {
    let inventory = governed(&manifests(1, 3, 3), json!({}));
    let resized = |replicas| run(&inventory, &[edit_pool("blue", json!({"replicas": replicas}))]);
    assert_eq!(starts(&resized(6), Action::Create), [0, 0, 0]);
    assert_eq!(starts(&resized(0), Action::Delete), [0, 360, 720]);
}

#[test]
fn a_change_rests_and_the_longest_soak_comes_before_each_machine() {
    let object = json!({"apiVersion": "v1", "kind": "Node", "name": "a", "condition": {"type": "Ready"}});
    let gate = |name, soak| json!({"name": name, "soakSeconds": soak, "object": object});
    let spec = json!({"gatherSeconds": 7, "gates": [gate("a", 100), gate("b", 30)]});
    let forecast = run(&governed(&manifests(1, 2, 1), spec), &[reimage_blue()]);
    assert_eq!(starts(&forecast, Action::Create), [107, 107 + MACHINE + 100]);
    assert_eq!(forecast.seconds, 7 + 2 * (100 + MACHINE));
}

fn nightly(end: &str) -> Value {
    json!({"windows": [{"start": "22:00", "end": end, "timeZone": "UTC"}]})
}

#[test]
fn a_machine_that_would_overrun_waits_for_the_next_window() {
    const TONIGHT: u64 = 10 * 3600;
    let mut inventory = governed(&manifests(3, 0, 1), nightly("22:45"));
    let forecast = run(&inventory, &[plane_to(NEW)]);
    assert_eq!(starts(&forecast, Action::Create), [TONIGHT, TONIGHT + MACHINE, TONIGHT + 24 * 3600]);
    assert_eq!(
        (codes(&forecast.findings.warnings), forecast.findings.blockers),
        (vec![Code::OutsideWindow], vec![])
    );

    let lift = json!({"since": "2026-01-07T11:00:00Z", "until": "2026-01-07T12:30:00Z", "reason": "a CVE"});
    Arc::make_mut(&mut inventory.cluster)
        .annotations_mut()
        .insert(annotation::OVERRIDE.into(), lift.to_string());
    let lifted = run(&inventory, &[plane_to(NEW)]);
    assert_eq!(starts(&lifted, Action::Create), [0, MACHINE, TONIGHT + 360]);
    assert_eq!(starts(&lifted, Action::Delete)[1], TONIGHT);
}

#[test]
fn a_window_that_no_machine_fits_into_blocks() {
    let inventory = governed(&manifests(1, 1, 1), nightly("22:15"));
    for stage in [plane_to(NEW), reimage_blue()] {
        let forecast = run(&inventory, &[stage]);
        assert_eq!(
            (codes(&forecast.findings.blockers), forecast.steps),
            (vec![Code::WindowTooShort], vec![])
        );
    }
}

#[test]
fn a_held_machine_stays_and_gets_no_surge_while_the_others_go() {
    for (owner, index, stage) in
        [("lab", 0, plane_to(NEW)), ("blue", 0, reimage_blue()), ("blue", 2, reimage_blue())]
    {
        let mut inventory = governed(&manifests(3, 3, 1), json!({}));
        let machine = hold(&mut inventory, owner, index);
        let forecast = run(&inventory, &[stage]);
        assert_eq!(
            (rhythm(&forecast).as_str(), &forecast.held[..]),
            ("+-+-", std::slice::from_ref(&machine))
        );
        assert!(forecast.steps.iter().all(|step| step.machine != machine));
        assert_eq!(
            (codes(&forecast.findings.warnings), forecast.findings.blockers),
            (vec![Code::NodeHeld], vec![])
        );
    }
}

#[test]
fn a_held_pool_holds_up_no_other_but_no_stage_follows_a_held_control_plane() {
    let mut objects = manifests(1, 1, 2);
    objects.push(pool("green", 1));
    let mut inventory = governed(&objects, json!({}));
    let green = edit_pool("green", reimage_blue().patch.0["spec"].clone());
    let held = hold(&mut inventory, "blue", 0);
    hold(&mut inventory, "lab", 0);
    assert_eq!(run(&inventory, &[plane_to(NEW), green.clone()]).steps, []);

    [reimage_blue(), green].iter().for_each(|stage| inventory.edit(stage).unwrap());
    let forecast = run(&inventory, &[]);
    assert_eq!((forecast.reimages(), &forecast.held[..]), (1, &[held][..]));
    assert_eq!(forecast.findings.blockers, []);
}

#[test]
fn a_machine_that_is_down_in_another_pool_takes_from_the_budget() {
    let mut objects = manifests(1, 1, 2);
    objects.push(pool("green", 1));
    for (budget, reimages, blockers) in [(1, 0, vec![Code::BudgetSpent]), (2, 1, vec![])] {
        let mut inventory = governed(&objects, json!({"budget": budget}));
        let status = &mut machine(&mut inventory, "green", 0).status;
        for condition in &mut status.as_mut().unwrap().conditions {
            condition.status = "False".into();
            condition.last_transition_time.0 = "2026-01-07T00:00:00Z".parse().unwrap();
        }
        inventory.edit(&reimage_blue()).unwrap();
        let forecast = run(&inventory, &[]);
        assert_eq!((forecast.reimages(), codes(&forecast.findings.blockers)), (reimages, blockers));
    }
}
