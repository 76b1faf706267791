//! Kubelets: they register and report their Nodes, mirror their static pods, and start and stop pods.

use std::time::Instant;

use serde_json::{Value, json};

use crate::sim::cluster::{Kubelet, Software, State};
use crate::sim::store::{Fields, NODE, Object, POD, SYSTEM, Store, by_node};

const NO_NETWORK: &str = "container runtime network not ready: NetworkReady=false \
    reason:NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized";

pub fn sync_all(state: &mut State) {
    let connected = state.hosts.values().filter(|host| state.kubelet_is_connected(host));
    let connected: Vec<_> = connected.map(|host| (host.address, state.member_runs(host))).collect();
    let mut placed = by_node(state.store.list(POD));
    for (address, member_runs) in connected {
        if let Some(host) = state.hosts.get_mut(&address) {
            state.heartbeats.insert(host.node.clone(), Instant::now());
            let pods = placed.remove(&host.node).unwrap_or_default();
            sync(&mut state.store, host, &pods, member_runs);
        }
    }
}

fn sync(store: &mut Store, host: &mut Software, pods: &[Object], member_runs: bool) {
    let Some(kubelet) = &mut host.kubelet else { return };
    let node = store.get(NODE, "", &host.node);
    if !kubelet.registered {
        kubelet.registered = true;
        return register(store, kubelet, node.is_some());
    }
    // A kubelet whose Node was deleted does not register again until it restarts.
    let Some(node) = node else { return };

    let (ready, reason, message) = match kubelet.network_plugin {
        true => ("True", "KubeletReady", "kubelet is posting ready status"),
        false => ("False", "KubeletNotReady", NO_NETWORK),
    };
    if node.condition("Ready")["message"] != message {
        store.edit(NODE, &node, |node| report(node, ready, reason, message));
    }

    for pod in pods {
        if pod.is_terminating() {
            store.remove(POD, pod);
        } else if !(pod.is_owned_by("Node") || pod.is_finished())
            && (kubelet.network_plugin || pod["spec"]["hostNetwork"] == true)
        {
            run(store, pod, true);
        }
    }
    for pod in &host.static_pods {
        let healthy =
            !pod.crashes && (member_runs || pod.manifest["metadata"]["labels"]["component"] != "etcd");
        match store.get(POD, SYSTEM, pod.manifest.name()) {
            Some(mirror) => run(store, &mirror, healthy),
            None => {
                let mut mirror = pod.manifest.clone();
                mirror["metadata"]["ownerReferences"] = json!([super::workloads::owner(&node)]);
                store.put(POD, mirror);
            }
        }
    }
}

/// A Node of the same name that is still there is taken over, with the spec that it has.
fn register(store: &mut Store, kubelet: &Kubelet, exists: bool) {
    let mut node = kubelet.registration.clone();
    report(
        &mut node,
        "False",
        "KubeletNotReady",
        "container runtime status check may not have completed yet",
    );
    if exists {
        store.edit(NODE, &node, |stored| stored["status"] = node["status"].clone());
    } else {
        store.put(NODE, node);
    }
}

fn report(node: &mut Value, ready: &str, reason: &str, message: &str) {
    node.set_condition(
        "MemoryPressure",
        "False",
        "KubeletHasSufficientMemory",
        "kubelet has sufficient memory available",
    );
    node.set_condition("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure");
    node.set_condition(
        "PIDPressure",
        "False",
        "KubeletHasSufficientPID",
        "kubelet has sufficient PID available",
    );
    node.set_condition("Ready", ready, reason, message);
}

fn run(store: &mut Store, pod: &Value, healthy: bool) {
    if pod["status"]["phase"] == "Running" && pod.is_ready() == healthy {
        return;
    }
    let (ready, reason, state) = match healthy {
        true => ("True", "", json!({"running": {}})),
        false => ("False", "ContainersNotReady", json!({"waiting": {"reason": "CrashLoopBackOff"}})),
    };
    let container = |spec: &Value| {
        json!({
            "name": spec["name"], "image": spec["image"], "imageID": "",
            "ready": healthy, "restartCount": u8::from(!healthy), "state": state,
        })
    };
    store.edit(POD, pod, |pod| {
        pod["status"]["phase"] = "Running".into();
        pod["status"]["containerStatuses"] =
            pod["spec"]["containers"].items().iter().map(container).collect();
        pod.set_condition("PodScheduled", "True", "", "");
        pod.set_condition("Initialized", "True", "", "");
        pod.set_condition("ContainersReady", ready, reason, "");
        pod.set_condition("Ready", ready, reason, "");
    });
}
