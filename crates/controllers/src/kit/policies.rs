//! Reading UpgradePolicies, which differ from every other kind in two ways: their CRD may be missing, and
//! overlooking one would start a rollout that it forbids.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::core::DeserializeGuard;
use kube::core::error_boundary::InvalidObject;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use refit_api::cluster::Cluster;
use refit_api::policy::UpgradePolicy;
use refit_planner::{Blocker, Code, policy, words};
use tokio::sync::{Notify, watch};

use super::cache::{WATCH_SECONDS, readable};
use super::{Cache, Context, Controller, Error, Kind, Reader, Result, call, objects};

/// A kind that is not served cannot be watched, and most roles may not watch CRDs.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

type Stored = DeserializeGuard<UpgradePolicy>;

/// What the cache of policies cannot show.
#[derive(Default)]
pub(super) struct Doubts {
    refusal: Mutex<Option<Blocker>>,
    /// By namespace and name.
    unreadable: Mutex<BTreeMap<(String, String), Blocker>>,
    changed: watch::Sender<()>,
    relist: Notify,
}

impl Doubts {
    fn about(&self, namespace: &str) -> Option<Blocker> {
        let refusal = self.refusal.lock().clone();
        let unreadable = self.unreadable.lock();
        refusal.or_else(|| unreadable.iter().find(|((own, _), _)| own == namespace).map(|(_, it)| it.clone()))
    }

    /// Keeps the cache and these doubts current. Each failure starts over, as only a list shows that it is past.
    pub(super) async fn fill(self: Arc<Self>, cache: Arc<Cache<UpgradePolicy>>, api: Api<Stored>) {
        loop {
            let config = watcher::Config::default().timeout(WATCH_SECONDS);
            let events = watcher::watcher(api.clone(), config).take_until(self.relist.notified());
            let (mut events, mut listed) = (std::pin::pin!(events), BTreeMap::new());
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) => self.take_in(&cache, event, &mut listed),
                    // Routine for a kind that seldom changes: the watcher lists it again.
                    Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                    Err(error) => {
                        self.fail(&cache, api.clone().into_client(), error).await;
                        break;
                    }
                }
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    fn take_in(
        &self,
        cache: &Cache<UpgradePolicy>,
        event: Event<Stored>,
        listed: &mut BTreeMap<(String, String), Blocker>,
    ) {
        let key = |stored: &Stored| (stored.namespace().unwrap_or_default(), stored.name_any());
        let lifted = match &event {
            Event::InitApply(stored @ DeserializeGuard(Err(invalid))) => {
                listed.insert(key(stored), unreadable(invalid));
                return;
            }
            Event::Apply(stored @ DeserializeGuard(Err(invalid)))
            | Event::Delete(stored @ DeserializeGuard(Err(invalid))) => {
                self.unreadable.lock().insert(key(stored), unreadable(invalid));
                // The cache may hold what it was before.
                let metadata = invalid.metadata.clone();
                cache.apply(Event::Delete(UpgradePolicy { metadata, ..Default::default() }));
                if matches!(event, Event::Delete(_)) {
                    self.unreadable.lock().remove(&key(stored));
                }
                return self.changed.send_replace(());
            }
            Event::Apply(stored) | Event::Delete(stored) => Some(key(stored)),
            Event::InitDone => {
                *self.unreadable.lock() = std::mem::take(listed);
                cache.apply(Event::InitDone);
                *self.refusal.lock() = None;
                return self.changed.send_replace(());
            }
            Event::Init | Event::InitApply(_) => None,
        };
        if let Some(event) = readable(event) {
            cache.apply(event);
        }
        if lifted.is_some_and(|key| self.unreadable.lock().remove(&key).is_some()) {
            self.changed.send_replace(());
        }
    }

    async fn fail(&self, cache: &Cache<UpgradePolicy>, client: Client, error: watcher::Error) {
        let verdict = match error {
            watcher::Error::InitialListFailed(source) => {
                refusal(&client, Error::Api { action: action(), source: source.into() }).await
            }
            // The list that follows tells why.
            error => return tracing::debug!(%error, "the watch of UpgradePolicies has ended"),
        };
        match verdict {
            Ok(refusal) => {
                let changed = std::mem::replace(&mut *self.refusal.lock(), refusal.clone()) != refusal;
                self.unreadable.lock().clear();
                cache.apply(Event::Init);
                cache.apply(Event::InitDone);
                if changed {
                    refusal.inspect(|refusal| tracing::warn!("no rollout starts: {refusal}"));
                    self.changed.send_replace(());
                }
            }
            Err(error) => {
                tracing::warn!(kind = "UpgradePolicy", %error, "a watch failed and will be retried")
            }
        }
    }
}

fn action() -> String {
    format!("list {}", UpgradePolicy::plural(&()))
}

fn unreadable(invalid: &InvalidObject) -> Blocker {
    Blocker::new(
        Code::PolicyInvalid,
        format!("UpgradePolicy/{}", invalid.metadata.name.as_deref().unwrap_or_default()),
        format!("it cannot be read, and may be meant for this cluster: {}", words::quote(&invalid.error)),
        "correct or delete it, or run the release of refit whose CRD it was written for",
    )
}

/// What a failed list means: `None` if there is no such kind, and `Err` if another try may do.
async fn refusal(client: &Client, error: Error) -> Result<Option<Blocker>> {
    if error.is_not_found() {
        return Ok(None);
    }
    if !error.is_forbidden() {
        return Err(error);
    }
    // Rights are checked first, so a kind that does not exist is forbidden too.
    let version = UpgradePolicy::api_version(&());
    let served = match call(format!("discover {version}"), client.list_api_group_resources(&version)).await {
        Ok(list) => list.resources.iter().any(|kind| kind.name == UpgradePolicy::plural(&())),
        Err(error) if error.is_not_found() => false,
        Err(error) => return Err(error),
    };
    Ok(served.then(|| {
        Blocker::new(
            Code::RequestRefused,
            "UpgradePolicy/*",
            format!("it is unknown whether one applies: {}", words::quote(&error.to_string())),
            "apply this release's RBAC, which lets the manager list and watch upgradepolicies",
        )
    }))
}

impl Reader<'_> {
    /// The namespace's policies, by name: none if their CRD is missing. With a blocker, nothing may start.
    pub async fn policies(self, namespace: &str) -> Result<Result<Vec<Arc<UpgradePolicy>>, Blocker>> {
        let Context { client, caches, .. } = self.ctx;
        if !self.live {
            self.ctx.cache::<UpgradePolicy>().ready().await;
            return match caches.doubts.about(namespace) {
                Some(doubt) => Ok(Err(doubt)),
                None => self.all(namespace).await.map(Ok),
            };
        }
        let api = Api::<Stored>::namespaced(client.clone(), namespace);
        let mut stored = match call(action(), api.list(&Default::default())).await {
            Ok(list) => list.items,
            Err(error) => {
                let Some(refusal) = refusal(client, error).await? else { return Ok(Ok(Vec::new())) };
                // A watch outlives its rights, so the cache might never announce that they are back.
                caches.doubts.relist.notify_one();
                return Ok(Err(refusal));
            }
        };
        stored.sort_by_key(ResourceExt::name_any);
        Ok(stored.into_iter().map(|it| it.0.map(Arc::new).map_err(|invalid| unreadable(&invalid))).collect())
    }

    /// The cluster's policy, if it has one. With a blocker, nothing may start.
    pub async fn governing(self, cluster: &Cluster) -> Result<Result<Option<Arc<UpgradePolicy>>, Blocker>> {
        Ok(self.policies(objects::namespace(cluster)).await?.and_then(|all| {
            let own = policy::governing(all.iter().map(|policy| &**policy), cluster)?;
            Ok(own.and_then(|own| all.iter().find(|it| it.metadata.name == own.metadata.name)).cloned())
        }))
    }
}

impl<K: Kind> Controller<K> {
    /// Wakes when [`Reader::policies`] may give another answer, but for status and metadata.
    pub fn watch_policies(self) -> Self {
        let (own, changed) = (self.ctx.cache::<K>().store(), self.ctx.caches.doubts.changed.subscribe());
        let changes = stream::unfold(changed, async |mut it| it.changed().await.ok().map(|()| ((), it)));
        let all = changes.flat_map(move |()| stream::iter(own.state())).map(|it| ObjectRef::from_obj(&*it));
        self.watch_spec(|policy: &UpgradePolicy, own| own.keys(objects::namespace(policy), |_| true))
            .wake_on(all)
    }
}
