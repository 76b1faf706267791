//! Finding a cache's objects without looking at the others, which would make a fleet cost the square of its size.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Kind, objects};

/// What some of a namespace's objects have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tag<S> {
    Any,
    /// Labelled as this cluster's.
    Cluster(S),
    Deleting,
    /// A Machine of this cluster's control plane.
    ControlPlaneOf(S),
    /// A Machine that has this Node.
    Node(S),
    /// A Machine or a Metal3Machine.
    ProviderId(S),
    /// A Metal3Machine with no provider ID, or a KubeadmConfig with no data.
    Pending,
    /// A Metal3Machine that names this host, as `namespace/name`.
    Chose(S),
    /// A host that this Metal3Machine has.
    Consumer(S),
    /// A host.
    Uid(S),
}

type Key = (String, Tag<String>);

fn key(namespace: &str, tag: Tag<&str>) -> Key {
    let tag = match tag {
        Tag::Any => Tag::Any,
        Tag::Deleting => Tag::Deleting,
        Tag::Pending => Tag::Pending,
        Tag::Cluster(it) => Tag::Cluster(it.into()),
        Tag::ControlPlaneOf(it) => Tag::ControlPlaneOf(it.into()),
        Tag::Node(it) => Tag::Node(it.into()),
        Tag::ProviderId(it) => Tag::ProviderId(it.into()),
        Tag::Chose(it) => Tag::Chose(it.into()),
        Tag::Consumer(it) => Tag::Consumer(it.into()),
        Tag::Uid(it) => Tag::Uid(it.into()),
    };
    (namespace.into(), tag)
}

fn keys(object: &impl Kind) -> impl Iterator<Item = Key> {
    let common = [
        Some(Tag::Any),
        objects::cluster_name(object).map(Tag::Cluster),
        objects::is_deleting(object).then_some(Tag::Deleting),
    ];
    common.into_iter().flatten().chain(object.tags()).map(|tag| key(objects::namespace(object), tag))
}

pub(super) struct Index<K>(HashMap<Key, BTreeMap<String, Arc<K>>>);

impl<K: Kind> Index<K> {
    pub fn of(all: &[Arc<K>]) -> Self {
        let mut index = Self(HashMap::new());
        all.iter().for_each(|object| index.add(object));
        index
    }

    /// By name.
    pub fn find(&self, namespace: &str, tag: Tag<&str>) -> Vec<Arc<K>> {
        self.0.get(&key(namespace, tag)).map(|found| found.values().cloned().collect()).unwrap_or_default()
    }

    pub fn count(&self, namespace: &str, tag: Tag<&str>) -> usize {
        self.0.get(&key(namespace, tag)).map_or(0, BTreeMap::len)
    }

    pub fn add(&mut self, object: &Arc<K>) {
        for key in keys(&**object) {
            self.0.entry(key).or_default().insert(objects::name(&**object).into(), object.clone());
        }
    }

    /// `object` is as it was added.
    pub fn remove(&mut self, object: &K) {
        for key in keys(object) {
            let Some(peers) = self.0.get_mut(&key) else { continue };
            peers.remove(objects::name(object));
            if peers.is_empty() {
                self.0.remove(&key);
            }
        }
    }
}
