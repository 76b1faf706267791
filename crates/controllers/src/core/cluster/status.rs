//! A Cluster's status, which sums up that of its parts.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use refit_api::cluster::{Cluster, ClusterPhase, Machine, MachineDeployment, PoolStatus};
use refit_api::conditions::{self, Conditions};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::metal3::Metal3Cluster;
use refit_api::unsupported::Unsupported;
use refit_planner::Blocker;
use refit_planner::policy::Ledger;

use crate::core::latch_legacy;
use crate::kit::objects;
use crate::kit::pool::{Tally, copy_counts};
use crate::kit::report::{Report, Verdict, closed_gate};

pub struct Seen {
    pub infrastructure: Option<Arc<Metal3Cluster>>,
    pub control_plane: Option<Arc<KubeadmControlPlane>>,
    pub deployments: Vec<Arc<MachineDeployment>>,
    pub machines: Vec<Arc<Machine>>,
    pub unreachable: Option<Blocker>,
    /// Whether it has a policy, which its ledger may outlast.
    pub governed: bool,
    /// The Cluster's own, which come before those of its parts.
    pub blockers: Vec<Blocker>,
}

impl Seen {
    pub fn report(&self, cluster: &mut Cluster, now: Timestamp) {
        let tally =
            |control_plane| Tally::of(self.machines.iter().filter(|m| m.is_control_plane() == control_plane));
        let (control_plane, workers) = (tally(true), tally(false));
        self.fill(cluster, &control_plane, &workers, now);

        let verdicts = [
            (
                conditions::INFRASTRUCTURE_READY,
                Verdict::mirror(self.infrastructure.as_deref(), conditions::READY),
            ),
            (
                conditions::CONTROL_PLANE_INITIALIZED,
                Verdict::is("Initialized", cluster.control_plane_initialized()),
            ),
            (
                conditions::CONTROL_PLANE_AVAILABLE,
                Verdict::mirror(self.control_plane.as_deref(), conditions::AVAILABLE),
            ),
            (
                conditions::WORKERS_AVAILABLE,
                Verdict::is("Available", self.deployments.iter().all(|d| d.is_true(conditions::AVAILABLE))),
            ),
            (
                conditions::REMOTE_CONNECTION_PROBE,
                Verdict::unless("ProbeSucceeded", self.unreachable.as_ref()),
            ),
            (conditions::CONTROL_PLANE_MACHINES_READY, control_plane.all_ready()),
            (conditions::CONTROL_PLANE_MACHINES_UP_TO_DATE, control_plane.all_up_to_date()),
            (conditions::WORKER_MACHINES_READY, workers.all_ready()),
            (conditions::WORKER_MACHINES_UP_TO_DATE, workers.all_up_to_date()),
            (conditions::DELETING, Verdict::is("Deleting", objects::is_deleting(cluster))),
        ];
        for (type_, verdict) in verdicts {
            cluster.set(type_, verdict, now);
        }
        for type_ in [
            conditions::ROLLING_OUT,
            conditions::SCALING_UP,
            conditions::SCALING_DOWN,
            conditions::REMEDIATING,
        ] {
            let any = self.control_plane.iter().any(|own| own.is_true(type_))
                || self.deployments.iter().any(|own| own.is_true(type_));
            cluster.set(type_, Verdict::is(type_, any), now);
        }
        cluster.set(conditions::AVAILABLE, availability(cluster), now);
        cluster.set_waiting(self.blocker(cluster).as_ref(), now);
        cluster.set_unsupported(&cluster.unsupported_fields(), now);
        cluster.set_paused(false, now);
    }

    fn fill(&self, cluster: &mut Cluster, control_plane: &Tally, workers: &Tally, now: Timestamp) {
        let deleting = objects::is_deleting(cluster);
        let infrastructure = self.infrastructure.as_ref().and_then(|own| own.status.as_ref());
        let provisioned =
            infrastructure.is_some_and(|status| status.initialization.provisioned == Some(true));
        let status = cluster.status.get_or_insert_default();
        if provisioned {
            status.initialization.infrastructure_provisioned = Some(true);
            latch_legacy(&mut status.deprecated, "InfrastructureReady", now);
        }
        if let Some(infrastructure) = infrastructure {
            status.failure_domains = infrastructure.failure_domains.clone();
        }
        if self.control_plane.as_ref().is_some_and(|own| own.initialized()) {
            status.initialization.control_plane_initialized = Some(true);
        }
        let desired = self.control_plane.as_ref().and_then(|own| own.spec.replicas);
        status.control_plane = Some(pool_status(control_plane, desired));
        status.workers =
            Some(pool_status(workers, Some(self.deployments.iter().filter_map(|d| d.spec.replicas).sum())));
        status.phase =
            Some(match (deleting, status.initialization.infrastructure_provisioned, &self.infrastructure) {
                (true, ..) => ClusterPhase::Deleting,
                (_, Some(true), _) => ClusterPhase::Provisioned,
                (.., Some(_)) => ClusterPhase::Provisioning,
                _ => ClusterPhase::Pending,
            });
        status.observed_generation = cluster.metadata.generation;
    }

    fn blocker(&self, cluster: &Cluster) -> Option<Blocker> {
        if objects::is_deleting(cluster) {
            return self.blockers.first().cloned();
        }
        let infrastructure = self.infrastructure.as_deref().and_then(Blocker::of);
        let control_plane = self.control_plane.as_deref().and_then(Blocker::of);
        let workers = self.deployments.iter().filter_map(|own| Blocker::of(&**own));
        let parts = infrastructure.into_iter().chain(control_plane).chain(workers);
        let ledger = self.governed.then(|| Ledger::of(cluster).ok()).flatten();
        let Ledger { halt, mut waiting, .. } = ledger.unwrap_or_default();
        let own = waiting.remove(&objects::title(cluster));
        Blocker::foremost(self.blockers.iter().cloned().chain(halt).chain(parts).chain(own))
    }
}

fn pool_status(tally: &Tally, desired_replicas: Option<i32>) -> PoolStatus {
    let mut status = PoolStatus { desired_replicas, ..Default::default() };
    copy_counts!(tally => status);
    status
}

fn availability(cluster: &Cluster) -> Verdict {
    let needed = [
        conditions::INFRASTRUCTURE_READY,
        conditions::CONTROL_PLANE_AVAILABLE,
        conditions::WORKERS_AVAILABLE,
        conditions::REMOTE_CONNECTION_PROBE,
    ];
    let unmet = (cluster.is_true(conditions::DELETING).then_some(conditions::DELETING))
        .or_else(|| needed.into_iter().find(|type_| !cluster.is_true(type_)))
        .or_else(|| closed_gate(cluster, &cluster.spec.availability_gates));
    Verdict::is("Available", unmet.is_none())
        .because(unmet.map(|type_| format!("see {type_}")).unwrap_or_default())
}
