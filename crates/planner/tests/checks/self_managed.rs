//! A cluster that manages itself must keep a place for its provisioner, and its snapshots elsewhere.

use std::sync::Arc;

use kube::ResourceExt;
use refit_api::keys::label;
use refit_planner::Code;
use refit_planner::checks::is_provisioner;
use refit_planner::forecast::Action;
use serde_json::{Value, json};

use crate::case::{Case, OLD, WORKERS, parse};

const IRONIC: &str = "Pod/metal/ironic-0";

/// Ironic runs on `worker-0`, which is replaced by way of the spare. The control plane has its taint.
fn with_ironic(spec: Value) -> Case {
    let mut case = Case::new();
    for node in &mut case.contents().nodes {
        let tainted = node
            .name_any()
            .contains("cp")
            .then(|| json!([{"key": label::NODE_CONTROL_PLANE, "effect": "NoSchedule"}]));
        let mut whole = json!(**node);
        let state = json!({"spec": {"taints": tainted}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        json_patch::merge(&mut whole, &state);
        *node = Arc::new(parse(whole));
    }
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "ironic", "uid": "1", "controller": true});
    let mut pod = json!({
        "metadata": {"name": "ironic-0", "namespace": "metal", "ownerReferences": [owner]},
        "spec": {"nodeName": "host-worker-0", "containers": [{"name": "a", "image": "example/ironic:1"}]},
    });
    json_patch::merge(&mut pod["spec"], &spec);
    case.contents().provisioners = Some(vec![parse(pod)]);
    case.roll_workers(OLD);
    case
}

fn pod(case: &mut Case) -> &mut k8s_openapi::api::core::v1::Pod {
    &mut case.contents().provisioners.as_mut().unwrap()[0]
}

fn label_node(case: &mut Case, name: &str, key: &str) {
    let node = case.contents().nodes.iter_mut().find(|node| node.name_any() == name).unwrap();
    Arc::make_mut(node).labels_mut().insert(key.into(), "yes".into());
}

#[test]
fn a_provisioner_that_is_tied_to_a_doomed_node_blocks_only_a_cluster_that_manages_itself() {
    with_ironic(json!({})).is_clear();
    let mut case = with_ironic(json!({"nodeSelector": {"kubernetes.io/hostname": "host-worker-0"}}));
    case.blocks(Code::ProvisionerStranded, &[IRONIC, "host-worker-0 in stage 1", "no other Node"]);
    case.contents().provisioners = None;
    case.is_clear();
}

#[test]
fn a_label_that_was_set_by_hand_goes_with_the_last_node_that_has_it() {
    let labelled = |key: &str| {
        let wanted = json!([{"matchExpressions": [{"key": key, "operator": "Exists"}]}]);
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": wanted}});
        let mut case = with_ironic(json!({"affinity": {"nodeAffinity": required}}));
        label_node(&mut case, "host-worker-0", key);
        label_node(&mut case, "host-worker-1", key);
        case.is_clear();
        case.replace("worker-1").blocks(Code::ProvisionerStranded, &["host-worker-1", "set by hand"]);
        case.edit("Machine/worker-0", json!({"metadata": {"labels": {key: "yes"}}}));
        case
    };
    labelled("node-role.kubernetes.io/ironic").is_clear();
    // A Machine does not hand this one to its Node.
    labelled("ironic").blocks(Code::ProvisionerStranded, &["set by hand"]);
}

#[test]
fn the_only_worker_may_go_first_if_the_provisioner_tolerates_the_control_plane() {
    let without_surge = |spec| {
        let mut case = with_ironic(spec);
        case.contents().nodes.retain(|node| node.name_any() != "host-worker-1");
        (case.stages, case.forecast.steps) = Default::default();
        case.stage(WORKERS, json!({"template": {"spec": {"version": OLD}}}));
        case.step(Action::Delete, "worker-0", "host-worker-0").step(Action::Create, "new", "host-worker-0");
        case
    };
    without_surge(json!({})).blocks(Code::ProvisionerStranded, &[IRONIC, "maxSurge"]);
    without_surge(json!({"tolerations": [{"key": "other", "operator": "Exists"}]}))
        .blocks(Code::ProvisionerStranded, &[]);
    without_surge(json!({"tolerations": [{"key": label::NODE_CONTROL_PLANE}]})).is_clear();
}

#[test]
fn a_provisioner_with_no_controller_or_with_a_local_volume_cannot_move() {
    let mut case = with_ironic(json!({}));
    pod(&mut case).metadata.owner_references = None;
    case.blocks(Code::ProvisionerStranded, &["nothing would start it again"]);

    let mut case =
        with_ironic(json!({"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "images"}}]}));
    let volume = json!({"hostPath": {"path": "/a"}, "claimRef": {"namespace": "metal", "name": "images"}});
    case.contents().volumes.push(parse(json!({"metadata": {"name": "disk"}, "spec": volume})));
    let ironic = pod(&mut case).clone();
    case.contents().pods.push(ironic);
    let blockers = case.findings().blockers;
    assert_eq!(
        Vec::from_iter(blockers.iter().map(|it| it.code)),
        [Code::LocalData, Code::ProvisionerStranded]
    );
    assert!(blockers[1].message.contains("its volume disk"), "{blockers:?}");
}

#[test]
fn provisioners_are_told_by_their_image_or_their_labels() {
    let is = |image: &str, labels: Value| {
        is_provisioner(&parse(
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": image}]}}),
        ))
    };
    assert!(is("example:5000/metal3/baremetal-operator@sha256:00", json!({})));
    assert!(is("a", json!({label::PROVIDER: "cluster-api"})) && is("a", json!({label::PROVISIONER: "true"})));
    assert!(!is("ironic/web", json!({})) && !is("ironic", json!({label::PROVISIONER: "false"})));
}

#[test]
fn snapshots_must_be_kept_outside_the_cluster() {
    let storing = |snapshots: Value, volume: Value| {
        let mounts = json!([{"name": "a", "mountPath": "/backups"}]);
        let mut case = with_ironic(
            json!({"volumes": [volume], "containers": [{"name": "manager", "volumeMounts": mounts}]}),
        );
        pod(&mut case).labels_mut().insert(label::REFIT.0.into(), label::REFIT.1.into());
        case.add(
            "refit.cluster.x-k8s.io/v1alpha1",
            "UpgradePolicy/rules",
            json!({"spec": {"snapshots": snapshots}}),
        );
        case
    };
    let (host, network) = (
        json!({"name": "a", "hostPath": {"path": "/b"}}),
        json!({"name": "a", "nfs": {"server": "a", "path": "/b"}}),
    );
    let bucket =
        |endpoint| json!({"s3": {"bucket": "a", "credentialsSecretName": "b", "endpoint": endpoint}});
    storing(json!({"directory": "/backups/prod"}), network.clone()).is_clear();
    storing(json!({"directory": "/backups-2"}), network)
        .blocks(Code::SnapshotsAtRisk, &["no volume at /backups-2"]);
    storing(json!({"directory": "/backups"}), host.clone())
        .blocks(Code::SnapshotsAtRisk, &["UpgradePolicy/rules", "its host"]);
    storing(bucket("https://s3.example.com"), host.clone()).is_clear();
    storing(bucket("http://minio.storage.svc:9000"), host)
        .blocks(Code::SnapshotsAtRisk, &["minio.storage.svc is in the cluster"]);
}
