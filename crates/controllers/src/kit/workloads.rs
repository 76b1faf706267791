//! One connection to each workload cluster, shared by all roles and opened on first use.

use std::collections::HashMap;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use parking_lot::Mutex;
use refit_api::cluster::{Cluster, Machine};
use refit_api::keys::annotation;
use refit_planner::{Blocker, Code, words};
use refit_workload::{Change, Routes, Session, Workload};

use super::{Context, Result, Tag, objects};

const UNREACHABLE_GRACE: Duration = Duration::from_secs(20);

pub type ClusterKey = ObjectRef<Cluster>;

type Subscribers = Arc<Mutex<Vec<mpsc::UnboundedSender<(ClusterKey, Change)>>>>;

pub(super) struct Workloads {
    open: Arc<Mutex<HashMap<ClusterKey, Entry>>>,
    subscribers: Subscribers,
    reaper: Once,
}

struct Entry {
    kubeconfig: Vec<u8>,
    workload: Arc<Workload>,
}

impl Default for Workloads {
    fn default() -> Self {
        Self { open: Arc::default(), subscribers: Arc::default(), reaper: Once::new() }
    }
}

impl Workloads {
    pub(super) fn changes(&self) -> mpsc::UnboundedReceiver<(ClusterKey, Change)> {
        let (sender, receiver) = mpsc::unbounded();
        self.subscribers.lock().push(sender);
        receiver
    }
}

impl Context {
    /// The cluster's session, or why there is none. It does not wait: controllers that use
    /// [`Controller::watch_workloads`](super::Controller::watch_workloads) are woken when it connects.
    pub async fn workload(&self, cluster: &Cluster) -> Result<Result<Arc<Session>, Blocker>> {
        let unreachable = |message, remedy| {
            Blocker::new(Code::WorkloadUnreachable, objects::title(cluster), message, remedy)
        };
        let name = format!("{}-kubeconfig", objects::name(cluster));
        let secret = self.cached().get::<Secret>(objects::namespace(cluster), &name).await?;
        let Some(kubeconfig) = secret.as_ref().and_then(|secret| secret.data.as_ref()?.get("value")) else {
            let message = format!("there is no Secret/{name} with the cluster's label and the key `value`");
            return Ok(Err(unreachable(message, "the control plane creates it, or else create it yourself")));
        };
        let routes = routes(
            &self.find(objects::namespace(cluster), Tag::ControlPlaneOf(objects::name(cluster))).await,
        );
        Ok(match self.connection(ObjectRef::from_obj(cluster), &kubeconfig.0, routes).await {
            Err(error) => Err(unreachable(
                format!("Secret/{name}: {error}"),
                "correct the Secret, or delete it to get a new one",
            )),
            Ok(workload) => workload.session().map_err(|down| {
                let message = format!("no API server can be reached: {}", words::quote(&down.reason));
                unreachable(message, "check the control-plane hosts, the endpoint and the network to them")
            }),
        })
    }

    /// Whether the cluster was lost only moments ago, or this manager has just started. What was last
    /// reported of its Nodes then stands, so that a moving VIP does not rewrite every Machine.
    pub fn briefly_unreachable(&self, cluster: &Cluster) -> bool {
        let open = self.workloads.open.lock();
        let down = open.get(&ObjectRef::from_obj(cluster)).and_then(|entry| entry.workload.session().err());
        down.is_some_and(|down| down.since.elapsed() < UNREACHABLE_GRACE)
    }

    /// When to look again, if a running cluster is only [briefly unreachable](Self::briefly_unreachable), so that
    /// nothing can be done and there is nothing new to say.
    pub async fn reconnecting(&self, cluster: &Cluster) -> Result<Option<Action>> {
        let running = cluster.control_plane_initialized() && !objects::is_deleting(cluster);
        let lost = running && self.workload(cluster).await?.is_err() && self.briefly_unreachable(cluster);
        Ok(lost.then(|| Action::requeue(UNREACHABLE_GRACE / 4)))
    }

    async fn connection(
        &self,
        key: ClusterKey,
        kubeconfig: &[u8],
        routes: Routes,
    ) -> Result<Arc<Workload>, refit_workload::Error> {
        self.workloads.reaper.call_once(|| self.close_with_their_clusters());
        if let Some(entry) =
            self.workloads.open.lock().get(&key).filter(|entry| entry.kubeconfig == kubeconfig)
        {
            entry.workload.set_routes(routes);
            return Ok(entry.workload.clone());
        }
        let (subscribers, cluster) = (self.workloads.subscribers.clone(), key.clone());
        let notify = move |change: Change| {
            subscribers.lock().retain(|to| to.unbounded_send((cluster.clone(), change.clone())).is_ok());
        };
        let workload = Arc::new(Workload::open(&String::from_utf8_lossy(kubeconfig), routes, notify).await?);
        self.workloads
            .open
            .lock()
            .insert(key, Entry { kubeconfig: kubeconfig.into(), workload: workload.clone() });
        Ok(workload)
    }

    fn close_with_their_clusters(&self) {
        let (clusters, open) = (self.cache::<Cluster>(), self.workloads.open.clone());
        tokio::spawn(clusters.changes().for_each(move |changed| {
            if clusters.get(objects::namespace(&*changed), objects::name(&*changed)).is_none() {
                open.lock().remove(&ObjectRef::from_obj(&changed));
            }
            std::future::ready(())
        }));
    }
}

pub(crate) fn routes(machines: &[Arc<Machine>]) -> Routes {
    let mut routes = Routes::default();
    for machine in machines {
        let list = if objects::is_deleting(&**machine) { &mut routes.leaving } else { &mut routes.staying };
        let recorded =
            machine.annotations().get(annotation::API_SERVERS).into_iter().flat_map(|all| all.split(','));
        list.extend(
            recorded.filter(|address| address.parse::<std::net::SocketAddr>().is_ok()).map(String::from),
        );
    }
    routes
}
