use std::sync::Arc;

use kube::ResourceExt;
use refit_api::keys::{annotation, label};
use refit_planner::checks::{Disks, Facts};
use refit_planner::{Blocker, Code};
use serde_json::{Value, json};

use crate::case::{Case, OLD, only, parse};

const HOSTNAME: &str = "kubernetes.io/hostname";

fn with_volume(mut spec: Value, affinity: Option<[&str; 2]>, phase: &str) -> Case {
    let mut case = Case::new();
    case.roll_workers(OLD);
    spec["claimRef"] = json!({"namespace": "shop", "name": "orders"});
    if let Some([key, value]) = affinity {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [term]}});
    }
    let volume = json!({"metadata": {"name": "disk-1"}, "spec": spec, "status": {"phase": phase}});
    case.contents().volumes.push(parse(volume));
    case
}

fn local(node: &str, phase: &str) -> Case {
    with_volume(json!({"local": {"path": "/mnt/disk"}}), Some([HOSTNAME, node]), phase)
}

#[test]
fn a_bound_local_volume_is_named_with_the_cleaning_mode_and_reuse() {
    let mut case = local("host-worker-0", "Bound");
    let names = ["BareMetalHost/host-worker-0", "Machine/worker-0", "disk-1 (claim shop/orders)"];
    case.blocks(Code::LocalData, &names);
    case.blocks(Code::LocalData, &["automatedCleaningMode is metadata", "nodeReuse is off"]);

    case.edit("Metal3Machine/worker-0", json!({"spec": {"automatedCleaningMode": "disabled"}}));
    case.edit("Metal3MachineTemplate/node", json!({"spec": {"nodeReuse": true}}));
    case.blocks(Code::LocalData, &["automatedCleaningMode is disabled", "nodeReuse is on"]);
}

#[test]
fn a_volume_that_is_unbound_or_on_a_host_that_stays_is_no_loss() {
    local("host-worker-0", "Available").is_clear();
    local("host-worker-0", "Released").is_clear();
    local("host-worker-1", "Bound").is_clear();
}

#[test]
fn a_drivers_volume_is_local_only_if_it_names_the_node() {
    let csi = |affinity| with_volume(json!({"csi": {"driver": "d", "volumeHandle": "1"}}), affinity, "Bound");
    csi(None).is_clear();
    csi(Some(["topology.kubernetes.io/zone", "east"])).is_clear();
    let mut case = csi(Some(["topology.topolvm.io/node", "host-worker-0"]));
    let labels = Arc::make_mut(&mut case.contents().nodes[3]).labels_mut();
    labels.insert("topology.topolvm.io/node".into(), "host-worker-0".into());
    case.blocks(Code::LocalData, &["disk-1"]);
}

#[test]
fn a_host_path_volume_is_where_its_pod_runs() {
    let mut case = with_volume(json!({"hostPath": {"path": "/data"}}), None, "Bound");
    case.is_clear();
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "orders"}}]);
    let spec = json!({"nodeName": "host-worker-0", "containers": [], "volumes": volumes});
    case.contents().pods.push(parse(json!({"metadata": {"namespace": "shop", "name": "db"}, "spec": spec})));
    case.blocks(Code::LocalData, &["disk-1"]);
}

#[test]
fn the_label_counts_on_a_host_a_machine_or_a_node() {
    let labelled = |title: &str, value: &str| {
        let mut case = Case::new();
        case.roll_workers(OLD).edit(title, json!({"metadata": {"labels": {label::HOLDS_DATA: value}}}));
        case
    };
    labelled("BareMetalHost/host-worker-0", "true").blocks(Code::LocalData, &["it has the label"]);
    labelled("Machine/worker-0", "").blocks(Code::LocalData, &["its Machine has the label"]);
    labelled("Machine/worker-0", "false").is_clear();

    let mut case = labelled("BareMetalHost/host-worker-1", "true");
    case.is_clear();
    Arc::make_mut(&mut case.contents().nodes[3]).labels_mut().insert(label::HOLDS_DATA.into(), "true".into());
    case.blocks(Code::LocalData, &["its Node has the label"]);

    let offline = Case { facts: Facts::default(), ..labelled("Machine/worker-0", "true") };
    only(&offline.findings().blockers, Code::LocalData, &[]);
}

/// As the issuer of permits is told.
fn loss(case: &Case, machine: &str, at_once: usize) -> Vec<Blocker> {
    let inventory = case.inventory();
    let disks = Disks::of(&inventory, case.facts.contents.as_ref().ok());
    disks.loss(&inventory.machines[machine], at_once).into_iter().collect()
}

fn acknowledge(case: &mut Case, code: &str) {
    case.edit("Machine/worker-0", json!({"metadata": {"annotations": {annotation::ACKNOWLEDGED: code}}}));
}

#[test]
fn one_machines_loss_is_named_until_it_is_acknowledged() {
    let mut case = local("host-worker-0", "Bound");
    let said = ["disk-1", "is metadata", "nodeReuse is off", "approve --machine worker-0 --acknowledge"];
    only(&loss(&case, "worker-0", 1), Code::LocalData, &said);
    assert_eq!(loss(&case, "worker-1", 1), []);

    acknowledge(&mut case, "DisruptionBudget");
    only(&loss(&case, "worker-0", 1), Code::LocalData, &[]);
    acknowledge(&mut case, "LocalData");
    assert_eq!(loss(&case, "worker-0", 1), []);
    case.warns(Code::LocalData, &["disk-1", "has been acknowledged"]);
}

#[test]
fn a_free_host_that_holds_data_is_not_written_to_unasked() {
    let mut case = Case::new();
    case.roll_workers(OLD).forecast.spares.push("spare".into());
    case.is_clear();
    case.edit("BareMetalHost/spare", json!({"metadata": {"labels": {label::HOLDS_DATA: "true"}}}));
    case.blocks(Code::LocalData, &["BareMetalHost/spare", "it is free"]);
    for machine in ["cp-0", "worker-0"] {
        only(&loss(&case, machine, 1), Code::LocalData, &["BareMetalHost/spare", machine]);
    }

    case.add_host("untouched");
    assert_eq!(loss(&case, "worker-0", 1), []);
    only(&loss(&case, "worker-0", 2), Code::LocalData, &["BareMetalHost/spare"]);

    // nodeReuse keeps a host for its pool so that the data is found again.
    case.edit("BareMetalHost/spare", json!({"metadata": {"labels": {label::HOST_REUSE: "md-workers"}}}));
    assert_eq!(loss(&case, "worker-0", 2), []);
    case.is_clear();
}
