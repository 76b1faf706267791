//! One cluster's objects, from the caches or live.

use k8s_openapi::jiff::Timestamp;
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::{Cluster, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::metal3::{Metal3DataTemplate, Metal3MachineTemplate};
use refit_api::upgrade::ClusterUpgrade;
use refit_planner::inventory::{Inventory, Named};
use serde_json::{Value, json};

use crate::kit::{Error, Kind, Reader, Result, objects};

/// It has what a step and a forecast need. The checks of a plan need more, which the survey reads.
pub(super) async fn inventory(reader: Reader<'_>, cluster: &Cluster) -> Result<Inventory> {
    let (namespace, name) = (objects::namespace(cluster), objects::name(cluster));
    let current = reader.get::<Cluster>(namespace, name).await?;
    let current = current.filter(|current| current.spec.paused != Some(true));
    let mut whole = vec![json!(*current.ok_or_else(|| Error::Stale(objects::title(cluster)))?)];
    // Owners first, so that no Machine is older news than the spec that it is held against.
    whole.extend(as_json::<KubeadmControlPlane>(reader, namespace).await?);
    whole.extend(as_json::<MachineDeployment>(reader, namespace).await?);
    whole.extend(as_json::<Metal3MachineTemplate>(reader, namespace).await?);
    whole.extend(as_json::<Metal3DataTemplate>(reader, namespace).await?);
    whole.extend(as_json::<KubeadmConfigTemplate>(reader, namespace).await?);

    let mut inventory = Inventory::new(name, &whole)?;
    inventory.now = Some(Timestamp::now());
    inventory.sets = named(reader.of_cluster(cluster).await?);
    inventory.machines = named(reader.of_cluster(cluster).await?);
    inventory.configs = named(reader.of_cluster(cluster).await?);
    inventory.infrastructure = named(reader.of_cluster(cluster).await?);
    inventory.hosts = named(reader.all(namespace).await?);
    inventory.address_pools = named(reader.all(namespace).await?);
    inventory.upgrades = named(reader.all::<ClusterUpgrade>(namespace).await?);
    inventory.upgrades.retain(|_, upgrade| upgrade.spec.cluster_name == name);
    // No error, since an upgrade must be held or aborted even so.
    match reader.policies(namespace).await? {
        Ok(policies) => inventory.policies = named(policies),
        Err(blocker) => inventory.unread_policies = Some(blocker),
    }
    Ok(inventory)
}

async fn as_json<K: Kind>(reader: Reader<'_>, namespace: &str) -> Result<Vec<Value>> {
    Ok(reader.all::<K>(namespace).await?.iter().map(|object| json!(**object)).collect())
}

fn named<K: Kind>(all: Vec<std::sync::Arc<K>>) -> Named<K> {
    all.into_iter().map(|object| (objects::name(&*object).into(), object)).collect()
}
