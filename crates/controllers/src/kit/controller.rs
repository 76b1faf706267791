//! The reconcile loop: triggers, back-off, spans and metrics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::ObjectRef;
use parking_lot::Mutex;
use refit_api::cluster::{Cluster, Machine};
use refit_api::conditions::{CONTROL_PLANE_INITIALIZED, Conditions};
use refit_workload::Change;
use tracing::Instrument;

use super::{Cache, ClusterKey, Context, Error, Kind, Result, Tag, objects};

/// One step changes several objects at once. Waiting this long turns their events into one reconcile.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// For each Machine of the cluster, in a controller that is [paced](Controller::paced).
const REST: Duration = Duration::from_micros(400);
const LONGEST_REST: Duration = Duration::from_millis(400);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Short, because most failures here end without an event, as when etcd agrees to a change again.
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// Reconciles every `K` when it changes, or when something that it watches does.
pub struct Controller<K: Kind> {
    pub(super) ctx: Arc<Context>,
    triggers: Vec<BoxStream<'static, ObjectRef<K>>>,
    caches: Vec<BoxFuture<'static, ()>>,
    /// Set if it is paced.
    machines: Option<Arc<Cache<Machine>>>,
}

impl<K: Kind> Controller<K> {
    pub fn new(ctx: &Arc<Context>) -> Self {
        Self { ctx: ctx.clone(), triggers: Vec::new(), caches: Vec::new(), machines: None }
            .watch(|own: &K, _| Some(ObjectRef::from_obj(own)))
    }

    /// For a `K` that reads all its cluster's Machines, and is woken by each: it rests after a reconcile, the
    /// longer the more there are. What happens meanwhile is taken in one go, and the cost stays linear.
    pub fn paced(self) -> Self {
        Self { machines: Some(self.ctx.cache()), ..self }
    }

    /// `affected` names the `K`s to reconcile when an `O` changes or goes; it may search their cache.
    pub fn watch<O: Kind, I>(mut self, affected: impl Fn(&O, &Cache<K>) -> I + Send + 'static) -> Self
    where
        I: IntoIterator<Item = ObjectRef<K>, IntoIter: Send + 'static>,
    {
        let (own, other) = (self.ctx.cache::<K>(), self.ctx.cache::<O>());
        self.triggers
            .push(other.changes().flat_map(move |changed| stream::iter(affected(&changed, &own))).boxed());
        self.caches.push(async move { other.ready().await }.boxed());
        self
    }

    /// Like [`Self::watch`], but deaf to changes of status and metadata, for an `O` that affects many.
    pub fn watch_spec<O: Kind>(
        self,
        affected: impl Fn(&O, &Cache<K>) -> Vec<ObjectRef<K>> + Send + 'static,
    ) -> Self {
        self.watch_part(|other: &O| other.meta().generation, affected)
    }

    /// Like [`Self::watch`], but deaf to changes that leave this `part` of an `O` as it is.
    pub fn watch_part<O: Kind, P: Clone + PartialEq + Send + 'static>(
        self,
        part: fn(&O) -> P,
        affected: impl Fn(&O, &Cache<K>) -> Vec<ObjectRef<K>> + Send + 'static,
    ) -> Self {
        let (others, seen) = (self.ctx.cache::<O>().store(), Mutex::new(HashMap::new()));
        self.watch(move |other: &O, own| {
            let (key, revision) = (ObjectRef::from_obj(other), (other.meta().uid.clone(), part(other)));
            let same = match others.get(&key) {
                Some(_) => seen.lock().insert(key, revision.clone()) == Some(revision),
                None => seen.lock().remove(&key).is_none(),
            };
            if same { Vec::new() } else { affected(other, own) }
        })
    }

    /// Wakes a cluster's `K`s when it is edited, has its infrastructure, or has its control plane.
    pub fn watch_cluster_milestones(self) -> Self {
        let milestones = |it: &Cluster| {
            let initialized = [it.control_plane_initialized(), it.is_true(CONTROL_PLANE_INITIALIZED)];
            (it.metadata.generation, it.infrastructure_provisioned(), initialized)
        };
        self.watch_part(milestones, |cluster, own| own.keys_beside(cluster))
    }

    /// Like [`Self::watch`], for changes inside workload clusters.
    pub fn watch_workloads(
        mut self,
        affected: impl Fn(&ClusterKey, &Change, &Cache<K>) -> Vec<ObjectRef<K>> + Send + 'static,
    ) -> Self {
        let own = self.ctx.cache::<K>();
        let changes = self.ctx.workloads.changes();
        self.triggers
            .push(changes.flat_map(move |(key, change)| stream::iter(affected(&key, &change, &own))).boxed());
        self
    }

    /// Reconciles each `K` that `keys` names, for what a role watches by itself.
    pub fn wake_on(mut self, keys: impl futures::Stream<Item = ObjectRef<K>> + Send + 'static) -> Self {
        self.triggers.push(keys.boxed());
        self
    }

    /// Runs until shutdown.
    pub async fn run<F>(self, reconcile: impl Fn(Arc<K>, Arc<Context>) -> F)
    where
        F: Future<Output = Result<Action>> + Send + 'static,
    {
        let Self { ctx, triggers, caches, machines } = self;
        if ctx.shutdown.run_until_cancelled(futures::future::join_all(caches)).await.is_none() {
            return;
        }
        let store = ctx.cache::<K>().store();
        // Another role may have filled the cache before this one subscribed to it.
        let existing = stream::iter(store.state());
        let failures = Arc::new(Mutex::new(HashMap::new()));
        controller::Controller::for_shared_stream(existing, store)
            .reconcile_on(stream::select_all(triggers))
            .with_config(controller::Config::default().debounce(DEBOUNCE))
            .graceful_shutdown_on(ctx.shutdown.clone().cancelled_owned())
            .run(
                |object, ctx| {
                    // Boxed, since each future that wraps it would otherwise make room for it again.
                    let work = ctx.manages(&*object).then(|| reconcile(object.clone(), ctx.clone()).boxed());
                    let rest = machines.as_ref().and_then(|all| rest(all, &*object));
                    let attempt = attempt(object, work, ctx, failures.clone());
                    async move {
                        let action = attempt.await;
                        OptionFuture::from(rest.map(tokio::time::sleep)).await;
                        action
                    }
                },
                |_, never, _| match *never {},
                ctx,
            )
            .for_each(|_| std::future::ready(()))
            .await;
    }
}

fn rest(machines: &Cache<Machine>, object: &impl Kind) -> Option<Duration> {
    let count = machines.count(objects::namespace(object), Tag::Cluster(&objects::cluster_key(object)?.name));
    Some(REST.saturating_mul(count.try_into().ok()?).min(LONGEST_REST))
}

/// Wakes at the first of these times that is still to come, for what no watch announces.
pub fn look_again(now: Timestamp, times: impl IntoIterator<Item = Option<Timestamp>>) -> Action {
    let next = times.into_iter().flatten().filter(|time| *time > now).min();
    // The timer wheel panics on delays of years, which a user's `rollout.after` could ask for.
    let delay = |time: Timestamp| time.duration_since(now).unsigned_abs().min(Duration::from_hours(24));
    next.map_or_else(Action::await_change, |time| Action::requeue(delay(time)))
}

pub fn in_seconds(from: Timestamp, seconds: impl Into<i64>) -> Option<Timestamp> {
    from.checked_add(k8s_openapi::jiff::SignedDuration::from_secs(seconds.into())).ok()
}

/// One reconcile, with its error turned into a retry that backs off for this object alone.
async fn attempt<K: Kind>(
    object: Arc<K>,
    work: Option<impl Future<Output = Result<Action>>>,
    ctx: Arc<Context>,
    failures: Arc<Mutex<HashMap<ObjectRef<K>, u32>>>,
) -> Result<Action, std::convert::Infallible> {
    let Some(work) = work else { return Ok(Action::await_change()) };
    let (kind, key, started) = (K::kind(&()), ObjectRef::from_obj(&*object), Instant::now());
    let span =
        tracing::info_span!("reconcile", %kind, namespace = objects::namespace(&*object), name = key.name);
    let outcome = work.instrument(span.clone()).await;
    let raced = |error: &Error| error.is_conflict() || error.is_not_found();
    let result =
        outcome.as_ref().map_or_else(|error| if raced(error) { "conflict" } else { "error" }, |_| "success");
    ctx.metrics.reconciled(&kind, result, started.elapsed());

    let mut failures = failures.lock();
    let earlier = failures.remove(&key).unwrap_or(0);
    Ok(outcome.unwrap_or_else(|error| {
        if raced(&error) {
            tracing::debug!(parent: &span, %error, "looking again");
        } else {
            tracing::warn!(parent: &span, %error, "will retry");
        }
        if ctx.cache::<K>().store().get(&key).is_some() {
            failures.insert(key, earlier.saturating_add(1));
        }
        Action::requeue(FIRST_RETRY.saturating_mul(2u32.saturating_pow(earlier)).min(LONGEST_RETRY))
    }))
}

impl<K: Kind> Cache<K> {
    /// The keys of the objects in this namespace that have the tag and are `wanted`.
    pub fn keys_by(&self, namespace: &str, tag: Tag<&str>, wanted: impl Fn(&K) -> bool) -> Vec<ObjectRef<K>> {
        self.find(namespace, tag)
            .iter()
            .filter(|it| wanted(it))
            .map(|it| ObjectRef::from_obj(&**it))
            .collect()
    }

    /// As [`Self::keys_by`], looking at every object in the namespace.
    pub fn keys(&self, namespace: &str, wanted: impl Fn(&K) -> bool) -> Vec<ObjectRef<K>> {
        self.keys_by(namespace, Tag::Any, wanted)
    }

    /// The keys of the objects that are labelled as this cluster's and `wanted`.
    pub fn keys_in(&self, cluster: &ClusterKey, wanted: impl Fn(&K) -> bool) -> Vec<ObjectRef<K>> {
        self.keys_by(cluster.namespace.as_deref().unwrap_or_default(), Tag::Cluster(&cluster.name), wanted)
    }

    /// The keys of the objects in this cluster that have the tag.
    pub fn keys_in_by(&self, cluster: &ClusterKey, tag: Tag<&str>) -> Vec<ObjectRef<K>> {
        let is_in = |object: &K| objects::cluster_name(object) == Some(&cluster.name);
        self.keys_by(cluster.namespace.as_deref().unwrap_or_default(), tag, is_in)
    }

    /// The keys of the objects in the same cluster as `member`, which may be the Cluster itself.
    pub fn keys_beside<O: Kind>(&self, member: &O) -> Vec<ObjectRef<K>> {
        objects::cluster_key(member).map(|cluster| self.keys_in(&cluster, |_| true)).unwrap_or_default()
    }
}
