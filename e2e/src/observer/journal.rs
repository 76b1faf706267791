//! Every change to some kinds of object on one API server.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use refit_api::cluster::{Cluster, Machine, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::wait::retry;

pub const LONG_WATCH: Duration = Duration::from_secs(290);
/// For an API server that may fall silent without closing its watches.
pub const SHORT_WATCH: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);
const CATCH_UP: Duration = Duration::from_secs(30);

pub trait Watched:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    fn wrap(self) -> Object;
}

macro_rules! watched {
    ($($kind:ident),+) => {
        #[derive(Clone)]
        pub enum Object {
            $($kind(Arc<$kind>)),+
        }

        $(impl Watched for $kind {
            fn wrap(self) -> Object {
                Object::$kind(Arc::new(self))
            }
        })+
    };
}

watched!(Cluster, KubeadmControlPlane, MachineDeployment, Machine, BareMetalHost, Node, Pod);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Exists,
    Deleted,
    /// Found missing after a watch expired, so how it went is not known.
    Vanished,
}

#[derive(Clone)]
pub struct Event {
    pub revision: u64,
    /// When it arrived, which is after it happened.
    pub at: Instant,
    pub object: Object,
    pub fate: Fate,
}

#[derive(Default)]
pub struct Journal {
    /// A label selector. Empty, it takes all.
    labels: String,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    events: Vec<Event>,
    /// The last event of each object, by kind and UID.
    latest: BTreeMap<String, BTreeMap<String, Event>>,
}

fn revision(version: Option<String>) -> u64 {
    version.and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl Journal {
    pub fn of(labels: &str) -> Self {
        Self { labels: labels.into(), ..Self::default() }
    }

    /// Records one kind for ever. Each watch takes up where the last ended, on whatever `api` gives then.
    pub async fn follow<K: Watched>(self: Arc<Self>, length: Duration, api: impl Fn() -> Option<Api<K>>) {
        let mut seen = None;
        loop {
            if let Some(api) = api()
                && let Ok(Ok(())) = timeout(length + SHORT_WATCH, self.watch(&api, length, &mut seen)).await
            {
                continue;
            }
            sleep(PAUSE).await;
        }
    }

    async fn watch<K: Watched>(&self, api: &Api<K>, length: Duration, seen: &mut Option<u64>) -> Result<()> {
        let from = match *seen {
            Some(from) => from,
            None => *seen.insert(self.list(api).await?),
        };
        let params = WatchParams::default().labels(&self.labels).timeout(length.as_secs().try_into()?);
        let mut events = pin!(api.watch(&params, &from.to_string()).await?);
        while let Some(event) = events.try_next().await? {
            *seen = Some(match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => self.record(object, Fate::Exists),
                WatchEvent::Deleted(object) => self.record(object, Fate::Deleted),
                WatchEvent::Bookmark(bookmark) => revision(Some(bookmark.metadata.resource_version)),
                WatchEvent::Error(status) => {
                    seen.take_if(|_| status.code == 410);
                    bail!("{}", status.message);
                }
            });
        }
        Ok(())
    }

    async fn list<K: Watched>(&self, api: &Api<K>) -> Result<u64> {
        let list = api.list(&ListParams::default().labels(&self.labels)).await?;
        let now = revision(list.metadata.resource_version);
        for (uid, last) in self.missing_from(&list.items, now) {
            self.push::<K>(uid, Event { revision: now, at: Instant::now(), fate: Fate::Vanished, ..last });
        }
        for object in list.items.into_iter().filter(|object| !self.has_seen(object)) {
            self.record(object, Fate::Exists);
        }
        Ok(now)
    }

    pub fn record<K: Watched>(&self, mut object: K, fate: Fate) -> u64 {
        object.meta_mut().managed_fields = None;
        let (uid, revision) = (object.uid().unwrap_or_default(), revision(object.resource_version()));
        self.push::<K>(uid, Event { revision, at: Instant::now(), object: object.wrap(), fate });
        revision
    }

    fn push<K: Watched>(&self, uid: String, event: Event) {
        let mut entries = self.entries.lock();
        entries.latest.entry(K::kind(&()).into()).or_default().insert(uid, event.clone());
        entries.events.push(event);
    }

    fn has_seen<K: Watched>(&self, object: &K) -> bool {
        let entries = self.entries.lock();
        let last = entries.latest.get(&*K::kind(&())).and_then(|latest| latest.get(&object.uid()?));
        last.is_some_and(|last| last.revision >= revision(object.resource_version()))
    }

    /// The objects that exist by the journal, and that a list made at revision `now` should therefore hold.
    fn missing_from<K: Watched>(&self, listed: &[K], now: u64) -> BTreeMap<String, Event> {
        let mut latest = self.entries.lock().latest.get(&*K::kind(&())).cloned().unwrap_or_default();
        latest.retain(|uid, last| {
            last.fate == Fate::Exists
                && last.revision <= now
                && listed.iter().all(|object| object.meta().uid.as_ref() != Some(uid))
        });
        latest
    }

    /// Waits until the journal holds all that has happened to one kind so far, and returns that revision.
    pub async fn catch_up<K: Watched>(&self, api: Api<K>) -> Result<u64> {
        let list = timeout(CATCH_UP, api.list(&ListParams::default().labels(&self.labels)))
            .await
            .context("no answer")??;
        let now = revision(list.metadata.resource_version);
        retry(CATCH_UP, || async {
            let complete = list.items.iter().all(|object| self.has_seen(object))
                && self.missing_from(&list.items, now).is_empty();
            ensure!(complete, "the watch of {} is behind", K::plural(&()));
            Ok(now)
        })
        .await
    }

    /// The events up to a revision, in the order in which they happened.
    pub fn until(&self, revision: u64) -> Vec<Event> {
        let mut events = self.entries.lock().events.clone();
        events.retain(|event| event.revision <= revision);
        events.sort_by_key(|event| event.revision);
        events
    }

    /// The Machines as they were last seen.
    pub fn machines(&self) -> Vec<Arc<Machine>> {
        let entries = self.entries.lock();
        let latest = entries.latest.get("Machine").into_iter().flat_map(BTreeMap::values);
        let existing = latest.filter_map(|event| match (&event.object, event.fate) {
            (Object::Machine(machine), Fate::Exists) => Some(machine.clone()),
            _ => None,
        });
        existing.collect()
    }
}
