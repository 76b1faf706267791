//! One API server's view of a cluster, kept current by watches.

use std::fmt::Debug;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Notify;
use crate::{Change, Error, call};

pub(crate) const KUBE_SYSTEM: &str = "kube-system";

/// A watch whose host has vanished shows no error, and is found out only when it should have ended.
pub(crate) const WATCH_SECONDS: u32 = 30;

pub struct Session {
    client: Client,
    nodes: Store<Node>,
    static_pods: Store<Pod>,
    pub(crate) etcd: crate::etcd::Links,
    pub(crate) drains: crate::drain::Watches,
    pub(crate) policy: crate::gates::Watches,
    _watches: [AbortOnDropHandle<()>; 2],
}

impl Session {
    /// Returns once the caches are filled, so that a Node missing from them is really missing.
    pub(crate) async fn start(client: Client, notify: Notify) -> Result<Self, Error> {
        let (on_node, drains) = (notify.clone(), crate::drain::Watches::new(notify.clone()));
        let policy = crate::gates::Watches::new(notify.clone());
        let (nodes, node_watch) = mirror(
            Api::all(client.clone()),
            watcher::Config::default(),
            |node: &mut Node| {
                if let Some(status) = &mut node.status {
                    status.images = None;
                }
            },
            move |node| on_node(node.map_or(Change::Connection, |node| Change::Node(Arc::new(node)))),
        );
        let (static_pods, pod_watch) = mirror(
            Api::namespaced(client.clone(), KUBE_SYSTEM),
            watcher::Config::default().labels("tier=control-plane"),
            |pod: &mut Pod| pod.spec = None,
            move |_| notify(Change::StaticPod),
        );
        call("list Nodes and static pods", async {
            // The writers live as long as the watches held here.
            let _ = tokio::join!(nodes.wait_until_ready(), static_pods.wait_until_ready());
            Ok(())
        })
        .await?;
        Ok(Self {
            client,
            nodes,
            static_pods,
            etcd: Default::default(),
            drains,
            policy,
            _watches: [node_watch, pod_watch],
        })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn nodes(&self) -> &Store<Node> {
        &self.nodes
    }

    pub fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(&ObjectRef::new(name))
    }

    /// The mirror pod of a control-plane component, such as `kube-apiserver`, without its spec.
    pub fn static_pod(&self, component: &str, node: &str) -> Option<Arc<Pod>> {
        self.static_pods.get(&ObjectRef::new(&format!("{component}-{node}")).within(KUBE_SYSTEM))
    }
}

/// Keeps a store of slimmed objects. `changed` gets each one that changes, or `None` after a fresh list.
fn mirror<K>(
    api: Api<K>,
    config: watcher::Config,
    slim: fn(&mut K),
    changed: impl Fn(Option<K>) + Send + Sync + 'static,
) -> (Store<K>, AbortOnDropHandle<()>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let events = watcher(api, config.timeout(WATCH_SECONDS)).default_backoff().modify(move |object| {
        object.meta_mut().managed_fields = None;
        slim(object);
    });
    let watch = events.reflect(writer).for_each(move |event| {
        match event {
            Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object)) => changed(Some(object)),
            Ok(watcher::Event::InitDone) => changed(None),
            Ok(watcher::Event::Init | watcher::Event::InitApply(_)) => {}
            Err(error) => tracing::debug!(%error, "a workload watch will be retried"),
        }
        std::future::ready(())
    });
    (store, AbortOnDropHandle::new(tokio::spawn(watch)))
}
