//! The role's writes.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::{Cluster, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::finalizer;
use refit_api::metal3::{Metal3DataTemplate, Metal3MachineTemplate};
use refit_api::upgrade::{ClusterUpgrade, OwnerKind, Stage};
use refit_planner::inventory::{Inventory, is};
use refit_planner::upgrade::{Purpose, Record, stage};
use refit_planner::{Blocker, Code, journey, plan, words};
use serde_json::{Value, json};

use crate::kit::{Context, Result, objects};
use crate::survey;

const FIELD_MANAGER: &str = "refit-upgrade";

/// Plans as the CLI does, and stores the stages unless something blocks them.
pub(super) async fn prepare(
    ctx: &Context,
    own: &Arc<ClusterUpgrade>,
) -> Result<Result<Arc<ClusterUpgrade>, Blocker>> {
    let listing = survey::listing(&ctx.client, Some(objects::namespace(&**own))).await.map_err(|error| {
        let remedy = "refit keeps trying; if this lasts, mend what the message names";
        Blocker::new(Code::RequestRefused, objects::title(&**own), words::quote(&error.to_string()), remedy)
    });
    let read = |listing: survey::Listing| {
        let mut inventory = Inventory::new(&own.spec.cluster_name, &listing.objects)?;
        inventory.refused = listing.refused;
        Ok(inventory)
    };
    let mut inventory = match listing.and_then(read) {
        Ok(inventory) => inventory,
        Err(blocker) => return Ok(Err(blocker)),
    };
    inventory.now = Some(Timestamp::now());
    // It has been found to be this one's turn.
    inventory.upgrades.clear();

    let mut journey = journey::stages(&inventory, &own.spec.target, &[]);
    journey.findings.blockers.extend(journey::managed_elsewhere(&inventory, &journey.stages));
    let options =
        survey::Options { skip_images: own.spec.skip_image_checks == Some(true), ..Default::default() };
    let facts = survey::facts(&ctx.client, &inventory, &journey.stages, &options).await;
    let plan = plan::make(&inventory, &own.spec, journey, &facts);
    if let Some(blocker) = plan.findings.blockers.into_iter().next() {
        return Ok(Err(blocker));
    }
    let prepared = record(ctx, own, &Record::starting(own, Timestamp::now()), Some(plan.stages)).await?;
    for warning in plan.findings.warnings {
        ctx.warn(&*prepared, &warning);
    }
    Ok(Ok(prepared))
}

pub(super) async fn record(
    ctx: &Context,
    own: &Arc<ClusterUpgrade>,
    record: &Record,
    stages: Option<Vec<Stage>>,
) -> Result<Arc<ClusterUpgrade>> {
    let edit = |own: &mut ClusterUpgrade| {
        record.write_to(own);
        own.spec.stages.extend(stages.into_iter().flatten());
        match record.end {
            Some(_) => objects::remove_finalizer(own, finalizer::CLUSTER_UPGRADE),
            None => objects::add_finalizer(own, finalizer::CLUSTER_UPGRADE),
        }
    };
    ctx.update_exactly(own, edit).await
}

/// Of the stage's own metadata, only the name, labels and annotations are kept.
pub(super) async fn create(
    ctx: &Context,
    cluster: &Cluster,
    own: &ClusterUpgrade,
    template: Value,
) -> Result<Value> {
    let written = &template["metadata"];
    let metadata = json!({
        "name": written["name"],
        "namespace": objects::namespace(own),
        "labels": written["labels"],
        "annotations": written["annotations"],
    });
    let whole = json!({
        "apiVersion": template["apiVersion"],
        "kind": template["kind"],
        "metadata": metadata,
        "spec": template["spec"],
    });
    let mut object: DynamicObject = serde_json::from_value(whole.clone())?;
    if is::<Metal3DataTemplate>(&whole) {
        // It moves by itself, and may outlive the cluster.
        ctx.create_raw::<Metal3DataTemplate>(FIELD_MANAGER, &object).await?;
    } else {
        // So that a move takes it along, even before an owner refers to it.
        object.metadata.owner_references = Some(vec![objects::owner_reference(cluster, false)]);
        match is::<Metal3MachineTemplate>(&whole) {
            true => ctx.create_raw::<Metal3MachineTemplate>(FIELD_MANAGER, &object).await?,
            false => ctx.create_raw::<KubeadmConfigTemplate>(FIELD_MANAGER, &object).await?,
        }
    }
    let [kind, name] = [&whole["kind"], &written["name"]].map(|text| text.as_str().unwrap_or_default());
    ctx.announce(own, "TemplateCreated", format!("created {kind}/{name}"));
    Ok(whole)
}

/// Patches an owner, provided that it is still as it was seen, and returns it.
pub(super) async fn edit(
    ctx: &Context,
    own: &ClusterUpgrade,
    seen: &Inventory,
    (kind, name): (OwnerKind, &str),
    mut patch: Value,
    why: Purpose,
) -> Result<Value> {
    let version = seen.owner(kind, name).map(|owner| &owner["metadata"]["resourceVersion"]);
    patch["metadata"]["resourceVersion"] = json!(version);
    let namespace = objects::namespace(own);
    let written = match kind {
        OwnerKind::KubeadmControlPlane => {
            json!(*ctx.patch::<KubeadmControlPlane>(namespace, name, &patch).await?)
        }
        OwnerKind::MachineDeployment => {
            json!(*ctx.patch::<MachineDeployment>(namespace, name, &patch).await?)
        }
    };
    let (title, revision) = (format!("{kind:?}/{name}"), stage::describe(&stage::revision(kind, &written)));
    let note = match why {
        Purpose::StageBegun => format!("took {title} to {revision}"),
        Purpose::StageUndone => format!("took {title} back to {revision}"),
        Purpose::Held => format!("held {title}"),
        Purpose::Released => format!("released {title}"),
        Purpose::StrategyRestored => format!("gave {title} its own strategy back"),
    };
    ctx.announce(own, &why.to_string(), note);
    Ok(written)
}
