//! A Machine's status. The control plane writes conditions here too, so only core's own are touched.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::{Machine, MachinePhase, NodeRef};
use refit_api::conditions::{self, Conditions};
use refit_api::keys::annotation;
use refit_api::unsupported::Unsupported;
use refit_planner::deletion::Stage;
use refit_planner::in_place::Mark;
use refit_planner::node::{self, Mismatch};
use refit_planner::{Blocker, Code, Health, join, words};

use super::{Link, Seen};
use crate::core::latch_legacy;
use crate::kit::report::{Report, Verdict, closed_gate};
use crate::kit::{in_seconds, objects};

impl Seen {
    /// `deletion` is how far a deletion has come, and what it waits for.
    pub(super) fn report(&self, machine: &mut Machine, deletion: Option<(Stage, &Blocker)>) {
        let now = self.now;
        self.fill(machine);
        let bootstrap = match machine.spec.bootstrap.data_secret_name {
            Some(_) => Verdict::new(true, "Ready"),
            None => Verdict::mirror(self.parts.config.as_deref(), conditions::READY),
        };
        machine.set(conditions::BOOTSTRAP_CONFIG_READY, bootstrap, now);
        let infrastructure = Verdict::mirror(self.parts.infrastructure.as_deref(), conditions::READY);
        machine.set(conditions::INFRASTRUCTURE_READY, infrastructure, now);
        self.report_node(machine);
        if let Some(outdated) = &self.revision {
            machine.set(conditions::UP_TO_DATE, Verdict::up_to_date(outdated.as_deref()), now);
        }

        let blocker = deletion.map(|(_, blocker)| blocker.clone()).or_else(|| self.unready(machine));
        machine.set(conditions::READY, Verdict::is("Ready", blocker.is_none()), now);
        let available = available_at(machine).is_some_and(|time| time <= now);
        machine.set(conditions::AVAILABLE, Verdict::is("Available", available), now);
        let deleting = deletion
            .map_or(Verdict::is("Deleting", false), |(stage, _)| Verdict::new(true, &stage.to_string()));
        machine.set(conditions::DELETING, deleting, now);
        machine.set_waiting(blocker.as_ref(), now);
        machine.set_unsupported(&machine.unsupported_fields(), now);
        machine.set_paused(false, now);
    }

    fn fill(&self, machine: &mut Machine) {
        let annotated =
            [Some(machine.annotations()), self.parts.config.as_ref().map(|config| config.annotations())];
        let expiry = annotated
            .into_iter()
            .flatten()
            .find_map(|all| all.get(annotation::CERTIFICATES_EXPIRY)?.parse().ok());
        let deleting = objects::is_deleting(machine);
        let status = machine.status.get_or_insert_default();
        if machine.spec.bootstrap.data_secret_name.is_some() {
            status.initialization.bootstrap_data_secret_created = Some(true);
            latch_legacy(&mut status.deprecated, "BootstrapReady", self.now);
        }
        if machine.spec.provider_id.is_some() {
            status.initialization.infrastructure_provisioned = Some(true);
        }
        if let Some(own) = self.parts.infrastructure.as_ref().and_then(|own| own.status.as_ref()) {
            status.addresses = own.addresses.clone();
        }
        if let Link::Found(_, node) = &self.link {
            status.node_ref = Some(NodeRef { name: node.name_any() });
            status.node_info = node.status.as_ref().and_then(|status| status.node_info.clone());
        }
        status.certificates_expiry_date = expiry.map(Time).or(status.certificates_expiry_date.take());
        status.observed_generation = machine.metadata.generation;

        let phase = match () {
            () if deleting => MachinePhase::Deleting,
            () if status.node_ref.is_some() => MachinePhase::Running,
            () if machine.spec.provider_id.is_some() => MachinePhase::Provisioned,
            () if machine.spec.bootstrap.data_secret_name.is_some() => MachinePhase::Provisioning,
            () => MachinePhase::Pending,
        };
        if status.phase.replace(phase) != Some(phase) {
            status.last_updated = Some(Time(self.now));
        }
    }

    fn report_node(&self, machine: &mut Machine) {
        let alike = |health: Health| (health.clone(), health);
        let (ready, healthy) = match &self.link {
            Link::Found(_, found) => {
                let mismatch = Mismatch::of(node::expected_version(machine).as_ref(), found);
                machine.set_warning(conditions::VERSION_MISMATCH, mismatch.map(|m| m.describe()), self.now);
                (node::readiness(found), node::health(found))
            }
            Link::Pending => alike(Health::Unknown("there is no Node yet".into())),
            Link::Unknown(unreachable) => alike(Health::Unknown(unreachable.message.clone())),
            Link::Gone(_) => alike(Health::Failing("the Node has been deleted".into())),
        };
        machine.set(conditions::NODE_READY, Verdict::of_health("NodeReady", &ready), self.now);
        machine.set(conditions::NODE_HEALTHY, Verdict::of_health("NodeHealthy", &healthy), self.now);
    }

    /// The first thing that the Machine lacks, in the order in which it gets them.
    fn unready(&self, machine: &Machine) -> Option<Blocker> {
        let own = |code, message: &str, remedy: &str| {
            Some(Blocker::new(code, objects::title(machine), message, remedy))
        };
        if self.missing.is_some() {
            return self.missing.clone();
        }
        if let Some(mark) = Mark::of(machine) {
            return Some(mark.blocker(objects::name(machine)));
        }
        if machine.spec.bootstrap.data_secret_name.is_none() {
            let pending = || {
                own(
                    Code::BootstrapDataPending,
                    "it has no bootstrap data yet",
                    "if this lasts, read its config's conditions",
                )
            };
            return self.parts.config.as_deref().and_then(Blocker::of).or_else(pending);
        }
        let unhealthy =
            machine.condition(conditions::HEALTH_CHECK_SUCCEEDED).filter(|it| it.status == "False");
        let unhealthy = unhealthy.and_then(|verdict| {
            let message = format!("it has failed its health check: {}", words::quote(&verdict.message));
            own(
                Code::MachineUnhealthy,
                &message,
                "if it is not remediated, see what its MachineHealthCheck waits for",
            )
        });
        let of_host = self.parts.infrastructure.as_deref().and_then(Blocker::of);
        let lack = of_host.or_else(|| match &self.link {
            Link::Pending => own(
                Code::MachineNotAvailable,
                "it has no host yet",
                "if this lasts, check that the infrastructure role runs",
            ),
            Link::Unknown(unreachable) => Some(unreachable.clone()),
            Link::Gone(_) => own(
                Code::NodeNotReady,
                "no Node has its provider ID",
                "if its Node was deleted, delete the Machine too",
            ),
            Link::Found(_, found) => {
                node::blocker(found, node::expected_version(machine).as_ref()).or_else(|| {
                    let gate = closed_gate(machine, &machine.spec.readiness_gates)?;
                    own(
                        Code::MachineNotAvailable,
                        &format!("its readiness gate {gate} is closed"),
                        "if this lasts, read that condition",
                    )
                })
            }
        });
        let of_config = self.parts.config.as_deref().and_then(Blocker::of);
        let failed = of_config.filter(|blocker| join::stands(blocker, machine));
        Blocker::foremost(lack.into_iter().chain(failed).chain(unhealthy))
    }
}

/// When a ready Machine has been so for `minReadySeconds`.
pub(super) fn available_at(machine: &Machine) -> Option<Timestamp> {
    let ready = machine.condition(conditions::READY).filter(|ready| ready.status == "True")?;
    match machine.spec.min_ready_seconds.filter(|seconds| *seconds > 0) {
        // The stored time has lost its fraction of a second.
        Some(seconds) => in_seconds(ready.last_transition_time.0, i64::from(seconds) + 1),
        // Not the transition time, which a manager with a faster clock may have written.
        None => Some(Timestamp::UNIX_EPOCH),
    }
}
