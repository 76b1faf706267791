//! Scaling, spare hosts, and which machine goes where.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use refit_api::cluster::{Machine, MachineDeployment};
use refit_api::conditions::{Conditions, UP_TO_DATE};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, label};
use refit_e2e::bed::{Bed, CLUSTER, OLD, Shape, View, WORKERS};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::sim::Step;
use refit_planner::Code;
use serde_json::json;

use crate::replaced::{Pool, etcd_is_whole, replaces};
use crate::steps::{annotate, came_and_went, delete_machine, limits, nothing_rolls, rack, refused, says};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a7_a_surge_without_a_spare_waits_and_starts_when_a_host_appears),
        scenario!(a7_a_surge_that_waits_for_a_host_can_be_turned_into_a_rollout_without_one),
        scenario!(a7_max_surge_0_is_refused_for_a_lone_control_plane),
        scenario!(a11_scaling_down_mid_rollout_takes_outdated_machines_first),
        scenario!(scale_subresources_grow_and_shrink_both_pools),
        scenario!(on_delete_replaces_only_the_machines_that_are_deleted),
        scenario!(percentages_round_surge_up_and_unavailability_down),
        scenario!(failure_domains_each_keep_one_control_plane_machine_through_a_rollout),
    ]
}

async fn a7_a_surge_without_a_spare_waits_and_starts_when_a_host_appears(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(3, 0, 0)).await?;
    let change = async {
        bed.roll_control_plane(&OLD, "b").await?;
        let blocker = bed.control_plane_blocked(Code::NoHostAvailable).await?;
        says(blocker, &["needs 1 host", "0 of 3 are free", "add or free", "maxSurge to 0"])?;
        came_and_went(&bed, (1, 0)).await?;
        bed.add_hosts(1).await
    };
    replaces(&bed, Pool::ControlPlane, (&OLD, "b"), change).await.map(drop)
}

async fn a7_a_surge_that_waits_for_a_host_can_be_turned_into_a_rollout_without_one(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(3, 2, 0)).await?;
    bed.roll_control_plane(&OLD, "b").await?;
    bed.control_plane_blocked(Code::NoHostAvailable).await?;
    bed.edit_control_plane(json!({"rollout": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}})).await?;
    etcd_is_whole(&bed, &bed.settled().await?).await?;

    bed.roll_workers(&OLD, "b").await?;
    says(bed.workers_blocked(Code::NoHostAvailable).await?, &["maxSurge to 0 and maxUnavailable to 1"])?;
    bed.edit_workers(json!({"rollout": limits(0, 1)})).await?;
    bed.settled().await?;
    ensure!(bed.driver.written().len() == 10, "each of five hosts should have been written twice");
    Ok(())
}

async fn a7_max_surge_0_is_refused_for_a_lone_control_plane(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 0, 0)).await?;
    let edit = json!({"rollout": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}});
    refused(bed.edit_control_plane(edit).await, &["needs 3 replicas", "set maxSurge to 1"])
}

async fn a11_scaling_down_mid_rollout_takes_outdated_machines_first(bed: Bed) -> Result<()> {
    let before = bed.create_cluster(Shape::new(3, 3, 1)).await?;
    for pool in [Pool::ControlPlane, Pool::Workers] {
        bed.observer.mark().await?;
        let (mut second, one) = (rack(&bed)?.hold_second(Step::Boot), json!({"replicas": 1}));
        match pool {
            Pool::ControlPlane => bed.roll_control_plane(&OLD, "b").await?,
            Pool::Workers => bed.roll_workers(&OLD, "b").await?,
        };
        second.reached().await?;
        match pool {
            Pool::ControlPlane => bed.edit_control_plane(one).await?,
            Pool::Workers => bed.edit_workers(one).await?,
        };
        drop(second);
        etcd_is_whole(&bed, &bed.settled().await?).await?;

        let figures = bed.observer.figures().await?;
        let pool = if pool == Pool::ControlPlane { figures.control_plane } else { figures.workers };
        // The one that was held may go at any time, since it served nothing.
        let (serving, order) = (pool.created[0].name_any(), &pool.deleted);
        let outdated_after =
            order.iter().skip_while(|name| **name != serving).any(|name| before.machine(name).is_some());
        ensure!(!outdated_after, "{serving} was up to date, but the order was {order:?}");
        ensure!(
            pool.created.len() == 2 && order.len() == 4,
            "{} came, and {order:?} went",
            pool.created.len()
        );
    }
    Ok(())
}

async fn scale_subresources_grow_and_shrink_both_pools(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 0, 5)).await?;
    let (control_planes, deployments) = (bed.api::<KubeadmControlPlane>(), bed.api::<MachineDeployment>());
    let (params, to) =
        (PatchParams::default(), |replicas| Patch::Merge(json!({"spec": {"replicas": replicas}})));
    let reaches = |count| {
        bed.wait_for("it has that size", move |view| {
            view.machines.len() == count && view.unsettled().is_none()
        })
    };

    refused(control_planes.patch_scale(CLUSTER, &params, &to(2)).await.map_err(Into::into), &["is even"])?;
    control_planes.patch_scale(CLUSTER, &params, &to(3)).await?;
    deployments.patch_scale(WORKERS, &params, &to(3)).await?;
    let view = reaches(6).await?;
    etcd_is_whole(&bed, &view).await?;
    for scale in [control_planes.get_scale(CLUSTER).await?, deployments.get_scale(WORKERS).await?] {
        let status = scale.status.context("a scale has no status")?;
        let selector = ListParams::default().labels(&status.selector.unwrap_or_default());
        let selected = bed.api::<Machine>().list(&selector).await?.items.len();
        ensure!(
            (status.replicas, selected) == (3, 3),
            "it counts {} and selects {selected}",
            status.replicas
        );
    }

    bed.observer.mark().await?;
    // The youngest control-plane machine would otherwise be the one to stay.
    let youngest =
        view.control_plane_machines().into_iter().max_by_key(|machine| machine.creation_timestamp());
    let marked = [youngest.context("no Machine")?.name_any(), view.workers()[1].name_any()];
    for machine in &marked {
        annotate(&bed, machine, annotation::DELETE_MACHINE, Some("yes")).await?;
    }
    nothing_rolls(&bed).await?;
    control_planes.patch_scale(CLUSTER, &params, &to(1)).await?;
    deployments.patch_scale(WORKERS, &params, &to(2)).await?;
    let view = reaches(3).await?;
    ensure!(marked.iter().all(|name| view.machine(name).is_none()), "one of {marked:?} was kept");
    etcd_is_whole(&bed, &view).await
}

async fn on_delete_replaces_only_the_machines_that_are_deleted(bed: Bed) -> Result<()> {
    let view = bed
        .create_cluster_with(Shape::new(1, 2, 1), |manifests| {
            manifests.workers["spec"]["rollout"] = json!({"strategy": {"type": "OnDelete"}});
        })
        .await?;
    let [first, second] = [0, 1].map(|index| view.workers()[index].name_any());
    let change = async {
        bed.roll_workers(&OLD, "b").await?;
        says(bed.workers_blocked(Code::OnDelete).await?, &[&first, &second])?;
        nothing_rolls(&bed).await?;

        delete_machine(&bed, &first).await?;
        let current = |view: &View| view.workers().iter().filter(|worker| worker.is_true(UP_TO_DATE)).count();
        bed.wait_for("one is replaced", |view| current(view) == 1).await?;
        says(bed.workers_blocked(Code::OnDelete).await?, &[&second])?;
        came_and_went(&bed, (1, 1)).await?;
        delete_machine(&bed, &second).await
    };
    replaces(&bed, Pool::Workers, (&OLD, "b"), change).await.map(drop)
}

async fn percentages_round_surge_up_and_unavailability_down(bed: Bed) -> Result<()> {
    bed.create_cluster_with(Shape::new(1, 5, 3), |manifests| {
        manifests.workers["spec"]["rollout"] = limits("30%", "30%")
    })
    .await?;
    let change = async {
        // With every new host held, the rollout goes exactly as far as its limits let it.
        let rack = rack(&bed)?;
        let mut holds = [Step::Boot; 3].map(|step| rack.hold(step));
        bed.roll_workers(&OLD, "b").await?;
        for hold in &mut holds {
            hold.reached().await?;
        }
        came_and_went(&bed, (3, 1)).await
    };
    let workers = replaces(&bed, Pool::Workers, (&OLD, "b"), change).await?.workers;
    let seen = (workers.most_machines, workers.fewest_available);
    ensure!(seen == (7, 4), "the most Machines and the fewest available were {seen:?}");
    Ok(())
}

async fn failure_domains_each_keep_one_control_plane_machine_through_a_rollout(bed: Bed) -> Result<()> {
    let racks = ["rack-1", "rack-2", "rack-3"];
    for (host, rack) in bed.add_hosts(6).await?.iter().zip(racks.iter().cycle()) {
        bed.edit::<BareMetalHost>(host, json!({"metadata": {"labels": {label::HOST_FAILURE_DOMAIN: rack}}}))
            .await?;
    }
    let mut manifests = bed.manifests(&Shape::new(3, 0, 0)).await?;
    let domains = racks.map(|name| json!({"name": name, "controlPlane": true}));
    let for_workers = json!({"name": "annex", "controlPlane": false});
    manifests.metal3_cluster["spec"]["failureDomains"] = [&domains[..], &[for_workers]].concat().into();
    bed.apply(&manifests).await?;

    let is_spread = |view: View| {
        let mut used = BTreeSet::new();
        for machine in &view.machines {
            let host = view.host_of(machine).and_then(|host| host.labels().get(label::HOST_FAILURE_DOMAIN));
            ensure!(
                host == machine.spec.failure_domain.as_ref(),
                "{} is on a host in {host:?}",
                machine.name_any()
            );
            used.extend(host.map(String::as_str));
        }
        ensure!(used == racks.into(), "the machines are in {used:?}");
        Ok(())
    };
    is_spread(bed.settled().await?)?;
    replaces(&bed, Pool::ControlPlane, (&OLD, "b"), bed.roll_control_plane(&OLD, "b")).await?;
    is_spread(bed.view())
}
