//! Reading and editing metadata.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    FieldsV1, ManagedFieldsEntry, ObjectMeta, OwnerReference,
};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::reflector::ObjectRef;
use kube::{Resource, ResourceExt};
use refit_api::cluster::Cluster;
use refit_api::common::Reference;
use refit_api::keys::{annotation, label};
use refit_planner::{Blocker, Code};
use serde_json::json;

use super::Kind;

pub fn name(object: &impl Kind) -> &str {
    object.meta().name.as_deref().unwrap_or_default()
}

pub fn namespace(object: &impl Kind) -> &str {
    object.meta().namespace.as_deref().unwrap_or_default()
}

/// `Kind/name`, as blockers name objects.
pub fn title<K: Kind>(object: &K) -> String {
    format!("{}/{}", K::kind(&()), name(object))
}

pub fn cluster_name(object: &impl Kind) -> Option<&str> {
    object.labels().get(label::CLUSTER_NAME).map(String::as_str)
}

/// The label selector for the Machines of this cluster's control plane.
pub fn control_plane_selector(cluster: &str) -> String {
    format!("{}={cluster},{}", label::CLUSTER_NAME, label::CONTROL_PLANE)
}

/// Of the Cluster that it is labelled as belonging to, or that it is.
pub fn cluster_key<K: Kind>(object: &K) -> Option<ObjectRef<Cluster>> {
    let name = if K::kind(&()) == Cluster::kind(&()) { Some(name(object)) } else { cluster_name(object) };
    name.map(|name| beside(object, name))
}

pub fn created(object: &impl Kind) -> Timestamp {
    object.creation_timestamp().map(|time| time.0).unwrap_or_default()
}

pub fn is_deleting(object: &impl Kind) -> bool {
    object.meta().deletion_timestamp.is_some()
}

pub fn is_annotated(object: &impl Kind, key: &str) -> bool {
    object.annotations().contains_key(key)
}

pub fn is_paused(cluster: Option<&Cluster>, object: &impl Kind) -> bool {
    cluster.is_some_and(|cluster| cluster.spec.paused == Some(true))
        || is_annotated(object, annotation::PAUSED)
}

/// The key of the `K` called `name` in the namespace of `neighbour`.
pub fn beside<K: Kind>(neighbour: &impl Kind, name: &str) -> ObjectRef<K> {
    ObjectRef::new(name).within(namespace(neighbour))
}

/// The key of what `reference` names, if that is a `K`.
pub fn referenced<K: Kind>(from: &impl Kind, reference: Option<&Reference>) -> Option<ObjectRef<K>> {
    reference.filter(|reference| reference.is::<K>()).map(|reference| beside(from, &reference.name))
}

fn refers_to<K: Kind>(owner: &OwnerReference) -> bool {
    owner.kind == K::kind(&()) && owner.api_version.split('/').next() == Some(&K::group(&()))
}

/// The name of the object's owner of kind `K`.
pub fn owner_name<K: Kind>(object: &impl Kind) -> Option<&str> {
    object.owner_references().iter().find(|owner| refers_to::<K>(owner)).map(|owner| owner.name.as_str())
}

pub fn owner_key<K: Kind>(object: &impl Kind) -> Option<ObjectRef<K>> {
    owner_name::<K>(object).map(|name| beside(object, name))
}

/// By name, since `clusterctl move` and restores from backup change UIDs.
pub fn is_owned_by<K: Kind>(object: &impl Kind, owner: &K) -> bool {
    owner_name::<K>(object) == Some(name(owner))
}

/// The object that `claimant` refers to, unless another of its kind owns it. Otherwise deleting a copy of
/// a manifest would take down what the original runs on.
pub fn unless_taken<K: Kind, O: Kind>(object: Arc<K>, claimant: &O) -> Result<Arc<K>, Blocker> {
    let Some(owner) = owner_name::<O>(&*object).filter(|owner| *owner != name(claimant)) else {
        return Ok(object);
    };
    let message = format!("it refers to {}, which belongs to {}/{owner}", title(&*object), O::kind(&()));
    Err(Blocker::new(Code::InvalidSpec, title(claimant), message, "refer to an object of its own"))
}

/// Whether the object is the owner's, or has no controller and could become so, as after a restore from
/// backup or a deletion with `--cascade=orphan`.
pub fn is_for(object: &impl Kind, owner: &impl Kind) -> bool {
    is_owned_by(object, owner) || controller_of(object).is_none()
}

/// Deleted with `--cascade=orphan`, and the garbage collector has yet to set its dependents free.
pub fn is_orphaning(object: &impl Kind) -> bool {
    is_deleting(object) && object.finalizers().iter().any(|finalizer| finalizer == "orphan")
}

/// Makes the Cluster an owner, unless it is going: that would undo a deletion with `--cascade=orphan`.
pub fn add_to_cluster(object: &mut impl Kind, cluster: &Cluster) {
    if !is_deleting(cluster) {
        add_owner(object, cluster, false);
    }
}

/// The wait for an object to go, when nothing more is known.
pub fn being_deleted(object: &impl Kind) -> Blocker {
    Blocker::new(
        Code::MachineDeleting,
        title(object),
        "it is being deleted",
        "if this lasts, read its conditions",
    )
}

pub fn controller_of(object: &impl Kind) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// A reference that makes `owner` an owner, and with `controls` the controller.
pub fn owner_reference<K: Kind>(owner: &K, controls: bool) -> OwnerReference {
    OwnerReference {
        api_version: K::api_version(&()).into(),
        kind: K::kind(&()).into(),
        name: name(owner).into(),
        uid: owner.uid().unwrap_or_default(),
        controller: controls.then_some(true),
        block_owner_deletion: controls.then_some(true),
    }
}

/// Adds the owner, in place of a namesake with another UID.
pub fn add_owner<K: Kind>(object: &mut impl Kind, owner: &K, controls: bool) {
    let wanted = owner_reference(owner, controls);
    if !object.owner_references().iter().any(|known| known.uid == wanted.uid) {
        object.owner_references_mut().retain(|known| !(refers_to::<K>(known) && known.name == wanted.name));
        object.owner_references_mut().push(wanted);
    }
}

/// Does nothing to an object that is being deleted, where the API server would refuse it.
pub fn add_finalizer(object: &mut impl Kind, finalizer: &str) {
    if !is_deleting(object) && !object.finalizers().iter().any(|known| known == finalizer) {
        object.finalizers_mut().push(finalizer.into());
    }
}

pub fn remove_finalizer(object: &mut impl Kind, finalizer: &str) {
    if let Some(finalizers) = &mut object.meta_mut().finalizers {
        finalizers.retain(|known| known != finalizer);
    }
}

/// Cuts `managedFields` down to the labels and annotations that Cluster API's field managers applied,
/// which is all that [`applied_keys`] needs and a small part of the whole.
pub(super) fn keep_applied_keys_only(meta: &mut ObjectMeta) {
    let trim = |entry: ManagedFieldsEntry| {
        let manager = entry.manager.filter(|name| name.starts_with("capi-"))?;
        let operation = entry.operation.filter(|operation| operation == "Apply")?;
        let FieldsV1(fields) = entry.fields_v1?;
        let owned = &fields["f:metadata"];
        let kept =
            json!({"f:metadata": {"f:labels": owned["f:labels"], "f:annotations": owned["f:annotations"]}});
        Some(ManagedFieldsEntry {
            manager: Some(manager),
            operation: Some(operation),
            fields_v1: Some(FieldsV1(kept)),
            ..Default::default()
        })
    };
    let kept: Vec<_> = meta.managed_fields.take().into_iter().flatten().filter_map(trim).collect();
    meta.managed_fields = (!kept.is_empty()).then_some(kept);
}

/// The keys under `labels` or `annotations` that `manager` last applied.
pub fn applied_keys<'a>(object: &'a impl Kind, manager: &str, map: &str) -> BTreeSet<&'a str> {
    object
        .managed_fields()
        .iter()
        .filter(|entry| {
            entry.manager.as_deref() == Some(manager) && entry.operation.as_deref() == Some("Apply")
        })
        .filter_map(|entry| entry.fields_v1.as_ref()?.0["f:metadata"][format!("f:{map}")].as_object())
        .flat_map(|keys| keys.keys().filter_map(|key| key.strip_prefix("f:")))
        .collect()
}
