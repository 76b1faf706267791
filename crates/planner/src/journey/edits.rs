//! What an operator's files change, and which of that no stage can carry.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};
use refit_api::cluster::{Cluster, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{annotation, label};
use refit_api::upgrade::{OwnerKind, Revision};
use serde::Serialize;
use serde_json::{Value, json};

use super::normal::{self, is_blank};
use super::template::{self, TEMPLATE_KINDS, kind, name, references, same_template, title};
use crate::inventory::{Inventory, Named, is};
use crate::{Blocker, Code, Findings, words};

const BY_HAND: &str = "apply it yourself, or commit it, before or after the upgrade";
const NEW_NAME: &str = "give the edited template a new name, and point its owners at that";

/// A kind and a name.
type Key = (String, String);

#[derive(Default)]
pub(super) struct Edits {
    /// In their normal form.
    pub owners: BTreeMap<(OwnerKind, String), Value>,
    /// Templates that do not exist yet.
    new: BTreeMap<Key, Value>,
    used: BTreeSet<Key>,
    /// Templates that exist with other contents.
    in_place: BTreeSet<Key>,
}

impl Edits {
    pub(super) fn read(cluster: &Inventory, edited: &[Value], findings: &mut Findings) -> Self {
        let (mut edits, mut unknown) = (Self::default(), Vec::new());
        for object in edited.iter().filter(|object| !is_anothers(cluster, object, edited)) {
            let outcome = if is::<KubeadmControlPlane>(object) {
                edits.add_owner(cluster, OwnerKind::KubeadmControlPlane, object)
            } else if is::<MachineDeployment>(object) {
                edits.add_owner(cluster, OwnerKind::MachineDeployment, object)
            } else if TEMPLATE_KINDS.iter().any(|is| is(object)) {
                Ok(edits.add_template(cluster, object))
            } else if let Some(stored) = stored(cluster, object) {
                let message = if stored.is_null() { "it is new" } else { "it is edited" };
                let message = format!("{message}, and no stage carries a {}", kind(object));
                let same = is_within(&object["spec"], &stored["spec"]) && !changes_metadata(object, &stored);
                Ok((stored.is_null() || !same).then(|| not_carried(object, message, BY_HAND)))
            } else {
                unknown.push(title(object));
                Ok(None)
            };
            match outcome {
                Ok(warning) => findings.warnings.extend(warning),
                Err(blocker) => findings.blockers.push(blocker),
            }
        }
        if !unknown.is_empty() {
            let message = format!("refit neither compares nor applies {}", words::list(unknown));
            let remedy = "if you have edited them, apply them yourself, or commit them";
            let object = format!("Cluster/{}", cluster.cluster.name_any());
            findings.warnings.push(Blocker::new(Code::EditNotCarried, object, message, remedy));
        }
        findings.warnings.extend(edits.left_out(cluster, edited));
        edits
    }

    fn add_owner(
        &mut self,
        cluster: &Inventory,
        kind: OwnerKind,
        object: &Value,
    ) -> Result<Option<Blocker>, Blocker> {
        let Some(stored) = cluster.owner(kind, name(object)) else {
            let message = match kind {
                OwnerKind::KubeadmControlPlane => {
                    "it is not the cluster's control plane, so no stage carries it"
                }
                OwnerKind::MachineDeployment => "it is a new pool, which no stage creates and no plan counts",
            };
            return Ok(Some(not_carried(
                object,
                message,
                "check its name; if it is right, apply it yourself, or commit it",
            )));
        };
        self.owners.insert((kind, name(object).into()), normal::owner(kind, object, stored)?);
        let held = !stored["metadata"]["annotations"][annotation::HELD_BY].is_null();
        let [paused, was_paused] = [object, stored].map(|owner| owner["spec"]["paused"] == true);
        let what = match (changes_metadata(object, stored), paused != was_paused && !held) {
            (true, _) => "its own labels or annotations are edited, which no stage carries",
            (false, true) => "spec.paused is edited, which no stage carries",
            (false, false) => return Ok(None),
        };
        Ok(Some(not_carried(object, what, BY_HAND)))
    }

    fn add_template(&mut self, cluster: &Inventory, object: &Value) -> Option<Blocker> {
        let key = (kind(object).into(), name(object).into());
        let Some(stored) = cluster.raw(kind(object), name(object)) else {
            self.new.insert(key, template::as_manifest(object, cluster));
            return None;
        };
        if same_template(object, stored) {
            let message = "its own labels or annotations are edited, which no stage carries";
            return changes_metadata(object, stored).then(|| not_carried(object, message, BY_HAND));
        }
        self.in_place.insert(key);
        Some(not_carried(
            object,
            "it is edited in place, which replaces no machine, and no stage carries that",
            NEW_NAME,
        ))
    }

    /// The pools that are missing from files which otherwise describe the whole cluster.
    fn left_out(&self, cluster: &Inventory, edited: &[Value]) -> Vec<Blocker> {
        let whole =
            edited.iter().any(|object| is::<Cluster>(object) && name(object) == cluster.cluster.name_any());
        let absent = |name: &&String| {
            whole && !self.owners.contains_key(&(OwnerKind::MachineDeployment, (*name).clone()))
        };
        let warn = |name| {
            let message = "the files describe its cluster but not this pool, and no stage removes one";
            let remedy =
                "if it is meant to go, delete it yourself; that wipes its hosts, which no plan counts";
            Blocker::new(Code::EditNotCarried, format!("MachineDeployment/{name}"), message, remedy)
        };
        cluster.deployments.keys().filter(absent).map(warn).collect()
    }

    pub(super) fn template(&self, kind: &str, name: &str) -> Option<&Value> {
        self.new.get(&(kind.into(), name.into()))
    }

    pub(super) fn use_as_pattern(&mut self, name: &str) {
        self.used.insert((template::MACHINE.into(), name.into()));
    }

    /// Adds to `made` the new templates that a stage's machines need, each before those that refer to it.
    pub(super) fn with_those_needed(
        &mut self,
        cluster: &Inventory,
        (from, to): (&Revision, &Revision),
        made: Vec<Value>,
    ) -> Result<Vec<Value>, Blocker> {
        let name = to.machine_template.as_str();
        let found = made.iter().find(|template| template::name(template) == name);
        let found = found.or(cluster.raw(template::MACHINE, name)).or(self.template(template::MACHINE, name));
        let data = found.and_then(template::data_template).map(|name| (template::DATA, name));
        let keys = data.into_iter().chain(references(to)).map(|(kind, name)| (kind.into(), name.into()));
        let mut needed = Vec::new();
        for key @ (kind, name) in &keys.filter(|_| from != to).collect::<Vec<Key>>() {
            if self.in_place.contains(key) {
                let message =
                    "it exists with other contents than the file's, and machines would be made from those";
                return Err(Blocker::new(Code::InvalidSpec, format!("{kind}/{name}"), message, NEW_NAME));
            }
            self.used.insert(key.clone());
            needed.extend(self.new.get(key).filter(|_| cluster.raw(kind, name).is_none()).cloned());
        }
        needed.extend(made);
        Ok(needed)
    }

    pub(super) fn unused_templates(&self) -> impl Iterator<Item = Blocker> {
        self.new.iter().filter(|(key, _)| !self.used.contains(*key)).map(|(_, object)| {
            let remedy = "point the control plane or a MachineDeployment at it";
            not_carried(object, "it is new, but no stage refers to it, so none creates it", remedy)
        })
    }
}

fn not_carried(object: &Value, message: impl Into<String>, remedy: &str) -> Blocker {
    Blocker::new(Code::EditNotCarried, title(object), message, remedy)
}

/// Whether the object is another cluster's.
fn is_anothers(cluster: &Inventory, object: &Value, edited: &[Value]) -> bool {
    let own = cluster.cluster.name_any();
    let leads =
        |other: &Value| is::<Cluster>(other) && other["spec"]["controlPlaneRef"]["name"] == name(object);
    let belongs_to = if cluster.raw(kind(object), name(object)).is_some()
        || TEMPLATE_KINDS.iter().any(|is| is(object))
    {
        // Clusters may share a template.
        None
    } else if is::<Cluster>(object) {
        Some(name(object))
    } else if is::<KubeadmControlPlane>(object)
        && let Some(other) = edited.iter().find(|other| leads(other))
    {
        Some(name(other))
    } else {
        object["spec"]["clusterName"].as_str().or(object["metadata"]["labels"][label::CLUSTER_NAME].as_str())
    };
    belongs_to.is_some_and(|name| name != own)
}

/// The object as far as the cluster knows it, or null if it has none. `None` if its kind was not read.
fn stored(cluster: &Inventory, object: &Value) -> Option<Value> {
    fn find<K: Resource<DynamicType = ()> + Serialize>(all: &Named<K>, object: &Value) -> Option<Value> {
        is::<K>(object).then(|| json!(all.get(name(object)).map(AsRef::as_ref)))
    }
    (is::<Cluster>(object).then(|| json!(*cluster.cluster)))
        .or_else(|| find(&cluster.hosts, object))
        .or_else(|| find(&cluster.address_pools, object))
        .or_else(|| find(&cluster.drain_rules, object))
        .or_else(|| find(&cluster.sets, object))
        .or_else(|| find(&cluster.machines, object))
        .or_else(|| find(&cluster.configs, object))
        .or_else(|| find(&cluster.infrastructure, object))
        .or_else(|| find(&cluster.addresses, object))
        .or_else(|| find(&cluster.upgrades, object))
        .or_else(|| find(&cluster.policies, object))
        .map(|mut stored| {
            // refit reads only some of a host's fields, and can say nothing of the others.
            if is::<refit_api::host::BareMetalHost>(object) && !stored.is_null() {
                stored["spec"] = crate::patch::applied(&object["spec"], &stored["spec"]);
            }
            stored
        })
}

fn changes_metadata(object: &Value, stored: &Value) -> bool {
    ["labels", "annotations"].iter().any(|map| !is_within(&object["metadata"][map], &stored["metadata"][map]))
}

/// Whether all that `written` sets is so in `stored`, which may have more.
fn is_within(written: &Value, stored: &Value) -> bool {
    match (written, stored) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| is_within(value, &stored[key])),
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len()
                && items.iter().zip(others).all(|(item, other)| is_within(item, other))
        }
        _ => written == stored || written.is_null() || (is_blank(written) && stored.is_null()),
    }
}
