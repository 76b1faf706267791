//! One look at a cluster, for a plan. Nothing here writes.

use std::fmt::Debug;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeSpec, Pod, PodSpec};
use kube::api::ListParams;
use kube::{Api, Client, Config, Resource, ResourceExt};
use refit_api::cluster::Cluster;
use refit_api::keys::label;
use refit_planner::checks::{Apis, Contents, DeprecatedApi, is_provisioner};
use serde::de::DeserializeOwned;

use crate::connection::{self, Notify};
use crate::{Error, Routes, Session, call};

const PAGE: u32 = 500;
/// kubeadm puts it on each API server's pod.
const OWN_ADDRESS: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

/// A connection that, unlike a [`Workload`](crate::Workload), is made once and waited for.
pub struct Visit {
    config: Config,
    session: Arc<Session>,
}

impl Visit {
    pub async fn open(kubeconfig: &str, routes: &Routes) -> Result<Self, Error> {
        let config = connection::load(kubeconfig).await?;
        let notify: Notify = Arc::new(drop);
        let connected = connection::connect(&config, routes.by_preference(), &notify).await;
        let (_, session) = connected.map_err(|reason| Error::failed("reach an API server", reason))?;
        Ok(Self { config, session })
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn control_plane_nodes(&self) -> Vec<String> {
        let nodes =
            self.session.nodes().state_filter(|node| node.labels().contains_key(label::NODE_CONTROL_PLANE));
        let mut names: Vec<_> = nodes.iter().map(|node| node.name_any()).collect();
        names.sort();
        names
    }

    pub async fn contents(&self) -> Result<Contents, Error> {
        let (namespaces, pods, daemon_sets, budgets, volumes) = tokio::try_join!(
            self.session.list_all(|namespace| namespace),
            self.session.list_all(slim),
            self.session.list_all(|set: DaemonSet| (set.namespace().unwrap_or_default(), set.name_any())),
            self.session.list_all(|budget| budget),
            self.session.list_all(|volume| volume),
        )?;
        let (nodes, daemon_sets) = (self.session.nodes().state(), daemon_sets.into_iter().collect());
        Ok(Contents { nodes, namespaces, pods, daemon_sets, budgets, volumes, provisioners: None })
    }

    /// The pods that provision its hosts, if this very Cluster is stored in it.
    pub async fn provisioners(&self, cluster: &Cluster) -> Result<Option<Vec<Pod>>, Error> {
        let namespace = cluster.namespace().unwrap_or_default();
        let api = Api::<Cluster>::namespaced(self.session.client().clone(), &namespace);
        let stored =
            call("look for its own Cluster in it", api.get_metadata_opt(&cluster.name_any())).await?;
        if stored.is_none_or(|stored| stored.uid() != cluster.uid()) {
            return Ok(None);
        }
        let pods = self.session.list_all(|pod: Pod| is_provisioner(&pod).then(|| Box::new(pod))).await?;
        Ok(Some(pods.into_iter().flatten().map(|pod| *pod).collect()))
    }

    /// Asks every API server, since clients in the cluster are spread over them all.
    pub async fn deprecated_apis(&self) -> Result<Apis, Error> {
        let mut apis = Apis {
            requested: requested(self.session.client()).await?.into_iter().collect(),
            unasked: vec![],
        };
        let nodes = self.control_plane_nodes();
        if nodes.len() > 1 {
            let answers = join_all(nodes.iter().map(|node| self.requested_on(node))).await;
            for (node, answer) in nodes.into_iter().zip(answers) {
                match answer {
                    Some(requested) => apis.requested.extend(requested),
                    None => apis.unasked.push(node),
                }
            }
        }
        Ok(apis)
    }

    async fn requested_on(&self, node: &str) -> Option<Vec<DeprecatedApi>> {
        let pod = self.session.static_pod("kube-apiserver", node)?;
        let address: std::net::SocketAddr = pod.annotations().get(OWN_ADDRESS)?.parse().ok()?;
        let client = connection::client_for(&self.config, &Some(address.to_string())).ok()?;
        connection::probe(&client).await.ok()?;
        requested(&client).await.ok()
    }
}

impl Session {
    /// Of the cluster's [`Contents`], only what tells which hosts hold data.
    pub async fn volumes(&self) -> Result<Contents, Error> {
        let volumes = self.list_all(|volume: PersistentVolume| volume).await?;
        // Such a volume is wherever its pod runs.
        let roams = |spec: &PersistentVolumeSpec| {
            let placed = spec.node_affinity.as_ref().is_some_and(|affinity| affinity.required.is_some());
            (spec.host_path.is_some() || spec.local.is_some()) && !placed
        };
        let pods = match volumes.iter().filter_map(|volume| volume.spec.as_ref()).any(roams) {
            true => self.list_all(slim).await?,
            false => Vec::new(),
        };
        Ok(Contents { nodes: self.nodes().state(), pods, volumes, ..Contents::default() })
    }

    /// In pages, keeping only what `keep` returns, as a large cluster's pods would fill the memory.
    async fn list_all<K, T>(&self, keep: fn(K) -> T) -> Result<Vec<T>, Error>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let api = Api::<K>::all(self.client().clone());
        let (mut kept, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let page = call(format!("list {}", K::plural(&())), api.list(&params)).await?;
            kept.extend(page.items.into_iter().map(|mut object| {
                object.meta_mut().managed_fields = None;
                keep(object)
            }));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }
}

async fn requested(client: &Client) -> Result<Vec<DeprecatedApi>, Error> {
    const ACTION: &str = "read /metrics";
    let request =
        http::Request::get("/metrics").body(Vec::new()).map_err(|why| Error::failed(ACTION, why))?;
    Ok(DeprecatedApi::in_metrics(&call(ACTION, client.request_text(request)).await?).collect())
}

fn slim(mut pod: Pod) -> Pod {
    pod.spec = pod.spec.map(|PodSpec { node_name, mut volumes, .. }| {
        if let Some(volumes) = &mut volumes {
            volumes.retain(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
            volumes.shrink_to_fit();
        }
        PodSpec { node_name, volumes, ..Default::default() }
    });
    if let Some(status) = &mut pod.status {
        (status.container_statuses, status.init_container_statuses) = (None, None);
    }
    pod
}
