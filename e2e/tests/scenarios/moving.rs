//! Moving a cluster between two management clusters. `make interop` does it with the real clusterctl.

use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ObjectMeta, Patch};
use kube::{Api, Client, ResourceExt};
use refit_api::cluster::{Cluster, MachineDeployment};
use refit_api::keys::annotation;
use refit_e2e::bed::{Bed, CLUSTER, Shape, View, WORKERS};
use refit_e2e::clusterctl::{Census, move_cluster, set_paused, settled_at};
use refit_e2e::management::{Management, Manager, Programs};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use serde_json::json;

use crate::steps::rack;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(moving_a_cluster_there_and_back_wipes_no_host_and_rolls_nothing)]
}

async fn moving_a_cluster_there_and_back_wipes_no_host_and_rolls_nothing(bed: Bed) -> Result<()> {
    let (_, (there, manager)) = tokio::try_join!(
        bed.create_cluster_with_data(Shape::new(1, 1, 1), json!({}), |_| {}),
        second_management(&bed)
    )?;
    let marked =
        |view: &View, key| view.hosts.iter().filter(|host| host.annotations().contains_key(key)).count();
    for paused in [true, false] {
        set_paused(&bed.client, &bed.namespace, paused).await?;
        bed.wait_for("the two hosts in use either are paused or block a move", |view| {
            let counts = [annotation::HOST_PAUSED, annotation::BLOCK_MOVE].map(|key| marked(view, key));
            counts == if paused { [2, 0] } else { [0, 2] }
        })
        .await?;
    }

    moves_unchanged(&bed, &bed.client, &there.client).await?;
    // The new owner must know which hosts and addresses are taken.
    let workers = Api::<MachineDeployment>::namespaced(there.client.clone(), &bed.namespace);
    workers.patch(WORKERS, &Default::default(), &Patch::Merge(json!({"spec": {"replicas": 2}}))).await?;
    moves_unchanged(&bed, &there.client, &bed.client).await?;
    manager.stop().await?;
    ensure!(bed.driver.written().len() == 3, "a host was written twice: {:?}", bed.driver.written());

    bed.api::<Cluster>().delete(CLUSTER, &Default::default()).await?;
    bed.wait_for("all is gone", |view| view.cluster.is_none() && view.spares().len() == 3).await.map(drop)
}

pub async fn second_management(bed: &Bed) -> Result<(Arc<Management>, Manager)> {
    let management = Arc::new(Management::start(Programs::provide().await?).await?);
    let metadata = ObjectMeta { name: Some(bed.namespace.clone()), ..Default::default() };
    let namespace = Namespace { metadata, ..Default::default() };
    Api::all(management.client.clone()).create(&Default::default(), &namespace).await?;
    let log = bed.manager.log.with_extension("there.log");
    std::fs::write(&log, "")?;
    let manager = Manager::install(management.clone(), &bed.namespace, log).await?;
    manager.start(&[]).await?;
    Ok((management, manager))
}

async fn moves_unchanged(bed: &Bed, from: &Client, to: &Client) -> Result<()> {
    let view = settled_at(bed, from).await?;
    view.machine_names().iter().for_each(|machine| bed.observer.excuse(machine));
    let before = Census::at_rest(bed, from).await?;
    let (written, etcd) = (bed.driver.written().len(), rack(bed)?.etcd_history().len());

    move_cluster(from, to, &bed.namespace).await?;
    // Only now, so that refit meets hosts that have no status yet.
    bed.driver.move_to(to.clone(), &bed.namespace);
    settled_at(bed, to).await?;

    Census::take(to, &bed.namespace).await?.same_as(&before)?;
    let left = Census::take(from, &bed.namespace).await?.titles();
    ensure!(left.is_empty(), "these stayed behind: {left:?}");
    ensure!(bed.driver.written().len() == written, "a host was written");
    ensure!(rack(bed)?.etcd_history().len() == etcd, "etcd was disturbed");
    Ok(())
}
