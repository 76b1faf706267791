//! Bringing a control plane back from a snapshot of etcd.
//!
//! Two clusters with the same CAs must never run at once, so every old host is known to be off before
//! the new one starts. The old disks may be the only newer copy of the data, so they are wiped only once
//! the new one answers. After that, the control plane grows as from any single machine.

mod aftermath;
mod outlook;
mod record;
mod takeover;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::HostState;
use refit_api::keys::annotation;

pub use self::outlook::{Fate, Outlook, Seat, Wish, bump, control_plane, restorable, suits};
pub use self::record::{POWER_OFF_PREFIX, Phase, Restore, Snapshot, awaits_answer, power_off_key, under_way};
use crate::host::{self, Host};
use crate::inventory::title;
use crate::{Blocker, Code, Health};

/// A request that was left under another controller must not strike when refit takes over.
const REQUEST_LIFE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug)]
pub struct State<'a> {
    pub control_plane: &'a KubeadmControlPlane,
    pub restore: &'a Restore,
    /// All of the cluster's.
    pub machines: &'a [Arc<Machine>],
    /// Every host in its namespace.
    pub hosts: &'a [Host],
    /// When the restore's Secret was created, if that exists.
    pub source: Option<Timestamp>,
    /// `None` while no API server answers.
    pub nodes: Option<&'a [Arc<Node>]>,
    /// Of the new machine's static pods and its etcd member.
    pub health: &'a Health,
    /// Why no Machine can be created.
    pub hold: Option<&'a Blocker>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Record(Restore),
    /// Annotate the host, so that baremetal-operator switches it off and keeps it so.
    PowerOff(Host),
    /// Take that annotation off again.
    LetGo(Host),
    /// Delete it, with no drain and no etcd hook.
    Discard(Arc<Machine>),
    /// Create the machine that starts from the snapshot.
    Create,
    DeleteNode(Arc<Node>),
    /// Reboot a worker's host, and then record that.
    Reboot(Host, Restore),
    /// Give a Node that has registered again its Machine's provider ID.
    Identify(Arc<Node>, String),
    DeleteSource,
    /// Remove the record.
    End {
        restored: bool,
    },
    Wait(Blocker),
}

pub fn plan(state: &State<'_>) -> Step {
    let step = match state.restore.phase {
        Phase::Requested => Ok(state.accept()),
        Phase::Accepted => state.take_over(),
        Phase::Answered(since) => state.clear_up(since),
        Phase::CalledOff if state.restore.wiped => state.take_over(),
        Phase::CalledOff => state.call_off(),
    };
    step.unwrap_or_else(Step::Wait)
}

impl<'a> State<'a> {
    fn accept(&self) -> Step {
        match self.source.is_some_and(|created| self.now.duration_since(created) < REQUEST_LIFE) {
            true => Step::Record(Restore { phase: Phase::Accepted, ..self.restore.clone() }),
            false => self.end(false),
        }
    }

    fn call_off(&self) -> Result<Step, Blocker> {
        let mut made = self.planes().filter(|machine| self.is_attempt(machine));
        if let Some(machine) = made.clone().find(|machine| !is_discarded(machine)) {
            return Ok(Step::Discard(machine.clone()));
        }
        made.try_for_each(|machine| self.is_off(machine))?;
        let held = self.hosts.iter().find(|host| self.keeps_off(host));
        Ok(held.cloned().map_or_else(|| self.end(false), Step::LetGo))
    }

    fn end(&self, restored: bool) -> Step {
        if self.source.is_some() { Step::DeleteSource } else { Step::End { restored } }
    }

    /// The machine that this attempt has made.
    pub fn new_machine(&self) -> Option<&'a Arc<Machine>> {
        let made =
            |machine: &&Arc<Machine>| source_of(machine) == Some(&self.restore.secret(self.control_plane));
        self.planes().filter(made).find(|machine| machine.metadata.deletion_timestamp.is_none())
    }

    fn planes(&self) -> impl Iterator<Item = &'a Arc<Machine>> + Clone + use<'a> {
        self.machines.iter().filter(|machine| machine.is_control_plane())
    }

    /// Every control-plane machine but the new one.
    fn old(&self) -> impl Iterator<Item = &'a Arc<Machine>> + Clone + use<'a> {
        let new = self.new_machine().map(|machine| &machine.metadata.name);
        self.planes().filter(move |machine| Some(&machine.metadata.name) != new)
    }

    /// Whether it was made by this attempt, or by one that failed.
    fn is_attempt(&self, machine: &Machine) -> bool {
        let mut ids = self.restore.failed.iter().chain([&self.restore.id]);
        ids.any(|id| source_of(machine) == Some(&record::secret_name(self.control_plane, id)))
    }

    /// Whether its host cannot have any of the old cluster's data.
    fn holds_nothing(&self, machine: &Machine) -> bool {
        let has_booted = self.host(machine).is_some_and(|host| host.state() == HostState::Provisioned);
        self.is_attempt(machine) || (machine.spec.provider_id.is_none() && !has_booted)
    }

    fn host(&self, machine: &Machine) -> Option<&'a Host> {
        self.hosts.iter().find(|host| host::consumer(host) == Some(&machine.spec.infrastructure_ref.name))
    }

    fn keeps_off(&self, host: &Host) -> bool {
        host.annotations().contains_key(&power_off_key(self.control_plane))
    }

    /// Keeps each old host off for as long as it has its image, and no longer.
    fn tend_power(&self) -> Option<Step> {
        let old = self.old().filter_map(|machine| self.host(machine));
        let running = old.clone().find(|host| host::has_image(host) && !self.keeps_off(host));
        // One whose Machine has merely vanished still has its old disk.
        let is_reused = |host: &Host| self.machines.iter().any(|machine| self.host(machine) == Some(host));
        let mut held = self.hosts.iter().filter(|host| self.keeps_off(host));
        let done = held
            .find(|host| !host::has_image(host) || (is_reused(host) && !old.clone().any(|it| it == *host)));
        running.cloned().map(Step::PowerOff).or_else(|| done.cloned().map(Step::LetGo))
    }

    /// Another's blocker, as the restore's own.
    fn because(&self, code: Code, what: &str, cause: Blocker) -> Blocker {
        let message = format!("{what} ({}: {})", cause.object, cause.message);
        Blocker::new(code, title(self.control_plane), message, cause.remedy)
    }
}

fn source_of(machine: &Machine) -> Option<&String> {
    machine.annotations().get(annotation::RESTORE_SOURCE)
}

fn is_discarded(machine: &Machine) -> bool {
    let annotated = |key| machine.annotations().contains_key(key);
    machine.metadata.deletion_timestamp.is_some()
        && annotated(annotation::EXCLUDE_DRAIN)
        && !annotated(annotation::ETCD_HOOK)
}

/// Makes a Machine's deletion wait for nothing that needs its cluster.
pub fn excuse(machine: &mut Machine) {
    let notes = machine.annotations_mut();
    notes.extend(
        [annotation::EXCLUDE_DRAIN, annotation::EXCLUDE_VOLUME_WAIT].map(|key| (key.into(), String::new())),
    );
    notes.remove(annotation::ETCD_HOOK);
}
