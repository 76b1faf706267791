//! One watch and one store for each kind, shared by all roles and started on first use.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::DeserializeGuard;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet,
};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::keys::label;
use refit_api::metal3::{Metal3Cluster, Metal3Machine, Metal3MachineTemplate};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::ClusterUpgrade;
use refit_api::{ipam, metal3};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::objects;
use super::policies::Doubts;

/// A watch whose API server has vanished shows no error, and is found out only when it should have ended.
pub(super) const WATCH_SECONDS: u32 = 60;

/// A namespaced kind in the management cluster.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// Only objects with this label are cached.
    const CACHED_LABEL: Option<&'static str> = None;

    /// Drops what no role reads from the cache.
    fn slim(&mut self) {}
}

impl Kind for BareMetalHost {}
impl Kind for Cluster {}
impl Kind for ClusterUpgrade {}
impl Kind for UpgradePolicy {}
impl Kind for KubeadmConfig {}
impl Kind for KubeadmConfigTemplate {}
impl Kind for KubeadmControlPlane {}
impl Kind for Machine {}
impl Kind for MachineDeployment {}
impl Kind for MachineSet {}
impl Kind for Metal3Cluster {}
impl Kind for Metal3Machine {}
impl Kind for Metal3MachineTemplate {}
impl Kind for MachineDrainRule {}
impl Kind for MachineHealthCheck {}
impl Kind for metal3::Metal3Data {}
impl Kind for metal3::Metal3DataClaim {}
impl Kind for metal3::Metal3DataTemplate {}
impl Kind for metal3::Metal3Remediation {}
impl Kind for metal3::Metal3RemediationTemplate {}
impl Kind for ipam::IpAddress {}
impl Kind for ipam::IpClaim {}
impl Kind for ipam::IpPool {}
impl Kind for ipam::contract::IpAddress {}
impl Kind for ipam::contract::IpAddressClaim {}

impl Kind for ConfigMap {
    const CACHED_LABEL: Option<&'static str> = Some(label::CLUSTER_NAME);
}

impl Kind for Secret {
    const CACHED_LABEL: Option<&'static str> = Some(label::CLUSTER_NAME);

    fn slim(&mut self) {
        // Bootstrap data is large, comes once for each machine, and is only ever read by hosts.
        if self.data.as_ref().is_some_and(|data| data.contains_key("format") && data.contains_key("value")) {
            self.data = None;
        }
    }
}

pub struct Cache<K: Kind> {
    store: Store<K>,
    writer: Mutex<Writer<K>>,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Arc<K>>>>,
}

impl<K: Kind> Cache<K> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name).within(namespace))
    }

    pub fn filter(&self, namespace: &str, wanted: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        self.store.state_filter(|object| objects::namespace(object) == namespace && wanted(object))
    }

    pub fn store(&self) -> Store<K> {
        self.store.clone()
    }

    /// Waits for the first list.
    pub async fn ready(&self) {
        // The only error is a dropped writer, and `self` holds it.
        let _ = self.store.wait_until_ready().await;
    }

    /// Every object that changes or goes from now on. Unbounded, so that a slow role stalls no other.
    pub fn changes(&self) -> mpsc::UnboundedReceiver<Arc<K>> {
        let (sender, receiver) = mpsc::unbounded();
        self.subscribers.lock().push(sender);
        receiver
    }

    /// Takes in what a write returned, so that the next reconcile sees it before the watch does.
    fn remember(&self, written: &K) {
        let mut writer = self.writer.lock();
        // Only over an older copy: an object that the watch has seen deleted must not come back.
        if self.store.get(&written.into()).is_some_and(|held| supersedes(written, &held)) {
            writer.apply_watcher_event(&Event::Apply(slimmed(written.clone())));
        }
    }

    pub(super) fn apply(&self, event: Event<K>) {
        let mut writer = self.writer.lock();
        let changed = match &event {
            Event::Apply(object) => {
                if !self.store.get(&object.into()).is_some_and(|held| supersedes(&*held, object)) {
                    writer.apply_watcher_event(&event);
                }
                self.store.get(&object.into()).into_iter().collect()
            }
            Event::Delete(object) => {
                writer.apply_watcher_event(&event);
                vec![Arc::new(object.clone())]
            }
            Event::Init | Event::InitApply(_) => return writer.apply_watcher_event(&event),
            Event::InitDone => {
                // A fresh list reports no deletions, so those are found by comparing.
                let mut gone = self.store.state();
                writer.apply_watcher_event(&event);
                gone.retain(|object| self.store.get(&ObjectRef::from_obj(object)).is_none());
                [gone, self.store.state()].concat()
            }
        };
        let deliver =
            |to: &mpsc::UnboundedSender<_>| changed.iter().all(|o| to.unbounded_send(o.clone()).is_ok());
        self.subscribers.lock().retain(deliver);
    }

    async fn fill(self: Arc<Self>, api: Api<DeserializeGuard<K>>) {
        let config =
            watcher::Config { label_selector: K::CACHED_LABEL.map(Into::into), ..Default::default() };
        let mut events = std::pin::pin!(watcher(api, config.timeout(WATCH_SECONDS)).default_backoff());
        while let Some(event) = events.next().await {
            match event.map(readable) {
                Ok(Some(event)) => self.apply(event),
                Ok(None) => {}
                // Routine for a kind that seldom changes: the watcher lists it again.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => {
                    tracing::warn!(kind = %K::kind(&()), %error, "a watch failed and will be retried")
                }
            }
        }
    }
}

/// One malformed object must not break the list of all the others.
pub(super) fn readable<K: Kind>(event: Event<DeserializeGuard<K>>) -> Option<Event<K>> {
    let open = |guard: DeserializeGuard<K>| {
        let name = format!("{}/{}", guard.namespace().unwrap_or_default(), guard.name_any());
        let skip =
            |error| tracing::warn!(kind = %K::kind(&()), name, %error, "skipping an unreadable object");
        guard.0.map(slimmed).map_err(skip).ok()
    };
    Some(match event {
        Event::Apply(guard) => Event::Apply(open(guard)?),
        Event::Delete(guard) => Event::Delete(open(guard)?),
        Event::InitApply(guard) => Event::InitApply(open(guard)?),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    })
}

fn slimmed<K: Kind>(mut object: K) -> K {
    objects::keep_applied_keys_only(object.meta_mut());
    object.slim();
    object
}

fn api<K: Kind>(client: &Client, namespace: Option<&str>) -> Api<DeserializeGuard<K>> {
    namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name))
}

/// Whether `a` is a later state of the same object as `b`.
fn supersedes<K: Kind>(a: &K, b: &K) -> bool {
    let revision = |object: &K| object.meta().resource_version.as_deref()?.parse::<u64>().ok();
    a.meta().uid == b.meta().uid && revision(a).zip(revision(b)).is_some_and(|(a, b)| a > b)
}

#[derive(Default)]
pub(super) struct Caches {
    kinds: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
    pub(super) doubts: Arc<Doubts>,
}

impl Caches {
    pub(super) fn get_or_start<K: Kind>(&self, client: &Client, namespace: Option<&str>) -> Arc<Cache<K>> {
        let mut caches = self.kinds.lock();
        if let Some(cache) = caches.get(&TypeId::of::<K>()).and_then(|any| any.clone().downcast().ok()) {
            return cache;
        }
        let writer = Writer::default();
        let cache = Arc::new(Cache {
            store: writer.as_reader(),
            writer: writer.into(),
            subscribers: Mutex::default(),
        });
        let any: Arc<dyn Any + Send + Sync> = cache.clone();
        match any.clone().downcast::<Cache<UpgradePolicy>>() {
            Ok(policies) => tokio::spawn(self.doubts.clone().fill(policies, api(client, namespace))),
            Err(_) => tokio::spawn(cache.clone().fill(api(client, namespace))),
        };
        caches.insert(TypeId::of::<K>(), any);
        cache
    }

    pub(super) fn remember<K: Kind>(&self, written: &K) {
        let cache =
            self.kinds.lock().get(&TypeId::of::<K>()).and_then(|any| any.clone().downcast::<Cache<K>>().ok());
        if let Some(cache) = cache {
            cache.remember(written);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache() -> Cache<Machine> {
        let writer = Writer::default();
        Cache { store: writer.as_reader(), writer: writer.into(), subscribers: Mutex::default() }
    }

    fn machine(revision: u64) -> Machine {
        let mut machine = Machine::new("a", Default::default());
        machine.metadata.namespace = Some("ns".into());
        machine.metadata.resource_version = Some(revision.to_string());
        machine
    }

    #[test]
    fn a_late_watch_event_does_not_undo_a_write() {
        let cache = cache();
        cache.apply(Event::Apply(machine(8)));
        cache.remember(&machine(10));
        cache.apply(Event::Apply(machine(9)));
        assert_eq!(cache.get("ns", "a").unwrap().resource_version().unwrap(), "10");
    }

    #[test]
    fn a_late_write_does_not_bring_back_a_deleted_object() {
        let cache = cache();
        cache.apply(Event::Apply(machine(1)));
        cache.apply(Event::Delete(machine(3)));
        cache.remember(&machine(2));
        assert!(cache.get("ns", "a").is_none());
    }

    #[test]
    fn an_object_deleted_while_the_watch_was_down_is_announced() {
        let cache = cache();
        cache.apply(Event::Apply(machine(1)));
        let mut changes = cache.changes();
        cache.apply(Event::Init);
        cache.apply(Event::InitDone);
        assert_eq!(changes.try_recv().unwrap().name_any(), "a");
    }
}
