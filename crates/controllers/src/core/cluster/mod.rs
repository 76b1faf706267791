//! Cluster: ties its infrastructure and control plane to it, and takes all down in order.

mod status;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineSet};
use refit_api::common::Reference;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::finalizer;
use refit_api::metal3::Metal3Cluster;
use refit_planner::Blocker;
use refit_workload::Change;

use self::status::Seen;
use crate::kit::{Cache, Context, Controller, Kind, Result, objects, pool};

/// A change climbs from a Machine through its owners, and each of them wakes the Cluster. No step of a running
/// cluster waits for its status, so that can wait for them all and be written once.
const GATHERING: Duration = Duration::from_secs(1);

pub async fn run(ctx: &Arc<Context>) {
    fn labelled<K: Kind>(object: &K, _: &Cache<Cluster>) -> Option<ObjectRef<Cluster>> {
        objects::cluster_key(object)
    }
    fn referring<K: Kind>(object: &K, clusters: &Cache<Cluster>) -> Vec<ObjectRef<Cluster>> {
        let reference = Some(Reference::to::<K>(objects::name(object)));
        clusters.keys(objects::namespace(object), |cluster| {
            cluster.spec.infrastructure_ref == reference || cluster.spec.control_plane_ref == reference
        })
    }
    Controller::<Cluster>::new(ctx)
        .paced()
        .watch(referring::<Metal3Cluster>)
        .watch(referring::<KubeadmControlPlane>)
        .watch(labelled::<MachineDeployment>)
        .watch(labelled::<MachineSet>)
        .watch(labelled::<Machine>)
        .watch_policies()
        .watch_workloads(|key, change, _| {
            Vec::from_iter(matches!(change, Change::Connection).then(|| key.clone()))
        })
        .run(reconcile)
        .await;
}

async fn reconcile(woken: Arc<Cluster>, ctx: Arc<Context>) -> Result<Action> {
    if woken.control_plane_initialized() && !objects::is_deleting(&*woken) {
        tokio::time::sleep(GATHERING).await;
    }
    let Some(cluster) =
        ctx.cached().get::<Cluster>(objects::namespace(&*woken), objects::name(&*woken)).await?
    else {
        return Ok(Action::await_change());
    };
    if objects::is_paused(Some(&cluster), &*cluster) {
        return ctx.report_paused(&cluster).await;
    }
    if let Some(later) = ctx.reconnecting(&cluster).await? {
        return Ok(later);
    }
    let mut blockers = Vec::new();
    let infrastructure =
        adopt::<Metal3Cluster>(&ctx, &cluster, &cluster.spec.infrastructure_ref, &mut blockers).await?;
    let control_plane = adopt(&ctx, &cluster, &cluster.spec.control_plane_ref, &mut blockers).await?;

    let edit = |cluster: &mut Cluster| {
        objects::add_finalizer(cluster, finalizer::CLUSTER);
        let offered = infrastructure.as_ref().map(|own| &own.spec.control_plane_endpoint);
        if cluster.spec.control_plane_endpoint.authority().is_none()
            && let Some(endpoint) = offered.filter(|endpoint| endpoint.authority().is_some())
        {
            cluster.spec.control_plane_endpoint = endpoint.clone();
        }
    };
    let cluster = ctx.update(&cluster, edit).await?;

    if objects::is_deleting(&*cluster) {
        let Some(blocker) = take_down(&ctx, &cluster).await? else {
            ctx.update(&cluster, |cluster| objects::remove_finalizer(cluster, finalizer::CLUSTER)).await?;
            return Ok(Action::await_change());
        };
        blockers = vec![blocker];
    } else if let Some(later) = super::settling_in(&*cluster).filter(|_| !blockers.is_empty()) {
        return Ok(later);
    }
    let seen = Seen {
        infrastructure,
        control_plane,
        deployments: ctx.cached().of_cluster(&cluster).await?,
        machines: ctx.cached().of_cluster(&cluster).await?,
        unreachable: ctx.workload(&cluster).await?.err(),
        governed: ctx.cached().is_governed(&cluster).await?,
        blockers,
    };
    ctx.report(&cluster, |cluster| seen.report(cluster, Timestamp::now())).await?;
    Ok(Action::await_change())
}

/// Labels and owns what the reference names, which is how its own role finds the Cluster.
async fn adopt<K: Kind>(
    ctx: &Context,
    cluster: &Cluster,
    reference: &Option<Reference>,
    blockers: &mut Vec<Blocker>,
) -> Result<Option<Arc<K>>> {
    let Some(reference) = reference else { return Ok(None) };
    let found = ctx
        .cached()
        .follow::<K>(cluster, reference)
        .await?
        .and_then(|object| objects::unless_taken(object, cluster));
    let edit = |object: &mut K| {
        objects::add_to_cluster(object, cluster);
        object.labels_mut().extend(pool::inherited_labels(objects::name(cluster), cluster));
    };
    match found {
        Ok(object) => ctx.update(&object, edit).await.map(Some),
        Err(blocker) => {
            blockers.push(blocker);
            Ok(None)
        }
    }
}

/// Deletes the workers, then the control plane, then the infrastructure. `None` once all are gone.
async fn take_down(ctx: &Context, cluster: &Cluster) -> Result<Option<Blocker>> {
    if objects::is_orphaning(cluster) {
        return Ok(Some(objects::being_deleted(cluster)));
    }
    let (control_plane, workers): (Vec<_>, Vec<_>) =
        ctx.live().owned::<Machine>(cluster, cluster).await?.into_iter().partition(|m| m.is_control_plane());
    let workers = [
        ctx.delete_owned::<MachineDeployment>(cluster, cluster).await?,
        ctx.delete_owned::<MachineSet>(cluster, cluster).await?,
        ctx.delete_all(&workers).await?,
    ];
    if let Some(blocker) = Blocker::foremost(workers.into_iter().flatten()) {
        return Ok(Some(blocker));
    }
    if let Some(blocker) = ctx.delete_owned::<KubeadmControlPlane>(cluster, cluster).await? {
        return Ok(Some(blocker));
    }
    // These have outlived their control plane, so nothing else would release them.
    if let Some(blocker) = ctx.delete_with_etcd(control_plane).await? {
        return Ok(Some(blocker));
    }
    ctx.delete_owned::<Metal3Cluster>(cluster, cluster).await
}
