//! The rules that are read straight from a cluster's objects.

use k8s_openapi::api::core::v1::Node;
use refit_api::keys::{annotation, label};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::OwnerKind;
use refit_planner::Code;
use refit_planner::policy::{self, approval_of, budget, enforced, hold_of, pool_order};
use refit_planner::upgrade::Owner;
use serde_json::{Value, json};

use crate::world::{PLANE, POOL, TEMPLATE, World};

pub fn policy(spec: Value) -> UpgradePolicy {
    UpgradePolicy::new("rules", serde_json::from_value(spec).unwrap())
}

pub fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({ "metadata": { "annotations": { key: value.into() } } })
}

/// Of the control plane, and of the pool `a`.
fn fingerprints(world: &World) -> [String; 2] {
    let inventory = world.inventory();
    let owners = Owner::all(&inventory);
    [0, 1].map(|index| policy::fingerprint(&owners[index]))
}

#[test]
fn a_fingerprint_follows_what_machines_are_made_from_and_nothing_else() {
    let world = World::at("v1.33.7");
    let changes = |kind, name, spec: Value| {
        let mut edited = world.clone();
        edited.patch(kind, name, json!({ "spec": spec }));
        let (before, after) = (fingerprints(&world), fingerprints(&edited));
        [0, 1].map(|index| before[index] != after[index])
    };
    let inner = |spec: Value| json!({ "template": { "spec": spec } });
    assert_eq!(changes(PLANE, "c", json!({ "version": "v1.34.3" })), [true, false]);
    assert_eq!(
        changes(PLANE, "c", json!({ "kubeadmConfigSpec": { "preKubeadmCommands": ["id"] } })),
        [true, false]
    );
    assert_eq!(changes(POOL, "a", json!({ "rollout": { "after": "2030-01-01T00:00:00Z" } })), [false, true]);
    assert_eq!(changes(TEMPLATE, "node", inner(json!({ "image": { "checksum": "other" } }))), [true, true]);
    assert_eq!(
        changes("KubeadmConfigTemplate", "join", inner(json!({ "preKubeadmCommands": ["id"] }))),
        [false, true]
    );
    assert_eq!(changes(PLANE, "c", json!({ "replicas": 5 })), [false, false]);
    assert_eq!(changes(POOL, "a", json!({ "replicas": 9, "paused": true })), [false, false]);
    assert_eq!(changes(POOL, "a", inner(json!({ "minReadySeconds": 9 }))), [false, false]);
}

#[test]
fn an_approval_is_for_one_fingerprint_and_for_a_stage_or_a_machine() {
    let mut world = World::at("v1.33.7");
    // Whether the stage, its first machine and its second may go.
    let approved = |world: &World, approval: &str| {
        let (inventory, policy) = (world.inventory(), policy(json!({ "approval": approval })));
        let pool = Owner::of(&inventory, OwnerKind::MachineDeployment, "a").unwrap();
        [None, Some(pool.machines[0]), Some(pool.machines[1])]
            .map(|it| approval_of(&policy, &pool, it).is_none())
    };
    assert_eq!(approved(&world, "Stage"), [false; 3]);

    let [_, fingerprint] = fingerprints(&world);
    let first = Owner::all(&world.inventory())[1].machines[0].metadata.name.clone().unwrap();
    world.patch("Machine", &first, annotated(annotation::APPROVED, &*fingerprint));
    assert_eq!([approved(&world, "Stage"), approved(&world, "Machine")], [[false; 3], [true, true, false]]);

    world.patch(POOL, "a", annotated(annotation::APPROVED, fingerprint));
    assert_eq!([approved(&world, "Stage"), approved(&world, "Machine")], [[true; 3]; 2]);

    world.patch(POOL, "a", json!({ "spec": { "template": { "spec": { "version": "v1.33.8" } } } }));
    assert_eq!([approved(&world, "Stage"), approved(&world, "Machine")], [[false; 3]; 2]);
}

#[test]
fn the_control_plane_goes_first_and_a_budget_is_never_none() {
    let inventory = World::at("v1.33.7").inventory();
    let order = |spec| pool_order(&policy(spec), &inventory).iter().map(|it| it.name).collect::<Vec<_>>();
    assert_eq!(order(json!({})), ["c", "a", "b"]);
    assert_eq!(order(json!({ "poolOrder": ["gone", "b"] })), ["c", "b", "a"]);
    let budgets = [json!(null), json!(3), json!("50%"), json!("1%")];
    assert_eq!(budgets.map(|it| budget(&policy(json!({ "budget": it })), &inventory)), [1, 3, 3, 1]);
}

#[test]
fn a_node_is_held_by_the_label_or_by_the_policys_selector() {
    let machine = World::at("v1.33.7").inventory().machines.into_values().next().unwrap();
    let policy = policy(json!({ "holdSelector": { "matchLabels": { "role": "db" } } }));
    let held = |labels: Value| {
        let node: Node =
            serde_json::from_value(json!({ "metadata": { "name": "n", "labels": labels } })).unwrap();
        hold_of(&policy, &machine, Some(&node)).map(|it| it.code)
    };
    assert_eq!([json!({ label::HOLD: "" }), json!({ "role": "db" })].map(held), [Some(Code::NodeHeld); 2]);
    assert_eq!([json!({ label::HOLD: "false" }), json!({ "role": "web" })].map(held), [None; 2]);
}

#[test]
fn an_owner_that_is_reported_on_without_asks_is_not_under_the_policy() {
    let mut world = World::at("v1.33.7");
    let at = |generation, observed| json!({ "metadata": { "generation": generation }, "status": { "observedGeneration": observed } });
    for (kind, name) in [(PLANE, "c"), (POOL, "a"), (POOL, "b")] {
        world.patch(kind, name, at(1, 1));
        assert_eq!(enforced(&world.inventory()).unwrap_err().code, Code::PolicyNotEnforced);
        world.patch(kind, name, annotated(annotation::ASKS, r#"{"generation":1}"#));
    }
    world.patch(POOL, "b", at(2, 1));
    assert_eq!(enforced(&world.inventory()), Ok(()), "its controller has yet to see the edit");
    world.patch(POOL, "b", at(2, 2));
    assert_eq!(enforced(&world.inventory()).unwrap_err().object, "MachineDeployment/b");
}

#[test]
fn refits_own_controllers_get_half_a_minute_to_notice_a_new_policy() {
    let mut world = World::at("v1.33.7");
    let waiting = json!({ "type": "Waiting", "status": "False", "reason": "No", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z" });
    world.patch(PLANE, "c", json!({ "metadata": { "generation": 1 }, "status": { "observedGeneration": 1, "conditions": [waiting] } }));
    let (mut inventory, mut policy) = (world.inventory(), json!(policy(json!({}))));
    policy["metadata"]["creationTimestamp"] = "2030-01-01T00:00:00Z".into();
    inventory.put(&policy).unwrap();
    for (second, code) in [(29, Code::PermitPending), (30, Code::PolicyNotEnforced)] {
        inventory.now = format!("2030-01-01T00:00:{second}Z").parse().ok();
        assert_eq!(enforced(&inventory).unwrap_err().code, code);
    }
}
