//! What a KubeadmControlPlane or MachineDeployment has asked for, now and of late.

use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use refit_api::cluster::{DeploymentStrategyType, Machine, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use serde_json::{Value, json};

use super::journal::Event;

/// How long refit may go on acting on a spec that has been replaced, since it too learns by watches.
const STALE_SPEC: Duration = Duration::from_secs(10);

pub struct Spec {
    pub replicas: usize,
    surge: usize,
    unavailable: usize,
    version: Option<String>,
    /// The fields whose change is a reason to delete Machines.
    reasons: Value,
    rollout_after: Option<Time>,
    rolls_on_expiry: bool,
    /// Whether the status says that this generation has been seen.
    observed: bool,
}

impl From<&KubeadmControlPlane> for Spec {
    fn from(owner: &KubeadmControlPlane) -> Self {
        let spec = &owner.spec;
        let surge = spec.max_surge().unwrap_or(1) as usize;
        let template = &spec.machine_template.spec.infrastructure_ref;
        Self {
            replicas: spec.replicas.unwrap_or(1).unsigned_abs() as usize,
            surge,
            unavailable: 1 - surge,
            version: Some(spec.version.clone()),
            reasons: json!([spec.replicas, spec.version, template, spec.kubeadm_config_spec]),
            rollout_after: spec.rollout.after.clone(),
            rolls_on_expiry: spec.rollout.before.certificates_expiry_days.is_some(),
            observed: owner.status.as_ref().and_then(|status| status.observed_generation)
                == owner.metadata.generation,
        }
    }
}

impl From<&MachineDeployment> for Spec {
    fn from(owner: &MachineDeployment) -> Self {
        let (spec, machine) = (&owner.spec, &owner.spec.template.spec);
        let replicas = spec.replicas.unwrap_or(1).unsigned_abs();
        let strategy = spec.rollout.strategy.clone().unwrap_or_default();
        let limits =
            strategy.rolling_update.surge(replicas).zip(strategy.rolling_update.unavailable(replicas));
        let (surge, unavailable) = match (strategy.type_, limits.unwrap_or_default()) {
            (DeploymentStrategyType::OnDelete, _) => (0, 0),
            // Percentages that both round to nothing would never let a rollout begin.
            (_, (0, 0)) => (0, 1),
            (_, limits) => limits,
        };
        Self {
            replicas: replicas as usize,
            surge: surge as usize,
            unavailable: unavailable as usize,
            version: machine.version.clone(),
            reasons: json!([
                replicas,
                machine.version,
                machine.infrastructure_ref,
                machine.bootstrap,
                machine.failure_domain
            ]),
            rollout_after: spec.rollout.after.clone(),
            rolls_on_expiry: false,
            observed: owner.status.as_ref().and_then(|status| status.observed_generation)
                == owner.metadata.generation,
        }
    }
}

pub struct Pool {
    spec: Spec,
    /// Earlier specs, and when each was replaced.
    former: Vec<(Instant, Spec)>,
    /// Machines from before this revision may differ from the spec. `None` until refit has seen the change.
    changed: Option<u64>,
}

impl Pool {
    pub fn new(spec: Spec) -> Self {
        Self { spec, former: Vec::new(), changed: Some(0) }
    }

    pub fn update(&mut self, event: &Event, spec: Spec) {
        if spec.reasons != self.spec.reasons {
            self.changed = None;
        }
        if spec.observed {
            self.changed.get_or_insert(event.revision);
        }
        self.former.push((event.at, std::mem::replace(&mut self.spec, spec)));
    }

    fn recent(&self, now: Instant) -> impl Iterator<Item = &Spec> {
        let former =
            self.former.iter().filter(move |(replaced, _)| now.duration_since(*replaced) < STALE_SPEC);
        former.map(|(_, spec)| spec).chain([&self.spec])
    }

    pub fn most_machines(&self, now: Instant) -> usize {
        self.recent(now).map(|spec| spec.replicas + spec.surge).max().unwrap_or_default()
    }

    pub fn fewest_available(&self, now: Instant) -> usize {
        self.recent(now).map(|spec| spec.replicas.saturating_sub(spec.unavailable)).min().unwrap_or_default()
    }

    /// Whether the spec gives a reason to delete a Machine that was created at this revision.
    pub fn may_delete(&self, machine: &Machine, created: u64) -> bool {
        self.changed.is_none_or(|changed| created < changed)
            || machine.spec.version != self.spec.version
            || self.spec.rolls_on_expiry
            || machine.metadata.creation_timestamp <= self.spec.rollout_after
    }
}
