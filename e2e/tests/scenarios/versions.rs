//! Versions that overlap, skip, go back or are not what was asked for.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use refit_api::Version;
use refit_api::conditions::{AVAILABLE, Conditions, VERSION_MISMATCH};
use refit_e2e::bed::{Bed, NEW, OLD, Shape};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::sim::{Hold, Step};
use refit_planner::Code;
use serde_json::{Value, json};

use crate::replaced::{Pool, etcd_is_whole, replaces};
use crate::steps::{
    came_and_went, limits, names, node_is, nothing_rolls, rack, raised, refused, says, stays,
};

const AFTER_NEW: Version = Version::new(1, 35, 0);

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a2_coredns_follows_its_tag_unless_the_corefile_would_need_migrating),
        scenario!(a4_a_third_patch_may_arrive_while_the_second_is_rolling),
        scenario!(a4_a_third_minor_is_refused_until_the_second_has_rolled),
        scenario!(a9_a_minor_downgrade_a_skipped_minor_and_even_replicas_are_refused),
        scenario!(a9_a_raise_that_no_machine_has_joined_with_can_be_taken_back),
        scenario!(a10_replicas_and_version_raised_together_add_only_machines_of_the_new_version),
        scenario!(a15_workers_ahead_of_the_control_plane_are_left_untouched),
        scenario!(a15_workers_raised_with_the_control_plane_wait_for_it),
        scenario!(a16_a_kubelet_of_another_patch_is_a_warning),
        scenario!(a16_a_kubelet_of_another_minor_is_cordoned_and_stops_the_rollout),
        scenario!(kubeadm_v1beta3_builds_a_cluster_and_gives_way_to_v1beta4),
    ]
}

async fn a2_coredns_follows_its_tag_unless_the_corefile_would_need_migrating(bed: Bed) -> Result<()> {
    bed.create_cluster_with(Shape::new(1, 0, 0), |manifests| {
        manifests.control_plane["spec"]["kubeadmConfigSpec"]["initConfiguration"]["skipPhases"] = Value::Null;
        manifests.control_plane["spec"]["kubeadmConfigSpec"]["clusterConfiguration"]["dns"] =
            json!({"imageTag": "v1.6.7"});
    })
    .await?;
    bed.observer.mark().await?;
    let set_tag = |tag| {
        bed.edit_control_plane(
            json!({"kubeadmConfigSpec": {"clusterConfiguration": {"dns": {"imageTag": tag}}}}),
        )
    };
    let set_corefile = async |option: &str| {
        let corefile = format!(".:53 {{\n  kubernetes cluster.local {{\n    {option}\n  }}\n}}\n");
        let maps = Api::<ConfigMap>::namespaced(bed.workload().await?, "kube-system");
        maps.patch(
            "coredns",
            &PatchParams::default(),
            &Patch::Merge(json!({"data": {"Corefile": corefile}})),
        )
        .await?;
        anyhow::Ok(())
    };
    let runs = |tag: &'static str| {
        bed.in_workload("CoreDNS has the tag", move |client| async move {
            let coredns = json!(Api::<Deployment>::namespaced(client, "kube-system").get("coredns").await?);
            let image = &coredns["spec"]["template"]["spec"]["containers"][0]["image"];
            ensure!(image.as_str().is_some_and(|image| image.ends_with(tag)), "its image is {image}");
            Ok(())
        })
    };

    set_corefile("upstream").await?;
    set_tag("v1.6.9").await?;
    runs("/coredns:v1.6.9").await?;

    set_tag("v1.12.1").await?;
    says(bed.control_plane_blocked(Code::CorefileNeedsMigration).await?, &["upstream", "v1.12.1"])?;
    runs("/coredns:v1.6.9").await?;

    set_corefile("pods insecure").await?;
    runs("registry.k8s.io/coredns/coredns:v1.12.1").await?;
    bed.settled().await?;
    came_and_went(&bed, (0, 0)).await
}

/// Rolls three control-plane machines to `second`, and stops with one replaced and the next about to boot.
async fn stop_half_way(bed: &Bed, second: &Version) -> Result<Hold> {
    bed.create_cluster(Shape::new(3, 0, 1)).await?;
    let mut next = rack(bed)?.hold_second(Step::Boot);
    bed.roll_control_plane(second, "a").await?;
    next.reached().await?;
    Ok(next)
}

async fn all_run(bed: &Bed, version: &Version) -> Result<()> {
    etcd_is_whole(bed, &bed.settled().await?).await?;
    let kubelets = bed.kubelet_versions().await?;
    ensure!(kubelets.values().all(|kubelet| *kubelet == version.to_string()), "the Nodes are {kubelets:?}");
    Ok(())
}

async fn a4_a_third_patch_may_arrive_while_the_second_is_rolling(bed: Bed) -> Result<()> {
    let third = Version::new(1, 33, 6);
    let hold = stop_half_way(&bed, &Version::new(1, 33, 5)).await?;
    bed.roll_control_plane(&third, "a").await?;
    drop(hold);
    all_run(&bed, &third).await
}

async fn a4_a_third_minor_is_refused_until_the_second_has_rolled(bed: Bed) -> Result<()> {
    let hold = stop_half_way(&bed, &NEW).await?;
    refused(bed.roll_control_plane(&AFTER_NEW, "a").await, &["skips a minor", "v1.33.4", "v1.34 first"])?;
    drop(hold);
    all_run(&bed, &NEW).await?;
    replaces(&bed, Pool::ControlPlane, (&AFTER_NEW, "a"), bed.roll_control_plane(&AFTER_NEW, "a"))
        .await
        .map(drop)
}

async fn a9_a_minor_downgrade_a_skipped_minor_and_even_replicas_are_refused(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 0, 1)).await?;
    bed.observer.mark().await?;
    for (edit, phrases) in [
        (json!({"version": "v1.32.3"}), ["minor downgrade", "stay on a patch of v1.33"]),
        (json!({"version": "v1.35.0"}), ["skips a minor", "v1.34 first"]),
        (json!({"replicas": 2}), ["is even", "use 1 or 3"]),
    ] {
        refused(bed.edit_control_plane(edit).await, &phrases)?;
    }
    came_and_went(&bed, (0, 0)).await
}

async fn a9_a_raise_that_no_machine_has_joined_with_can_be_taken_back(bed: Bed) -> Result<()> {
    let before = bed.create_cluster(Shape::new(1, 1, 1)).await?;
    let mut hold = rack(&bed)?.hold(Step::Boot);
    bed.roll_control_plane(&NEW, "a").await?;
    hold.reached().await?;

    bed.roll_control_plane(&OLD, "a").await?;
    ensure!(bed.settled().await?.machine_names() == before.machine_names(), "a machine was replaced");
    bed.in_workload("kubeadm-config names the old version again", |client| async {
        let config = Api::<ConfigMap>::namespaced(client, "kube-system").get("kubeadm-config").await?;
        says(json!(config.data), &["kubernetesVersion: v1.33.4"])
    })
    .await
}

async fn a10_replicas_and_version_raised_together_add_only_machines_of_the_new_version(
    bed: Bed,
) -> Result<()> {
    bed.create_cluster(Shape::new(1, 1, 6)).await?;
    bed.observer.mark().await?;
    let reference = json!({"name": bed.template(&NEW, "a").await?});
    let version = NEW.to_string();

    let machine = json!({"spec": {"infrastructureRef": reference}});
    bed.edit_control_plane(json!({"replicas": 3, "version": version, "machineTemplate": machine})).await?;
    bed.settled().await?;
    let machine = json!({"spec": {"version": version, "infrastructureRef": reference}});
    bed.edit_workers(json!({"replicas": 3, "template": machine})).await?;

    all_run(&bed, &NEW).await?;
    // Six that came and stayed leave no room for one of the old version.
    came_and_went(&bed, (6, 2)).await
}

async fn a15_workers_ahead_of_the_control_plane_are_left_untouched(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 2, 1)).await?;
    bed.observer.mark().await?;
    for (version, rollout) in [("v3.3.3", limits(1, 0)), ("v1.34.3", limits(0, 1)), ("v1.33.5", limits(0, 1))]
    {
        bed.edit_workers(json!({"rollout": rollout, "template": {"spec": {"version": version}}})).await?;
        says(
            bed.workers_blocked(Code::VersionSkew).await?,
            &[version, "ahead of the control plane's v1.33.4"],
        )?;
        nothing_rolls(&bed).await?;
        bed.roll_workers(&OLD, "a").await?;
        bed.settled().await?;
    }
    came_and_went(&bed, (0, 0)).await
}

async fn a15_workers_raised_with_the_control_plane_wait_for_it(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 1, 2)).await?;
    bed.observer.mark().await?;
    let mut hold = rack(&bed)?.hold(Step::Boot);
    bed.roll_workers(&NEW, "a").await?;
    bed.roll_control_plane(&NEW, "a").await?;
    hold.reached().await?;
    stays(&bed, "no worker is added", |view| view.workers().len() == 1).await?;
    drop(hold);
    all_run(&bed, &NEW).await?;
    came_and_went(&bed, (2, 2)).await
}

async fn use_image_for_workers(bed: &Bed, kubelet: &Version) -> Result<()> {
    let reference = json!({"name": bed.template(kubelet, "a").await?});
    bed.edit_workers(json!({"template": {"spec": {"infrastructureRef": reference}}})).await.map(drop)
}

async fn a16_a_kubelet_of_another_patch_is_a_warning(bed: Bed) -> Result<()> {
    let kubelet = Version::new(1, 33, 2);
    bed.create_cluster(Shape::new(1, 2, 1)).await?;
    replaces(&bed, Pool::Workers, (&kubelet, "a"), use_image_for_workers(&bed, &kubelet)).await?;
    let warning =
        bed.wait_to_find("the pool warns", |view| raised(&**view.deployments.first()?, VERSION_MISMATCH));
    says(warning.await?, &["v1.33.2", "v1.33.4"])
}

async fn a16_a_kubelet_of_another_minor_is_cordoned_and_stops_the_rollout(bed: Bed) -> Result<()> {
    let before = bed.create_cluster(Shape::new(1, 2, 2)).await?;
    bed.observer.mark().await?;
    use_image_for_workers(&bed, &NEW).await?;

    says(bed.workers_blocked(Code::KubeletVersionMismatch).await?, &["v1.34.3", "v1.33.4"])?;
    let view = bed.view();
    let new = view.machines.iter().find(|machine| before.machine(&machine.name_any()).is_none());
    let (machine, node) = names(&view, new.context("there is no new Machine")?)?;
    node_is(&bed, &node, "the Node is cordoned", |node| node["spec"]["unschedulable"] == true).await?;
    stays(&bed, "it is not available", move |view| {
        view.machine(&machine).is_some_and(|m| !m.is_true(AVAILABLE))
    })
    .await?;
    came_and_went(&bed, (1, 0)).await?;

    use_image_for_workers(&bed, &OLD).await?;
    ensure!(bed.settled().await?.machine_names() == before.machine_names(), "a sound machine was replaced");
    Ok(())
}

async fn kubeadm_v1beta3_builds_a_cluster_and_gives_way_to_v1beta4(bed: Bed) -> Result<()> {
    let (v1beta3, v1beta4) = (Version::new(1, 30, 3), Version::new(1, 31, 4));
    let flags = |value| json!({"extraArgs": [{"name": "audit-log-maxage", "value": value}]});
    bed.create_cluster_with(Shape::new(1, 1, 1).on(v1beta3.clone()), |manifests| {
        manifests.control_plane["spec"]["kubeadmConfigSpec"]["clusterConfiguration"]["apiServer"] =
            flags("7");
    })
    .await?;
    let api_server_has = async |flag: &str| {
        let selector = ListParams::default().labels("component=kube-apiserver");
        says(json!(Api::<Pod>::all(bed.workload().await?).list(&selector).await?.items), &[flag])
    };
    api_server_has("--audit-log-maxage=7").await?;

    let edit = bed.edit_control_plane(
        json!({"kubeadmConfigSpec": {"clusterConfiguration": {"apiServer": flags("30")}}}),
    );
    replaces(&bed, Pool::ControlPlane, (&v1beta3, "a"), edit).await?;
    api_server_has("--audit-log-maxage=30").await?;

    replaces(&bed, Pool::ControlPlane, (&v1beta4, "a"), bed.roll_control_plane(&v1beta4, "a")).await?;
    replaces(&bed, Pool::Workers, (&v1beta4, "a"), bed.roll_workers(&v1beta4, "a")).await?;
    api_server_has("--audit-log-maxage=30").await
}
