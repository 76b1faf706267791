//! `refit swap` between real clusters. Simulated ones have no discovery, and only the workloads that drains need.

mod census;

use std::fs::File;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use refit_api::Version;
use refit_api::cluster::Cluster;
use refit_api::ipam::IpPool;
use refit_e2e::bed::{Bed, CLUSTER, NEW, OLD, POOL, SUCCESSOR, Shape, View};
use refit_e2e::runner::Scenario;
use refit_e2e::wait::retry;
use refit_e2e::{lab, management, scenario};
use serde_json::{Value, json};

use self::census::{Census, REPLICAS};

const ANCIENT: Version = Version::new(1, 31, 4);

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(swap_over_three_minors_keeps_every_replica_ready).only_in_lab(),
        scenario!(swap_to_an_earlier_minor_goes_back_from_half_way).only_in_lab(),
    ]
}

async fn swap_over_three_minors_keeps_every_replica_ready(bed: Bed) -> Result<()> {
    let (census, successor) = (open_shop(&bed, ANCIENT).await?, bed.observe_successor());
    let before = bed.view().machine_names();
    let begin = flags(&bed, &NEW).await?;
    let with = |more: &[&str]| [begin.clone(), Vec::from_iter(more.iter().map(ToString::to_string))].concat();

    let blocked = bed.refit(&with(&["--yes", "-ojson"])).await?.json(3)?;
    ensure!(codes(&blocked) == ["Downtime", "RunsInBoth"], "{blocked:#}");
    let preview = bed.refit(&with(&[ACKNOWLEDGE, "--dry-run", "-ojson"])).await?;
    println!("{}", preview.stderr);
    let preview = preview.json(0)?;
    bed.refit(&with(&[ACKNOWLEDGE])).await?.ended_with(1)?;
    bed.refit_line("swap lab", 1).await?;
    ensure!(bed.view().machine_names() == before, "something began without consent");

    // Killed while the new control plane boots, and again with the Deployment in both clusters.
    let has_successor = || !machines(&bed.view(), SUCCESSOR).is_empty();
    interrupt(&bed, &with(&[ACKNOWLEDGE, "--yes"]), has_successor).await?;
    let is_split = || census.now().is_some_and(|[old, new]| old < REPLICAS && new > 0);
    interrupt(&bed, &["swap", CLUSTER], is_split).await?;
    bed.refit_line("swap lab --finish --confirm lab", 3).await?;
    let moved = bed.refit(&["swap", CLUSTER, "-ojson"]).await?;
    println!("{}", moved.stderr);
    ensure!(moved.json(0)?["phase"] == "moved");
    shop_runs_in(&bed, SUCCESSOR, &NEW, &census, [0, REPLICAS]).await?;
    census.verdict()?;

    let view = bed.view();
    let foreseen = preview["hosts"].as_array().context("no hosts")?;
    let mut foreseen = Vec::from_iter(foreseen.iter().filter_map(|it| it["host"].as_str()));
    foreseen.sort_unstable();
    ensure!(foreseen.len() == 3 && foreseen == hosts(&view, SUCCESSOR), "the preview named {foreseen:?}");
    ensure!(
        machines(&view, CLUSTER).len() == 2,
        "the old cluster keeps its control plane and its last worker"
    );

    bed.refit_line("swap lab --finish --yes", 1).await?;
    bed.refit_line("swap lab --finish --confirm next", 1).await?;
    ensure!(bed.api::<Cluster>().get(CLUSTER).await?.metadata.deletion_timestamp.is_none());
    println!("{}", bed.refit_line("swap lab --finish --confirm lab", 0).await?);
    only_cluster_is(&bed, SUCCESSOR).await?;
    successor.check().await
}

async fn swap_to_an_earlier_minor_goes_back_from_half_way(bed: Bed) -> Result<()> {
    let (census, successor) = (open_shop(&bed, NEW).await?, bed.observe_successor());
    let plan = bed.refit(&["plan", &format!("--to={OLD}")]).await?.ended_with(3)?;
    ensure!(plan.contains("`refit swap CLUSTER --to"), "{plan}");
    let begin = [flags(&bed, &OLD).await?, vec![ACKNOWLEDGE.into(), "--yes".into()]].concat();
    // By then a host has left the old cluster, and the new one has claimed it.
    interrupt(&bed, &begin, || hosts(&bed.view(), SUCCESSOR).len() == 3).await?;

    println!("{}", bed.refit_line("swap lab --back --yes", 0).await?);
    shop_runs_in(&bed, CLUSTER, &NEW, &census, [REPLICAS, 0]).await?;
    census.verdict()?;
    bed.refit_line("swap lab --finish --confirm lab", 1).await?;
    println!("{}", bed.refit_line("swap lab --finish --confirm next", 0).await?);
    only_cluster_is(&bed, CLUSTER).await?;
    bed.settled().await?;
    bed.refit_line("plan", 0).await?;
    successor.check().await
}

const ACKNOWLEDGE: &str = "--acknowledge=Downtime,RunsInBoth";

/// A cluster with the hosts for one more control plane and one more worker, and no others.
async fn open_shop(bed: &Bed, version: Version) -> Result<Census> {
    bed.create_cluster(Shape::new(1, 2, 2).on(version)).await?;
    bed.deploy(include_str!("../../../manifests/shop.yaml")).await?;
    let census = Census::start(bed);
    until(bed, "the shop is ready", || census.now().is_some()).await?;
    Ok(census)
}

async fn flags(bed: &Bed, version: &Version) -> Result<Vec<String>> {
    let endpoint = format!("--endpoint={}", lab::SECOND_VIP);
    let own = ["swap", CLUSTER, "--name", SUCCESSOR, &endpoint, "--router-id=3"];
    Ok(bed.journey(std::slice::from_ref(version), "a").await?.after(&own))
}

async fn until(bed: &Bed, what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let held = retry(bed.backend.deadline(), || async { holds().then_some(()).context("not yet") }).await;
    held.with_context(|| format!("waited in vain until {what}"))
}

/// Runs a command until something holds, and then kills it.
async fn interrupt(bed: &Bed, arguments: &[impl AsRef<str>], holds: impl Fn() -> bool) -> Result<()> {
    let path = bed.manager.log.with_extension("swap");
    let log = File::create(&path)?;
    let mut child = bed.refit_command(arguments).stdout(log.try_clone()?).stderr(log).spawn()?;
    let outcome = async {
        tokio::select! {
            status = child.wait() => bail!("refit ended too soon, with {}", status?),
            held = until(bed, "it is time to interrupt", holds) => held,
        }
    };
    let outcome = outcome.await;
    println!("{}", std::fs::read_to_string(path)?);
    outcome?;
    Ok(child.kill().await?)
}

fn codes(outlook: &Value) -> Vec<&str> {
    outlook["blockers"].as_array().into_iter().flatten().filter_map(|it| it["code"].as_str()).collect()
}

fn machines(view: &View, cluster: &str) -> Vec<String> {
    view.machines.iter().filter(|it| it.spec.cluster_name == cluster).map(|it| it.name_any()).collect()
}

fn hosts(view: &View, cluster: &str) -> Vec<String> {
    let own = view
        .hosts
        .iter()
        .filter(|host| view.machine_on(host).is_some_and(|it| it.spec.cluster_name == cluster));
    own.map(|host| host.name_any()).collect()
}

async fn shop_runs_in(
    bed: &Bed,
    cluster: &str,
    version: &Version,
    census: &Census,
    ready: [usize; 2],
) -> Result<()> {
    until(bed, "only one cluster has ready replicas", || census.now() == Some(ready)).await?;
    let client = management::client(&bed.kubeconfig_of(cluster).await?).await?;
    macro_rules! get {
        ($kind:ty, $name:literal) => {
            json!(Api::<$kind>::namespaced(client.clone(), "shop").get($name).await?)
        };
    }
    let coupons = ApiResource::from_gvk(&GroupVersionKind::gvk("shop.example.com", "v1", "Coupon"));
    let coupon =
        Api::<DynamicObject>::namespaced_with(client.clone(), "shop", &coupons).get("spring").await?;
    let found = json!([
        get!(Deployment, "front")["spec"]["replicas"],
        get!(HorizontalPodAutoscaler, "front")["spec"]["scaleTargetRef"]["name"],
        get!(Service, "front")["spec"]["clusterIP"],
        get!(StatefulSet, "ledger")["status"]["readyReplicas"],
        get!(DaemonSet, "logs")["status"]["numberReady"],
        get!(CronJob, "report")["spec"]["suspend"],
        coupon.data["spec"]["percent"],
    ]);
    ensure!(found == json!([REPLICAS, "front", "10.96.7.7", 1, 2, false, 10]), "{cluster} has {found}");
    let nodes = Api::<Node>::all(client).list(&Default::default()).await?.items;
    let serves = |node: &Node| {
        let node = json!(node);
        node["spec"]["unschedulable"] != true
            && node["status"]["nodeInfo"]["kubeletVersion"] == version.to_string()
    };
    ensure!(
        nodes.len() == 3 && nodes.iter().all(serves),
        "{cluster} lacks a Node at {version}, or one is cordoned"
    );
    Ok(())
}

/// It has the addresses that the two shared, and the spares are spare again.
async fn only_cluster_is(bed: &Bed, cluster: &str) -> Result<()> {
    let view = bed.wait_for("the other cluster's hosts are free", |view| view.spares().len() == 2).await?;
    ensure!(hosts(&view, cluster).len() == 3);
    let clusters = bed.api::<Cluster>().list(&Default::default()).await?.items;
    ensure!(Vec::from_iter(clusters.iter().map(|it| it.name_any())) == [cluster]);
    ensure!(refit_planner::swap::under_way(&clusters[0]).is_none(), "the swap's record is still there");
    let pool = bed.api::<IpPool>().get(POOL).await?;
    let owners = Vec::from_iter(pool.owner_references().iter().map(|owner| owner.name.as_str()));
    ensure!(
        pool.metadata.deletion_timestamp.is_none() && owners == [cluster],
        "the IPPool belongs to {owners:?}"
    );
    ensure!(pool.spec.cluster_name.as_deref() == Some(cluster));
    Ok(())
}
