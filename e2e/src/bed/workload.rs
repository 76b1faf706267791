//! The workload cluster as its users see it, through the VIP.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::api::{DynamicObject, ListParams, PostParams};
use kube::core::{ApiResource, GroupVersionKind};
use kube::{Api, Client, ResourceExt};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Bed;
use crate::management;
use crate::wait::retry;

/// As in `e2e/manifests/web.yaml`.
const REPLICAS: usize = 10;
const BUDGET: usize = 8;

const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const SAMPLE_DEADLINE: Duration = Duration::from_secs(2);

impl Bed {
    /// The administrator's kubeconfig that refit made for the cluster.
    pub async fn workload_kubeconfig(&self) -> Result<String> {
        self.kubeconfig_of(self.cluster_name()).await
    }

    /// The same, for any Cluster of the namespace.
    pub async fn kubeconfig_of(&self, cluster: &str) -> Result<String> {
        let secret = self.api::<Secret>().get(&format!("{cluster}-kubeconfig")).await?;
        let value =
            secret.data.unwrap_or_default().remove("value").context("the kubeconfig Secret is empty")?;
        Ok(String::from_utf8(value.0)?)
    }

    /// A new client. Its connections break when the VIP moves, so prefer [`Self::in_workload`].
    pub async fn workload(&self) -> Result<Client> {
        management::client(&self.workload_kubeconfig().await?).await
    }

    /// Tries something on the workload cluster until it succeeds. `what` completes "until ...".
    pub async fn in_workload<T, F>(&self, what: &str, attempt: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let done = retry(self.backend.deadline(), || async { attempt(self.workload().await?).await }).await;
        done.with_context(|| format!("waited in vain until {what}"))
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        self.in_workload("the Nodes can be listed", |client| async {
            Ok(Api::<Node>::all(client).list(&ListParams::default()).await?.items)
        })
        .await
    }

    /// The version of each Node's kubelet, by the Node's name.
    pub async fn kubelet_versions(&self) -> Result<BTreeMap<String, String>> {
        let version = |node: Node| Some(node.status?.node_info?.kubelet_version);
        Ok(self
            .nodes()
            .await?
            .into_iter()
            .map(|node| (node.name_any(), version(node).unwrap_or_default()))
            .collect())
    }

    /// Starts ten replicas under a disruption budget, waits for them, and keeps count of them from then on.
    pub async fn deploy_web(&self) -> Result<Web> {
        self.deploy(include_str!("../../manifests/web.yaml")).await?;
        self.web_is_whole().await?;
        let fewest_ready = Arc::new(AtomicUsize::new(REPLICAS));
        let task = tokio::spawn(sample(self.workload_kubeconfig().await?, fewest_ready.clone()));
        Ok(Web { bed: self.clone(), fewest_ready, task: AbortOnDropHandle::new(task) })
    }

    /// Creates these objects in the workload cluster, each in the namespace that it names.
    pub async fn deploy(&self, manifests: &str) -> Result<()> {
        for object in serde_saphyr::from_multiple::<DynamicObject>(manifests)? {
            let kind = GroupVersionKind::try_from(object.types.as_ref().context("an object has no kind")?)?;
            self.in_workload("the application is created", |client| async {
                let api = match object.namespace() {
                    Some(namespace) => {
                        Api::namespaced_with(client, &namespace, &ApiResource::from_gvk(&kind))
                    }
                    None => Api::all_with(client, &ApiResource::from_gvk(&kind)),
                };
                match api.create(&PostParams::default(), &object).await {
                    Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
                    created => Ok(created.map(drop)?),
                }
            })
            .await?;
        }
        Ok(())
    }

    async fn web_is_whole(&self) -> Result<()> {
        self.in_workload("every replica is ready", |client| async {
            let ready = ready_replicas(client).await?;
            ensure!(ready == REPLICAS, "{ready} of {REPLICAS} are");
            Ok(())
        })
        .await
    }
}

/// The running application.
pub struct Web {
    bed: Bed,
    fewest_ready: Arc<AtomicUsize>,
    task: AbortOnDropHandle<Result<()>>,
}

impl Web {
    /// Waits until every replica is ready again, and fails if they were ever fewer than the budget allows.
    pub async fn kept_running(&self) -> Result<()> {
        self.bed.web_is_whole().await?;
        ensure!(!self.task.is_finished(), "the replicas were not being counted");
        let fewest = self.fewest_ready.load(Ordering::Relaxed);
        ensure!(fewest >= BUDGET, "at one time only {fewest} replicas were ready");
        Ok(())
    }
}

async fn sample(kubeconfig: String, fewest_ready: Arc<AtomicUsize>) -> Result<()> {
    let mut client = management::client(&kubeconfig).await?;
    loop {
        if let Ok(Ok(ready)) = timeout(SAMPLE_DEADLINE, ready_replicas(client.clone())).await {
            fewest_ready.fetch_min(ready, Ordering::Relaxed);
        } else {
            // The connection may lead to a host that is gone.
            client = management::client(&kubeconfig).await?;
        }
        sleep(SAMPLE_EVERY).await;
    }
}

async fn ready_replicas(client: Client) -> Result<usize> {
    let pods =
        Api::<Pod>::namespaced(client, "default").list(&ListParams::default().labels("app=web")).await?;
    Ok(pods.iter().filter(|pod| is_ready(pod)).count())
}

/// Whether a Pod is ready and not on its way out.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
