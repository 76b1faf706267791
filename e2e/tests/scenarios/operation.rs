//! How the manager is run, and when it keeps its hands off.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::bootstrap::EncryptionAlgorithm;
use refit_api::cluster::{Cluster, MachineDeployment};
use refit_api::conditions::{Conditions, PAUSED};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{SECRET_TYPE, annotation, label};
use refit_api::metal3::Metal3Cluster;
use refit_e2e::bed::{Bed, CLUSTER, NEW, OLD, Shape, View, WORKERS};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::wait::retry;
use refit_kubeadm::certificates::{DAY, client_certificate, generate_ca};
use serde_json::json;

use crate::replaced::{Pool, replaces};
use crate::steps::{came_and_went, nothing_rolls, rack, stays};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(settled_clusters_cause_no_writes_even_after_a_restart),
        scenario!(crashes_all_through_an_upgrade_replace_no_machine_twice),
        scenario!(external_etcd_allows_even_replicas_and_is_left_alone_by_an_upgrade),
        scenario!(pausing_the_cluster_or_a_pool_holds_its_rollout),
        scenario!(watch_filters_leave_other_clusters_untouched),
    ]
}

/// The writes that this run of the manager has sent to the management API.
async fn management_writes(bed: &Bed) -> Result<u64> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let metrics = client.get(format!("http://{}/metrics", bed.manager.metrics)).send().await?.text().await?;
    let counts = metrics.lines().filter(|line| line.starts_with("refit_api_writes_total"));
    counts.map(|line| Ok(line.rsplit(' ').next().context("a metric has no value")?.parse::<u64>()?)).sum()
}

async fn settled_clusters_cause_no_writes_even_after_a_restart(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(3, 2, 1)).await?;
    causes_no_writes(&bed).await
}

/// Checks that the writes to both clusters end, and that a new manager makes none.
pub async fn causes_no_writes(bed: &Bed) -> Result<()> {
    /// Longer than the manager's probes are apart.
    const WATCHED: Duration = Duration::from_secs(12);
    let writes = async || anyhow::Ok((management_writes(bed).await?, rack(bed)?.writes()));
    // The last of the reports and the revoking of tokens may still be under way.
    let before = retry(bed.backend.deadline(), || async {
        let before = writes().await?;
        tokio::time::sleep(Duration::from_secs(3)).await;
        ensure!(writes().await? == before, "the writes go on");
        Ok(before)
    })
    .await?;
    ensure!(before.0 > 0 && before.1 > 0, "writes are not being counted");
    tokio::time::sleep(WATCHED).await;
    let after = writes().await?;
    ensure!(after == before, "the writes to the two clusters went from {before:?} to {after:?}");

    bed.manager.restart().await?;
    tokio::time::sleep(WATCHED).await;
    let (management, workload) = writes().await?;
    ensure!(
        (management, workload) == (0, before.1),
        "a new manager wrote {management} and {} times",
        workload - before.1
    );
    Ok(())
}

async fn crashes_all_through_an_upgrade_replace_no_machine_twice(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(3, 2, 1)).await?;
    bed.observer.mark().await?;
    let web = bed.deploy_web().await?;
    bed.roll_control_plane(&NEW, "a").await?;
    bed.roll_workers(&NEW, "a").await?;

    let progress = |view: &View| {
        let machines = view.machines.iter();
        let stage = machines
            .map(|m| (m.name_any(), m.node_name().is_some(), m.metadata.deletion_timestamp.is_some()));
        stage.collect::<Vec<_>>()
    };
    let mut view = bed.view();
    while view.unsettled().is_some() {
        let last = progress(&view);
        bed.manager.restart().await?;
        view =
            bed.wait_for("it moves on", |view| progress(view) != last || view.unsettled().is_none()).await?;
    }
    ensure!(bed.driver.written().len() == 10, "a host was written more than twice");
    web.kept_running().await?;
    came_and_went(&bed, (5, 5)).await
}

async fn external_etcd_allows_even_replicas_and_is_left_alone_by_an_upgrade(bed: Bed) -> Result<()> {
    let ca = generate_ca(EncryptionAlgorithm::default(), Timestamp::now(), DAY)?;
    let client = client_certificate(&ca, "kube-apiserver-etcd-client", None, Timestamp::now(), DAY)?;
    // The CA's key stays with whoever runs etcd.
    for (purpose, data) in [
        ("etcd", json!({"tls.crt": ca.cert})),
        ("apiserver-etcd-client", json!({"tls.crt": client.cert, "tls.key": client.key})),
    ] {
        let metadata =
            json!({"name": format!("{CLUSTER}-{purpose}"), "labels": {label::CLUSTER_NAME: CLUSTER}});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": SECRET_TYPE, "metadata": metadata, "stringData": data});
        bed.create(&secret).await?;
    }
    bed.create_cluster_with(Shape::new(2, 0, 1), |manifests| {
        manifests.control_plane["spec"]["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"] = json!({"external": {
            "endpoints": ["https://etcd.invalid:2379"],
            "caFile": "/etc/kubernetes/pki/etcd/ca.crt",
            "certFile": "/etc/kubernetes/pki/apiserver-etcd-client.crt",
            "keyFile": "/etc/kubernetes/pki/apiserver-etcd-client.key",
        }});
    })
    .await?;
    bed.observer.mark().await?;

    bed.roll_control_plane(&NEW, "a").await?;
    bed.settled().await?;
    let kubelets = bed.kubelet_versions().await?;
    ensure!(kubelets.values().eq([&NEW.to_string(); 2]), "the Nodes are {kubelets:?}");
    ensure!(rack(&bed)?.etcd_history().is_empty(), "a host ran etcd");
    came_and_went(&bed, (2, 2)).await
}

async fn pausing_the_cluster_or_a_pool_holds_its_rollout(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 1, 1)).await?;
    let pause_cluster = |paused| bed.edit::<Cluster>(CLUSTER, json!({"spec": {"paused": paused}}));
    let change = async {
        pause_cluster(true).await?;
        bed.wait_for("everything says that it is paused", |view| {
            view.cluster.iter().all(|cluster| cluster.is_true(PAUSED))
                && view.control_plane.iter().all(|pool| pool.is_true(PAUSED))
                && view.deployments.iter().all(|pool| pool.is_true(PAUSED))
                && view.machines.iter().all(|machine| machine.is_true(PAUSED))
        })
        .await?;
        bed.roll_control_plane(&OLD, "b").await?;
        nothing_rolls(&bed).await?;
        pause_cluster(false).await
    };
    replaces(&bed, Pool::ControlPlane, (&OLD, "b"), change).await?;

    let by_annotation =
        |on: bool| json!({"metadata": {"annotations": {annotation::PAUSED: on.then_some("")}}});
    let by_spec = |on: bool| json!({"spec": {"paused": on}});
    for (variant, [pause, resume]) in
        [("b", [true, false].map(by_annotation)), ("c", [true, false].map(by_spec))]
    {
        let change = async {
            bed.edit::<MachineDeployment>(WORKERS, pause).await?;
            bed.roll_workers(&OLD, variant).await?;
            nothing_rolls(&bed).await?;
            bed.edit::<MachineDeployment>(WORKERS, resume).await
        };
        replaces(&bed, Pool::Workers, (&OLD, variant), change).await?;
    }
    Ok(())
}

async fn watch_filters_leave_other_clusters_untouched(bed: Bed) -> Result<()> {
    bed.manager.stop().await?;
    bed.manager.start(&["--watch-filter=ours"]).await?;
    bed.add_hosts(2).await?;
    bed.apply(&bed.manifests(&Shape::new(1, 1, 0)).await?).await?;
    let assign = async |to: &str| {
        let edit = json!({"metadata": {"labels": {label::WATCH_FILTER: to}}});
        bed.edit::<Cluster>(CLUSTER, edit.clone()).await?;
        bed.edit::<Metal3Cluster>(CLUSTER, edit.clone()).await?;
        bed.edit::<KubeadmControlPlane>(CLUSTER, edit.clone()).await?;
        bed.edit::<MachineDeployment>(WORKERS, edit).await
    };

    assign("theirs").await?;
    stays(&bed, "there is no Machine", |view| view.machines.is_empty()).await?;
    ensure!(management_writes(&bed).await? == 0, "the manager wrote to what is not its own");

    assign("ours").await?;
    bed.settled().await.map(drop)
}
