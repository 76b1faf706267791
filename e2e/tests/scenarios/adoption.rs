//! Taking over a cluster that upstream's controllers made: `settled.yaml` in `$REFIT_UPSTREAM_DATA`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::DynamicObject;
use refit_api::cluster::MachineDeployment;
use refit_api::conditions::{Conditions, UP_TO_DATE, WAITING};
use refit_api::control_plane::KubeadmControlPlane;
use refit_e2e::bed::Bed;
use refit_e2e::clusterctl::Census;
use refit_e2e::dump;
use refit_e2e::management::upstream_data;
use refit_e2e::runner::Scenario;
use serde_json::json;

use crate::steps::stays;

pub fn scenarios() -> Vec<Scenario> {
    let name = "adoption_of_upstreams_objects_rolls_nothing_and_keeps_hooks_owners_and_field_managers";
    let scenario = |folder: PathBuf| {
        Scenario::new(name, async move |bed| {
            adopt(&bed, &folder.join("settled.yaml")).await?;
            real_changes_are_seen(&bed).await
        })
    };
    upstream_data().map(scenario).into_iter().collect()
}

/// Loads a dump of five machines, and returns its objects once refit has left them as they are.
///
/// The cluster's hosts do not exist, so refit can only judge its objects. `make interop` takes over a live one.
pub async fn adopt(bed: &Bed, path: &Path) -> Result<Vec<DynamicObject>> {
    // For now the manager is wanted only for its webhooks.
    bed.manager.stop().await?;
    bed.manager.start(&["--webhooks-only"]).await?;
    let mut originals = dump::read(path, &bed.namespace, bed.endpoint())?;
    for conditions in
        originals.iter_mut().filter_map(|it| it.data.pointer_mut("/status/conditions")?.as_array_mut())
    {
        conditions.retain(|condition| condition["type"] != UP_TO_DATE && condition["type"] != WAITING);
    }
    dump::load(&bed.client, &bed.namespace, &originals).await?;
    let loaded = Census::take(&bed.client, &bed.namespace).await?;

    bed.manager.restart().await?;
    bed.wait_for("refit has judged every Machine to be up to date, and reported on both pools", |view| {
        view.machines.len() == 5
            && view.machines.iter().all(|machine| machine.is_true(UP_TO_DATE))
            && view.control_plane.iter().all(|pool| pool.condition(WAITING).is_some())
            && view.deployments.iter().all(|pool| pool.condition(WAITING).is_some())
    })
    .await?;
    stays(bed, "there are five Machines", |view| view.machines.len() == 5).await?;
    ensure!(bed.machines_ever().len() == 5, "a Machine came and went");

    let adopted = Census::take(&bed.client, &bed.namespace).await?;
    for kind in ["Machine", "MachineSet", "KubeadmConfig", "Metal3Machine"] {
        let uids = |census: &Census| census.of_kind(kind).map(ResourceExt::uid).collect::<Vec<_>>();
        ensure!(uids(&adopted) == uids(&loaded), "a {kind} was created or deleted");
    }
    for original in &originals {
        let same = |object: &&DynamicObject| {
            (&object.types, object.name_any()) == (&original.types, original.name_any())
        };
        let title = format!("{:?} {}", original.types, original.name_any());
        let now = adopted.objects.iter().find(same).with_context(|| format!("{title} is gone"))?;
        let lost: Vec<_> = marks(original).difference(&marks(now)).cloned().collect();
        ensure!(lost.is_empty(), "{title} lost {lost:?}");
        let changes = json_patch::diff(&original.data["spec"], &now.data["spec"]);
        ensure!(changes.is_empty(), "the spec of {title} was changed: {changes}");
    }
    Ok(originals)
}

/// Nothing rolls while a cluster is out of reach, so the verdicts are what counts. This shows that they can differ.
pub async fn real_changes_are_seen(bed: &Bed) -> Result<()> {
    let view = bed.view();
    let (own, pool) =
        view.control_plane.as_ref().zip(view.deployments.first()).context("a pool is missing")?;
    let commands = json!({"spec": {"kubeadmConfigSpec": {"postKubeadmCommands": ["true"]}}});
    bed.edit::<KubeadmControlPlane>(&own.name_any(), commands).await?;
    let domain = json!({"spec": {"template": {"spec": {"failureDomain": "another"}}}});
    bed.edit::<MachineDeployment>(&pool.name_any(), domain).await?;
    let old = bed.view().machine_names();
    bed.wait_for("every Machine is outdated", |view| {
        old.iter().filter_map(|name| view.machine(name)).all(|machine| !machine.is_true(UP_TO_DATE))
    })
    .await
    .map(drop)
}

/// What upstream left on an object, and would need if it came back.
fn marks(object: &DynamicObject) -> BTreeSet<String> {
    let pairs =
        object.labels().iter().chain(object.annotations()).map(|(key, value)| format!("{key}={value}"));
    let owners = object.owner_references().iter();
    let appliers = object.managed_fields().iter().filter(|entry| entry.operation.as_deref() == Some("Apply"));
    pairs
        .chain(object.finalizers().iter().cloned())
        .chain(
            owners.map(|owner| {
                format!("owner {}/{} {}", owner.kind, owner.name, owner.controller == Some(true))
            }),
        )
        .chain(appliers.map(|entry| format!("field manager {:?}", entry.manager)))
        .collect()
}
