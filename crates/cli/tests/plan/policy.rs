//! Plans under an UpgradePolicy.

use refit_api::keys::{annotation, label};
use serde_json::{Value, json};

use crate::{CLUSTER, Desk, HOSTS, UPGRADE, assert_transcript, column, dump, edit, objects};

/// The Friday before the clocks go forward.
const AT: &str = "--at 2026-03-27T12:00Z";
const POLICY: &str = r#"apiVersion: refit.cluster.x-k8s.io/v1alpha1
kind: UpgradePolicy
metadata:
  name: nights
  namespace: metal3
spec:
  windows:
    - days: [Friday, Saturday]
      start: "23:00"
      end: "03:00"
      timeZone: Europe/Berlin
  approval: Stage
  gates:
    - name: ceph
      soakSeconds: 600
      object:
        apiVersion: ceph.rook.io/v1
        kind: CephCluster
        namespace: rook-ceph
        name: rook-ceph
        field: {path: .status.ceph.health, values: [HEALTH_OK]}
  hooks:
    - name: announce
      when: BeforeNode
      job:
        timeoutSeconds: 3600
        spec:
          template:
            spec:
              containers:
                - {name: main, image: busybox, command: [sh, -c, "echo ${HOSTNAME}"]}
  snapshots:
    directory: /var/lib/refit/snapshots
"#;

pub fn with_spec(spec: Value) -> Value {
    let mut policy = objects(POLICY).remove(0);
    policy["spec"] = spec;
    policy
}

#[test]
fn plans_read_as_reviewed() {
    let mut dump = dump::objects(5);
    let held = dump
        .iter_mut()
        .find(|it| it["kind"] == "Machine" && it["metadata"]["labels"][label::CONTROL_PLANE].is_null());
    held.unwrap()["metadata"]["labels"][label::HOLD] = "true".into();
    dump.push(with_spec(json!({"approval": "Machine"})));
    let desk = Desk::new().with("policy.yaml", POLICY).with("held.json", json!(dump).to_string());
    let upgrade = format!("--from cluster.yaml hosts.yaml policy.yaml {UPGRADE} {AT}");
    assert_transcript("policy", desk.plan(&upgrade).transcript());
    assert_transcript("policy-markdown", desk.plan(&format!("{upgrade} -o markdown")).transcript());
    assert_transcript(
        "policy-held",
        desk.plan("--from held.json --to v1.33.4 --images images.yaml").transcript(),
    );
    let policies = desk.plan(&format!("{upgrade} -o json")).json(0)["policies"].take();
    assert_transcript("policy-json", format!("{policies:#}\n"));
}

#[test]
fn mistakes_in_a_policy_are_told_by_line_and_field() {
    let wrong = [
        ("Berlin", "Berlim"),
        ("\"03:00\"", "3am"),
        (".status.ceph.health", "'.status[.'"),
        ("/var/", "var/"),
    ];
    let wrong = wrong.into_iter().fold(POLICY.to_owned(), |text, (old, new)| edit(&text, old, new));
    let desk = Desk::new()
        .with("wrong.yaml", wrong)
        .with("slip.yaml", edit(POLICY, "approval:", "aproval:"))
        .with("day.yaml", edit(POLICY, "Friday", "Fri"));
    let runs = ["wrong.yaml", "-f slip.yaml", "day.yaml"]
        .map(|rest| desk.plan(&format!("--from cluster.yaml {rest}")));
    assert_transcript("policy-mistakes", runs.iter().map(|ran| ran.transcript()).collect());
}

#[test]
fn a_kind_that_cannot_exist_is_not_passed_over() {
    for (text, remedy) in [
        (edit(POLICY, "UpgradePolicy", "MaintenanceRules"), "write ClusterUpgrade or UpgradePolicy"),
        (edit(POLICY, "UpgradePolicy", "Machines"), "write ClusterUpgrade or UpgradePolicy"),
        (edit(CLUSTER, "kind: MachineDeployment", "kind: Ｍａｃｈｉｎｅ"), "in ASCII letters"),
    ] {
        let error = Desk::new().with("odd.yaml", text).plan("--from odd.yaml").error();
        assert!(error.starts_with("error: odd.yaml:") && error.contains(remedy), "{error}");
    }
}

#[test]
fn a_policy_that_cannot_be_followed_blocks() {
    let mut stored = with_spec(json!({"budget": 0}));
    stored["metadata"]["uid"] = "1".into();
    let twice = format!("{POLICY}---\n{}", edit(POLICY, "nights", "days"));
    for (policy, code) in [
        (stored.to_string(), "PolicyInvalid"),
        (twice, "PolicyOverlap"),
        (edit(POLICY, "03:00", "24:00"), "WindowTooShort"),
    ] {
        let desk = Desk::new().with("policy.yaml", policy);
        let report =
            desk.plan(&format!("--from cluster.yaml hosts.yaml policy.yaml {UPGRADE} -o json")).json(3);
        assert_eq!(column(&report["blockers"], "code"), [code]);
    }
}

#[test]
fn a_pull_request_is_planned_under_the_policy_that_it_leaves() {
    let desk = |base: &str, head: &str| {
        let cluster = format!("{CLUSTER}---\n{HOSTS}---\n");
        Desk::new().with("base/all.yaml", format!("{cluster}{base}")).with("head/all.yaml", cluster + head)
    };
    let wider = edit(POLICY, "approval: Stage", "budget: 2");
    for (base, head, budget, said) in [
        (POLICY, POLICY, json!(1), None),
        (POLICY, &wider, json!(2), Some("it is edited")),
        ("", POLICY, json!(1), Some("it is new")),
        (POLICY, "", Value::Null, Some("the edited files lack it")),
    ] {
        let report = desk(base, head).plan("--from base -f head -o json").json(0);
        assert_eq!(report["policies"][0]["budget"], budget);
        let messages = column(&report["warnings"], "message");
        assert_eq!(
            Vec::from_iter(messages.iter().filter_map(|it| it.split(',').next())),
            Vec::from_iter(said)
        );
    }
}

#[test]
fn the_policys_order_of_pools_counts_after_the_one_that_is_asked_for() {
    let mut all = objects(CLUSTER);
    let pool = all.iter().find(|object| object["kind"] == "MachineDeployment").unwrap().to_string();
    for name in ["a", "z"] {
        let mut other: Value = serde_json::from_str(&pool).unwrap();
        other["metadata"]["name"] = name.into();
        all.push(other);
    }
    all.push(with_spec(json!({"poolOrder": ["z", "of-another-cluster", "workers"]})));
    let desk = Desk::new().with("all.json", json!(all).to_string());
    for (flag, order) in [("", ["prod", "z", "workers", "a"]), ("--order a", ["prod", "a", "z", "workers"])] {
        let report =
            desk.plan(&format!("--from all.json --to v1.33.4 --images images.yaml {flag} -o json")).json(0);
        assert_eq!(column(&report["stages"], "name"), order);
    }
}

#[test]
fn an_approval_of_the_planned_fingerprint_is_not_asked_for_again() {
    let mut all = objects(CLUSTER);
    all.push(with_spec(json!({"approval": "Stage"})));
    let approvals = |all: &[Value]| {
        let desk = Desk::new().with("all.json", json!(all).to_string());
        desk.plan("--from all.json --to v1.33.4 --images images.yaml -o json").json(0)["policies"][0]["approvals"].take()
    };
    let wanted = approvals(&all);
    assert_eq!(column(&wanted, "owner"), ["KubeadmControlPlane/prod", "MachineDeployment/workers"]);
    let plane = all.iter_mut().find(|object| object["kind"] == "KubeadmControlPlane").unwrap();
    plane["metadata"]["annotations"] = json!({annotation::APPROVED: wanted[0]["fingerprint"]});
    assert_eq!(approvals(&all), json!([wanted[1]]));
}
