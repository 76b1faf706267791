//! What a Machine puts on its Node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use refit_api::cluster::{Machine, TaintPropagation};
use refit_api::keys::{annotation, taint};
use refit_planner::node::{Mismatch, expected_version, takes_machine_annotation, takes_machine_label};

use crate::kit::objects;

type Map = BTreeMap<String, String>;

/// With `superseded`, the Node will be replaced too, and evicted pods should prefer another.
pub fn sync(node: &mut Node, machine: &Machine, superseded: bool) {
    sync_metadata(node, machine);
    sync_taints(node, machine, superseded);

    let wrong_minor = Mismatch::of(expected_version(machine).as_ref(), node).is_some_and(|m| m.is_grave());
    let spec = node.spec.get_or_insert_default();
    let notes = node.metadata.annotations.get_or_insert_default();
    if wrong_minor && spec.unschedulable != Some(true) {
        spec.unschedulable = Some(true);
        notes.insert(annotation::CORDONED_FOR_VERSION.into(), String::new());
    } else if !wrong_minor && notes.remove(annotation::CORDONED_FOR_VERSION).is_some() {
        spec.unschedulable = None;
    }
}

fn sync_metadata(node: &mut Node, machine: &Machine) {
    let chosen = |all: &Map, wanted: fn(&str) -> bool| -> Map {
        all.iter().filter(|(key, _)| wanted(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    let labels = chosen(machine.labels(), takes_machine_label);
    let mut annotations = chosen(machine.annotations(), takes_machine_annotation);
    annotations.insert(annotation::NODE_CLUSTER_NAME.into(), machine.spec.cluster_name.clone());
    annotations.insert(annotation::NODE_CLUSTER_NAMESPACE.into(), objects::namespace(machine).into());
    annotations.insert(annotation::NODE_MACHINE.into(), machine.name_any());
    if let Some(owner) = objects::controller_of(machine) {
        annotations.insert(annotation::NODE_OWNER_KIND.into(), owner.kind.clone());
        annotations.insert(annotation::NODE_OWNER_NAME.into(), owner.name.clone());
    }

    for key in swap_ledger(node, annotation::NODE_LABELS_FROM_MACHINE, labels.keys().cloned()) {
        node.labels_mut().remove(&key);
    }
    for key in swap_ledger(node, annotation::NODE_ANNOTATIONS_FROM_MACHINE, annotations.keys().cloned()) {
        node.annotations_mut().remove(&key);
    }
    node.labels_mut().extend(labels);
    node.annotations_mut().extend(annotations);
}

fn sync_taints(node: &mut Node, machine: &Machine, superseded: bool) {
    let id = |taint: &Taint| format!("{}:{}", taint.key, taint.effect);
    let own = |propagation| {
        let chosen = machine.spec.taints.iter().filter(move |taint| taint.propagation == propagation);
        chosen.map(|own| Taint {
            key: own.key.clone(),
            value: own.value.clone(),
            effect: own.effect.clone(),
            time_added: None,
        })
    };
    let first_time = !node.annotations().contains_key(annotation::NODE_TAINTS_FROM_MACHINE);
    let mut wanted: Vec<_> = own(TaintPropagation::Always).collect();
    let earlier = swap_ledger(node, annotation::NODE_TAINTS_FROM_MACHINE, wanted.iter().map(id));
    wanted.extend(own(TaintPropagation::OnInitialization).filter(|_| first_time));
    wanted.extend(superseded.then(|| Taint {
        key: taint::OUTDATED.into(),
        effect: "PreferNoSchedule".into(),
        ..Default::default()
    }));

    let spec = node.spec.get_or_insert_default();
    let mut taints = spec.taints.take().unwrap_or_default();
    taints.retain(|taint| match wanted.iter().find(|other| id(other) == id(taint)) {
        Some(other) => other.value == taint.value,
        None => {
            ![taint::UNINITIALIZED, taint::OUTDATED].contains(&taint.key.as_str())
                && !earlier.contains(&id(taint))
        }
    });
    wanted.retain(|taint| taints.iter().all(|present| id(present) != id(taint)));
    spec.taints = Some([taints, wanted].concat()).filter(|taints| !taints.is_empty());
}

/// Records what the Machine puts on the Node, and returns what it put there before. Without the record,
/// something taken off the Machine could not be told from something that another put on the Node.
fn swap_ledger(node: &mut Node, ledger: &str, keys: impl Iterator<Item = String>) -> Vec<String> {
    let before = node.annotations_mut().insert(ledger.into(), keys.collect::<Vec<_>>().join(","));
    before.iter().flat_map(|keys| keys.split(',')).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use refit_api::cluster::MachineTaint;
    use serde_json::json;

    use super::*;

    fn taint_keys(node: &Node) -> Vec<&str> {
        node.spec
            .iter()
            .flat_map(|spec| spec.taints.iter().flatten())
            .map(|taint| taint.key.as_str())
            .collect()
    }

    #[test]
    fn labels_come_and_go_with_the_machines_and_others_stay() {
        let mut node: Node =
            serde_json::from_value(json!({"metadata": {"labels": {"node.cluster.x-k8s.io/own": ""}}}))
                .unwrap();
        let mut machine = Machine::default();
        let labels = ["a.node.cluster.x-k8s.io/rack", "evilnode.cluster.x-k8s.io/x", "team"];
        machine.labels_mut().extend(labels.map(|key| (key.into(), String::new())));
        sync(&mut node, &machine, false);
        assert_eq!(
            Vec::from_iter(node.labels().keys()),
            ["a.node.cluster.x-k8s.io/rack", "node.cluster.x-k8s.io/own"]
        );
        sync(&mut node, &Machine::default(), false);
        assert_eq!(Vec::from_iter(node.labels().keys()), ["node.cluster.x-k8s.io/own"]);
    }

    #[test]
    fn a_taint_for_initialization_is_not_put_back_and_a_second_sync_changes_nothing() {
        let taints = [taint::UNINITIALIZED, "foreign"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
        let mut node: Node =
            serde_json::from_value(json!({"metadata": {}, "spec": {"taints": taints}})).unwrap();
        let mut machine = Machine::default();
        machine.spec.taints =
            [("always", TaintPropagation::Always), ("once", TaintPropagation::OnInitialization)]
                .map(|(key, propagation)| MachineTaint {
                    key: key.into(),
                    value: None,
                    effect: "NoSchedule".into(),
                    propagation,
                })
                .into();
        sync(&mut node, &machine, true);
        assert_eq!(taint_keys(&node), ["foreign", "always", "once", taint::OUTDATED]);
        let settled = node.clone();
        sync(&mut node, &machine, true);
        assert_eq!(node, settled);

        node.spec.as_mut().unwrap().taints = None;
        sync(&mut node, &machine, false);
        assert_eq!(taint_keys(&node), ["always"]);
    }
}
