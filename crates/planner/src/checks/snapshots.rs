//! The snapshots of a cluster that manages itself must not be kept on the hosts that its rollout wipes.

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use refit_api::policy::S3;

use super::provisioner::is_manager;
use super::{Contents, Facts, Itinerary, Report, volumes};
use crate::inventory::title;
use crate::{Blocker, Code, CommandLine};

pub fn check(itinerary: &Itinerary<'_>, facts: &Facts, report: &mut Report) {
    let Ok(contents @ Contents { provisioners: Some(pods), .. }) = &facts.contents else { return };
    let Ok(Some(policy)) = itinerary.inventory.policy() else { return };
    let Some(store) = policy.spec.snapshots.as_ref().filter(|_| !itinerary.doomed.is_empty()) else { return };
    let mut managers = pods.iter().filter(|pod| is_manager(pod) && takes_snapshots(pod));
    let in_directory = |path| managers.find_map(|pod| on_host(pod, path, contents));
    let in_bucket = || in_cluster(store.s3.as_ref()?, itinerary, contents);
    if let Some(place) = store.directory.as_deref().and_then(in_directory).or_else(in_bucket) {
        report.block(Blocker::new(
            Code::SnapshotsAtRisk,
            title(policy),
            format!("the cluster manages itself, and its snapshots would be lost with it, as {place}"),
            "keep them in an S3 store outside the cluster, or mount a network volume in the manager",
        ));
    }
}

fn takes_snapshots(manager: &Pod) -> bool {
    let arguments =
        manager.spec.iter().flat_map(|spec| &spec.containers).flat_map(|it| it.args.iter().flatten());
    CommandLine::new(arguments.map(String::as_str)).has_role("upgrade")
}

fn on_host(manager: &Pod, directory: &str, contents: &Contents) -> Option<String> {
    let spec = manager.spec.as_ref()?;
    let mounts = spec.containers.iter().flat_map(|container| container.volume_mounts.iter().flatten());
    let mount = mounts
        .filter(|it| Path::new(directory).starts_with(&it.mount_path))
        .max_by_key(|it| it.mount_path.len());
    let Some(volume) = mount.and_then(|mount| spec.volumes.iter().flatten().find(|it| it.name == mount.name))
    else {
        return Some(format!("the manager has no volume at {directory}"));
    };
    let claim =
        volume.persistent_volume_claim.as_ref().map(|it| (manager.namespace(), it.claim_name.clone()));
    let is_local = volumes::local(contents).iter().any(|local| Some(&local.claim) == claim.as_ref());
    (is_local || volume.empty_dir.is_some() || volume.ephemeral.is_some() || volume.host_path.is_some())
        .then(|| format!("the manager's volume at {directory} goes with its pod or its host"))
}

fn in_cluster(store: &S3, itinerary: &Itinerary<'_>, contents: &Contents) -> Option<String> {
    let endpoint: http::Uri = store.endpoint.as_ref()?.parse().ok()?;
    let host = endpoint.host()?.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
    let mut addresses = contents
        .nodes
        .iter()
        .flat_map(|node| node.status.iter().flat_map(|it| it.addresses.iter().flatten()));
    let own = itinerary.inventory.cluster.spec.control_plane_endpoint.host.as_ref();
    (host.split('.').nth(2) == Some("svc") || addresses.any(|it| it.address == host) || own == Some(&host))
        .then(|| format!("the store at {host} is in the cluster"))
}
