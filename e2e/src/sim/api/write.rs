//! Create, replace, patch and delete.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Target;
use super::read::find;
use super::status::Failure;
use crate::sim::store::{CEPH_CLUSTER, Fields, NAMESPACE, NODE, Object, POD, Store};

pub fn create(store: &mut Store, target: &Target, mut object: Value) -> Result<Object, Failure> {
    let target = &Target { name: object.name().into(), ..target.clone() };
    if target.name.is_empty() {
        return Err(Failure::invalid(target, "metadata.name: Required value"));
    }
    if target.kind.namespaced {
        find(
            store,
            &Target {
                kind: NAMESPACE,
                namespace: "".into(),
                name: target.namespace.clone(),
                ..target.clone()
            },
        )?;
        object["metadata"]["namespace"] = target.namespace.as_str().into();
    }
    if find(store, target).is_ok() {
        let message = format!("{} {:?} already exists", target.kind.plural, target.name);
        return Err(Failure::new(409, "AlreadyExists", message));
    }
    if target.kind == POD {
        object["status"] = serde_json::json!({"phase": "Pending"});
    }
    Ok(store.put(target.kind, encode_string_data(object)))
}

pub fn replace(store: &mut Store, target: &Target, mut object: Value) -> Result<Object, Failure> {
    let stored = find(store, target)?;
    if object.name() != target.name {
        return Err(Failure::bad_request("the name of the object does not match the name on the URL"));
    }
    check_preconditions(target, &stored, &object["metadata"])?;
    if target.kind == NODE {
        validate_node(&stored, &object).map_err(|cause| Failure::invalid(target, cause))?;
    }
    if target.kind.namespaced {
        object["metadata"]["namespace"] = target.namespace.as_str().into();
    }
    // Only the custom kind has no status subresource.
    if let Some(status) = stored.get("status").filter(|_| target.kind != CEPH_CLUSTER) {
        object["status"] = status.clone();
    }
    Ok(store.put(target.kind, encode_string_data(object)))
}

pub fn patch(
    store: &mut Store,
    target: &Target,
    media_type: Option<&str>,
    patch: Value,
) -> Result<Object, Failure> {
    let mut object = Value::clone(&*find(store, target)?);
    match media_type {
        Some("application/merge-patch+json") => json_patch::merge(&mut object, &patch),
        Some("application/strategic-merge-patch+json") => merge_strategically(&mut object, &patch),
        Some("application/json-patch+json") => {
            let patch: json_patch::Patch = serde_json::from_value(patch).map_err(Failure::bad_request)?;
            json_patch::patch(&mut object, &patch).map_err(|cause| Failure::invalid(target, cause))?;
        }
        other => {
            return Err(Failure::new(415, "UnsupportedMediaType", format!("{other:?} is not simulated")));
        }
    }
    replace(store, target, object)
}

pub fn delete(store: &mut Store, target: &Target, options: &Value) -> Result<Object, Failure> {
    let stored = find(store, target)?;
    check_preconditions(target, &stored, &options["preconditions"])?;
    if target.kind == POD {
        store.terminate(&stored, options["gracePeriodSeconds"].as_i64());
    } else {
        store.remove(target.kind, &stored);
    }
    Ok(find(store, target).unwrap_or(stored))
}

pub fn check_preconditions(target: &Target, stored: &Value, given: &Value) -> Result<(), Failure> {
    let differs = |field: &str| !given[field].text().is_empty() && given[field] != stored["metadata"][field];
    if differs("uid") {
        Err(Failure::conflict(target, "the UID in the precondition does not match the UID in record"))
    } else if differs("resourceVersion") {
        Err(Failure::conflict(
            target,
            "the object has been modified; please apply your changes to the latest version and try again",
        ))
    } else {
        Ok(())
    }
}

fn validate_node(stored: &Value, node: &Value) -> Result<(), &'static str> {
    let provider_id = stored["spec"]["providerID"].text();
    if !provider_id.is_empty() && node["spec"]["providerID"] != provider_id {
        return Err(
            "spec.providerID: Forbidden: node updates may not change providerID except from \"\" to valid",
        );
    }
    let mut seen = BTreeSet::new();
    if !node["spec"]["taints"]
        .items()
        .iter()
        .all(|taint| seen.insert((taint["key"].text(), taint["effect"].text())))
    {
        return Err("metadata.taints: Duplicate value: taints must be unique by key and effect pair");
    }
    Ok(())
}

/// Moves a Secret's `stringData` into its `data`.
fn encode_string_data(mut object: Value) -> Value {
    if let Some(Value::Object(plain)) = object.as_object_mut().and_then(|fields| fields.remove("stringData"))
    {
        for (key, value) in plain {
            object["data"][key] = BASE64_STANDARD.encode(value.text()).into();
        }
    }
    object
}

/// A merge patch, but for the lists of a pod's spec that are merged by name.
fn merge_strategically(object: &mut Value, patch: &Value) {
    let (Some(fields), Some(changes)) = (object.as_object_mut(), patch.as_object()) else {
        return json_patch::merge(object, patch);
    };
    for (key, change) in changes {
        match (fields.get_mut(key), key.as_str()) {
            _ if change.is_null() => drop(fields.remove(key)),
            (Some(Value::Array(items)), "containers" | "initContainers" | "volumes" | "env") => {
                for change in change.items() {
                    match items.iter_mut().find(|item| item["name"] == change["name"]) {
                        Some(item) => merge_strategically(item, change),
                        None => items.push(change.clone()),
                    }
                }
            }
            _ => merge_strategically(fields.entry(key).or_insert(Value::Null), change),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stale_write_and_a_second_provider_id_are_refused() {
        let mut store = Store::default();
        store.put(NODE, json!({"metadata": {"name": "a"}}));
        let target = Target::parse("/api/v1/nodes/a").unwrap();
        let mut merge = |change| {
            let result = patch(&mut store, &target, Some("application/merge-patch+json"), change);
            result.map_or_else(|failure| failure.0["code"].clone(), |_| 200.into())
        };
        assert_eq!(merge(json!({"metadata": {"resourceVersion": "1"}, "spec": {"providerID": "one"}})), 200);
        assert_eq!(
            merge(json!({"metadata": {"resourceVersion": "1"}, "spec": {"unschedulable": true}})),
            409
        );
        assert_eq!(merge(json!({"spec": {"providerID": "two"}})), 422);
        let stale = json!({"preconditions": {"uid": "another"}});
        assert_eq!(delete(&mut store, &target, &stale).unwrap_err().0["code"], 409);
    }
}
