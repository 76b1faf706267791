//! One watch and one store for each kind, shared by all roles and started on first use.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc;
use kube::core::DeserializeGuard;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use refit_api::policy::UpgradePolicy;

use super::index::{Index, Tag};
use super::policies::Doubts;
use super::{Kind, objects};

/// A watch whose API server has vanished shows no error, and is found out only when it should have ended.
pub(super) const WATCH_SECONDS: u32 = 60;

pub struct Cache<K: Kind> {
    store: Store<K>,
    /// Under one lock, so that the index is never seen to lack what the store has.
    contents: Mutex<Contents<K>>,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Arc<K>>>>,
}

struct Contents<K: Kind> {
    writer: Writer<K>,
    index: Index<K>,
}

impl<K: Kind> Contents<K> {
    fn apply(&mut self, event: &Event<K>) {
        let store = self.writer.as_reader();
        if let Event::Apply(object) | Event::Delete(object) = event
            && let Some(held) = store.get(&object.into())
        {
            self.index.remove(&held);
        }
        self.writer.apply_watcher_event(event);
        match event {
            Event::Apply(object) => store.get(&object.into()).iter().for_each(|it| self.index.add(it)),
            Event::InitDone => self.index = Index::of(&store.state()),
            Event::Delete(_) | Event::Init | Event::InitApply(_) => {}
        }
    }
}

impl<K: Kind> Cache<K> {
    fn new() -> Self {
        let contents = Contents { writer: Writer::default(), index: Index::of(&[]) };
        Self { store: contents.writer.as_reader(), contents: contents.into(), subscribers: Mutex::default() }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name).within(namespace))
    }

    /// By name.
    pub fn find(&self, namespace: &str, tag: Tag<&str>) -> Vec<Arc<K>> {
        self.contents.lock().index.find(namespace, tag)
    }

    pub fn count(&self, namespace: &str, tag: Tag<&str>) -> usize {
        self.contents.lock().index.count(namespace, tag)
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
        let mut contents = self.contents.lock();
        // Only over an older copy: an object that the watch has seen deleted must not come back.
        if self.store.get(&written.into()).is_some_and(|held| supersedes(written, &held)) {
            contents.apply(&Event::Apply(slimmed(written.clone())));
        }
    }

    pub(super) fn apply(&self, event: Event<K>) {
        let mut contents = self.contents.lock();
        let changed = match &event {
            Event::Apply(object) => {
                if !self.store.get(&object.into()).is_some_and(|held| supersedes(&*held, object)) {
                    contents.apply(&event);
                }
                self.store.get(&object.into()).into_iter().collect()
            }
            Event::Delete(object) => {
                contents.apply(&event);
                vec![Arc::new(object.clone())]
            }
            Event::Init | Event::InitApply(_) => return contents.apply(&event),
            Event::InitDone => {
                // A fresh list reports no deletions, so those are found by comparing.
                let mut gone = self.store.state();
                contents.apply(&event);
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
        let cache = Arc::new(Cache::new());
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
    use refit_api::cluster::Machine;

    use super::*;

    fn machine(revision: u64) -> Machine {
        let mut machine = Machine::new("a", Default::default());
        machine.metadata.namespace = Some("ns".into());
        machine.metadata.resource_version = Some(revision.to_string());
        machine
    }

    #[test]
    fn a_late_watch_event_does_not_undo_a_write() {
        let cache = Cache::new();
        cache.apply(Event::Apply(machine(8)));
        cache.remember(&machine(10));
        cache.apply(Event::Apply(machine(9)));
        assert_eq!(cache.get("ns", "a").unwrap().resource_version().unwrap(), "10");
    }

    #[test]
    fn a_late_write_does_not_bring_back_a_deleted_object() {
        let cache = Cache::new();
        cache.apply(Event::Apply(machine(1)));
        cache.apply(Event::Delete(machine(3)));
        cache.remember(&machine(2));
        assert!(cache.get("ns", "a").is_none());
    }

    #[test]
    fn an_object_deleted_while_the_watch_was_down_is_announced() {
        let cache = Cache::new();
        cache.apply(Event::Apply(machine(1)));
        let mut changes = cache.changes();
        cache.apply(Event::Init);
        cache.apply(Event::InitDone);
        assert_eq!(changes.try_recv().unwrap().name_any(), "a");
    }

    #[test]
    fn an_object_is_found_by_what_it_is_now() {
        let (cache, id) = (Cache::new(), |id: &str, revision| {
            let mut machine = machine(revision);
            machine.spec.provider_id = Some(id.into());
            machine
        });
        let found = || ["x", "y", "z"].map(|id| cache.find("ns", Tag::ProviderId(id)).len());
        cache.apply(Event::Apply(id("x", 1)));
        cache.remember(&id("y", 2));
        assert_eq!(found(), [0, 1, 0]);
        [Event::Init, Event::InitApply(id("z", 3))].into_iter().for_each(|event| cache.apply(event));
        assert_eq!(found(), [0, 1, 0]);
        cache.apply(Event::InitDone);
        assert_eq!((found(), cache.count("other", Tag::Any)), ([0, 0, 1], 0));
        cache.apply(Event::Delete(id("x", 4)));
        assert_eq!((found(), cache.count("ns", Tag::Any)), ([0, 0, 0], 0));
    }
}
