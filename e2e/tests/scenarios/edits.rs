//! Edits that replace nothing, and reasons for a rollout other than a changed template.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
use refit_api::cluster::Machine;
use refit_api::conditions::TEMPLATE_DRIFT;
use refit_api::metal3::Metal3Machine;
use refit_e2e::bed::{Bed, NEW, OLD, Shape, View, WORKERS};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::wait::retry;
use serde_json::{Value, json};

use crate::replaced::{Pool, replaces};
use crate::steps::{came_and_went, has_taint, names, node_is, nothing_rolls, rack, raised, refused, says};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a12_edits_in_place_roll_nothing_and_name_the_edit_that_does),
        scenario!(metadata_and_taints_are_added_and_removed_in_place),
        scenario!(rollout_after_replaces_each_machine_once_its_time_has_come),
        scenario!(certificates_about_to_expire_get_their_machine_replaced),
    ]
}

async fn a12_edits_in_place_roll_nothing_and_name_the_edit_that_does(bed: Bed) -> Result<()> {
    let view = bed.create_cluster(Shape::new(1, 1, 1)).await?;
    bed.observer.mark().await?;
    let (control_plane, worker) = (&view.control_plane_machines()[0], &view.workers()[0]);
    for (machine, field) in [
        (control_plane, "spec.version of KubeadmControlPlane/lab"),
        (worker, "spec.template.spec.version of MachineDeployment/workers"),
    ] {
        refused(
            bed.edit::<Machine>(&machine.name_any(), json!({"spec": {"version": NEW.to_string()}})).await,
            &[field],
        )?;
    }

    let claim = &control_plane.spec.infrastructure_ref.name;
    let set_image = async |variant| {
        bed.edit::<Metal3Machine>(claim, json!({"spec": {"image": {"url": bed.image(&OLD, variant).await?}}}))
            .await
    };
    let set_commands = |commands: Value| {
        bed.edit::<KubeadmConfigTemplate>(
            WORKERS,
            json!({"spec": {"template": {"spec": {"preKubeadmCommands": commands}}}}),
        )
    };
    says(set_image("b").await?.concat(), &["reimages nothing", "new Metal3MachineTemplate"])?;
    says(
        set_commands(json!(["true"])).await?.concat(),
        &["changes no existing machine", "bootstrap.configRef"],
    )?;

    let drifts = |view: &View| {
        let of_workers = view.deployments.first().and_then(|pool| raised(&**pool, TEMPLATE_DRIFT));
        (view.control_plane.as_deref().and_then(|pool| raised(pool, TEMPLATE_DRIFT)), of_workers)
    };
    let (image, commands) =
        bed.wait_to_find("both pools tell of it", |view| drifts(view).0.zip(drifts(view).1)).await?;
    says(image, &[claim, "image"])?;
    says(commands, &["KubeadmConfigTemplate/workers", "preKubeadmCommands"])?;
    nothing_rolls(&bed).await?;

    set_image("a").await?;
    set_commands(Value::Null).await?;
    bed.wait_for("neither does any more", |view| drifts(view) == (None, None)).await?;
    ensure!(bed.driver.written().len() == 2, "a host was written again");
    came_and_went(&bed, (0, 0)).await
}

async fn metadata_and_taints_are_added_and_removed_in_place(bed: Bed) -> Result<()> {
    const FOR_NODES: &str = "node.cluster.x-k8s.io/tier";
    let view = bed.create_cluster(Shape::new(1, 1, 1)).await?;
    bed.observer.mark().await?;
    for value in [Some("gold"), Some("silver"), None] {
        let metadata = json!({"labels": {"team": value, FOR_NODES: value}, "annotations": {"note": value}});
        let taints = value
            .map(|_| json!([{"key": "reserved", "effect": "PreferNoSchedule", "propagation": "Always"}]));
        let template = json!({"metadata": metadata, "spec": {"taints": taints}});
        bed.edit_control_plane(json!({"machineTemplate": template})).await?;
        bed.edit_workers(json!({"template": template})).await?;

        for machine in &view.machines {
            let (name, node) = names(&view, machine)?;
            let config = &machine.spec.bootstrap.config_ref.as_ref().context("a Machine has no config")?.name;
            retry(bed.backend.deadline(), || async {
                for object in [
                    json!(bed.api::<Machine>().get(&name).await?),
                    json!(bed.api::<Metal3Machine>().get(&machine.spec.infrastructure_ref.name).await?),
                    json!(bed.api::<KubeadmConfig>().get(config).await?),
                ] {
                    let seen =
                        [&object["metadata"]["labels"]["team"], &object["metadata"]["annotations"]["note"]];
                    ensure!(
                        seen.map(Value::as_str) == [value; 2],
                        "a {} has {seen:?}, not {value:?}",
                        object["kind"]
                    );
                }
                Ok(())
            })
            .await?;
            node_is(&bed, &node, "the Node has followed", |node| {
                let labels = &node["metadata"]["labels"];
                labels[FOR_NODES].as_str() == value
                    && labels["team"].is_null()
                    && has_taint(node, "reserved") == value.is_some()
            })
            .await?;
        }
    }
    bed.settled().await?;
    came_and_went(&bed, (0, 0)).await
}

async fn rollout_after_replaces_each_machine_once_its_time_has_come(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 2, 1)).await?;
    for pool in [Pool::ControlPlane, Pool::Workers] {
        let after = Timestamp::from_second(Timestamp::now().as_second() + 4)?;
        let old = bed.view().machine_names();
        let change = async {
            let edit = json!({"rollout": {"after": after.to_string()}});
            match pool {
                Pool::ControlPlane => bed.edit_control_plane(edit).await?,
                Pool::Workers => bed.edit_workers(edit).await?,
            };
            bed.wait_for("it begins", |view| view.machine_names() != old).await
        };
        let figures = replaces(&bed, pool, (&OLD, "a"), change).await?;
        let mut created = figures.control_plane.created.iter().chain(&figures.workers.created);
        ensure!(
            created.all(|machine| machine.creation_timestamp().is_some_and(|at| at.0 >= after)),
            "it began early"
        );
    }
    Ok(())
}

async fn certificates_about_to_expire_get_their_machine_replaced(bed: Bed) -> Result<()> {
    let lasts = async |days: i64| {
        let expected = Timestamp::now() + SignedDuration::from_hours(24 * days);
        let expiry = bed
            .wait_to_find("the expiry is known", |view| {
                view.machines[0].status.as_ref()?.certificates_expiry_date.clone()
            })
            .await?;
        ensure!(
            expiry.0.duration_since(expected).as_hours() == 0,
            "they expire at {expiry:?}, not in {days} days"
        );
        Ok(())
    };
    let renew_within =
        |days| bed.edit_control_plane(json!({"rollout": {"before": {"certificatesExpiryDays": days}}}));
    rack(&bed)?.set_certificate_validity(Duration::from_hours(24 * 10));
    bed.create_cluster(Shape::new(1, 0, 1)).await?;
    rack(&bed)?.set_certificate_validity(Duration::from_hours(24 * 365));
    lasts(10).await?;

    bed.observer.mark().await?;
    renew_within(9).await?;
    nothing_rolls(&bed).await?;
    replaces(&bed, Pool::ControlPlane, (&OLD, "a"), renew_within(11)).await?;
    lasts(365).await
}
