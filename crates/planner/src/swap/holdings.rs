//! The objects of one API server, whole and of any kind.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Owners may refer to one another in a circle.
const MOST_OWNERS: usize = 8;

/// What an object and its copy have in common. The group and the namespace may be empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Key {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new((group, kind): (&str, &str), namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        let group = text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
        let metadata = &object["metadata"];
        Self::new((group, text(&object["kind"])), text(&metadata["namespace"]), text(&metadata["name"]))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}/{}", self.kind, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.kind, self.name),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub key: Key,
    value: Value,
}

impl Deref for Item {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

impl Item {
    /// Its group and kind.
    pub fn kind(&self) -> (&str, &str) {
        (&self.key.group, &self.key.kind)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    /// The UID of the object that controls it.
    pub(super) fn controller(&self) -> Option<&str> {
        each(&self["metadata"]["ownerReferences"]).find(|owner| owner["controller"] == true)?["uid"].as_str()
    }

    /// Whether its status was written for its present spec.
    pub(super) fn is_observed(&self) -> bool {
        number(&self["status"]["observedGeneration"]) >= number(&self["metadata"]["generation"])
    }

    pub(super) fn condition(&self, type_: &str) -> &Value {
        each(&self["status"]["conditions"]).find(|it| it["type"] == type_).unwrap_or(&Value::Null)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Holdings {
    items: BTreeMap<Key, Item>,
    by_uid: BTreeMap<String, Key>,
    /// The pods that have not ended, by their [`Self::root`].
    pods: BTreeMap<Key, Vec<Key>>,
    served: BTreeSet<(String, String)>,
}

impl Holdings {
    /// `served` has the `apiVersion` and `kind` of all that the server can store.
    pub fn new(
        objects: impl IntoIterator<Item = Value>,
        served: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let mut all = Self { served: served.into_iter().collect(), ..Self::default() };
        for value in objects {
            let key = Key::of(&value);
            all.by_uid.extend(value["metadata"]["uid"].as_str().map(|uid| (uid.into(), key.clone())));
            all.items.insert(key.clone(), Item { key, value });
        }
        let mut pods = BTreeMap::<_, Vec<_>>::new();
        let has_ended = |pod: &Item| matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
        for pod in all.of_kind(("", "Pod")).filter(|pod| !has_ended(pod)) {
            pods.entry(all.root(pod).key.clone()).or_default().push(pod.key.clone());
        }
        Self { pods, ..all }
    }

    pub fn all(&self) -> impl Iterator<Item = &Item> {
        self.items.values()
    }

    pub fn get(&self, key: &Key) -> Option<&Item> {
        self.items.get(key)
    }

    pub(super) fn find(&self, kind: (&str, &str), namespace: &str, name: &str) -> Option<&Item> {
        self.get(&Key::new(kind, namespace, name))
    }

    pub(super) fn of_kind<'a>(&'a self, kind: (&'a str, &'a str)) -> impl Iterator<Item = &'a Item> {
        let from_there = self.items.range(Key::new(kind, "", "")..).map(|(_, item)| item);
        from_there.take_while(move |item| item.kind() == kind)
    }

    pub(super) fn typed<K: DeserializeOwned>(&self, kind: (&str, &str)) -> Vec<K> {
        self.of_kind(kind).filter_map(|item| K::deserialize(&item.value).ok()).collect()
    }

    pub(super) fn serves(&self, item: &Item) -> bool {
        self.served.contains(&(text(&item["apiVersion"]).into(), item.key.kind.clone()))
    }

    /// The object at the top of its controllers: the one that somebody applied.
    pub(super) fn root<'a>(&'a self, item: &'a Item) -> &'a Item {
        let above = |item: &&'a Item| self.get(self.by_uid.get(item.controller()?)?);
        std::iter::successors(Some(item), above).take(MOST_OWNERS).last().unwrap_or(item)
    }

    /// A root's pods that have not ended. Some may be terminating.
    pub(super) fn pods<'a>(&'a self, root: &Key) -> impl Iterator<Item = &'a Item> + use<'a> {
        self.pods.get(root).into_iter().flatten().filter_map(|key| self.get(key))
    }
}

/// Empty unless it is a string.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Zero unless it is a count.
pub(super) fn number(value: &Value) -> usize {
    value.as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0)
}

/// Empty unless it is a list.
pub(super) fn each(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// A value of a Secret, if that is text.
pub(super) fn decoded(value: &Value) -> Option<String> {
    String::from_utf8(ByteString::deserialize(value).ok()?.0).ok()
}
