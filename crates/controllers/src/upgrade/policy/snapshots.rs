//! Snapshots, taken beside the reconcile so that a large one keeps no failure from being noticed.

use std::collections::HashMap;
use std::sync::Arc;

use futures::channel::mpsc;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::runtime::reflector::ObjectRef;
use parking_lot::Mutex;
use refit_api::cluster::Cluster;
use refit_api::policy;
use refit_planner::policy::{Snapshot, SnapshotOrder};
use tokio_util::task::AbortOnDropHandle;

use crate::kit::{ClusterKey, Context, in_seconds, objects};
use crate::snapshot::{self, Destination, Occasion};

/// Each try may stream all of etcd before it fails.
const RETRY_SECONDS: [i32; 5] = [2, 5, 15, 60, 300];

/// What to take, and where to keep it.
type Wish = (SnapshotOrder, policy::Snapshots);

pub(super) struct Snapshots {
    errands: Mutex<HashMap<ClusterKey, Errand>>,
    finished: mpsc::UnboundedSender<ClusterKey>,
}

struct Errand {
    wish: Wish,
    tries: Arc<Mutex<Tries>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct Tries {
    running: bool,
    /// A failure stands while the next try runs.
    outcome: Option<Result<Snapshot, String>>,
    failures: usize,
    next: Option<Timestamp>,
}

impl Snapshots {
    /// With the clusters whose tries have ended.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<ClusterKey>) {
        let (finished, ended) = mpsc::unbounded();
        (Self { errands: Mutex::default(), finished }, ended)
    }

    pub fn outcome(&self, cluster: &ClusterKey) -> Option<(SnapshotOrder, Result<Snapshot, String>)> {
        let errands = self.errands.lock();
        let errand = errands.get(cluster)?;
        Some((errand.wish.0.clone(), errand.tries.lock().outcome.clone()?))
    }

    pub fn forget(&self, cluster: &ClusterKey) {
        self.errands.lock().remove(cluster);
    }

    /// Starts a try if one is due, or says when one will be.
    pub fn pursue(&self, ctx: &Context, cluster: &Arc<Cluster>, wish: Option<Wish>) -> Option<Timestamp> {
        let (key, mut errands) = (ObjectRef::from_obj(&**cluster), self.errands.lock());
        let Some(wish) = wish else {
            // One under way is seen through, as an owner may have stopped asking for only a moment.
            errands.retain(|of, errand| *of != key || errand.tries.lock().running);
            return None;
        };
        let earlier =
            errands.get(&key).filter(|errand| errand.wish == wish).map(|it| it.tries.lock().clone());
        if let Some(tries) = &earlier
            && tries.next.is_none_or(|next| Timestamp::now() < next)
        {
            return tries.next;
        }
        let tries = Arc::new(Mutex::new(Tries { running: true, next: None, ..earlier.unwrap_or_default() }));
        let work = take(ctx.client.clone(), cluster.clone(), wish.clone());
        let (record, finished, of) = (tries.clone(), self.finished.clone(), key.clone());
        let task = tokio::spawn(async move {
            let outcome = work.await;
            record.lock().end(outcome.map_err(|error| error.to_string()));
            // It is closed only when the role stops.
            let _ = finished.unbounded_send(of);
        });
        errands.insert(key, Errand { wish, tries, _task: AbortOnDropHandle::new(task) });
        None
    }
}

impl Tries {
    fn end(&mut self, outcome: Result<Snapshot, String>) {
        if outcome.is_err() {
            self.next =
                in_seconds(Timestamp::now(), RETRY_SECONDS[self.failures.min(RETRY_SECONDS.len() - 1)]);
            self.failures += 1;
        }
        (self.running, self.outcome) = (false, Some(outcome));
    }
}

async fn take(
    client: Client,
    cluster: Arc<Cluster>,
    (order, store): Wish,
) -> Result<Snapshot, snapshot::Error> {
    let to = Destination::of_policy(&client, objects::namespace(&*cluster), &store).await?;
    let taken = snapshot::take(&client, &cluster, &to, Occasion::Stage(order.stage)).await?;
    for warning in &taken.warnings {
        tracing::warn!(cluster = objects::name(&*cluster), snapshot = taken.location, "{warning}");
    }
    // From its end, or one that takes long would be stale at once.
    Ok(Snapshot { name: taken.entry.summary.name, taken: Timestamp::now() })
}
