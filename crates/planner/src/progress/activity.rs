//! What is happening to each machine's host.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::host::{BareMetalHost, HostState};
use serde::Serialize;

use crate::deletion::Stage;
use crate::in_place::Mark;
use crate::inventory::Inventory;
use crate::upgrade::Owner;
use crate::{Replica, host};

/// In the order of a machine's life. The names are stable: `refit status` prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Activity {
    AwaitingHost,
    /// Its image is being written.
    Provisioning,
    /// It boots and runs kubeadm.
    Joining,
    /// It has a Node, and is not available.
    NotReady,
    Ready,
    /// It is out of service for an update in place.
    Updating,
    Draining,
    /// It is drained, and a hook such as etcd's still holds its host.
    Leaving,
    Wiping,
}

impl Activity {
    pub fn of(machine: &Machine, host: Option<&BareMetalHost>) -> Self {
        let joined = machine.node_name().is_some();
        if machine.metadata.deletion_timestamp.is_some() {
            return match Stage::of(machine) {
                _ if !host.is_some_and(host::has_image) => Self::Wiping,
                Some(stage) if stage > Stage::WaitingForPreTerminateHook => Self::Wiping,
                stage if joined && stage < Some(Stage::WaitingForPreTerminateHook) => Self::Draining,
                _ => Self::Leaving,
            };
        }
        match host.map(BareMetalHost::state) {
            _ if Replica::of(machine).available => Self::Ready,
            _ if Mark::of(machine).is_some() => Self::Updating,
            _ if joined => Self::NotReady,
            None => Self::AwaitingHost,
            Some(HostState::Provisioned) => Self::Joining,
            Some(_) => Self::Provisioning,
        }
    }

    pub fn is_going(self) -> bool {
        matches!(self, Self::Draining | Self::Leaving | Self::Wiping)
    }
}

/// A Machine that has been moved has no status for a moment, but keeps its provider ID.
pub(crate) fn never_joined(machine: &Machine) -> bool {
    machine.node_name().is_none() && machine.spec.provider_id.is_none()
}

/// A Machine on its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Seat {
    pub machine: String,
    /// `Kind/name` of the control plane or MachineDeployment.
    pub owner: String,
    pub control_plane: bool,
    pub host: Option<String>,
    pub version: Option<String>,
    pub up_to_date: bool,
    pub activity: Activity,
}

/// Every machine of these owners, each owner's in the order of their hosts.
pub fn seats(inventory: &Inventory, owners: &[Owner]) -> Vec<Seat> {
    let hosts = inventory.hosts.values().filter_map(|host| Some((host::consumer(host)?, &**host)));
    let hosts: BTreeMap<_, _> = hosts.collect();
    let of_owner = |owner: &Owner| {
        let outdated: BTreeSet<_> = owner.outdated().iter().map(|machine| machine.name_any()).collect();
        let seat = |machine: &Machine| {
            let host = hosts.get(machine.spec.infrastructure_ref.name.as_str()).copied();
            Seat {
                machine: machine.name_any(),
                owner: owner.title(),
                control_plane: machine.is_control_plane(),
                host: host.map(ResourceExt::name_any),
                version: machine.spec.version.clone(),
                up_to_date: !outdated.contains(&machine.name_any()),
                activity: Activity::of(machine, host),
            }
        };
        let mut seats: Vec<_> = owner.machines.iter().map(|machine| seat(machine)).collect();
        seats.sort_by(|a, b| (a.host.is_none(), &a.host).cmp(&(b.host.is_none(), &b.host)));
        seats
    };
    owners.iter().flat_map(of_owner).collect()
}
