//! The stages between deleting a Machine and its being gone.

use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::cluster::{Machine, MachineDeletion};
use refit_api::conditions::{self, Conditions};
use refit_api::keys::annotation;

use crate::{Blocker, Code, words};

/// The reasons of a Machine's `Deleting` condition, by which other roles follow its deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
pub enum Stage {
    WaitingForPreDrainHook,
    DrainingNode,
    WaitingForVolumeDetach,
    WaitingForPreTerminateHook,
    WaitingForInfrastructureDeletion,
    WaitingForBootstrapDeletion,
    DeletingNode,
    /// Only upstream writes it.
    DeletionCompleted,
}

impl Stage {
    pub fn of(machine: &Machine) -> Option<Self> {
        machine.condition(conditions::DELETING)?.reason.parse().ok()
    }
}

/// Why the host of this Machine must not be wiped, even if its Metal3Machine has been deleted.
pub fn still_needs_host(machine: &Machine) -> Option<Blocker> {
    let remedy = "delete the Machine, whose host is released after its drain and its hooks";
    let object = format!("Machine/{}", machine.name_any());
    (Stage::of(machine) < Some(Stage::WaitingForInfrastructureDeletion)).then(|| {
        Blocker::new(
            Code::MachineDeleting,
            object,
            "its Metal3Machine was deleted, but it still uses the host",
            remedy,
        )
    })
}

/// Why a control plane that is being deleted keeps its `own` Machines: the workers need it in order to leave.
pub fn awaits_workers(object: &str, own: &[Arc<Machine>], others: &[Arc<Machine>]) -> Option<Blocker> {
    let worker = others.iter().find(|other| !other.is_control_plane()).filter(|_| !own.is_empty())?;
    let message = format!("it is deleted only after the workers, such as Machine/{}", worker.name_any());
    Some(Blocker::new(Code::MachineDeleting, object, message, "delete the Cluster, or its workers"))
}

/// What the Machine alone does not tell. The caller plans again as it gets each stage done.
#[derive(Clone, Copy, Debug)]
pub struct State<'a> {
    pub machine: &'a Machine,
    /// False when there is no Node, or when the whole cluster is going and its Nodes do not matter.
    pub has_node: bool,
    /// A restore awaits its new machine. That may have this one's host, and run kubeadm under this one's Node.
    /// The restore deletes the Nodes that are left.
    pub restoring: bool,
    pub drained: bool,
    pub volumes_detached: bool,
    pub infrastructure: Part,
    pub config: Part,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Present,
    Deleting,
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    AwaitPreDrainHooks(Blocker),
    /// Until done, or until the time that the operator allowed runs out.
    Drain {
        until: Option<Timestamp>,
    },
    AwaitVolumes {
        until: Option<Timestamp>,
    },
    AwaitPreTerminateHooks(Blocker),
    DeleteInfrastructure,
    DeleteConfig,
    /// With `best_effort`, its time has run out: try once, and go on either way.
    DeleteNode {
        best_effort: bool,
    },
    Finish,
}

pub fn plan(state: &State<'_>) -> Step {
    let State { machine, now, .. } = *state;
    let limits = &machine.spec.deletion;
    let started = machine.status.as_ref().map(|status| status.deletion.clone()).unwrap_or_default();
    let excluded = |key| machine.annotations().contains_key(key);
    let open = |until: Option<Timestamp>| until.is_none_or(|until| now < until);

    // Once the hooks have their turn the etcd member may be gone, and with it the kubelet's API server.
    let serving =
        state.infrastructure != Part::Gone && Stage::of(machine) < Some(Stage::WaitingForPreTerminateHook);
    if state.has_node && serving {
        if let Some(blocker) = hooks(machine, annotation::PRE_DRAIN_HOOK_PREFIX) {
            return Step::AwaitPreDrainHooks(blocker);
        }
        let start = started.node_drain_start_time.map_or(now, |time| time.0);
        let until = deadline(start, limits.node_drain_timeout_seconds);
        if !state.drained && !excluded(annotation::EXCLUDE_DRAIN) && open(until) {
            return Step::Drain { until };
        }
        let start = started.wait_for_node_volume_detach_start_time.map_or(now, |time| time.0);
        let until = deadline(start, limits.node_volume_detach_timeout_seconds);
        if !state.volumes_detached && !excluded(annotation::EXCLUDE_VOLUME_WAIT) && open(until) {
            return Step::AwaitVolumes { until };
        }
    }
    if let Some(blocker) = hooks(machine, annotation::PRE_TERMINATE_HOOK_PREFIX) {
        return Step::AwaitPreTerminateHooks(blocker);
    }
    if state.infrastructure != Part::Gone {
        return Step::DeleteInfrastructure;
    }
    if state.config != Part::Gone {
        return Step::DeleteConfig;
    }
    if state.has_node && !state.restoring {
        let deleted = machine.metadata.deletion_timestamp.as_ref().map_or(now, |time| time.0);
        let limit =
            limits.node_deletion_timeout_seconds.or(Some(MachineDeletion::DEFAULT_NODE_DELETION_SECONDS));
        return Step::DeleteNode { best_effort: !open(deadline(deleted, limit)) };
    }
    Step::Finish
}

fn deadline(start: Timestamp, seconds: Option<i32>) -> Option<Timestamp> {
    start.checked_add(SignedDuration::from_secs(seconds.filter(|seconds| *seconds > 0)?.into())).ok()
}

fn hooks(machine: &Machine, prefix: &str) -> Option<Blocker> {
    let set: Vec<_> = machine.annotations().keys().filter(|key| key.starts_with(prefix)).collect();
    let foreign: Vec<_> = set.iter().filter(|key| **key != annotation::ETCD_HOOK).collect();
    let object = format!("Machine/{}", machine.name_any());
    if !foreign.is_empty() {
        let message = format!("its deletion waits for the hook {}", words::list(foreign));
        let remedy = "the hook's owner removes that annotation when it is done; hooks never time out";
        return Some(Blocker::new(Code::DeletionHook, object, message, remedy));
    }
    let remedy = "if this lasts, see what the KubeadmControlPlane waits for";
    let message = "its host is held until the control plane can do without it";
    (!set.is_empty()).then(|| Blocker::new(Code::MachineDeleting, object, message, remedy))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn fresh(machine: &Machine) -> State<'_> {
        let (infrastructure, config) = (Part::Present, Part::Present);
        State {
            machine,
            has_node: true,
            restoring: false,
            drained: false,
            volumes_detached: false,
            infrastructure,
            config,
            now: at(100),
        }
    }

    #[test]
    fn the_host_goes_after_the_drain_and_the_node_after_the_host() {
        let machine = Machine::default();
        let mut state = fresh(&machine);
        assert_eq!(plan(&state), Step::Drain { until: None });
        state.drained = true;
        assert_eq!(plan(&state), Step::AwaitVolumes { until: None });
        state.volumes_detached = true;
        assert_eq!(plan(&state), Step::DeleteInfrastructure);
        (state.infrastructure, state.config) = (Part::Gone, Part::Gone);
        assert_eq!(plan(&state), Step::DeleteNode { best_effort: false });
    }

    #[test]
    fn a_node_is_left_to_a_restore_that_awaits_its_new_machine() {
        let mut machine = Machine::default();
        machine.spec.deletion.node_deletion_timeout_seconds = Some(0);
        let state = State { restoring: true, ..fresh(&machine) };
        assert_eq!(plan(&state), Step::Drain { until: None });
        assert_eq!(plan(&State { infrastructure: Part::Gone, config: Part::Gone, ..state }), Step::Finish);
    }

    #[test]
    fn a_drain_is_given_up_only_when_the_operators_time_runs_out() {
        let mut machine = Machine::default();
        machine.status.get_or_insert_default().deletion.node_drain_start_time = Some(Time(at(10)));
        let mut with_timeout = |seconds| {
            machine.spec.deletion.node_drain_timeout_seconds = Some(seconds);
            plan(&fresh(&machine))
        };
        assert_eq!(with_timeout(0), Step::Drain { until: None });
        assert_eq!(with_timeout(91), Step::Drain { until: Some(at(101)) });
        assert_eq!(with_timeout(90), Step::AwaitVolumes { until: None });
    }

    #[test]
    fn the_etcd_hook_holds_the_host_even_without_a_node() {
        let mut machine = Machine::default();
        machine.annotations_mut().insert(annotation::ETCD_HOOK.into(), String::new());
        let step = plan(&State { has_node: false, ..fresh(&machine) });
        assert!(matches!(step, Step::AwaitPreTerminateHooks(_)), "{step:?}");
    }
}
