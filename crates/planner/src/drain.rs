//! Which pods must leave a Node before its host goes, by upstream's rules.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::cluster::{DrainBehavior, DrainConfig};
use refit_api::keys::{label, taint};

use crate::{Blocker, Code, words};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";
/// No kubelet will confirm a deletion on an unreachable Node, so pods there get this long and are then given up.
pub const UNREACHABLE_GRACE: SignedDuration = SignedDuration::from_secs(1);
/// Budgets refuse for moments in every drain. Naming pods only after this long saves alarm, and writes.
pub const PATIENCE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It goes down with the host.
    Stay,
    Evict,
    /// It is terminating, or is to run to its end.
    Await,
}

#[derive(Clone, Copy, Debug)]
pub struct Circumstances<'a> {
    /// What a MachineDrainRule says of the pod. The pod's own label comes first.
    pub rule: Option<&'a DrainConfig>,
    pub node_unreachable: bool,
    /// The pod belongs to a DaemonSet that still exists, and would only come back.
    pub daemon: bool,
    pub now: Timestamp,
}

pub fn daemon_set(pod: &Pod) -> Option<&str> {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true))?;
    (owner.kind == "DaemonSet").then_some(&owner.name)
}

/// What becomes of the pod, and in which turn: none is evicted while a pod of a lower one has yet to leave.
pub fn fate(
    pod: &Pod,
    Circumstances { rule, node_unreachable, daemon, now }: Circumstances<'_>,
) -> (Fate, i32) {
    let finished =
        matches!(pod.status.as_ref().and_then(|s| s.phase.as_deref()), Some("Succeeded" | "Failed"));
    let wish = match pod.labels().get(label::DRAIN).map(String::as_str) {
        Some("skip") => DrainBehavior::Skip,
        Some("wait-completed") => DrainBehavior::WaitCompleted,
        _ => rule.map(|rule| rule.behavior).unwrap_or_default(),
    };
    let turn = rule.and_then(|rule| rule.order).filter(|_| wish == DrainBehavior::Drain).unwrap_or(0);
    let fate = match &pod.metadata.deletion_timestamp {
        _ if is_mirror(pod) || (daemon && !finished) || wish == DrainBehavior::Skip => Fate::Stay,
        Some(due) if node_unreachable && now.duration_since(due.0) > UNREACHABLE_GRACE => Fate::Stay,
        Some(_) => Fate::Await,
        None if wish == DrainBehavior::WaitCompleted => match finished {
            true => Fate::Stay,
            false => Fate::Await,
        },
        None => Fate::Evict,
    };
    (fate, turn)
}

/// The pods whose turn it is to leave.
pub fn due<P>(pods: Vec<(P, (Fate, i32))>) -> impl Iterator<Item = (P, Fate)> {
    let first = pods.iter().filter(|(_, (fate, _))| *fate != Fate::Stay).map(|(_, (_, turn))| *turn).min();
    pods.into_iter().filter(move |(_, (_, turn))| Some(*turn) == first).map(|(pod, (fate, _))| (pod, fate))
}

/// Whether Kubernetes takes the pod from a Node that has the out-of-service taint.
pub fn yields_to_out_of_service(pod: &Pod) -> bool {
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    let tolerates = tolerations.any(|it| {
        is_unset_or(&it.key, taint::OUT_OF_SERVICE)
            && is_unset_or(&it.effect, "NoExecute")
            && it.toleration_seconds.is_none()
    });
    !is_mirror(pod) && (!tolerates || pod.metadata.deletion_timestamp.is_some())
}

/// How a toleration's key and effect match a taint's.
pub(crate) fn is_unset_or(field: &Option<String>, wanted: &str) -> bool {
    field.as_deref().is_none_or(|it| it.is_empty() || it == wanted)
}

/// The namespace and name of each PersistentVolumeClaim that the pod mounts.
pub fn claims(pod: &Pod) -> impl Iterator<Item = (Option<String>, String)> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| {
        let ephemeral = || volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        let claim = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
        Some((pod.namespace(), claim.or_else(ephemeral)?))
    })
}

fn is_mirror(pod: &Pod) -> bool {
    pod.annotations().contains_key(MIRROR_ANNOTATION)
}

/// The outcome of one round of evictions. Pods are named `namespace/name`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Pods that are terminating or running to their end.
    pub leaving: Vec<String>,
    pub refused: Vec<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub pod: String,
    pub by_budget: bool,
    /// The API server's words, which name the budget.
    pub reason: String,
}

impl Progress {
    /// What the drain waits for, or `None` when it is done.
    pub fn blocker(&self, node: &str, started: Timestamp, now: Timestamp) -> Option<Blocker> {
        let wait =
            |code, message: String, remedy| Some(Blocker::new(code, format!("Node/{node}"), message, remedy));
        let give_up = "if they never will, set deletion.nodeDrainTimeoutSeconds";
        let age = words::age(started, now);
        if self.leaving.is_empty() && self.refused.is_empty() {
            None
        } else if now.duration_since(started) < PATIENCE {
            wait(Code::Draining, "its pods are being evicted".into(), "wait for them to leave")
        } else if let Some(Refusal { pod, by_budget, reason }) = self.refused.first() {
            let message =
                format!("it has been draining for {age}, and Pod {pod} cannot be evicted: {reason}");
            match by_budget {
                true => wait(
                    Code::DisruptionBudget,
                    message,
                    "make room for the pod elsewhere, or relax the budget",
                ),
                false => {
                    wait(Code::RequestRefused, message, "mend what refuses the eviction, or delete the pod")
                }
            }
        } else {
            let message = format!(
                "it has been draining for {age}, and these pods have yet to end: {}",
                words::list(&self.leaving)
            );
            wait(Code::Draining, message, give_up)
        }
    }
}

pub fn volumes_blocker(node: &str, attached: &[String]) -> Option<Blocker> {
    let message = format!("these volumes are still attached to it: {}", words::list(attached));
    let remedy = "check their storage driver, or set deletion.nodeVolumeDetachTimeoutSeconds";
    (!attached.is_empty())
        .then(|| Blocker::new(Code::VolumesAttached, format!("Node/{node}"), message, remedy))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fate_of(metadata: Value, phase: &str, node_unreachable: bool, daemon: bool) -> Fate {
        let pod = serde_json::from_value(json!({"metadata": metadata, "status": {"phase": phase}})).unwrap();
        fate(
            &pod,
            Circumstances { rule: None, node_unreachable, daemon, now: Timestamp::from_second(60).unwrap() },
        )
        .0
    }

    #[test]
    fn only_mirror_daemon_and_skipped_pods_stay() {
        assert_eq!(fate_of(json!({}), "Running", false, false), Fate::Evict);
        assert_eq!(fate_of(json!({}), "Running", false, true), Fate::Stay);
        assert_eq!(fate_of(json!({}), "Failed", false, true), Fate::Evict);
        assert_eq!(
            fate_of(json!({"annotations": {MIRROR_ANNOTATION: ""}}), "Running", false, false),
            Fate::Stay
        );
        assert_eq!(fate_of(json!({"labels": {label::DRAIN: "skip"}}), "Running", false, false), Fate::Stay);
    }

    #[test]
    fn a_pod_may_ask_to_run_to_its_end() {
        let patient = || json!({"labels": {label::DRAIN: "wait-completed"}});
        assert_eq!(fate_of(patient(), "Running", false, false), Fate::Await);
        assert_eq!(fate_of(patient(), "Succeeded", false, false), Fate::Stay);
    }

    #[test]
    fn a_terminating_pod_is_given_up_only_on_an_unreachable_node() {
        let terminating = || json!({"deletionTimestamp": "1970-01-01T00:00:30Z"});
        assert_eq!(fate_of(terminating(), "Running", false, false), Fate::Await);
        assert_eq!(fate_of(terminating(), "Running", true, false), Fate::Stay);
        assert_eq!(fate_of(json!({}), "Running", true, false), Fate::Evict);
    }
}
