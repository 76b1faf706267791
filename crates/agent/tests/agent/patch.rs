//! The API server's rules for a kubelet's merge patch of its Node.

use http::StatusCode;
use serde_json::{Value, json};

pub fn as_kubelet(node: &mut Value, patch: &Value) -> Result<(), StatusCode> {
    let metadata = &patch["metadata"];
    if ["uid", "resourceVersion"]
        .iter()
        .any(|key| metadata.get(key).is_some_and(|it| *it != node["metadata"][key]))
    {
        return Err(StatusCode::CONFLICT);
    }
    for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
        // NodeRestriction.
        let domain = format!(".{}", key.split('/').next().unwrap());
        if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") {
            return Err(StatusCode::FORBIDDEN);
        }
        let text = value.as_str().unwrap_or_default();
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !plain || text.len() > 63 || text != text.trim_matches(['-', '_', '.']) {
            return Err(StatusCode::UNPROCESSABLE_ENTITY);
        }
    }
    merge(node, patch);
    Ok(())
}

/// Anyone's patch.
pub fn merge(node: &mut Value, patch: &Value) {
    for map in ["labels", "annotations"] {
        for (key, value) in patch["metadata"][map].as_object().into_iter().flatten() {
            node["metadata"][map][key] = value.clone();
            node["metadata"][map].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
    }
    let version: u64 = node["metadata"]["resourceVersion"].as_str().map_or(0, |it| it.parse().unwrap());
    node["metadata"]["resourceVersion"] = json!((version + 1).to_string());
}
