//! The checks of a KubeadmControlPlane that need more than the request holds.

use std::time::Duration;

use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use refit_api::Version;
use refit_api::admission::{self, Verdict};
use refit_api::cluster::{Cluster, Machine};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{annotation, label};
use refit_planner::skew;

use crate::kit::objects;

/// Short of the API server's ten seconds, so that the operator reads a reason and not a timeout.
const DEADLINE: Duration = Duration::from_secs(8);

/// Judges a new version against what runs, not against the old spec: so a raise that no machine has
/// joined with can be taken back, and two quick raises cannot skip a minor.
pub(super) async fn check_version(
    client: &Client,
    old: &KubeadmControlPlane,
    new: &KubeadmControlPlane,
    verdict: &mut Verdict,
) {
    const FIELD: &str = "spec.version";
    let Ok(target) = new.spec.version.parse::<Version>() else { return };
    let is_target = |text: &String| text.parse().is_ok_and(|version: Version| version == target);
    // The planner still makes no machine of that version beside those that run.
    if is_target(&old.spec.version)
        || new.annotations().get(annotation::RESTORE_VERSION).is_some_and(is_target)
    {
        return;
    }
    let machines = Api::<Machine>::namespaced(client.clone(), objects::namespace(new));
    match read(machines.list(&ListParams::default().labels(&selector(old)))).await {
        Ok(machines) => {
            if let Err(violation) = skew::control_plane_target(&target, &running(new, &machines.items)) {
                verdict.refuse(FIELD, violation.reason, violation.remedy);
            }
        }
        Err(cause) => {
            verdict.refuse(FIELD, format!("the versions that run cannot be read: {cause}"), "try again")
        }
    }
}

/// Its own Cluster's, once it has one. If each edit read the whole namespace, a fleet's edits would all time out.
fn selector(plane: &KubeadmControlPlane) -> String {
    match objects::owner_name::<Cluster>(plane) {
        Some(cluster) => objects::control_plane_selector(cluster),
        None => label::CONTROL_PLANE.into(),
    }
}

/// A Machine that is being deleted counts, as its API server may still be up.
fn running(plane: &KubeadmControlPlane, machines: &[Machine]) -> Vec<Version> {
    machines
        .iter()
        .filter(|machine| objects::is_owned_by(*machine, plane))
        .filter(|machine| machine.node_name().is_some() || machine.spec.provider_id.is_some())
        .filter_map(|machine| machine.spec.parsed_version())
        .collect()
}

/// Judges a write to `/scale` as the same edit of the whole object.
pub(super) async fn review_scale(client: &Client, namespace: &str, name: &str, replicas: i32) -> Verdict {
    match read(Api::<KubeadmControlPlane>::namespaced(client.clone(), namespace).get(name)).await {
        Ok(old) => {
            let mut new = admission::defaulted(None, &old);
            new.spec.replicas = Some(replicas);
            admission::review(Some(&old), &new)
        }
        Err(cause) => {
            let mut verdict = Verdict::default();
            verdict.refuse(
                "spec.replicas",
                format!("the rest of the spec cannot be read: {cause}"),
                "try again",
            );
            verdict
        }
    }
}

pub(super) async fn read<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    let answer = tokio::time::timeout(DEADLINE, request).await;
    answer.map_err(|_| "the API server did not answer in time")?.map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_control_plane_with_no_cluster_reads_the_machines_of_others() {
        let mut plane = KubeadmControlPlane::new("plane", Default::default());
        assert_eq!(selector(&plane), "cluster.x-k8s.io/control-plane");
        objects::add_owner(&mut plane, &Cluster::new("prod", Default::default()), true);
        assert_eq!(selector(&plane), "cluster.x-k8s.io/cluster-name=prod,cluster.x-k8s.io/control-plane");
    }
}
