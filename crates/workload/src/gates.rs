//! Watching what a policy's gates and hooks depend on, for as long as a rollout needs them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use kube::core::{GroupVersion, Selector};
use kube::discovery::{self, Scope};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use refit_api::policy::{ObjectCheck, UpgradePolicySpec};
use refit_planner::policy::gate::{self, Reading, Sight};
use refit_planner::words;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Notify;
use crate::error::DEADLINE;
use crate::session::WATCH_SECONDS;
use crate::{Change, Error, Session, call, jobs};

/// Before a watch that has failed is begun again. Nothing announces a kind that has come to be served.
pub(crate) const RETRY: Duration = Duration::from_secs(5);

pub(crate) struct Watches {
    notify: Notify,
    gates: Mutex<BTreeMap<String, (ObjectCheck, Watch<Reading>)>>,
    pub(crate) jobs: Mutex<Option<Watch<jobs::Seen>>>,
}

impl Watches {
    pub(crate) fn new(notify: Notify) -> Self {
        Self { notify, gates: Mutex::default(), jobs: Mutex::default() }
    }

    fn start<T, F>(&self, task: impl FnOnce(Slot<T>) -> F) -> Watch<T>
    where
        T: Clone,
        F: Future<Output = ()> + Send + 'static,
    {
        let slot = Slot { value: Arc::default(), notify: self.notify.clone() };
        Watch { _task: AbortOnDropHandle::new(tokio::spawn(task(slot.clone()))), slot }
    }
}

pub(crate) struct Watch<T> {
    pub(crate) slot: Slot<T>,
    _task: AbortOnDropHandle<()>,
}

/// What a watch has made of its objects, once it has listed them.
#[derive(Clone)]
pub(crate) struct Slot<T> {
    value: Arc<Mutex<Option<T>>>,
    notify: Notify,
}

impl<T: Clone + PartialEq> Slot<T> {
    fn get(&self) -> Option<T> {
        self.value.lock().clone()
    }

    /// Wakes the issuer only if the value differs, as a Node's or a CephCluster's status is written all the time.
    pub(crate) fn update(&self, next: impl FnOnce(Option<&T>) -> Option<T>) {
        let mut value = self.value.lock();
        let next = next(value.as_ref());
        if next != *value {
            *value = next;
            drop(value);
            (self.notify)(Change::Policy);
        }
    }
}

impl Session {
    /// What is known so far. It starts the watches that the policy needs and ends the others, but never waits.
    pub fn watch_policy(&self, spec: &UpgradePolicySpec) -> Sight {
        let checks: BTreeMap<_, _> =
            spec.gates.iter().filter_map(|gate| Some((&gate.name, gate.object.as_ref()?))).collect();
        let mut gates = self.policy.gates.lock();
        gates.retain(|name, (check, _)| checks.get(name) == Some(&&*check));
        for (name, check) in checks {
            let task = |slot| watch_gate(self.client().clone(), name.clone(), check.clone(), slot);
            gates.entry(name.clone()).or_insert_with(|| (check.clone(), self.policy.start(task)));
        }
        let objects = gates.iter().filter_map(|(name, (_, watch))| Some((name.clone(), watch.slot.get()?)));

        let mut jobs = self.policy.jobs.lock();
        if spec.hooks.is_empty() && spec.gates.iter().all(|gate| gate.job.is_none()) {
            *jobs = None;
        } else if jobs.is_none() {
            *jobs = Some(self.policy.start(|slot| jobs::watch(self.client().clone(), slot)));
        }
        Sight { objects: objects.collect(), jobs: jobs.as_ref().and_then(|watch| watch.slot.get()) }
    }

    pub fn end_policy_watch(&self) {
        self.policy.gates.lock().clear();
        self.policy.jobs.lock().take();
    }
}

/// Judges at each event, so that a break counts even if it is over before the issuer looks.
async fn watch_gate(client: Client, name: String, check: ObjectCheck, slot: Slot<Reading>) {
    let show = |verdict| slot.update(|before| Some(gate::next_reading(before, verdict, Timestamp::now())));
    let judge = |object: &DynamicObject| gate::judge(&name, &check, &[&json!(object)]);
    loop {
        let why = match locate(&client, &check).await {
            Err(why) => why,
            Ok((api, config)) => {
                let changed = |verdicts: &BTreeMap<_, Result<(), _>>| {
                    let worst = verdicts.values().min_by_key(|verdict| verdict.is_ok());
                    show(worst.cloned().unwrap_or_else(|| gate::judge(&name, &check, &[])));
                };
                follow(api, config, judge, changed).await
            }
        };
        show(Err(gate::unread(&name, &check, &why)));
        tokio::time::sleep(RETRY).await;
    }
}

async fn locate(
    client: &Client,
    check: &ObjectCheck,
) -> Result<(Api<DynamicObject>, watcher::Config), String> {
    let not_served = || format!("the workload cluster does not serve that kind at {}", check.api_version);
    let kind = check.api_version.parse::<GroupVersion>().map_err(|_| not_served())?.with_kind(&check.kind);
    let found = call(format!("look up {}", check.api_version), discovery::pinned_kind(client, &kind)).await;
    let (resource, capabilities) = found.map_err(|error| match &error {
        Error::Api { source, .. } if matches!(**source, kube::Error::Discovery(_)) => not_served(),
        _ if error.status().is_some_and(|status| status.code == 404) => not_served(),
        _ => format!("refit {error}"),
    })?;
    let api = match (&check.namespace, capabilities.scope) {
        (Some(namespace), Scope::Namespaced) => Api::namespaced_with(client.clone(), namespace, &resource),
        _ => Api::all_with(client.clone(), &resource),
    };
    let mut config = watcher::Config::default();
    if let Some(name) = &check.name {
        config = config.fields(&format!("metadata.name={name}"));
    }
    if let Some(selector) = check.selector.clone() {
        config = config.labels_from(&Selector::try_from(selector).map_err(|error| error.to_string())?);
    }
    Ok((api, config))
}

/// Calls `changed` with what `keep` makes of each object, once all are listed and then at each change.
/// It returns, with the reason, as soon as a change may have been missed.
pub(crate) async fn follow<K, T>(
    api: Api<K>,
    config: watcher::Config,
    keep: impl Fn(&K) -> T,
    changed: impl Fn(&BTreeMap<(Option<String>, String), T>),
) -> String
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let key = |object: &K| (object.namespace(), object.name_any());
    let mut events = pin!(watcher::watcher(api, config.timeout(WATCH_SECONDS)));
    let (mut kept, mut listed) = (BTreeMap::new(), false);
    loop {
        let event = match listed {
            true => events.next().await,
            false => tokio::time::timeout(DEADLINE, events.next()).await.ok().flatten(),
        };
        match event {
            None => return "the workload cluster did not list them in time".into(),
            Some(Err(error)) => return format!("the watch has failed: {}", cause(&error)),
            Some(Ok(Event::Init)) if listed => return "the watch was interrupted".into(),
            Some(Ok(Event::Init)) => {}
            Some(Ok(Event::InitDone)) => listed = true,
            Some(Ok(Event::InitApply(object) | Event::Apply(object))) => {
                kept.insert(key(&object), keep(&object));
            }
            Some(Ok(Event::Delete(object))) => drop(kept.remove(&key(&object))),
        }
        if listed {
            changed(&kept);
        }
    }
}

fn cause(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) => {
            words::quote(&status.message)
        }
        WatchError(status) => words::quote(&status.message),
        other => words::quote(&crate::connection::root_cause(other)),
    }
}
