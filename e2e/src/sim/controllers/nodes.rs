//! The node lifecycle controller, and the collection of pods whose Node is gone or out of service.

use std::collections::BTreeSet;
use std::time::Duration;

use refit_api::keys::taint::OUT_OF_SERVICE;
use serde_json::{Value, json};

use super::workloads::tolerates;
use crate::sim::cluster::State;
use crate::sim::store::{Fields, NODE, POD};

/// The real grace period. A kubelet that runs, and is cut off from the API, is given all of it.
const GRACE: Duration = Duration::from_secs(50);
/// For a host without power the wait is shortened, since nothing can come of it.
const GRACE_WITHOUT_POWER: Duration = Duration::from_secs(2);

pub fn monitor(state: &mut State) {
    let powered = BTreeSet::from_iter(state.hosts.values().map(|host| &host.node[..]));
    for node in state.store.list(NODE) {
        let grace = if powered.contains(node.name()) { GRACE } else { GRACE_WITHOUT_POWER };
        let silent = state.heartbeats.get(node.name()).is_none_or(|heard| heard.elapsed() > grace);
        if !silent && taints(&node) == node["spec"]["taints"].items() {
            continue;
        }
        state.store.edit(NODE, &node, |node| {
            if silent {
                for type_ in ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"] {
                    node.set_condition(
                        type_,
                        "Unknown",
                        "NodeStatusUnknown",
                        "Kubelet stopped posting node status.",
                    );
                }
            }
            let taints = taints(node);
            if taints != node["spec"]["taints"].items() {
                node["spec"]["taints"] = taints.into();
            }
        });
    }
    for pod in state.store.list(POD) {
        match pod.node().map(|name| state.store.get(NODE, "", name)) {
            Some(None) => state.store.remove(POD, &pod),
            Some(Some(node)) if expels(&node, &pod) => state.store.remove(POD, &pod),
            Some(Some(node)) if pod.is_ready() && node.condition("Ready")["status"] == "Unknown" => {
                state.store.edit(POD, &pod, |pod| pod.set_condition("Ready", "False", "", ""));
            }
            _ => {}
        }
    }
}

/// Whether the pod is deleted without waiting for its kubelet, which takes a Node that is not Ready.
fn expels(node: &Value, pod: &Value) -> bool {
    let mut taints = node["spec"]["taints"].items().iter().filter(|taint| taint["key"] == OUT_OF_SERVICE);
    // A DaemonSet's pod would be made again at once, since those run here whatever the taints.
    node.condition("Ready")["status"] != "True"
        && !(pod.is_owned_by("Node") || pod.is_owned_by("DaemonSet"))
        && taints.any(|taint| pod.is_terminating() || !tolerates(pod, taint))
}

/// Those that follow from a Node's state, and any others that it has.
fn taints(node: &Value) -> Vec<Value> {
    let ready = node.condition("Ready")["status"].text();
    let rules = [
        ("node.kubernetes.io/not-ready", "NoSchedule", ready == "False"),
        ("node.kubernetes.io/not-ready", "NoExecute", ready == "False"),
        ("node.kubernetes.io/unreachable", "NoSchedule", ready == "Unknown"),
        ("node.kubernetes.io/unreachable", "NoExecute", ready == "Unknown"),
        ("node.kubernetes.io/unschedulable", "NoSchedule", node["spec"]["unschedulable"] == true),
    ];
    let mut taints = node["spec"]["taints"].items().to_vec();
    for (key, effect, wanted) in rules {
        match taints.iter().position(|taint| taint["key"] == key && taint["effect"] == effect) {
            Some(index) if !wanted => drop(taints.remove(index)),
            None if wanted => taints.push(json!({"key": key, "effect": effect})),
            _ => {}
        }
    }
    taints
}
