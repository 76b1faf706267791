//! Objects in a form in which they can be created again without harm.

use std::collections::HashSet;

use refit_api::keys::annotation::{BLOCK_MOVE, HOST_PAUSED, HOST_STATUS};
use refit_kubeadm::yaml;
use serde_json::{Map, Value, json};

use crate::infrastructure::OUR_PAUSE;

/// An object's ownerReferences as JSON, without their UIDs. Left in place, they would name owners that a new
/// API server does not have, and its garbage collector would delete the Machines.
pub const OWNERS: &str = "refit.cluster.x-k8s.io/owners";
/// No controller lifts this pause: a host that was free at the time may be in use by now.
const SPARE_PAUSE: &str = "refit.cluster.x-k8s.io/snapshot";
/// Half of what all of an object's annotations may take.
const LONGEST_STATUS: usize = 128 << 10;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub fn documents(objects: &[Value]) -> Vec<u8> {
    objects.iter().map(|object| format!("---\n{}", yaml::write(object))).collect::<String>().into()
}

/// Without its status, and without what an API server fills in.
pub fn bare(mut object: Value) -> Value {
    const KEPT: [&str; 5] = ["name", "namespace", "labels", "annotations", "finalizers"];
    object.as_object_mut().map(|fields| fields.remove("status"));
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|field, _| KEPT.contains(&field.as_str()));
    }
    object
}

/// Owners first, with the Cluster and the hosts paused.
pub fn for_another_management(mut left: Vec<Value>) -> Vec<Value> {
    let uid = |object: &Value| object["metadata"]["uid"].to_string();
    let (all, mut done): (HashSet<_>, _) = (left.iter().map(uid).collect(), Vec::new());
    left.sort_by_key(|object| object["kind"] != "Cluster");
    while !left.is_empty() {
        let waiting: HashSet<_> = left.iter().map(uid).collect();
        let is_ready = |it: &mut Value| !owners(it).any(|owner| waiting.contains(&owner["uid"].to_string()));
        let ready: Vec<_> = left.extract_if(.., is_ready).collect();
        // Objects that own each other have no right order.
        done.extend(if ready.is_empty() { std::mem::take(&mut left) } else { ready });
    }
    done.into_iter().map(|object| portable(object, &all)).collect()
}

fn owners(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["ownerReferences"].as_array().into_iter().flatten()
}

fn portable(mut object: Value, uids: &HashSet<String>) -> Value {
    let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| ![LAST_APPLIED, OWNERS].contains(&key.as_str()));
    let mut kept: Vec<_> =
        owners(&object).filter(|it| uids.contains(&it["uid"].to_string())).cloned().collect();
    kept.iter_mut().filter_map(Value::as_object_mut).for_each(|owner| drop(owner.remove("uid")));
    if !kept.is_empty() {
        annotations.insert(OWNERS.into(), json!(kept).to_string().into());
    }
    match object["kind"].as_str() {
        Some("Cluster") => object["spec"]["paused"] = true.into(),
        Some("BareMetalHost") => freeze(&object, &mut annotations),
        _ => {}
    }
    object["metadata"]["annotations"] = annotations.into();
    bare(object)
}

/// Without its status, baremetal-operator would take a running host for a new one, and clean it.
fn freeze(host: &Value, annotations: &mut Map<String, Value>) {
    if let Some(mut status) = host["status"].as_object().cloned() {
        if host["status"].to_string().len() > LONGEST_STATUS {
            status.remove("hardware");
        }
        annotations.insert(HOST_STATUS.into(), json!(status).to_string().into());
    }
    let in_use = host["spec"]["consumerRef"]["name"].is_string();
    annotations.entry(HOST_PAUSED).or_insert_with(|| if in_use { OUR_PAUSE } else { SPARE_PAUSE }.into());
    annotations.remove(BLOCK_MOVE);
}
