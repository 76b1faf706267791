//! DaemonSets, Deployments and the scheduler, each reduced to what a drain can tell.

use refit_api::keys::fnv1a;
use serde_json::{Value, json};

use crate::sim::selector::selects;
use crate::sim::store::{DAEMON_SET, DEPLOYMENT, Fields, NODE, Object, POD, Store, by_node};

const HASH: &str = "pod-template-hash";

/// Binds each waiting pod to a Node that admits it: one that it is not asked to avoid, then the emptiest.
pub fn schedule(store: &mut Store) {
    let nodes = store.list(NODE);
    for pod in store.list(POD).iter().filter(|pod| pod.node().is_none()) {
        let pods = store.list(POD);
        let repels = |node: &Value, soft: bool| {
            let mut taints = node["spec"]["taints"].items().iter();
            taints.any(|taint| (taint["effect"] == "PreferNoSchedule") == soft && !tolerates(pod, taint))
        };
        let load = |node: &Value| {
            pods.iter()
                .filter(|other| other.node() == Some(node.name()) && other.namespace() == pod.namespace())
                .count()
        };
        let labels = json!({"matchLabels": pod["spec"]["nodeSelector"]});
        let best = nodes
            .iter()
            .filter(|node| {
                node["spec"]["unschedulable"] != true && !repels(node, false) && selects(&labels, node)
            })
            .min_by_key(|node| (repels(node, true), load(node)));
        if let Some(node) = best {
            store.edit(POD, pod, |pod| pod["spec"]["nodeName"] = node.name().into());
        }
    }
}

pub fn tolerates(pod: &Value, taint: &Value) -> bool {
    pod["spec"]["tolerations"].items().iter().any(|toleration| {
        let fits = |field: &str| toleration[field].text().is_empty() || toleration[field] == taint[field];
        fits("key")
            && fits("effect")
            && (toleration["operator"] == "Exists" || toleration["value"].text() == taint["value"].text())
    })
}

/// Runs one pod of each DaemonSet on every Node, whatever its taints.
pub fn sync_daemon_sets(store: &mut Store) {
    for set in store.list(DAEMON_SET) {
        let (pods, hash) = (by_node(pods_of(store, &set)), template_hash(&set));
        for node in store.list(NODE) {
            match pods.get(node.name()).and_then(|pods| pods.first()) {
                Some(pod) if pod["metadata"]["labels"][HASH] != hash => store.terminate(pod, None),
                Some(_) => {}
                None => {
                    let mut pod = new_pod(&set, owner(&set));
                    pod["spec"]["nodeName"] = node.name().into();
                    store.put(POD, pod);
                }
            }
        }
    }
}

/// Keeps each Deployment at its replicas. Pods of an older template go once the new ones are ready.
pub fn sync_deployments(store: &mut Store) {
    for deployment in store.list(DEPLOYMENT) {
        let wanted = deployment["spec"]["replicas"].as_u64().unwrap_or(1) as usize;
        let hash = template_hash(&deployment);
        let live = pods_of(store, &deployment).into_iter().filter(|pod| !pod.is_terminating());
        let (new, old): (Vec<_>, Vec<_>) = live.partition(|pod| pod["metadata"]["labels"][HASH] == hash);
        let ready = |pods: &[Object]| pods.iter().filter(|pod| pod.is_ready()).count();

        // Pods name the ReplicaSet that would stand between, though there is no such object.
        let mut replica_set = owner(&deployment);
        replica_set["kind"] = "ReplicaSet".into();
        replica_set["name"] = format!("{}-{hash}", deployment.name()).into();
        for _ in new.len()..wanted {
            store.put(POD, new_pod(&deployment, replica_set.clone()));
        }
        for pod in new.iter().skip(wanted).chain(old.iter().filter(|_| ready(&new) >= wanted)) {
            store.terminate(pod, None);
        }
        let status = json!({
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": new.len() + old.len(),
            "updatedReplicas": new.len(),
            "readyReplicas": ready(&new) + ready(&old),
            "availableReplicas": ready(&new) + ready(&old),
        });
        store.edit(DEPLOYMENT, &deployment, |deployment| deployment["status"] = status);
    }
}

pub fn owner(object: &Value) -> Value {
    json!({
        "apiVersion": object["apiVersion"], "kind": object["kind"], "name": object.name(),
        "uid": object["metadata"]["uid"], "controller": true,
    })
}

pub fn pods_of(store: &Store, workload: &Value) -> Vec<Object> {
    let mut pods = store.list(POD);
    pods.retain(|pod| pod["metadata"]["ownerReferences"][0]["uid"] == workload["metadata"]["uid"]);
    pods
}

fn template_hash(workload: &Value) -> String {
    format!("{:08x}", fnv1a(workload["spec"]["template"].to_string().as_bytes()))
}

pub fn new_pod(workload: &Value, owner: Value) -> Value {
    let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(8).collect();
    let mut pod = workload["spec"]["template"].clone();
    pod["metadata"]["name"] = format!("{}-{suffix}", owner["name"].text()).into();
    pod["metadata"]["namespace"] = workload.namespace().into();
    pod["metadata"]["labels"][HASH] = template_hash(workload).into();
    pod["metadata"]["ownerReferences"] = json!([owner]);
    pod["status"] = json!({"phase": "Pending"});
    pod
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_to_be_avoided_is_used_only_when_the_others_are_cordoned() {
        let mut store = Store::default();
        let taints = json!([{"key": "old", "effect": "PreferNoSchedule"}]);
        store.put(NODE, json!({"metadata": {"name": "avoided"}, "spec": {"taints": taints}}));
        let mut place = |name, cordoned| {
            store.put(NODE, json!({"metadata": {"name": "plain"}, "spec": {"unschedulable": cordoned}}));
            store.put(POD, json!({"metadata": {"namespace": "default", "name": name}}));
            schedule(&mut store);
            store.get(POD, "default", name).unwrap().node().unwrap().to_owned()
        };
        assert_eq!([place("a", false), place("b", false), place("c", true)], ["plain", "plain", "avoided"]);
    }
}
