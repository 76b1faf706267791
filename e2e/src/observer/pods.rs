//! Invariant 6, that pods leave by eviction, and what the workload cluster shows of invariant 5.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};
use kube::ResourceExt;
use refit_api::Version;
use refit_api::keys::{annotation, label};

use super::Violation;
use super::journal::{Event, Fate, Object};
use super::machines::Facts;

pub fn judge(events: &[Event], facts: &Facts) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut in_service = BTreeSet::new();
    let mut api_servers = BTreeMap::new();
    let mut leaving = BTreeSet::new();
    for event in events {
        let exists = event.fate == Fate::Exists;
        match &event.object {
            Object::Node(node) if exists && is_in_service(node) => drop(in_service.insert(node.name_any())),
            Object::Node(node) => drop(in_service.remove(&node.name_any())),
            Object::Pod(pod) => {
                let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
                // On a Node that is in service, a pod is its own controller's to delete.
                let drained = !in_service.contains(&node) && !facts.undrained_nodes.contains(&node);
                let leaves = (event.fate == Fate::Deleted || pod.metadata.deletion_timestamp.is_some())
                    && leaving.insert(pod.uid());
                if leaves && drained && must_be_evicted(pod) && !was_evicted(pod) && !facts.cluster_deleted {
                    violations.push(Violation(
                        6,
                        format!("pod {} left {node} without an eviction", pod.name_any()),
                    ));
                }

                let Some(minor) = api_server_minor(pod) else { continue };
                if !exists {
                    api_servers.remove(&node);
                } else if api_servers.insert(node.clone(), minor).is_none()
                    && let Some(other) = api_servers.values().find(|other| other.abs_diff(minor) > 1)
                {
                    violations
                        .push(Violation(5, format!("{node} runs API server 1.{minor} beside 1.{other}")));
                }
            }
            _ => {}
        }
    }
    violations
}

/// One that a swap has cordoned still is: its pods leave by being scaled down, after their successors are ready.
fn is_in_service(node: &Node) -> bool {
    node.spec.as_ref().is_none_or(|spec| spec.unschedulable != Some(true))
        || node.annotations().contains_key(annotation::SWAP_LEAVING)
}

pub fn is_application(pod: &Pod) -> bool {
    pod.metadata.namespace.as_deref() != Some("kube-system")
}

pub fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

fn must_be_evicted(pod: &Pod) -> bool {
    is_application(pod)
        && pod.status.as_ref().is_some_and(|status| status.phase.as_deref() != Some("Pending"))
        && !pod.labels().contains_key(label::DRAIN)
        && pod.owner_references().iter().all(|owner| owner.kind != "DaemonSet")
}

fn was_evicted(pod: &Pod) -> bool {
    condition(pod, "DisruptionTarget").and_then(|target| target.reason.as_deref())
        == Some("EvictionByEvictionAPI")
}

fn api_server_minor(pod: &Pod) -> Option<u64> {
    let container =
        pod.spec.as_ref()?.containers.iter().find(|container| container.name == "kube-apiserver")?;
    Some(container.image.as_ref()?.rsplit(':').next()?.parse::<Version>().ok()?.minor())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::super::journal::Journal;
    use super::*;

    #[test]
    fn a_pod_deleted_from_a_cordoned_node_must_have_been_evicted() {
        let violations = |cordoned: bool, reason: &str| {
            let node = json!({"metadata": {"name": "a"}, "spec": {"unschedulable": cordoned}});
            let pod = json!({
                "metadata": {"namespace": "default", "name": "web"},
                "spec": {"nodeName": "a", "containers": []},
                "status": {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}]},
            });
            let journal = Journal::default();
            journal.record::<Node>(from_value(node).unwrap(), Fate::Exists);
            journal.record::<Pod>(from_value(pod).unwrap(), Fate::Deleted);
            judge(&journal.until(u64::MAX), &Facts::default()).len()
        };
        assert_eq!(violations(true, "DeletionByPodGC"), 1);
        assert_eq!(violations(true, "EvictionByEvictionAPI"), 0);
        assert_eq!(violations(false, ""), 0);
    }
}
