//! From a cluster's objects to the issuer's facts.

use std::collections::BTreeSet;

use refit_api::keys::{annotation, label};
use refit_planner::Code;
use refit_planner::checks::Contents;
use refit_planner::policy::{ClusterFacts, Ledger, Outside, State, Turns, plan};
use serde_json::{Value, json};

use super::site::blocker;
use crate::rules::{annotated, policy};
use crate::world::{PLANE, POOL, TEMPLATE, World, template};

fn facts(world: &World, spec: Value, ledger: &Ledger) -> ClusterFacts {
    ClusterFacts::of(&policy(spec), &world.inventory(), ledger, &BTreeSet::new())
}

/// The pool `a` has been pointed at an image on which hosts fail.
fn edited() -> World {
    let mut world = World::at("v1.33.7");
    world.patch(PLANE, "c", json!({ "status": { "initialization": { "controlPlaneInitialized": true } } }));
    world.put(template("next", "http://images.invalid/bad.raw"));
    world.patch(
        POOL,
        "a",
        json!({ "spec": { "template": { "spec": { "infrastructureRef": { "name": "next" } } } } }),
    );
    world
}

#[test]
fn a_hosts_error_halts_until_a_retry_or_an_edit() {
    let (mut world, policy) = (edited(), policy(json!({})));
    while world.roll() {}
    let (ledger, turns, outside) = (&Ledger::default(), &Turns::default(), &Outside::default());
    let (facts, now) = (&facts(&world, json!({}), ledger), world.inventory().time());
    let step = plan(&State { policy: &policy, ledger, facts, turns, outside, now });

    let standing = |world: &World| step.ledger.standing_halt(&world.inventory()).map(|halt| halt.code);
    assert_eq!(standing(&world), Some(Code::HostError));
    assert_eq!(step.turns.halt_of(&world.inventory()).map(|halt| halt.code), Some(Code::FleetHalted));
    let mut retried = world.clone();
    retried.patch("Cluster", "c", annotated(annotation::RETRY, "1"));
    world.patch(
        TEMPLATE,
        "next",
        json!({ "spec": { "template": { "spec": { "image": { "checksum": "other" } } } } }),
    );
    assert_eq!([standing(&retried), standing(&world)], [None; 2]);
}

#[test]
fn a_machine_is_kept_for_a_hold_for_its_data_or_because_neither_is_known() {
    let mut world = edited();
    let names: Vec<_> = facts(&world, json!({}), &Ledger::default()).pools[0]
        .members
        .iter()
        .map(|it| it.name.clone())
        .collect();
    for (name, key) in names.iter().zip([label::HOLD, label::HOLDS_DATA]) {
        world.patch("Machine", name, json!({ "metadata": { "labels": { key: "true" } } }));
    }
    let kept = |spec: Value, reached: bool| {
        let mut facts = facts(&world, spec.clone(), &Ledger::default());
        let contents =
            if reached { Ok(Contents::default()) } else { Err(blocker(Code::WorkloadUnreachable)) };
        facts.mind(&policy(spec), &world.inventory(), contents.as_ref());
        facts.pools[0].members.iter().map(|it| it.kept.as_ref().map(|why| why.code)).collect::<Vec<_>>()
    };
    assert_eq!(kept(json!({}), true), [Some(Code::NodeHeld), Some(Code::LocalData), None]);
    assert_eq!(kept(json!({ "localData": "Allow" }), true), [Some(Code::NodeHeld), None, None]);
    assert_eq!(kept(json!({}), false)[2], Some(Code::WorkloadUnreachable));
}

#[test]
fn asks_count_only_at_their_generation_and_not_from_a_paused_owner() {
    let mut world = edited();
    let asks = r#"{"generation":2,"asks":[{"need":"Grow","reason":"Remediation"}]}"#;
    world.patch(PLANE, "c", annotated(annotation::ASKS, asks));
    let mut heard = |patch: Value| {
        world.patch(PLANE, "c", patch);
        let pool = facts(&world, json!({}), &Ledger::default()).pools.remove(0);
        (pool.asks.len(), pool.behind)
    };
    assert_eq!([3, 2].map(|it| heard(json!({ "metadata": { "generation": it } }))), [(0, true), (1, false)]);
    assert_eq!(heard(annotated(annotation::PAUSED, "")), (0, true));
}
