//! What MachineDeployments and MachineSets both ask before a worker is created, and how both end.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::{Cluster, MachineSpec};
use refit_api::control_plane::KubeadmControlPlane;
use refit_planner::Blocker;
use refit_planner::preflight::{self, ControlPlane};

use crate::kit::report::Report;
use crate::kit::{Context, Kind, Reader, Result, objects};

/// Why a Machine with this spec could not be created, or could not join.
pub async fn hold(
    ctx: &Context,
    reader: Reader<'_>,
    (cluster, owner): (&Cluster, &impl Kind),
    spec: &MachineSpec,
    raised: bool,
) -> Result<Option<Blocker>> {
    if let Err(invalid) = preflight::readable(&objects::title(owner), spec) {
        return Ok(Some(invalid));
    }
    let bootstrap = spec.bootstrap.config_ref.as_ref();
    if let Some(missing) = ctx.adopt_templates(cluster, owner, &spec.infrastructure_ref, bootstrap).await? {
        return Ok(Some(missing));
    }
    let Some(reference) = &cluster.spec.control_plane_ref else { return Ok(None) };
    let control_plane = match reader.follow::<KubeadmControlPlane>(cluster, reference).await? {
        Ok(control_plane) => ControlPlane::of(&control_plane),
        Err(missing) => return Ok(Some(missing)),
    };
    let template = match bootstrap {
        Some(reference) => ctx.cached().follow::<KubeadmConfigTemplate>(owner, reference).await?.ok(),
        None => None,
    };
    let workers = (owner, spec, template.as_deref());
    Ok(control_plane.and_then(|control_plane| preflight::check_owner(workers, raised, &control_plane).err()))
}

/// For an owner of `K`s that is being deleted or has no Cluster: what it waits for, or `None` once it is gone.
pub async fn wind_up<K: Report, O: Kind>(
    ctx: &Context,
    owner: &Arc<O>,
    (cluster_name, cluster): (&str, Option<&Cluster>),
    finalizer: &str,
) -> Result<Option<Blocker>> {
    let blocker = match cluster {
        Some(cluster) => ctx.delete_owned::<K>(cluster, &**owner).await?,
        None => (!objects::is_deleting(&**owner)).then(|| super::no_cluster(&**owner, cluster_name)),
    };
    if blocker.is_none() {
        ctx.update(owner, |owner| objects::remove_finalizer(owner, finalizer)).await?;
    }
    Ok(blocker)
}

/// Whether the object is the owner's, or matches its selector and is free to be adopted.
pub fn claims(owner: &impl Kind, selector: &LabelSelector, object: &impl Kind) -> bool {
    let selects = |selector: Selector| !selector.selects_all() && selector.matches(object.labels());
    let free = objects::controller_of(object).is_none() && !objects::is_deleting(owner);
    objects::is_owned_by(object, owner) || (free && Selector::try_from(selector.clone()).is_ok_and(selects))
}

/// The selector as `/scale` gives it.
pub fn selector_text(selector: &LabelSelector) -> Option<String> {
    Selector::try_from(selector.clone())
        .ok()
        .map(|selector| selector.to_string())
        .filter(|text| !text.is_empty())
}
