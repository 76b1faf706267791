//! The kinds that the roles read, and what the caches keep of each.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Resource, ResourceExt};
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet,
};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, label};
use refit_api::metal3::{Metal3Cluster, Metal3Machine, Metal3MachineTemplate};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::ClusterUpgrade;
use refit_api::{ipam, metal3};
use refit_planner::host;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Tag, objects};

/// A namespaced kind in the management cluster.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + PartialEq
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// Only objects with this label are cached.
    const CACHED_LABEL: Option<&'static str> = None;

    /// Drops what no role reads from the cache.
    fn slim(&mut self) {}

    /// What it is found by, besides what every kind is.
    fn tags(&self) -> Vec<Tag<&str>> {
        Vec::new()
    }
}

impl Kind for Cluster {}
impl Kind for ClusterUpgrade {}
impl Kind for UpgradePolicy {}
impl Kind for KubeadmConfigTemplate {}
impl Kind for KubeadmControlPlane {}
impl Kind for MachineDeployment {}
impl Kind for MachineSet {}
impl Kind for Metal3Cluster {}
impl Kind for Metal3MachineTemplate {}
impl Kind for MachineDrainRule {}
impl Kind for MachineHealthCheck {}
impl Kind for metal3::Metal3Data {}
impl Kind for metal3::Metal3DataClaim {}
impl Kind for metal3::Metal3DataTemplate {}
impl Kind for metal3::Metal3Remediation {}
impl Kind for metal3::Metal3RemediationTemplate {}
impl Kind for ipam::IpAddress {}
impl Kind for ipam::IpClaim {}
impl Kind for ipam::IpPool {}
impl Kind for ipam::contract::IpAddress {}
impl Kind for ipam::contract::IpAddressClaim {}

impl Kind for BareMetalHost {
    fn tags(&self) -> Vec<Tag<&str>> {
        self.metadata
            .uid
            .as_deref()
            .map(Tag::Uid)
            .into_iter()
            .chain(host::consumer(self).map(Tag::Consumer))
            .collect()
    }
}

impl Kind for KubeadmConfig {
    fn tags(&self) -> Vec<Tag<&str>> {
        let has_data = self.status.as_ref().is_some_and(|status| status.data_secret_name.is_some());
        Vec::from_iter((!has_data).then_some(Tag::Pending))
    }
}

impl Kind for Machine {
    fn tags(&self) -> Vec<Tag<&str>> {
        let tags = [
            self.spec.provider_id.as_deref().map(Tag::ProviderId),
            self.node_name().map(Tag::Node),
            objects::cluster_name(self).filter(|_| self.is_control_plane()).map(Tag::ControlPlaneOf),
        ];
        tags.into_iter().flatten().collect()
    }
}

impl Kind for Metal3Machine {
    fn tags(&self) -> Vec<Tag<&str>> {
        let chosen = self.annotations().get(annotation::HOST).map(|key| Tag::Chose(key.as_str()));
        chosen
            .into_iter()
            .chain([self.spec.provider_id.as_deref().map_or(Tag::Pending, Tag::ProviderId)])
            .collect()
    }
}

impl Kind for ConfigMap {
    const CACHED_LABEL: Option<&'static str> = Some(label::CLUSTER_NAME);
}

impl Kind for Secret {
    const CACHED_LABEL: Option<&'static str> = Some(label::CLUSTER_NAME);

    fn slim(&mut self) {
        // Bootstrap data is large, comes once for each machine, and is only ever read by hosts.
        if self.data.as_ref().is_some_and(|data| data.contains_key("format") && data.contains_key("value")) {
            self.data = None;
        }
    }
}
