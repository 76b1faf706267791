//! What wakes a Cluster's issuer.

use std::sync::Arc;

use kube::ResourceExt;
use refit_api::bootstrap::KubeadmConfigTemplate;
use refit_api::cluster::{Cluster, Machine, MachineDeployment, MachineSet};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use refit_api::keys::annotation;
use refit_api::metal3::{Metal3DataTemplate, Metal3MachineTemplate, Metal3Remediation};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::ClusterUpgrade;
use refit_planner::policy::Peer;
use refit_workload::Change;

use super::has_ledger;
use crate::kit::{Cache, ClusterKey, Context, Controller, Kind, objects};

pub(super) fn controller(ctx: &Arc<Context>) -> Controller<Cluster> {
    let as_peer =
        |it: &Cluster| (Peer::of(&Default::default(), it), it.labels().clone(), objects::is_deleting(it));
    Controller::<Cluster>::new(ctx)
        .paced()
        .watch_policies()
        .watch_part(|policy: &UpgradePolicy| policy.annotations().get(annotation::TURNS).cloned(), all)
        .watch_part(as_peer, all)
        .watch(own::<KubeadmControlPlane>)
        .watch(own::<MachineDeployment>)
        .watch(own::<MachineSet>)
        .watch(own::<Machine>)
        .watch(own::<ClusterUpgrade>)
        .watch(own::<Metal3Remediation>)
        .watch(own::<BareMetalHost>)
        .watch_spec(all::<Metal3MachineTemplate>)
        .watch_spec(all::<Metal3DataTemplate>)
        .watch_spec(all::<KubeadmConfigTemplate>)
        .watch_workloads(|cluster, change, _| match change {
            Change::Connection | Change::Node(_) | Change::Policy | Change::Drain(_) => vec![cluster.clone()],
            Change::StaticPod => Vec::new(),
        })
}

/// An object without a cluster's label may be any cluster's.
fn own<K: Kind>(member: &K, clusters: &Cache<Cluster>) -> Vec<ClusterKey> {
    let Some(name) = objects::cluster_name(member) else { return all(member, clusters) };
    let governed = clusters.get(objects::namespace(member), name).filter(|cluster| has_ledger(cluster));
    Vec::from_iter(governed.map(|cluster| ClusterKey::from_obj(&cluster)))
}

fn all<K: Kind>(shared: &K, clusters: &Cache<Cluster>) -> Vec<ClusterKey> {
    clusters.keys(objects::namespace(shared), has_ledger)
}
