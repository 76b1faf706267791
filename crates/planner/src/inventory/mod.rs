//! One cluster as the management cluster holds it, whether that was asked or its objects came from files.

mod holds;
mod made;
mod settle;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineDrainRule, MachineSet};
use refit_api::conditions::Conditions;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::ipam::{IpAddress, IpPool};
use refit_api::keys::label;
use refit_api::metal3::{Metal3Cluster, Metal3DataTemplate, Metal3Machine, Metal3MachineTemplate};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::{ClusterUpgrade, OwnerKind, Stage};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::made::Need;
use crate::{Blocker, Code, policy};

/// Objects of one kind, by name.
pub type Named<K> = BTreeMap<String, Arc<K>>;

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// When it was read. Without this, the latest time that its objects name stands in.
    pub now: Option<Timestamp>,
    pub cluster: Arc<Cluster>,
    /// `None` if the Cluster's control plane is missing or of another kind.
    pub control_plane: Option<Arc<KubeadmControlPlane>>,
    pub deployments: Named<MachineDeployment>,
    pub sets: Named<MachineSet>,
    pub machines: Named<Machine>,
    pub upgrades: Named<ClusterUpgrade>,

    // The rest are the whole namespace's.
    pub configs: Named<KubeadmConfig>,
    pub config_templates: Named<KubeadmConfigTemplate>,
    pub infrastructure: Named<Metal3Machine>,
    pub machine_templates: Named<Metal3MachineTemplate>,
    pub data_templates: Named<Metal3DataTemplate>,
    pub hosts: Named<BareMetalHost>,
    pub address_pools: Named<IpPool>,
    pub addresses: Named<IpAddress>,
    pub drain_rules: Named<MachineDrainRule>,
    pub policies: Named<UpgradePolicy>,

    /// Why the namespace's policies could not be read. One of them may be the cluster's.
    pub unread_policies: Option<Blocker>,
    /// Kinds that it lacks because its reader may not list them.
    pub refused: Vec<String>,

    metal3_clusters: Named<Metal3Cluster>,
    /// It came from files, so a kind that it has none of may only have been left out.
    partial: bool,
    /// Owners and templates as they were read, by kind and name, with the fields that refit does not know.
    raw: BTreeMap<(String, String), Arc<Value>>,
}

impl Inventory {
    pub(crate) fn metal3_cluster(&self) -> Option<&Metal3Cluster> {
        self.metal3_clusters.get(&self.cluster.spec.infrastructure_ref.as_ref()?.name).map(Arc::as_ref)
    }

    /// Picks a cluster out of one namespace's objects, which are at their stored versions. Of two objects
    /// with one name, the later counts.
    pub fn new<'a>(cluster: &str, objects: impl IntoIterator<Item = &'a Value>) -> Result<Self, Blocker> {
        let (clusters, rest): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| is::<Cluster>(object));
        let Some(found) = clusters.into_iter().rfind(|object| object["metadata"]["name"] == cluster) else {
            let remedy = "check its name and the namespace";
            return Err(Blocker::new(
                Code::ReferenceMissing,
                format!("Cluster/{cluster}"),
                "it does not exist",
                remedy,
            ));
        };
        let mut inventory = Self::default();
        std::iter::once(found).chain(rest).try_for_each(|object| inventory.put(object))?;
        Ok(inventory)
    }

    /// Adds an object, or replaces the one of its name. Other kinds and other clusters' are passed over.
    pub fn put(&mut self, object: &Value) -> Result<(), Blocker> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let cluster = self.cluster.name_any();
        let ours = object["spec"]["clusterName"] == cluster
            || object["metadata"]["labels"][label::CLUSTER_NAME] == cluster;
        let leads = |reference: &refit_api::common::Reference| {
            reference.is::<KubeadmControlPlane>() && reference.name == name
        };
        let mut keep_raw = false;
        if is::<Cluster>(object) && (self.cluster.metadata.name.is_none() || name == cluster) {
            (self.cluster, keep_raw) = (parse(object)?, true);
        } else if is::<KubeadmControlPlane>(object)
            && self.cluster.spec.control_plane_ref.as_ref().is_some_and(leads)
        {
            (self.control_plane, keep_raw) = (Some(parse(object)?), true);
        } else if ours {
            keep_raw = file(&mut self.deployments, object)?;
            file(&mut self.sets, object)?;
            file(&mut self.machines, object)?;
            file(&mut self.upgrades, object)?;
        }
        keep_raw |= file(&mut self.config_templates, object)?
            || file(&mut self.machine_templates, object)?
            || file(&mut self.data_templates, object)?;
        file(&mut self.metal3_clusters, object)?;
        file(&mut self.configs, object)?;
        file(&mut self.infrastructure, object)?;
        file(&mut self.hosts, object)?;
        file(&mut self.address_pools, object)?;
        file(&mut self.addresses, object)?;
        file(&mut self.drain_rules, object)?;
        file(&mut self.policies, object)?;
        if keep_raw {
            let kind = object["kind"].as_str().unwrap_or_default();
            self.raw.insert((kind.into(), name.into()), Arc::new(object.clone()));
        }
        Ok(())
    }

    /// The Cluster, an owner or a template, whole.
    pub fn raw(&self, kind: &str, name: &str) -> Option<&Value> {
        self.raw.get(&(kind.into(), name.into())).map(Arc::as_ref)
    }

    pub fn owner(&self, kind: OwnerKind, name: &str) -> Option<&Value> {
        self.raw(&format!("{kind:?}"), name)
    }

    /// `Err` means that the cluster is governed, and nothing may start.
    pub fn policy(&self) -> Result<Option<&UpgradePolicy>, Blocker> {
        self.unread_policies.clone().map_or(Ok(()), Err)?;
        policy::governing(self.policies.values().map(Arc::as_ref), &self.cluster)
    }

    /// The time by which `rollout.after` and the expiry of certificates are judged.
    pub fn time(&self) -> Timestamp {
        self.now.unwrap_or_else(|| self.last_change())
    }

    /// The time by which the progress of machines is judged. A dump may be days old.
    pub(crate) fn observed(&self) -> Timestamp {
        self.now.filter(|_| !self.partial).unwrap_or_else(|| self.last_change())
    }

    fn last_change(&self) -> Timestamp {
        let times = self.machines.values().flat_map(|machine| {
            let changes = machine.conditions().iter().map(|condition| &condition.last_transition_time);
            changes.chain(&machine.metadata.creation_timestamp).chain(&machine.metadata.deletion_timestamp)
        });
        times.map(|time| time.0).max().unwrap_or_default()
    }

    /// Makes a stage's edits. No machine changes.
    pub fn edit(&mut self, stage: &Stage) -> Result<(), Blocker> {
        let missing =
            || Blocker::new(Code::ReferenceMissing, stage.title(), "it does not exist", "plan again");
        let mut owner = self.owner(stage.kind, &stage.name).ok_or_else(missing)?.clone();
        json_patch::merge(&mut owner, &stage.patch.0);
        stage
            .templates
            .iter()
            .map(|template| &template.0)
            .chain([&owner])
            .try_for_each(|object| self.put(object))
    }
}

/// Whether an object is of this group and kind.
pub fn is<K: Resource<DynamicType = ()>>(object: &Value) -> bool {
    let group = || object["apiVersion"].as_str().and_then(|version| version.split('/').next());
    object["kind"] == *K::kind(&()) && group() == Some(&K::group(&()))
}

fn parse<K: Resource<DynamicType = ()> + DeserializeOwned>(object: &Value) -> Result<Arc<K>, Blocker> {
    K::deserialize(object).map(Arc::new).map_err(|error| {
        let title = format!("{}/{}", K::kind(&()), object["metadata"]["name"].as_str().unwrap_or_default());
        Blocker::new(Code::InvalidSpec, title, format!("it cannot be read: {error}"), "correct it")
    })
}

/// Files an object if it is of the map's kind, and says whether it was.
fn file<K: Resource<DynamicType = ()> + DeserializeOwned>(
    map: &mut Named<K>,
    object: &Value,
) -> Result<bool, Blocker> {
    if !is::<K>(object) {
        return Ok(false);
    }
    let parsed = parse::<K>(object)?;
    map.insert(parsed.name_any(), parsed);
    Ok(true)
}

/// `Kind/name`, as blockers name objects.
pub(crate) fn title<K: Resource<DynamicType = ()>>(object: &K) -> String {
    format!("{}/{}", K::kind(&()), object.name_any())
}
