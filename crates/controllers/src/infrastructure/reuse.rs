//! `nodeReuse`: keeping a released host for the pool that it served.

use kube::ResourceExt;
use refit_api::cluster::{Cluster, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::keys::label;
use refit_api::metal3::{Metal3Machine, Metal3MachineTemplate};
use refit_planner::host as planner;

use super::host;
use crate::kit::{Context, Result, objects};

/// Whether the machine's host is to be kept. As upstream, a control plane's present template says so,
/// and for a worker the template that it was made from.
pub async fn is_wanted(ctx: &Context, machine: &Metal3Machine) -> Result<bool> {
    let (live, namespace) = (ctx.live(), objects::namespace(machine));
    let mut template = live.cloned_from::<Metal3MachineTemplate>(machine).await?;
    let mut pool_is_going = false;
    if let Some(name) = machine.labels().get(label::CONTROL_PLANE_NAME) {
        // There is none under another provider's control plane.
        if let Some(pool) = live.get::<KubeadmControlPlane>(namespace, name).await? {
            pool_is_going = objects::is_deleting(&*pool);
            template = live.follow(&*pool, &pool.spec.machine_template.spec.infrastructure_ref).await?.ok();
        }
    } else if let Some(name) = machine.labels().get(label::DEPLOYMENT_NAME) {
        let pool = live.get::<MachineDeployment>(namespace, name).await?;
        pool_is_going = pool.is_none_or(|pool| objects::is_deleting(&*pool));
    }
    Ok(!pool_is_going && template.is_some_and(|template| planner::is_reused(&template)))
}

pub fn reserve(host: &mut BareMetalHost, machine: &Metal3Machine, cluster: &Cluster) {
    if let Some(group) = planner::reuse_group(machine) {
        host.labels_mut().insert(label::HOST_REUSE.into(), group);
        host.spec.consumer_ref = Some(host::consumer_reference(cluster));
    }
}

/// Frees the hosts that are kept for a cluster that is going.
pub async fn free_all(ctx: &Context, cluster: &Cluster) -> Result<()> {
    for host in ctx.live().all::<BareMetalHost>(objects::namespace(cluster)).await? {
        if planner::reserving_cluster(&host) == Some(objects::name(cluster)) {
            let free = |host: &mut BareMetalHost| {
                host.labels_mut().remove(label::HOST_REUSE);
                host.spec.consumer_ref = None;
            };
            ctx.update(&host, free).await?;
        }
    }
    Ok(())
}
