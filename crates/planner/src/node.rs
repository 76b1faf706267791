//! What a Node says about its Machine, and which labels it is given.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::Version;
use refit_api::cluster::Machine;
use refit_api::keys::label;

use crate::in_place::Mark;
use crate::{Blocker, Code, Health, words};

const SILENCE: SignedDuration = SignedDuration::from_secs(60);
const PRESSURES: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

pub(crate) fn condition<'a>(node: &'a Node, type_: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == type_)
}

pub fn readiness(node: &Node) -> Health {
    let Some(ready) = condition(node, "Ready") else {
        return Health::Unknown("it has not reported yet".into());
    };
    let why =
        || words::quote(ready.message.as_deref().or(ready.reason.as_deref()).unwrap_or("no reason given"));
    match ready.status.as_str() {
        "True" => Health::Healthy,
        "False" => Health::Failing(why()),
        _ => Health::Unknown(why()),
    }
}

/// Ready, and under no pressure.
pub fn health(node: &Node) -> Health {
    let pressed = PRESSURES.iter().find(|type_| condition(node, type_).is_some_and(|c| c.status == "True"));
    match (readiness(node), pressed) {
        (Health::Healthy, Some(pressure)) => Health::Failing(format!("it reports {pressure}")),
        (readiness, _) => readiness,
    }
}

/// Its kubelet has been silent for longer than Kubernetes' grace period.
pub fn is_unreachable(node: &Node) -> bool {
    condition(node, "Ready").is_some_and(|ready| ready.status == "Unknown")
}

/// Unreachable for so long that this is no restart of its kubelet.
pub fn has_fallen_silent(node: &Node, now: Timestamp) -> bool {
    let since = condition(node, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
    is_unreachable(node) && since.is_none_or(|since| now.duration_since(since.0) >= SILENCE)
}

pub fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

/// Whether a Machine's label goes on its Node. A kubelet cannot set those of these domains itself, and nothing
/// else of a Machine's belongs there.
pub fn takes_machine_label(key: &str) -> bool {
    key.starts_with("node-role.kubernetes.io/")
        || is_within(key, "node-restriction.kubernetes.io")
        || takes_machine_annotation(key)
}

pub fn takes_machine_annotation(key: &str) -> bool {
    is_within(key, "node.cluster.x-k8s.io")
}

/// Whether a host's label goes on its Node, under the prefixes that the Metal3Cluster names.
pub fn takes_host_label(key: &str, prefixes: &[&str]) -> bool {
    key != label::HOST_UID && key.split_once('/').is_some_and(|(prefix, _)| prefixes.contains(&prefix))
}

fn is_within(key: &str, domain: &str) -> bool {
    let rest = key.split('/').next().and_then(|prefix| prefix.strip_suffix(domain));
    rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// A kubelet that is not the version its Machine asks for, because the image holds another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub wanted: Version,
    pub running: Version,
}

impl Mismatch {
    pub fn of(wanted: Option<&Version>, node: &Node) -> Option<Self> {
        let running: Version = node.status.as_ref()?.node_info.as_ref()?.kubelet_version.parse().ok()?;
        let wanted = wanted.filter(|wanted| wanted.release() != running.release())?;
        Some(Self { wanted: wanted.clone(), running })
    }

    /// Another patch is worth a warning. Another minor must not get workloads, or be repeated.
    pub fn is_grave(&self) -> bool {
        self.wanted.series() != self.running.series()
    }

    pub fn describe(&self) -> String {
        format!("its kubelet is {}, but the Machine asks for {}", self.running, self.wanted)
    }
}

/// The version that a Machine's kubelet must have. It may have either while it is upgraded in place.
pub fn expected_version(machine: &Machine) -> Option<Version> {
    machine.spec.parsed_version().filter(|_| Mark::of(machine).is_none_or(|mark| mark.version.is_none()))
}

/// Why this Node keeps its Machine from being ready.
pub fn blocker(node: &Node, wanted: Option<&Version>) -> Option<Blocker> {
    let object = format!("Node/{}", node.name_any());
    if let Some(mismatch) = Mismatch::of(wanted, node).filter(Mismatch::is_grave) {
        let message = format!("{}, so it is cordoned and does not count as available", mismatch.describe());
        let remedy =
            format!("point its owner at a Metal3MachineTemplate whose image holds {}", mismatch.wanted);
        return Some(Blocker::new(Code::KubeletVersionMismatch, object, message, remedy));
    }
    let health = health(node);
    let why = health.problem()?;
    // The kubelet gives this reason whatever the container runtime.
    Some(if why.contains("NetworkPluginNotReady") {
        let message = format!("it is not Ready for want of a network plugin ({why})");
        let remedy =
            "install a network plugin (CNI) in the cluster, or see why its pod does not start on this Node";
        Blocker::new(Code::NetworkPluginMissing, object, message, remedy)
    } else {
        let remedy = "if this lasts, check the host and its kubelet, or delete its Machine";
        Blocker::new(Code::NodeNotReady, object, format!("it is not healthy: {why}"), remedy)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn code(kubelet: &str, conditions: serde_json::Value) -> Option<Code> {
        let node = json!({"metadata": {}, "status": {"conditions": conditions, "nodeInfo": {"kubeletVersion": kubelet}}});
        blocker(&serde_json::from_value(node).unwrap(), Some(&Version::new(1, 34, 3)))
            .map(|blocker| blocker.code)
    }

    #[test]
    fn another_minor_blocks_and_another_patch_does_not() {
        let ready = || json!([{"type": "Ready", "status": "True"}]);
        assert_eq!(code("v1.33.4", ready()), Some(Code::KubeletVersionMismatch));
        assert_eq!(code("v1.34.0", ready()), None);
    }

    #[test]
    fn a_kubelet_has_a_minute_to_return_once_its_node_is_unreachable() {
        let ready =
            json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "1970-01-01T00:00:00Z"});
        let node =
            serde_json::from_value(json!({"metadata": {}, "status": {"conditions": [ready]}})).unwrap();
        let silent = |second| has_fallen_silent(&node, Timestamp::from_second(second).unwrap());
        assert_eq!([59, 60].map(silent), [false, true]);
    }

    #[test]
    fn a_silent_or_pressed_node_is_not_healthy() {
        assert_eq!(code("v1.34.3", json!([])), Some(Code::NodeNotReady));
        let pressed =
            json!([{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "True"}]);
        assert_eq!(code("v1.34.3", pressed), Some(Code::NodeNotReady));
    }
}
