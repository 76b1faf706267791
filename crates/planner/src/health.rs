//! A MachineHealthCheck's verdicts: which Machines are unhealthy, and whether so many are that none is touched.

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use refit_api::cluster::{Cluster, HealthChecks, Machine, MachineHealthCheck, UnhealthyCondition};
use refit_api::conditions::{self, Conditions};
use refit_api::keys::annotation;
use refit_api::metal3::Metal3Machine;

use crate::{Blocker, Code, node, words};

/// How much of the workload cluster is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Its first control-plane machine has yet to come up.
    Founding,
    /// It has been reachable since then. Time before that counts against no Machine.
    Since(Timestamp),
    /// It cannot be reached, which says nothing about any one Machine.
    Lost,
}

/// A Machine, with what it runs on and as.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub machine: &'a Machine,
    pub infrastructure: Option<&'a Metal3Machine>,
    pub node: Option<&'a Node>,
}

/// From the best to the gravest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Healthy,
    /// It is starting or going, or has not been ill for long enough. It turns unhealthy at `due`.
    Undecided {
        due: Option<Timestamp>,
    },
    Unknown,
    Unhealthy(Symptom, String),
}

/// The reasons of a False `HealthCheckSucceeded` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Symptom {
    HasRemediateAnnotation,
    UnhealthyMachine,
    UnhealthyNode,
    NodeDeleted,
    NodeStartupTimeout,
}

impl Sight {
    pub fn of<'a>(
        cluster: &Cluster,
        machines: impl IntoIterator<Item = &'a Machine>,
        connected: bool,
    ) -> Self {
        // A move drops the status, so the Machines tell too whether there has been a cluster.
        if !cluster.control_plane_initialized() && machines.into_iter().all(|m| m.spec.provider_id.is_none())
        {
            return Self::Founding;
        }
        let reached = true_since(cluster, conditions::REMOTE_CONNECTION_PROBE).filter(|_| connected);
        let initialized = true_since(cluster, conditions::CONTROL_PLANE_INITIALIZED);
        reached.zip(initialized).map_or(Self::Lost, |(a, b)| Self::Since(a.max(b)))
    }
}

/// Whether the check judges this Machine. A selector that is empty or malformed selects nothing. Nor does a
/// paused check, whose verdicts would outlast a recovery.
pub fn covers(check: &MachineHealthCheck, machine: &Machine) -> bool {
    let selects = |selector: Selector| !selector.selects_all() && selector.matches(machine.labels());
    check.spec.cluster_name == machine.spec.cluster_name
        && !check.annotations().contains_key(annotation::PAUSED)
        && !is_exempt(machine)
        && Selector::try_from(check.spec.selector.clone()).is_ok_and(selects)
}

/// Whether a health check has found it unhealthy, and left it to its owner to replace.
pub fn is_condemned(machine: &Machine) -> bool {
    // Metal3's own provider hands a Machine over in the v1beta1 condition alone.
    let mut legacy = machine.status.iter().flat_map(|status| &status.deprecated.v1beta1.conditions);
    let handed_over = machine.is_false(conditions::OWNER_REMEDIATED)
        || legacy.any(|known| known.type_ == conditions::OWNER_REMEDIATED && known.status == "False");
    handed_over && machine.is_false(conditions::HEALTH_CHECK_SUCCEEDED) && !is_exempt(machine)
}

fn is_exempt(machine: &Machine) -> bool {
    [annotation::SKIP_REMEDIATION, annotation::PAUSED]
        .iter()
        .any(|key| machine.annotations().contains_key(*key))
}

pub fn judge(checks: &HealthChecks, target: Target<'_>, sight: Sight, now: Timestamp) -> Finding {
    let Target { machine, node, .. } = target;
    let since = match sight {
        _ if machine.metadata.deletion_timestamp.is_some() => return Finding::Undecided { due: None },
        // refit has asked for whatever its Node goes through. If that fails, the policy halts.
        _ if machine.annotations().contains_key(annotation::UPDATING) => {
            return Finding::Undecided { due: None };
        }
        Sight::Lost => return Finding::Unknown,
        _ if machine.annotations().contains_key(annotation::REMEDIATE_MACHINE) => {
            let message = format!("it has the annotation {}", annotation::REMEDIATE_MACHINE);
            return Finding::Unhealthy(Symptom::HasRemediateAnnotation, message);
        }
        Sight::Founding if !machine.is_control_plane() => return Finding::Undecided { due: None },
        Sight::Founding => Timestamp::MIN,
        Sight::Since(since) => since,
    };
    let ill = |symptom, whose: &str, rule: &UnhealthyCondition, began: Timestamp| {
        let UnhealthyCondition { type_, status, timeout_seconds } = rule;
        let message = format!("{whose} condition {type_} has been {status} for {timeout_seconds} s");
        (after(began.max(since), *timeout_seconds), symptom, message)
    };
    let of_machine = checks.unhealthy_machine_conditions.iter().filter_map(|rule| {
        let found = machine.condition(&rule.type_).filter(|found| found.status == rule.status)?;
        Some(ill(Symptom::UnhealthyMachine, "its", rule, found.last_transition_time.0))
    });
    let of_node = checks.unhealthy_node_conditions.iter().filter_map(|rule| {
        let found = node::condition(node?, &rule.type_).filter(|found| found.status == rule.status)?;
        let began = found.last_transition_time.as_ref().map_or(since, |time| time.0);
        Some(ill(Symptom::UnhealthyNode, "its Node's", rule, began))
    });
    let absent = match (node, machine.node_name()) {
        (Some(_), _) => None,
        (None, Some(name)) => Some((now, Symptom::NodeDeleted, format!("Node/{name} has been deleted"))),
        (None, None) => checks.node_startup_timeout().zip(target.started()).map(|(seconds, began)| {
            let message = format!("it has had no Node for {seconds} s");
            (after(began.max(since), seconds), Symptom::NodeStartupTimeout, message)
        }),
    };
    match of_machine.chain(of_node).chain(absent).min_by_key(|(due, ..)| *due) {
        Some((due, symptom, message)) if due <= now => Finding::Unhealthy(symptom, message),
        None if node.is_some() => Finding::Healthy,
        soonest => Finding::Undecided { due: soonest.map(|(due, ..)| due) },
    }
}

impl Target<'_> {
    /// When its wait for a Node began. Not before it has a host: its replacement would only queue for the
    /// same one, and a host that came at the last moment would be wiped half written.
    fn started(&self) -> Option<Timestamp> {
        let created = self.machine.creation_timestamp().map(|time| time.0);
        let claimed = match self.infrastructure {
            Some(own) if !own.annotations().contains_key(annotation::HOST) => return None,
            Some(own) if own.is_false(conditions::HOST_ASSOCIATED) => return None,
            own => own.and_then(|own| true_since(own, conditions::HOST_ASSOCIATED)),
        };
        created.max(claimed).max(true_since(self.machine, conditions::INFRASTRUCTURE_READY))
    }
}

/// How many more Machines may fail before remediation stops, or why it has. As upstream has it, every
/// Machine that is not known to be healthy counts, also one that is starting.
pub fn allowance(check: &MachineHealthCheck, total: u32, healthy: u32) -> Result<u32, Blocker> {
    let object = format!("MachineHealthCheck/{}", check.name_any());
    let Some(allowed) = check.spec.remediation.trigger_if.allowed(total) else {
        let remedy = "write a count, a percentage such as 40%, or a range such as [1-3]";
        return Err(Blocker::new(Code::InvalidSpec, object, "its triggerIf is malformed", remedy));
    };
    let (unhealthy, (least, most)) = (total.saturating_sub(healthy), allowed.clone().into_inner());
    if allowed.contains(&unhealthy) {
        return Ok(most - unhealthy);
    }
    let message = format!(
        "of {}, {unhealthy} are not known to be healthy, and it remediates only while {least} to {most} are",
        words::count(total as usize, "Machine")
    );
    let remedy = "look for a cause that they share, then mend or delete them, or change triggerIf";
    Err(Blocker::new(Code::TooManyUnhealthy, object, message, remedy))
}

/// Says that an unhealthy Machine is not replaced for now, and why.
pub(crate) fn kept(machine: &crate::Replica, why: Blocker) -> Blocker {
    held(machine, "replaced", why)
}

/// Says that an unhealthy Machine is not `treated` for now, and why.
pub fn held(machine: &crate::Replica, treated: &str, why: Blocker) -> Blocker {
    let cause = match why.object == machine.title() {
        true => why.message,
        false => format!("{}: {}", why.object, why.message),
    };
    let message = format!("it is unhealthy, but is not {treated} yet ({cause})");
    Blocker::new(Code::RemediationHeld, machine.title(), message, why.remedy)
}

fn true_since(object: &impl Conditions, type_: &str) -> Option<Timestamp> {
    object.condition(type_).filter(|found| found.status == "True").map(|found| found.last_transition_time.0)
}

pub(crate) fn after(start: Timestamp, seconds: i32) -> Timestamp {
    start.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}
