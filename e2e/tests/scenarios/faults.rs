//! Rollouts during which the manager, its API server or another cluster fails.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Api, ResourceExt};
use nix::sys::signal::Signal;
use refit_api::bootstrap::KubeadmConfig;
use refit_e2e::bed::{Bed, NEW, OLD, Shape};
use refit_e2e::management::{Management, Manager, Mishap};
use refit_e2e::runner::Scenario;
use refit_e2e::sim::Step;
use refit_e2e::wait::retry;
use refit_e2e::{scenario, scenario_alone};
use refit_planner::{Code, node};
use serde_json::json;
use strum::VariantArray;
use tokio::net::TcpListener;

use crate::replaced::{Pool, etcd_is_whole, replaces};
use crate::steps::{came_and_went, freeze, rack, says};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(faults_the_manager_is_killed_after_each_write_of_an_upgrade),
        scenario!(faults_a_leader_is_frozen_past_its_lease_and_thaws_into_anothers_rollout),
        scenario!(faults_the_api_server_throttles_fails_loses_answers_and_expires_watches),
        scenario!(faults_a_host_joins_before_the_write_that_provisioned_it_is_answered).only_simulated(),
        scenario_alone!(faults_the_api_server_is_restarted_during_each_join).only_simulated(),
        scenario_alone!(faults_a_silent_cluster_and_a_malformed_object_hold_up_no_other).only_simulated(),
    ]
}

async fn upgrade(bed: &Bed) -> Result<()> {
    bed.roll_control_plane(&NEW, "b").await?;
    bed.roll_workers(&NEW, "b").await.map(drop)
}

/// Each machine has been replaced once, and no disk written for nothing.
async fn is_upgraded(bed: &Bed) -> Result<()> {
    let view = bed.settled().await?;
    let count = view.machines.len();
    came_and_went(bed, (count, count)).await?;
    ensure!(bed.driver.written().len() == 2 * count, "the disks got {:?}", bed.driver.written());
    let kubelets = Vec::from_iter(bed.kubelet_versions().await?.into_values());
    ensure!(kubelets == vec![NEW.to_string(); count], "the Nodes run {kubelets:?}");
    etcd_is_whole(bed, &view).await
}

async fn faults_the_manager_is_killed_after_each_write_of_an_upgrade(bed: Bed) -> Result<()> {
    bed.create_cluster_with_data(Shape::new(1, 1, 1), json!({}), |_| {}).await?;
    let relay = bed.manager.behind_a_relay().await?;
    bed.observer.mark().await?;
    relay.set_trap(upgrade(&bed)).await?;
    let mut writes = Vec::new();
    loop {
        tokio::select! {
            biased;
            write = relay.sprung() => writes.push(write?),
            settled = bed.settled() => break settled.map(drop)?,
        }
        bed.manager.kill().await?;
        relay.reset_trap();
        bed.manager.spawn(&[])?;
    }
    relay.remove_trap().await;
    println!("The manager was killed {} times.", writes.len());
    says(writes.join(" "), &["POST", "DELETE", "/machines/", "/baremetalhosts/", "/ipclaims", "/secrets"])?;
    is_upgraded(&bed).await
}

async fn faults_a_leader_is_frozen_past_its_lease_and_thaws_into_anothers_rollout(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(3, 1, 1)).await?;
    let electing = ["--leader-elect=true", "--leader-election-namespace", &bed.namespace];
    // The bed's own stands by, since it is the one whose webhooks the API server calls.
    let leader = bed.manager.replica()?;
    bed.manager.stop().await?;
    leader.start(&electing).await?;
    runs_every_role(&bed, &leader).await?;
    bed.manager.start(&electing).await?;

    bed.observer.mark().await?;
    let (mut first, mut second) =
        (rack(&bed)?.hold(Step::Promote), rack(&bed)?.hold_second(Step::AddLearner));
    upgrade(&bed).await?;
    first.reached().await?;
    leader.signal(Signal::SIGSTOP)?;
    drop(first);
    // By then all that it knows is false: a member has come, another has gone, and that one's host boots anew.
    second.reached().await?;
    leader.signal(Signal::SIGCONT)?;
    drop(second);
    ensure!(!leader.ended().await?.success(), "it should have failed");
    says(std::fs::read_to_string(&leader.log)?, &["could not be renewed"])?;
    is_upgraded(&bed).await
}

async fn runs_every_role(bed: &Bed, manager: &Manager) -> Result<()> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    retry(bed.backend.deadline(), || async {
        let metrics = http.get(format!("http://{}/metrics", manager.metrics)).send().await?.text().await?;
        let roles = metrics.lines().filter(|line| line.starts_with("refit_leader{") && line.ends_with(" 1"));
        ensure!(roles.count() == 6, "it does not lead");
        Ok(())
    })
    .await
}

async fn faults_the_api_server_throttles_fails_loses_answers_and_expires_watches(bed: Bed) -> Result<()> {
    bed.create_cluster_with_data(Shape::new(3, 1, 1), json!({}), |_| {}).await?;
    let relay = bed.manager.behind_a_relay().await?;
    bed.observer.mark().await?;
    upgrade(&bed).await?;
    relay.fail_one_in(Some(8));
    for replaced in 1..=4 {
        bed.wait_for("another Machine has come", |_| bed.machines_ever().len() >= 4 + replaced).await?;
        relay.expire_watches();
    }
    is_upgraded(&bed).await?;
    let mishaps = relay.mishaps();
    println!("Its requests met with {mishaps:?}");
    ensure!(mishaps.keys().eq(Mishap::VARIANTS), "not every mishap came about");
    Ok(())
}

async fn faults_a_host_joins_before_the_write_that_provisioned_it_is_answered(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 0, 1)).await?;
    let relay = bed.manager.behind_a_relay().await?;
    relay.withhold_answers(Some("/baremetalhosts/"));
    bed.edit_workers(json!({"replicas": 1})).await?;
    let ready = async || {
        let nodes = bed.nodes().await?;
        ensure!(
            nodes.len() == 2 && nodes.iter().all(|it| node::readiness(it).is_healthy()),
            "it has not joined"
        );
        Ok(BTreeSet::from_iter(nodes.iter().map(ResourceExt::uid)))
    };
    let joined = retry(bed.backend.deadline(), &ready).await?;
    relay.withhold_answers(None);
    bed.settled().await?;
    ensure!(ready().await? == joined, "a Node was deleted");
    Ok(())
}

async fn faults_the_api_server_is_restarted_during_each_join(
    bed: Bed,
    management: Arc<Management>,
) -> Result<()> {
    bed.create_cluster(Shape::new(1, 1, 1)).await?;
    bed.observer.mark().await?;
    let mut join = rack(&bed)?.hold(Step::Register);
    upgrade(&bed).await?;
    for _ in ["the control plane's", "the worker's"] {
        join.reached().await?;
        let next = rack(&bed)?.hold(Step::Register);
        // So the Node appears while the manager can record nothing.
        management.without_api_server(|| join = next).await?;
    }
    is_upgraded(&bed).await
}

async fn faults_a_silent_cluster_and_a_malformed_object_hold_up_no_other(
    bed: Bed,
    _: Arc<Management>,
) -> Result<()> {
    let found = async |name| {
        let site = bed.add_site(name).await?;
        site.create_cluster(Shape::new(1, 0, 1)).await.map(|_| site)
    };
    let (silent, flawed, sound) = tokio::try_join!(found("silent"), found("flawed"), found("sound"))?;

    let node = json!(silent.nodes().await?.first().context("there is no Node")?);
    let address = node["status"]["addresses"][0]["address"].as_str().context("it has no address")?;
    silent.driver.cut_power(&silent.vip_holder().await?).await?;
    // The kernel accepts each connection, and nothing ever answers.
    let listen = || async { Ok(TcpListener::bind((address, silent.endpoint().port())).await?) };
    let _black_hole = retry(Duration::from_secs(30), listen).await?;
    silent.control_plane_blocked(Code::WorkloadUnreachable).await?;
    silent.roll_control_plane(&OLD, "b").await?;

    let machine = flawed.view().machines.first().cloned().context("there is no Machine")?;
    spoil(&bed, &machine.spec.bootstrap.config_ref.as_ref().context("it has no config")?.name).await?;
    let _untouched = [freeze(&silent), freeze(&flawed)];

    replaces(&sound, Pool::ControlPlane, (&OLD, "b"), sound.roll_control_plane(&OLD, "b")).await?;
    says(std::fs::read_to_string(&bed.manager.log)?, &["unreadable", &machine.name_any()])
}

/// Gives a KubeadmConfig a status that refit cannot read, as a CRD of another's could have let by.
async fn spoil(bed: &Bed, name: &str) -> Result<()> {
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/dataSecretName";
    let lenient = json!([{"op": "replace", "path": path, "value": {"type": "integer"}}]);
    let lenient = Patch::<()>::Json(serde_json::from_value(lenient)?);
    let crds = Api::<CustomResourceDefinition>::all(bed.client.clone());
    let original = crds.get("kubeadmconfigs.bootstrap.cluster.x-k8s.io").await?;
    crds.patch(&original.name_any(), &Default::default(), &lenient).await?;

    let kind = ApiResource::erase::<KubeadmConfig>(&());
    let configs = Api::<DynamicObject>::namespaced_with(bed.client.clone(), &bed.namespace, &kind);
    let flaw = Patch::Merge(json!({"status": {"dataSecretName": 7}}));
    retry(bed.backend.deadline(), || async {
        Ok(configs.patch_status(name, &Default::default(), &flaw).await?)
    })
    .await?;
    let strict = Patch::Merge(json!({"spec": {"versions": original.spec.versions}}));
    Ok(crds.patch(&original.name_any(), &Default::default(), &strict).await.map(drop)?)
}
