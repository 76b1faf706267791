use std::sync::Arc;
use std::time::Duration;

use kube::runtime::events::{Recorder, Reporter};
use kube::{Api, Client, ResourceExt};
use refit_api::keys::label;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::cache::Caches;
use super::error::call;
use super::workloads::Workloads;
use super::{Cache, Kind, Metrics, Result};

/// Each request under way has a connection of its own, so a fleet that rolls at once would open thousands.
const MOST_REQUESTS: usize = 32;
const MOST_EVENTS: usize = 8;

/// What the operator chose for this manager.
#[derive(Clone, Debug)]
pub struct Settings {
    pub namespace: Option<String>,
    pub watch_filter: Option<String>,
    pub bootstrap_token_ttl: Duration,
    /// Names IPClaims after hosts, so that an IPPool's `preAllocations` can give each host one address for good.
    pub claims_by_host_name: bool,
    /// This replica's name in Events.
    pub instance: String,
}

/// What the roles of one manager share. They meet only through the API server, never through this.
pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub metrics: Metrics,
    /// Once cancelled, controllers finish the reconciles under way and return.
    pub shutdown: CancellationToken,
    pub(super) caches: Caches,
    pub(super) workloads: Workloads,
    pub(super) recorder: Recorder,
    requests: Semaphore,
    pub(super) events: Arc<Semaphore>,
}

impl Context {
    pub fn new(
        client: Client,
        settings: Settings,
        metrics: Metrics,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let reporter = Reporter { controller: "refit".into(), instance: Some(settings.instance.clone()) };
        let recorder = Recorder::new(client.clone(), reporter);
        let (caches, workloads) = Default::default();
        let (requests, events) = (Semaphore::new(MOST_REQUESTS), Semaphore::new(MOST_EVENTS).into());
        Arc::new(Self { client, settings, metrics, shutdown, caches, workloads, recorder, requests, events })
    }

    /// The cache as it is now, which may be empty at first. Reconcilers use [`Context::cached`].
    pub fn cache<K: Kind>(&self) -> Arc<Cache<K>> {
        self.caches.get_or_start(&self.client, self.settings.namespace.as_deref())
    }

    pub(super) fn api<K: Kind>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// A reconciler's request to the management API server. The deadline covers the wait for its turn, so that no
    /// write lands long after the reads that it rests on.
    pub(super) async fn call<T>(
        &self,
        action: String,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T> {
        let in_turn = async {
            let _turn = self.requests.acquire().await;
            request.await
        };
        call(action, in_turn).await
    }

    /// Whether `--watch-filter` leaves this object to this manager.
    pub fn manages(&self, object: &impl Kind) -> bool {
        let filter = self.settings.watch_filter.as_ref();
        filter.is_none_or(|wanted| object.labels().get(label::WATCH_FILTER) == Some(wanted))
    }
}
