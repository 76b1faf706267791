//! The one thing that a cluster waits for.
//!
//! refit's controllers write it in a condition. For upstream's it is worked out here, from the Machines
//! and their hosts.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::conditions::{self, Conditions};
use refit_api::upgrade::{ClusterUpgrade, OwnerKind, Phase};

use super::{Hold, never_joined};
use crate::deletion::{self, Part, Stage};
use crate::inventory::Inventory;
use crate::upgrade::{self, Owner, Rules, is_queue};
use crate::{Blocker, Code, Replica, host, words};

/// Longer than a new manager needs to take over the Lease of one that has died.
const PICK_UP: SignedDuration = SignedDuration::from_secs(30);

pub fn waiting(inventory: &Inventory, owners: &[Owner], now: Timestamp) -> Option<Blocker> {
    if let Some(paused) = cluster_paused(inventory) {
        return Some(paused);
    }
    // That the cluster does not answer, or is held, is no news then.
    if let Some(own) = inventory.control_plane.as_deref()
        && let Some(restoring) = crate::restore::under_way(own)
    {
        return Blocker::of(own).or(Some(restoring));
    }
    let active = upgrade::active(inventory);
    if let Some(ignored) = active.filter(|upgrade| is_ignored(upgrade, now)) {
        return Some(role_missing(&ignored.name_any(), "no manager has picked it up"));
    }
    let of_upgrade = active.and_then(Blocker::of);
    let phase = active.and_then(|upgrade| upgrade.status.as_ref()?.phase);
    // What stopped it matters more than the holds that follow from that.
    if matches!(phase, Some(Phase::Halted | Phase::Paused)) && of_upgrade.is_some() {
        return of_upgrade;
    }
    let rules = Rules::of(inventory);
    let hosts: Vec<_> = inventory.hosts.values().cloned().collect();
    let witness = Witness { inventory, rules: rules.as_ref(), hosts: &hosts, now };
    let of_owners = owners.iter().filter_map(|owner| witness.owner(owner));
    let first = witness.unreachable().into_iter().chain(rules.as_ref().and_then(Rules::standstill));
    // Also those of the Cluster itself, and of a Machine that is to be rebooted.
    let of_ledger = rules.iter().flat_map(|rules| rules.ledger.waiting.values().cloned());
    let all =
        first.chain(of_owners).chain(of_upgrade).chain(of_ledger).chain(Blocker::of(&*inventory.cluster));
    most_telling(all).or_else(|| rules.as_ref()?.unended())
}

/// As [`Blocker::foremost`], but a place in a policy's queue comes last.
fn most_telling(blockers: impl IntoIterator<Item = Blocker>) -> Option<Blocker> {
    blockers.into_iter().min_by_key(|blocker| (blocker.code.is_routine(), is_queue(blocker.code)))
}

pub fn role_missing(upgrade: &str, message: &str) -> Blocker {
    let remedy = "run refit's `upgrade` role for this namespace; it also works beside upstream's controllers";
    Blocker::new(Code::RoleMissing, format!("ClusterUpgrade/{upgrade}"), message, remedy)
}

pub(crate) fn cluster_paused(inventory: &Inventory) -> Option<Blocker> {
    let object = format!("Cluster/{}", inventory.cluster.name_any());
    let paused = inventory.cluster.spec.paused == Some(true);
    paused
        .then(|| Blocker::new(Code::Paused, object, "spec.paused stops all work on it", "unset spec.paused"))
}

fn is_ignored(upgrade: &ClusterUpgrade, now: Timestamp) -> bool {
    let is_old = upgrade.creation_timestamp().is_some_and(|created| now.duration_since(created.0) > PICK_UP);
    is_old && upgrade.status.is_none()
}

struct Witness<'a> {
    inventory: &'a Inventory,
    rules: Option<&'a Rules<'a>>,
    hosts: &'a [host::Host],
    now: Timestamp,
}

impl Witness<'_> {
    fn unreachable(&self) -> Option<Blocker> {
        let cluster = &*self.inventory.cluster;
        let probe =
            cluster.condition(conditions::REMOTE_CONNECTION_PROBE).filter(|it| it.status == "False")?;
        let unexplained = || {
            let message = format!("its API does not answer: {}", words::quote(&probe.message));
            let remedy = "check the endpoint and the control-plane hosts";
            Blocker::new(
                Code::WorkloadUnreachable,
                format!("Cluster/{}", cluster.name_any()),
                message,
                remedy,
            )
        };
        cluster
            .control_plane_initialized()
            .then(|| Blocker::from_condition(probe).unwrap_or_else(unexplained))
    }

    fn owner(&self, owner: &Owner) -> Option<Blocker> {
        let of_machines =
            || Blocker::foremost(owner.machines.iter().filter_map(|machine| self.machine(machine)));
        if let Some(hold) = Hold::of(owner) {
            let unfinished = owner.is_rolling() || of_machines().is_some();
            return unfinished.then(|| hold.blocker(owner));
        }
        let (own, remark) = match owner.kind {
            OwnerKind::KubeadmControlPlane => reports(owner, self.inventory.control_plane.as_deref()?),
            OwnerKind::MachineDeployment => reports(owner, &**self.inventory.deployments.get(owner.name)?),
        };
        let left_to_you = || {
            let remedy = "delete its outdated Machines, at your own pace";
            (owner.raw["spec"]["rollout"]["strategy"]["type"] == "OnDelete" && !owner.outdated().is_empty())
                .then(|| Blocker::new(Code::OnDelete, owner.title(), "its strategy is OnDelete", remedy))
        };
        let in_the_way = || {
            let is_stuck =
                |it: &&Machine| it.is_control_plane() && never_joined(it) && !Replica::of(it).deleting;
            let name = owner.outdated().into_iter().find(is_stuck)?.name_any();
            let message = "it is outdated and has no Node, and upstream's control plane waits for one";
            Some(Blocker::new(
                Code::MachineFailed,
                format!("Machine/{name}"),
                message,
                "delete it with `refit retry`",
            ))
        };
        // The ledger is ahead of the owner's condition, and needs no controller of refit's to be read.
        let own = most_telling(own.into_iter().chain(self.rules.and_then(|rules| rules.wait_of(owner))));
        let own = own.map(|own| is_queue(own.code).then(of_machines).flatten().unwrap_or(own));
        own.or_else(in_the_way)
            .or_else(of_machines)
            .or_else(left_to_you)
            .or(remark)
            .or_else(|| owner.unsettled())
    }

    fn machine(&self, machine: &Machine) -> Option<Blocker> {
        let replica = Replica::of(machine);
        if replica.available {
            return None;
        }
        let derived = || if replica.deleting { self.going(machine) } else { self.coming(machine) };
        Some(replica.blocker.clone().or_else(derived).unwrap_or_else(|| replica.wait()))
    }

    fn host(&self, machine: &Machine) -> Option<host::Step> {
        let machine = self.inventory.infrastructure.get(&machine.spec.infrastructure_ref.name)?;
        let state = host::State {
            machine,
            hosts: self.hosts,
            peers: &[],
            failure_domain: None,
            hold: None,
            now: self.now,
        };
        Some(host::plan(&state))
    }

    fn coming(&self, machine: &Machine) -> Option<Blocker> {
        let own = |code, message: String, remedy| {
            Some(Blocker::new(code, format!("Machine/{}", machine.name_any()), message, remedy))
        };
        let unmet =
            |type_| machine.condition(type_).filter(|it| it.status != "True" && !it.message.is_empty());
        if machine.node_name().is_some() {
            if let Some(node) = unmet(conditions::NODE_HEALTHY) {
                let message = format!("its Node is not healthy: {}", words::quote(&node.message));
                return own(Code::NodeNotReady, message, "if this lasts, check the host and its kubelet");
            }
            let message = format!("it is not ready: {}", words::quote(&unmet(conditions::READY)?.message));
            return own(Code::MachineNotAvailable, message, "if this lasts, read the Machine's conditions");
        }
        match self.host(machine)? {
            host::Step::Wait(blocker) => Some(blocker),
            host::Step::Provisioned(host) => {
                let written = host.status.as_ref().and_then(|it| it.operation_history.provision.end.as_ref());
                let since = written.max(machine.metadata.creation_timestamp.as_ref());
                let age = words::age(since.map_or(self.now, |time| time.0), self.now);
                let message = format!("{} has had its image for {age}, and has no Node", host.name_any());
                own(Code::NodeNotJoined, message, "if this lasts, read cloud-init's output on its console")
            }
            _ => None,
        }
    }

    fn going(&self, machine: &Machine) -> Option<Blocker> {
        let said = &machine.condition(conditions::DELETING)?.message;
        let (code, remedy) = match Stage::of(machine)? {
            Stage::DrainingNode if said.contains("disruption budget") => (
                Code::DisruptionBudget,
                "if this lasts, make room for the pod elsewhere, or loosen its budget",
            ),
            Stage::DrainingNode => (Code::Draining, "if this lasts, see why those pods do not end"),
            Stage::WaitingForVolumeDetach => (Code::VolumesAttached, "if this lasts, check the CSI driver"),
            Stage::WaitingForPreDrainHook | Stage::WaitingForPreTerminateHook => return self.hook(machine),
            _ => {
                let host::Step::Wait(blocker) = self.host(machine)? else { return None };
                return Some(blocker);
            }
        };
        Some(Blocker::new(code, format!("Machine/{}", machine.name_any()), words::quote(said), remedy))
    }

    fn hook(&self, machine: &Machine) -> Option<Blocker> {
        let state = deletion::State {
            machine,
            has_node: true,
            restoring: false,
            drained: true,
            volumes_detached: true,
            infrastructure: Part::Present,
            config: Part::Present,
            now: self.now,
        };
        match deletion::plan(&state) {
            deletion::Step::AwaitPreDrainHooks(hook) | deletion::Step::AwaitPreTerminateHooks(hook) => {
                Some(hook)
            }
            _ => None,
        }
    }
}

/// An owner's own blocker, and what upstream says in its place.
fn reports(owner: &Owner, object: &impl Conditions) -> (Option<Blocker>, Option<Blocker>) {
    let remarks = [conditions::SCALING_UP, conditions::SCALING_DOWN, conditions::ROLLING_OUT].into_iter();
    let mut remarks = remarks.filter_map(|type_| object.condition(type_));
    let remark = remarks.find(|it| it.status == "True" && !it.message.is_empty()).map(|it| {
        let remedy = "if this lasts, read its conditions";
        Blocker::new(Code::MachineNotAvailable, owner.title(), words::quote(&it.message), remedy)
    });
    (Blocker::of(object), remark)
}
