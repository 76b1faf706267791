//! An object as its author wrote it, without what its cluster has added.

use serde_json::{Map, Value, json};

use super::autoscalers;
use super::cargo::Fate;
use super::generated::RBAC;
use super::holdings::Item;
use super::volumes::CLAIM;
use super::workload;
use crate::patch;

pub(super) const CRD: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub(super) const API_SERVICE: (&str, &str) = ("apiregistration.k8s.io", "APIService");
pub(super) const ADMISSION: &str = "admissionregistration.k8s.io";

/// The beginnings of annotations that controllers write.
const BOOKKEEPING: &[&str] = &[
    "autoscaling.alpha.kubernetes.io/",
    "control-plane.alpha.kubernetes.io/leader",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "endpoints.kubernetes.io/",
    "internal.refit.cluster.x-k8s.io/",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/",
];

/// Its name, labels and contents, and the annotations that begin with none of `dropped`.
pub(super) fn bare(item: &Item, dropped: &[&str]) -> Value {
    let fields = item.as_object().into_iter().flatten().filter(|(field, _)| *field != "status");
    let mut object: Map<_, _> = fields.map(|(field, value)| (field.clone(), value.clone())).collect();
    let mut metadata = item["metadata"].as_object().cloned().unwrap_or_default();
    if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
        annotations.retain(|key, _| !dropped.iter().any(|start| key.starts_with(start)));
    }
    metadata.retain(|field, value| {
        ["name", "namespace", "labels", "annotations"].contains(&field.as_str()) && *value != json!({})
    });
    object.insert("metadata".into(), metadata.into());
    object.into()
}

/// As it is to be created. A workload that is moved by scaling has no replicas.
///
/// A Service keeps its cluster IP and node ports: both clusters have the same ranges, and clients may know them.
pub(super) fn portable(item: &Item, fate: &Fate) -> Value {
    let change = match item.kind() {
        _ if fate.is_scaled() => workload::scaled(item, 0),
        autoscalers::KIND => autoscalers::aimed(item, false),
        ("", "Namespace") => json!({"spec": null}),
        ("", "ServiceAccount") => json!({"secrets": null}),
        // The other cluster fills in a token that it has signed itself.
        ("", "Secret") if item["type"] == "kubernetes.io/service-account-token" => json!({"data": null}),
        (RBAC, "ClusterRole") if item["aggregationRule"].is_object() => json!({"rules": null}),
        CLAIM => json!({"spec": {"volumeName": null}}),
        _ => json!({}),
    };
    patch::applied(&bare(item, BOOKKEEPING), &change)
}

/// Whether one of the two has been edited. Fields that only one has may be another version's defaults.
pub(super) fn differ(a: &Item, b: &Item, fate: &Fate) -> bool {
    fn covers(whole: &Value, part: &Value) -> bool {
        match (whole, part) {
            (Value::Object(_), Value::Object(part)) => {
                part.iter().all(|(key, value)| covers(&whole[key], value))
            }
            (Value::Array(whole), Value::Array(part)) => {
                whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| covers(whole, part))
            }
            _ => whole == part,
        }
    }
    let (a, b) = (portable(a, fate), portable(b, fate));
    a["data"] != b["data"] || !(covers(&a, &b) || covers(&b, &a))
}
