//! Choosing, claiming and giving back hosts.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::ListParams;
use refit_api::host::BareMetalHost;
use refit_api::keys::annotation;
use refit_api::metal3::{Metal3Machine, Metal3MachineTemplate};
use refit_e2e::bed::{Bed, OLD, Shape, View};
use refit_e2e::driver::Outcome;
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::wait::retry;
use refit_planner::Code;
use serde_json::json;

use crate::replaced::{Pool, replaces};
use crate::steps::{came_and_went, limits, names, says, stays};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(b8_ten_machines_and_five_hosts_make_five_pairs_though_the_manager_crashes),
        scenario!(b9_a_host_that_another_consumer_holds_gets_no_write),
        scenario!(b12_a_host_that_sticks_is_reported_and_counts_as_unavailable),
        scenario!(host_selectors_keep_a_pool_to_its_own_hosts),
    ]
}

fn without_a_host(view: &View) -> usize {
    let blockers = view.machines.iter().filter_map(|machine| View::blocker(&**machine));
    blockers.filter(|blocker| blocker.code == Code::NoHostAvailable).count()
}

async fn b8_ten_machines_and_five_hosts_make_five_pairs_though_the_manager_crashes(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 0, 0)).await?;
    bed.observer.mark().await?;
    bed.edit_workers(json!({"replicas": 10})).await?;
    for created in [2, 6] {
        bed.wait_for("Machines are being created", |view| view.workers().len() >= created).await?;
        bed.manager.restart().await?;
    }
    bed.wait_for("all ten wait", |view| without_a_host(view) == 10).await?;

    // All ten find the hosts at the same moment, each from a cache that does not show the others' claims.
    bed.manager.kill().await?;
    bed.add_hosts(3).await?;
    bed.manager.start(&[]).await?;
    for _ in 0..2 {
        bed.add_hosts(1).await?;
        bed.manager.restart().await?;
    }

    let joined = |view: &View| view.workers().iter().filter_map(|worker| worker.node_name()).count();
    let view = bed
        .wait_for("five have joined and five wait", |view| (joined(view), without_a_host(view)) == (5, 5))
        .await?;
    for machine in view.machines.iter().filter(|machine| machine.node_name().is_some()) {
        ensure!(machine.node_name() == Some(&names(&view, machine)?.1), "a Machine has another's Node");
    }
    let claims = bed.api::<Metal3Machine>().list(&ListParams::default()).await?;
    let named: Vec<_> = claims.iter().filter_map(|claim| claim.annotations().get(annotation::HOST)).collect();
    ensure!(named.len() == 6 && BTreeSet::from_iter(&named).len() == 6, "the annotations name {named:?}");
    ensure!(bed.driver.written().len() == 6, "a host was written twice");
    came_and_went(&bed, (10, 0)).await
}

async fn b9_a_host_that_another_consumer_holds_gets_no_write(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 0, 0)).await?;
    let (_, taken) = names(&view, &view.machines[0])?;
    let version = async || anyhow::Ok(bed.api::<BareMetalHost>().get(&taken).await?.resource_version());
    let before = version().await?;
    bed.edit_workers(json!({"replicas": 1})).await?;
    bed.workers_blocked(Code::NoHostAvailable).await?;
    let claim = bed.view().workers()[0].spec.infrastructure_ref.name.clone();
    let mislead = |paused: Option<&str>| {
        let annotations =
            json!({annotation::HOST: format!("{}/{taken}", bed.namespace), annotation::PAUSED: paused});
        bed.edit::<Metal3Machine>(&claim, json!({"metadata": {"annotations": annotations}}))
    };

    mislead(None).await?;
    stays(&bed, "it waits for a host of its own", |view| without_a_host(view) == 1).await?;
    bed.add_hosts(1).await?;
    bed.settled().await?;

    // Paused, it keeps the false annotation until it is being deleted.
    mislead(Some("")).await?;
    bed.edit_workers(json!({"replicas": 0})).await?;
    retry(bed.backend.deadline(), || async {
        bed.api::<Metal3Machine>()
            .get(&claim)
            .await?
            .metadata
            .deletion_timestamp
            .context("it is not being deleted")
    })
    .await?;
    mislead(None).await?;
    bed.settled().await?;

    ensure!(version().await? == before, "{taken} was written to");
    Ok(())
}

async fn b12_a_host_that_sticks_is_reported_and_counts_as_unavailable(bed: Bed) -> Result<()> {
    bed.create_cluster_with(Shape::new(1, 2, 0), |manifests| {
        manifests.workers["spec"]["rollout"] = limits(0, 1)
    })
    .await?;
    let change = async {
        bed.driver
            .set_all(|knobs| (knobs.deprovisioning, knobs.provisioning) = (Outcome::Hold, Outcome::Hold));
        bed.roll_workers(&OLD, "b").await?;
        let stuck = bed.workers_blocked(Code::HostDeprovisioning).await?;
        says(&stuck, &["BareMetalHost/host-", "deprovisioning for less than a minute"])?;
        bed.driver.set_all(|knobs| {
            knobs.deprovisioning = Outcome::Fail("Cleaning failed: disk sda is frozen".into())
        });
        says(
            bed.workers_blocked(Code::HostError).await?,
            &[&stuck.object, "deprovisioning", "sda is frozen"],
        )?;
        came_and_went(&bed, (0, 1)).await?;

        bed.driver.set_all(|knobs| knobs.deprovisioning = Outcome::Succeed);
        says(
            bed.workers_blocked(Code::HostProvisioning).await?,
            &[&stuck.object, " provisioning for less than a minute"],
        )?;
        bed.driver.set_all(|knobs| knobs.provisioning = Outcome::Fail("No suitable device was found".into()));
        says(bed.workers_blocked(Code::HostError).await?, &[&stuck.object, "No suitable device"])?;
        let available =
            |view: &View| view.deployments[0].status.as_ref().and_then(|status| status.available_replicas);
        stays(&bed, "the other worker is the only one available", move |view| available(view) == Some(1))
            .await?;
        came_and_went(&bed, (1, 1)).await?;
        bed.driver.set_all(|knobs| knobs.provisioning = Outcome::Succeed);
        Ok(())
    };
    replaces(&bed, Pool::Workers, (&OLD, "b"), change).await.map(drop)
}

async fn host_selectors_keep_a_pool_to_its_own_hosts(bed: Bed) -> Result<()> {
    let spares = bed.create_cluster(Shape::new(1, 0, 4)).await?.spares();
    let label = |host, labels| bed.edit::<BareMetalHost>(host, json!({"metadata": {"labels": labels}}));
    label(&spares[0], json!({"role": "storage", "disks": "12"})).await?;
    label(&spares[1], json!({"role": "storage", "disks": "2"})).await?;
    label(&spares[2], json!({"role": "compute", "disks": "12"})).await?;

    let mut template = json!(bed.api::<Metal3MachineTemplate>().get(&bed.template(&OLD, "a").await?).await?);
    template["metadata"] = json!({"name": "storage"});
    template["spec"]["template"]["spec"]["hostSelector"] = json!({
        "matchLabels": {"role": "storage"},
        "matchExpressions": [{"key": "disks", "operator": "gt", "values": ["4"]}],
    });
    bed.create(&template).await?;
    bed.edit_workers(
        json!({"replicas": 2, "template": {"spec": {"infrastructureRef": {"name": "storage"}}}}),
    )
    .await?;

    says(bed.workers_blocked(Code::NoHostAvailable).await?, &["outside its hostSelector"])?;
    bed.wait_for("the one that matches is taken", |view| view.spares() == spares[1..]).await?;
    label(&spares[1], json!({"disks": "8"})).await?;
    ensure!(bed.settled().await?.spares() == spares[2..], "a host outside the selector was taken");
    Ok(())
}
