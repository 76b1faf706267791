//! Objects that another program keeps as it was told, and would put back.

use refit_api::upgrade::Stage;
use serde_json::Value;

use crate::inventory::Inventory;
use crate::{Blocker, Code};

/// Each tool, and the labels and annotations that it leaves on what it applies. Flux runs Helm, so it is first.
const TOOLS: [(&str, &[&str]); 3] = [
    ("Flux", &["kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"]),
    ("Argo CD", &["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"]),
    ("Helm", &["meta.helm.sh/release-name"]),
];
/// Before version 3, Argo CD's only label was one that anybody may set. Its field manager tells then.
const ARGO_FIELD_MANAGER: &str = "argocd-controller";
const FLUX_RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";
const TOPOLOGY_OWNED: &str = "topology.cluster.x-k8s.io/owned";

/// Why a ClusterUpgrade may not make these edits, though they can be planned and committed: another
/// owner would undo them.
pub fn managed_elsewhere(inventory: &Inventory, stages: &[Stage]) -> Vec<Blocker> {
    let mut blockers = Vec::<Blocker>::new();
    for stage in stages {
        let found = inventory.owner(stage.kind, &stage.name).and_then(manager);
        if let Some((who, remedy)) =
            found.filter(|_| blockers.iter().all(|known| known.object != stage.title()))
        {
            let message = format!("{who} manages it, and would undo the edit");
            blockers.push(Blocker::new(Code::ManagedElsewhere, stage.title(), message, remedy));
        }
    }
    blockers
}

pub(crate) fn manager(owner: &Value) -> Option<(&'static str, &'static str)> {
    if mark(owner, TOPOLOGY_OWNED).is_some() {
        return Some(("a ClusterClass", "edit the Cluster's spec.topology instead, one minor at a time"));
    }
    Some((deploying_tool(owner)?, "commit the edited manifests to its source instead, one stage at a time"))
}

/// The tool that applies an object from a source of its own.
pub fn deploying_tool(object: &Value) -> Option<&'static str> {
    if mark(object, FLUX_RECONCILE).is_some_and(|value| value == "disabled") {
        return None;
    }
    let mut writers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let marked = TOOLS.iter().find(|(_, keys)| keys.iter().any(|key| mark(object, key).is_some()));
    marked
        .map(|(tool, _)| *tool)
        .or(writers.any(|it| it["manager"] == ARGO_FIELD_MANAGER).then_some("Argo CD"))
}

fn mark<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    object["metadata"]["labels"].get(key).or(object["metadata"]["annotations"].get(key))
}

/// Takes the tools' marks off a copy, which they would otherwise prune as something that they no longer want.
pub(crate) fn disown(copy: &mut Value) {
    const MARKS: [&str; 6] = [
        "toolkit.fluxcd.io/",
        "argocd.argoproj.io/",
        "helm.sh/",
        "app.kubernetes.io/managed-by",
        "app.kubernetes.io/instance",
        "topology.cluster.x-k8s.io/",
    ];
    let Some(metadata) = copy["metadata"].as_object_mut() else { return };
    metadata.retain(|_, field| {
        let Some(map) = field.as_object_mut() else { return true };
        map.retain(|key, _| !MARKS.iter().any(|mark| key.contains(mark)));
        !map.is_empty()
    });
}
