//! A Metal3Remediation: power a host off, let its pods go, power it on, and see whether that helped.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::conditions::{self, Conditions};
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, taint};
use refit_api::metal3::{Metal3Remediation, RemediationPhase as Phase};

use crate::health::after;
use crate::in_place::Mark;
use crate::model::etcd::quorum;
use crate::{Blocker, Code, node};

/// Followed by the request's UID, it keeps a host off. It is matched without, as a move changes UIDs.
pub const POWER_OFF_PREFIX: &str = "reboot.metal3.io/metal3-remediation-";

#[derive(Clone, Copy, Debug)]
pub struct State<'a> {
    pub request: &'a Metal3Remediation,
    pub machine: &'a Machine,
    pub host: &'a BareMetalHost,
    pub node: Link<'a>,
    /// The other Machines of its control plane, each with its own request. Empty for a worker.
    pub peers: &'a [(&'a Machine, Option<&'a Metal3Remediation>)],
    /// The pods and volumes have left the Node. The caller plans again once it finds that.
    pub vacated: bool,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub enum Link<'a> {
    Found(&'a Node),
    Missing,
    /// The cluster was lost moments ago, as when this host had the VIP.
    Reconnecting,
    Unreachable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Record the phase, and start its time.
    Enter {
        phase: Phase,
        retries: i32,
    },
    PowerOff,
    Taint,
    Vacate {
        until: Timestamp,
    },
    PowerOn,
    Untaint,
    /// Mark the host as unhealthy, and leave the Machine to its owner.
    GiveUp,
    Hold(Blocker),
    Wait {
        until: Option<Timestamp>,
    },
    /// Like `Wait`, but nothing of the request's is left on the host or the Node, so it may be deleted.
    Rest {
        until: Option<Timestamp>,
    },
}

pub fn plan(state: &State<'_>) -> Step {
    let State { request, machine, host, now, .. } = *state;
    let (status, strategy) =
        (request.status.clone().unwrap_or_default(), request.spec.strategy.clone().unwrap_or_default());
    let retries = status.retry_count.unwrap_or(0);
    let enter = |phase| Step::Enter { phase, retries };
    let until = after(status.last_remediated.map_or(now, |time| time.0), strategy.timeout());
    let (late, rest) = (until <= now, Step::Rest { until: None });

    if machine.metadata.deletion_timestamp.is_some() {
        // The taint speeds the drain, and goes with the Node.
        return if state.held_off() { Step::PowerOn } else { rest };
    }
    if request.metadata.deletion_timestamp.is_some() {
        return state.restore(true).unwrap_or(rest);
    }
    match status.phase {
        Some(Phase::Failed | Phase::DeletingMachine) => state.restore(state.is_on()).unwrap_or(rest),
        // Somebody wants it off.
        _ if !host.spec.online => enter(Phase::Failed),
        None if strategy.type_.is_none() => rest,
        None => enter(Phase::Running),
        Some(Phase::Running) if !state.held_off() => match state.hold() {
            _ if state.is_called_off() => Step::Wait { until: None },
            Some(blocker) => Step::Hold(blocker),
            // The time that it was held for is not the host's.
            None if late => enter(Phase::Running),
            None => Step::PowerOff,
        },
        Some(Phase::Running) => match state.node {
            _ if late => enter(Phase::Waiting),
            // A pod that is taken from a host which still runs may write beside its successor.
            _ if !state.is_off() => Step::Wait { until: Some(until) },
            Link::Found(found) if !is_out_of_service(found) => Step::Taint,
            Link::Found(_) if !state.vacated => Step::Vacate { until },
            Link::Reconnecting => Step::Wait { until: Some(until) },
            // The cluster may need this very host in order to answer.
            Link::Found(_) | Link::Missing | Link::Unreachable => enter(Phase::Waiting),
        },
        Some(Phase::Waiting) => match state.restore(state.is_on()) {
            Some(step @ (Step::PowerOn | Step::Untaint)) => step,
            _ if late && state.is_still_ill() => match retries < strategy.retries() {
                true => Step::Enter { phase: Phase::Running, retries: retries + 1 },
                false => Step::GiveUp,
            },
            Some(_) => Step::Wait { until: Some(until) },
            None => Step::Rest { until: Some(until) },
        },
    }
}

pub fn is_out_of_service(node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.any(|taint| taint.key == taint::OUT_OF_SERVICE)
}

impl State<'_> {
    fn held_off(&self) -> bool {
        self.host.annotations().keys().any(|key| key.starts_with(POWER_OFF_PREFIX))
    }

    fn is_on(&self) -> bool {
        self.host.status.as_ref().is_some_and(|status| status.powered_on)
    }

    /// While baremetal-operator reports an error, `poweredOn` is only what it last knew.
    fn is_off(&self) -> bool {
        self.host.status.as_ref().is_some_and(|status| !status.powered_on && status.error_message.is_empty())
    }

    /// The next step in undoing a power-off, if any is left.
    fn restore(&self, untaint: bool) -> Option<Step> {
        match self.node {
            _ if self.held_off() => Some(Step::PowerOn),
            Link::Found(found) if !is_out_of_service(found) => None,
            Link::Missing => None,
            Link::Found(_) if untaint => Some(Step::Untaint),
            Link::Found(_) | Link::Reconnecting | Link::Unreachable => Some(Step::Wait { until: None }),
        }
    }

    /// The health check that made the request no longer finds the Machine unhealthy.
    fn is_called_off(&self) -> bool {
        self.request.annotations().contains_key(annotation::CLONED_FROM_NAME)
            && !self.machine.is_false(conditions::HEALTH_CHECK_SUCCEEDED)
    }

    /// Whether another request may have its host down, or is to go first. A host that has just been powered
    /// on may still pass for healthy from before.
    fn yields_to(&self, other: &Metal3Remediation) -> bool {
        !other.finalizers().is_empty()
            || match other.status.as_ref().and_then(|status| status.phase) {
                Some(Phase::Waiting) => true,
                None | Some(Phase::Running) => other.metadata.name < self.request.metadata.name,
                Some(Phase::Failed | Phase::DeletingMachine) => false,
            }
    }

    fn is_still_ill(&self) -> bool {
        let unready = match self.node {
            Link::Found(found) => !node::readiness(found).is_healthy(),
            Link::Missing => true,
            Link::Reconnecting | Link::Unreachable => return false,
        };
        // A request that was made by hand has no health check to judge it.
        self.machine
            .condition(conditions::HEALTH_CHECK_SUCCEEDED)
            .map_or(unready, |own| own.status == "False")
    }

    /// Why the control plane cannot do without this host for a while. A lone machine has no other remedy.
    fn hold(&self) -> Option<Blocker> {
        // A move drops the status, so neither a missing Node nor a missing condition proves anything.
        let joined = self.peers.iter().filter(|(peer, _)| peer.spec.provider_id.is_some());
        if self.is_off() || joined.clone().count() == 0 {
            return None;
        }
        let has = |type_| self.machine.condition(type_).is_some();
        let external_etcd = has(conditions::API_SERVER_POD_HEALTHY) && !has(conditions::ETCD_MEMBER_HEALTHY);
        let (gate, needed) = match external_etcd {
            true => (conditions::API_SERVER_POD_HEALTHY, 1),
            false => (conditions::ETCD_MEMBER_HEALTHY, quorum(joined.clone().count() + 1)),
        };
        let staying = joined.filter(|(peer, request)| {
            peer.metadata.deletion_timestamp.is_none()
                && !request.is_some_and(|other| self.yields_to(other))
                // Its conditions are good until the moment that its update takes it down.
                && Mark::of(peer).is_none_or(|mark| !mark.spared)
        });
        let healthy = staying.filter(|(peer, _)| peer.is_true(gate)).count();
        (healthy < needed).then(|| {
            let message = format!(
                "its host is not rebooted, as the control plane needs {needed} other healthy machines and has {healthy}"
            );
            let remedy = "mend the others, or reboot the host yourself";
            Blocker::new(Code::RemediationHeld, format!("Machine/{}", self.machine.name_any()), message, remedy)
        })
    }
}
