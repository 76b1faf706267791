//! The upstream controllers that the roles replace, and how a role keeps out of their way.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use refit_api::keys::label;
use refit_api::upgrade::ClusterUpgrade;
use strum::VariantArray;
use tokio::time::{sleep, timeout};

use super::Role;
use crate::kit::call;

const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// A watch whose API server has vanished shows no error, so none is believed for longer than this.
const WATCH: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_secs(1);

/// A controller as clusterctl installs it.
#[derive(Clone, Copy)]
pub(crate) struct Upstream {
    /// The value of [`label::PROVIDER`].
    pub provider: &'static str,
    pub namespace: &'static str,
    pub deployment: &'static str,
    pub lease: &'static str,
    /// Whether it ships with leader election on, so that holding its Lease keeps it out.
    pub elects: bool,
    /// The API groups whose CRDs it installs.
    pub groups: &'static [&'static str],
}

impl Role {
    /// `None` if it replaces no controller.
    pub(crate) fn upstream(self) -> Option<Upstream> {
        Some(match self {
            Self::Core => Upstream {
                provider: "cluster-api",
                namespace: "capi-system",
                deployment: "capi-controller-manager",
                lease: "controller-leader-election-capi",
                elects: true,
                groups: &["cluster.x-k8s.io", "ipam.cluster.x-k8s.io"],
            },
            Self::Bootstrap => Upstream {
                provider: "bootstrap-kubeadm",
                namespace: "capi-kubeadm-bootstrap-system",
                deployment: "capi-kubeadm-bootstrap-controller-manager",
                lease: "kubeadm-bootstrap-manager-leader-election-capi",
                elects: true,
                groups: &["bootstrap.cluster.x-k8s.io"],
            },
            Self::ControlPlane => Upstream {
                provider: "control-plane-kubeadm",
                namespace: "capi-kubeadm-control-plane-system",
                deployment: "capi-kubeadm-control-plane-controller-manager",
                lease: "kubeadm-control-plane-manager-leader-election-capi",
                elects: true,
                groups: &["controlplane.cluster.x-k8s.io"],
            },
            Self::Infrastructure => Upstream {
                provider: "infrastructure-metal3",
                namespace: "capm3-system",
                deployment: "capm3-controller-manager",
                lease: "controller-leader-election-capm3",
                elects: false,
                groups: &["infrastructure.cluster.x-k8s.io"],
            },
            Self::Ipam => Upstream {
                provider: "ipam-metal3",
                namespace: "metal3-ipam-system",
                deployment: "ipam-controller-manager",
                lease: "controller-leader-election-ipam-capm3",
                elects: false,
                groups: &["ipam.metal3.io"],
            },
            Self::Upgrade => return None,
        })
    }

    /// Whether it stands in for one of upstream's controllers, and so serves webhooks.
    pub fn replaces(self) -> bool {
        self.upstream().is_some()
    }

    pub fn defines(self, group: &str) -> bool {
        self.upstream()
            .map_or(ClusterUpgrade::group(&()) == group, |upstream| upstream.groups.contains(&group))
    }

    /// The clusterctl provider that it comes with.
    pub fn provider(self) -> &'static str {
        self.upstream().map_or_else(|| Self::Core.provider(), |upstream| upstream.provider)
    }

    pub fn defining(group: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|role| role.defines(group))
    }
}

/// Looks out for the pods of an upstream controller that the role's Lease does not keep out.
pub(super) struct Lookout {
    role: Role,
    pods: Api<Pod>,
    selector: String,
    fields: String,
    /// Of the last list.
    version: String,
}

impl Lookout {
    pub(super) fn new(client: &Client, role: Role) -> Option<Self> {
        let (Upstream { provider, namespace, elects, .. }, (key, own)) = (role.upstream()?, label::REFIT);
        let selector = format!("{}={provider},{key}!={own}", label::PROVIDER);
        // Upstream keeps its Lease in the namespace of its pod.
        let fields =
            if elects { format!("{NOT_ENDED},metadata.namespace!={namespace}") } else { NOT_ENDED.into() };
        Some(Self { role, pods: Api::all(client.clone()), selector, fields, version: String::new() })
    }

    /// Returns once upstream is known to have no pod.
    pub(super) async fn clear(&mut self) {
        let mut said = String::new();
        while let Some(obstacle) = self.obstacle().await {
            if obstacle != said {
                tracing::warn!(role = %self.role, "waiting: {obstacle}");
                said = obstacle;
            }
            self.change().await;
        }
    }

    /// Returns once that is no longer known. A pod is seen from its creation, well before it can act.
    pub(super) async fn alarm(&mut self) -> String {
        loop {
            self.change().await;
            if let Some(obstacle) = self.obstacle().await {
                return obstacle;
            }
        }
    }

    async fn obstacle(&mut self) -> Option<String> {
        let params = ListParams::default().labels(&self.selector).fields(&self.fields);
        let list = match call("look for upstream's Pods".into(), self.pods.list_metadata(&params)).await {
            Ok(list) => list,
            Err(error) => {
                self.version.clear();
                return Some(error.to_string());
            }
        };
        self.version = list.metadata.resource_version.unwrap_or_default();
        let pod = list.items.first()?;
        Some(format!(
            "Pod {}/{} runs upstream's controller, which does not take this role's Lease. Remedy: scale its Deployment to 0",
            pod.namespace().unwrap_or_default(),
            pod.name_any()
        ))
    }

    /// Returns when another list may give another answer.
    async fn change(&self) {
        let params = WatchParams::default().labels(&self.selector).fields(&self.fields).disable_bookmarks();
        let first_event = async {
            let events = self.pods.watch_metadata(&params, &self.version).await.ok()?;
            std::pin::pin!(events).next().await?.ok().filter(|event| !matches!(event, WatchEvent::Error(_)))
        };
        if self.version.is_empty() || matches!(timeout(WATCH, first_event).await, Ok(None)) {
            sleep(PAUSE).await;
        }
    }
}
