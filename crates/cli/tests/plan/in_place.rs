//! Plans under a policy that upgrades in place.

use serde_json::{Value, json};

use crate::policy::with_spec;
use crate::{CLUSTER, Desk, Ran, UPGRADE, assert_transcript, column, edit};

fn plan(method: &str, mut updater: Value, flags: &str) -> Ran {
    updater["image"] = "registry.example/refit-agent".into();
    let policy = with_spec(json!({"method": method, "updater": updater}));
    let desk = Desk::new().with("policy.json", policy.to_string());
    desk.plan(&format!("--from cluster.yaml hosts.yaml policy.json {flags}"))
}

#[test]
fn plans_read_as_reviewed() {
    assert_transcript("in-place", plan("InPlace", json!({}), UPGRADE).transcript());
    let reimage =
        "--image https://images.example.com/fixed.raw --checksum https://images.example.com/fixed.sum";
    assert_transcript("in-place-refused", plan("InPlace", json!({}), reimage).transcript());
}

#[test]
fn every_machine_visits_every_minor_and_no_host_is_wiped() {
    let plan = plan("InPlace", json!({}), &format!("{UPGRADE} --fail-on reimage -o json")).json(0);
    let kinds = ["KubeadmControlPlane", "MachineDeployment"];
    assert_eq!(column(&plan["stages"], "kind"), kinds.repeat(2));
    assert_eq!(column(&plan["hosts"], "fate"), ["updated"; 5]);
    assert_eq!(json!([plan["summary"]["updates"], plan["summary"]["wipes"]]), json!([10, 0]));
}

#[test]
fn a_version_without_programs_is_reimaged_only_if_the_policy_allows() {
    let program = json!({"url": "https://files.example/program", "sha256": "0".repeat(64)});
    let updater = json!({"binaries": [{"version": "1.33.4", "kubeadm": program, "kubelet": program}]});
    let flags = format!("{UPGRADE} -o json");
    let summary = plan("PreferInPlace", updater.clone(), &flags).json(0)["summary"].take();
    assert_eq!(json!([summary["updates"], summary["reimages"]]), json!([5, 5]));
    let blockers = plan("InPlace", updater, &flags).json(3)["blockers"].take();
    assert_eq!(column(&blockers, "code"), ["ReimageNeeded"]);
    assert!(column(&blockers, "message")[0].contains("binaries lacks v1.34.3"), "{blockers}");
}

#[test]
fn a_lone_control_plane_needs_leave_for_its_outage() {
    let lone = edit(CLUSTER, "replicas: 3", "replicas: 1");
    let run = |allowed: bool| {
        let policy =
            with_spec(json!({"method": "InPlace", "updater": {"image": "a", "allowOutage": allowed}}));
        let desk = Desk::new().with("policy.json", policy.to_string()).with("cluster.yaml", &lone);
        desk.plan(&format!("--from cluster.yaml hosts.yaml policy.json {UPGRADE} -o json"))
    };
    assert_eq!(column(&run(false).json(3)["blockers"], "code"), ["ApiOutage"]);
    assert!(column(&run(true).json(0)["warnings"], "code").contains(&"ApiOutage"));
}

#[test]
fn mistakes_in_an_updater_are_told_by_field() {
    let program = json!({"url": "https://me:secret@files.example/program", "sha256": "abc"});
    let updater = json!({"binaries": [{"version": "next", "kubeadm": program, "kubelet": program}]});
    let error = plan("InPlace", updater, UPGRADE).error();
    for field in ["binaries[0].version", "binaries[0].kubeadm.url", "binaries[0].kubelet.sha256"] {
        assert!(error.contains(field), "{error}");
    }
    assert!(!error.contains("secret"), "{error}");
}
