//! The decisions that `e2e/tests/install` cannot reach with one version of the program.

use refit_api::Version;
use refit_api::keys::label;
use refit_controllers::manager::Role;
use refit_planner::Code;
use serde_json::{Value, json};
use strum::VariantArray;

use super::crd::Crd;
use super::deployment;
use super::found::Found;
use super::journal::{Copy, TakenOver};
use super::migrations::Migration;
use super::proposal::{self, Request};
use super::server::Id;
use super::uninstall::Removal;

const RULES: &str = "machinedrainrules.cluster.x-k8s.io";

fn installed(minor: u64) -> (Found, Vec<Value>) {
    let own = deployment::manifests(Role::VARIANTS, "example/refit:a", &Version::new(0, minor, 0), None, &[]);
    let of_kind = |kind| own.iter().filter(move |object| object["kind"] == kind).cloned();
    let crds = of_kind("CustomResourceDefinition").map(|crd| (Crd(&crd).name().into(), crd)).collect();
    (Found { crds, manager: of_kind("Deployment").next(), ..Found::default() }, own)
}

fn upgrade_to(minor: u64) -> Request {
    Request {
        version: Version::new(0, minor, 0),
        image: None,
        roles: Vec::new(),
        take_over: false,
        upgrade: true,
        dry_run: false,
    }
}

#[test]
fn objects_are_verified_as_the_migrations_will_leave_them() {
    let unordered = |rule: &mut Value| json_patch::merge(rule, &json!({"spec": {"drain": {"order": null}}}));
    let known =
        [Migration { since: Version::new(0, 3, 0), crd: RULES, what: "drain rules", edit: unordered }];
    let outcome = |minor| {
        let (mut found, _) = installed(1);
        let rule = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "MachineDrainRule",
            "metadata": {"name": "a", "namespace": "b"},
            "spec": {"drain": {"behavior": "Skip", "order": 1}},
        });
        found.objects.insert(RULES.into(), vec![rule]);
        let proposal = proposal::make(&upgrade_to(minor), &mut found, &known);
        (proposal.migrations.len(), Vec::from_iter(proposal.findings.blockers.iter().map(|it| it.code)))
    };
    assert_eq!([2, 4].map(outcome), [(0, vec![Code::InvalidSpec]), (1, vec![])]);
}

#[test]
fn an_earlier_minor_is_refused_and_the_version_to_use_named() {
    let blockers = proposal::make(&upgrade_to(2), &mut installed(3).0, &[]).findings.blockers;
    assert_eq!(Vec::from_iter(blockers.iter().map(|it| it.remedy.as_str())), ["use refit v0.3.0"]);
}

#[test]
fn a_manager_that_was_scaled_to_nothing_is_started_only_after_the_checks() {
    let switches = |replicas: u32| {
        let (mut found, _) = installed(1);
        found.manager.as_mut().unwrap()["spec"]["replicas"] = replicas.into();
        proposal::make(&upgrade_to(1), &mut found, &[]).switches
    };
    assert_eq!([2, 0].map(switches), [false, true]);
}

#[test]
fn an_upgrade_that_flux_will_make_can_be_checked_and_not_made() {
    let is_blocked = |dry_run| {
        let (mut found, _) = installed(1);
        found.manager.as_mut().unwrap()["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"] =
            "a".into();
        !proposal::make(&Request { dry_run, ..upgrade_to(2) }, &mut found, &[]).findings.blockers.is_empty()
    };
    assert_eq!([true, false].map(is_blocked), [false, true]);
}

#[test]
fn a_provider_that_was_deleted_meanwhile_gets_nothing_back_and_one_that_stays_keeps_its_crds() {
    let (mut found, own) = installed(1);
    let component = |kind: &str, role: Role, replicas: u32| {
        let metadata = json!({"name": role.provider(), "labels": {label::PROVIDER: role.provider()}});
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": {"replicas": replicas}})
    };
    let copies = [Role::Bootstrap, Role::Ipam]
        .map(|role| ["Deployment", "MutatingWebhookConfiguration"].map(|kind| component(kind, role, 1)));
    let copies =
        copies.into_iter().flatten().map(|object| Copy { id: Id::of(&object), object: Some(object) });
    found.components.push(component("Deployment", Role::Ipam, 0));

    let removal = Removal::of(&found, TakenOver(copies.collect()), &own, false);
    let back: Vec<_> = removal.handed_back.iter().map(|copy| copy.id.to_string()).collect();
    assert_eq!(back, ["MutatingWebhookConfiguration/ipam-metal3", "Deployment/ipam-metal3"]);
    let may_go = |name| removal.crds.iter().any(|id| id.name == name);
    assert_eq!([RULES, "ippools.ipam.metal3.io"].map(may_go), [true, false]);
}
