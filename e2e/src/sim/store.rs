//! The objects of one cluster, and the recent changes to them that watches replay.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// A kind of object that the simulated API servers serve.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

macro_rules! kinds {
    ($($constant:ident = $api_version:literal $name:literal $plural:literal $namespaced:literal;)+) => {
        $(pub const $constant: &Kind =
            &Kind { api_version: $api_version, name: $name, plural: $plural, namespaced: $namespaced };)+
        pub const KINDS: &[&Kind] = &[$($constant),+];
    };
}

kinds! {
    NODE = "v1" "Node" "nodes" false;
    POD = "v1" "Pod" "pods" true;
    SECRET = "v1" "Secret" "secrets" true;
    CONFIG_MAP = "v1" "ConfigMap" "configmaps" true;
    VOLUME = "v1" "PersistentVolume" "persistentvolumes" false;
    VOLUME_CLAIM = "v1" "PersistentVolumeClaim" "persistentvolumeclaims" true;
    DAEMON_SET = "apps/v1" "DaemonSet" "daemonsets" true;
    DEPLOYMENT = "apps/v1" "Deployment" "deployments" true;
    JOB = "batch/v1" "Job" "jobs" true;
    CEPH_CLUSTER = "ceph.rook.io/v1" "CephCluster" "cephclusters" true;
    BUDGET = "policy/v1" "PodDisruptionBudget" "poddisruptionbudgets" true;
    ROLE_BINDING = "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "clusterrolebindings" false;
    ROLE = "rbac.authorization.k8s.io/v1" "Role" "roles" true;
    LOCAL_ROLE_BINDING = "rbac.authorization.k8s.io/v1" "RoleBinding" "rolebindings" true;
    EVENT = "v1" "Event" "events" true;
    ATTACHMENT = "storage.k8s.io/v1" "VolumeAttachment" "volumeattachments" false;
    // Last, because the paths of namespaced kinds begin as its own do.
    NAMESPACE = "v1" "Namespace" "namespaces" false;
}

pub const SYSTEM: &str = "kube-system";

/// A watch that is further behind than this many changes must list again.
const HISTORY: usize = 1024;

pub type Object = Arc<Value>;

pub struct Change {
    pub revision: u64,
    pub kind: &'static Kind,
    pub before: Option<Object>,
    pub after: Option<Object>,
}

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<&'static Kind, BTreeMap<(String, String), Object>>,
    history: VecDeque<Change>,
    revision: u64,
}

impl Store {
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Option<Object> {
        self.objects.get(kind)?.get(&(namespace.into(), name.into())).cloned()
    }

    pub fn list(&self, kind: &Kind) -> Vec<Object> {
        self.objects.get(kind).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// What happened after `revision`, or `None` if some of that has been forgotten.
    pub fn since(&self, revision: u64) -> Option<impl Iterator<Item = &Change>> {
        let behind = usize::try_from(self.revision.saturating_sub(revision)).ok()?;
        Some(self.history.range(self.history.len().checked_sub(behind)?..))
    }

    /// Creates or replaces an object, filling in what an API server owns. Changing nothing is no write.
    pub fn put(&mut self, kind: &'static Kind, mut object: Value) -> Object {
        let key = (object.namespace().to_owned(), object.name().to_owned());
        let before = self.get(kind, &key.0, &key.1);
        object["apiVersion"] = kind.api_version.into();
        object["kind"] = kind.name.into();
        match &before {
            Some(before) => {
                for field in ["uid", "creationTimestamp", "resourceVersion", "generation"] {
                    object["metadata"][field] = before["metadata"][field].clone();
                }
                if object == **before {
                    return before.clone();
                }
                if object["spec"] != before["spec"] {
                    let generation = before["metadata"]["generation"].as_u64().unwrap_or_default();
                    object["metadata"]["generation"] = (generation + 1).into();
                }
            }
            None => {
                object["metadata"]["uid"] = format!("{:032x}", fastrand::u128(..)).into();
                object["metadata"]["creationTimestamp"] = time_in(0);
                object["metadata"]["generation"] = 1.into();
            }
        }
        object["metadata"]["resourceVersion"] = (self.revision + 1).to_string().into();
        let object = Arc::new(object);
        self.objects.entry(kind).or_default().insert(key, object.clone());
        self.record(kind, before, Some(object.clone()));
        object
    }

    /// Changes the stored version of `object`, if there still is one.
    pub fn edit(&mut self, kind: &'static Kind, object: &Value, change: impl FnOnce(&mut Value)) {
        if let Some(stored) = self.get(kind, object.namespace(), object.name()) {
            let mut edited = Value::clone(&stored);
            change(&mut edited);
            self.put(kind, edited);
        }
    }

    pub fn remove(&mut self, kind: &'static Kind, object: &Value) {
        let key = (object.namespace().to_owned(), object.name().to_owned());
        if let Some(before) = self.objects.get_mut(kind).and_then(|objects| objects.remove(&key)) {
            self.record(kind, Some(before), None);
        }
    }

    /// Asks a pod to stop. It stays until its kubelet confirms, unless it has none or has finished.
    pub fn terminate(&mut self, pod: &Value, grace: Option<i64>) {
        let grace = grace.or(pod["spec"]["terminationGracePeriodSeconds"].as_i64()).unwrap_or(30);
        if grace == 0 || pod.node().is_none() || pod.is_finished() {
            self.remove(POD, pod);
        } else if pod["metadata"]["deletionGracePeriodSeconds"].as_i64().is_none_or(|given| grace < given) {
            self.edit(POD, pod, |pod| {
                pod["metadata"]["deletionTimestamp"] = time_in(grace);
                pod["metadata"]["deletionGracePeriodSeconds"] = grace.into();
            });
        }
    }

    fn record(&mut self, kind: &'static Kind, before: Option<Object>, after: Option<Object>) {
        self.revision += 1;
        self.history.push_back(Change { revision: self.revision, kind, before, after });
        if self.history.len() > HISTORY {
            self.history.pop_front();
        }
    }
}

pub fn by_node(pods: Vec<Object>) -> BTreeMap<String, Vec<Object>> {
    let mut placed = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        placed.entry(pod.node().unwrap_or_default().to_owned()).or_default().push(pod);
    }
    placed
}

/// The time so many seconds from now, as the API writes times.
fn time_in(seconds: i64) -> Value {
    let time = Timestamp::now().checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX);
    format!("{time:.0}").into()
}

/// The fields that the simulation reads most, from an object or a part of one.
pub trait Fields {
    /// The string, or an empty one if this is anything else.
    fn text(&self) -> &str;
    /// The items, or none if this is not a list.
    fn items(&self) -> &[Value];
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    /// The Node that a pod is bound to.
    fn node(&self) -> Option<&str>;
    fn is_terminating(&self) -> bool;
    fn is_finished(&self) -> bool;
    fn is_ready(&self) -> bool;
    fn is_owned_by(&self, kind: &str) -> bool;
    fn condition(&self, type_: &str) -> &Value;
    /// Sets a condition, whose transition time moves only with its status.
    fn set_condition(&mut self, type_: &str, status: &str, reason: &str, message: &str);
}

impl Fields for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    fn node(&self) -> Option<&str> {
        self["spec"]["nodeName"].as_str()
    }

    fn is_terminating(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn is_finished(&self) -> bool {
        matches!(self["status"]["phase"].text(), "Succeeded" | "Failed")
    }

    fn is_ready(&self) -> bool {
        self.condition("Ready")["status"] == "True"
    }

    fn is_owned_by(&self, kind: &str) -> bool {
        self["metadata"]["ownerReferences"].items().iter().any(|owner| owner["kind"] == kind)
    }

    fn condition(&self, type_: &str) -> &Value {
        let mut conditions = self["status"]["conditions"].items().iter();
        conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
    }

    fn set_condition(&mut self, type_: &str, status: &str, reason: &str, message: &str) {
        let old = self.condition(type_);
        let since = if old["status"] == status { old["lastTransitionTime"].clone() } else { time_in(0) };
        let new = json!({
            "type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": since,
        });
        let mut conditions = self["status"]["conditions"].items().to_vec();
        match conditions.iter_mut().find(|condition| condition["type"] == type_) {
            Some(old) => *old = new,
            None => conditions.push(new),
        }
        self["status"]["conditions"] = conditions.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config_map(value: usize) -> Value {
        json!({"metadata": {"namespace": "default", "name": "settings"}, "data": {"key": value.to_string()}})
    }

    #[test]
    fn a_write_that_changes_nothing_is_not_a_revision() {
        let mut store = Store::default();
        let first = store.put(CONFIG_MAP, config_map(0));
        assert_eq!(store.put(CONFIG_MAP, config_map(0)), first);
        assert_eq!(store.put(CONFIG_MAP, config_map(1))["metadata"]["uid"], first["metadata"]["uid"]);
        assert_eq!(store.revision(), 2);
    }

    #[test]
    fn a_watch_that_fell_behind_is_told_so() {
        let mut store = Store::default();
        for value in 0..=HISTORY {
            store.put(CONFIG_MAP, config_map(value));
        }
        assert!(store.since(0).is_none());
        assert_eq!(store.since(1).unwrap().next().unwrap().revision, 2);
        assert_eq!(store.since(store.revision()).unwrap().count(), 0);
    }
}
