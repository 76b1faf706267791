//! What a restore would do, or why it cannot be made. The operator reads this before agreeing.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::Version;
use refit_api::cluster::Machine;
use refit_api::conditions::{self, Conditions};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{annotation, label, label_value};
use refit_api::metal3::Metal3Machine;

use super::{Phase, Restore, Snapshot, State, takeover};
use crate::host::{self, Host};
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code, Health, checks, progress, reference, skew, upgrade};

/// More than a cluster writes in a second, on average.
const REVISIONS_A_SECOND: u64 = 10_000;
/// Every restored cluster is past this, and no new one is.
pub(super) const LEAST_REVISION: u64 = 1_000_000_000;

/// How far to raise a snapshot's revision. It goes by the clock, so that the result is above all that a
/// client has seen even if the cluster was restored before, from this snapshot or a later one.
pub fn bump(revision: u64, now: Timestamp) -> u64 {
    let by_the_clock = now.as_second().unsigned_abs().saturating_mul(REVISIONS_A_SECOND);
    by_the_clock.checked_sub(revision).filter(|bump| *bump > 0).unwrap_or(LEAST_REVISION)
}

/// Whether a machine of this spec can serve the snapshot: of its minor or, as in an upgrade, of the next.
pub fn suits(control_plane: &KubeadmControlPlane, snapshot: &Snapshot) -> Result<Version, Blocker> {
    let object = title(control_plane);
    let parse = |text: &str| {
        text.parse::<Version>().map_err(|invalid| {
            Blocker::new(
                Code::InvalidSpec,
                &object,
                invalid.to_string(),
                "check spec.version and the snapshot",
            )
        })
    };
    let (wanted, taken) = (parse(&control_plane.spec.version)?, parse(&snapshot.kubernetes)?);
    if skew::control_plane_target(&wanted, std::slice::from_ref(&taken)).is_err() {
        let message = format!("the snapshot is of Kubernetes {taken}, which {wanted} cannot take over from");
        return Err(Blocker::new(Code::VersionSkew, object, message, go_back(&taken)));
    }
    checks::etcd_for_restore(control_plane, &wanted, &snapshot.etcd).map(|()| wanted)
}

fn go_back(version: &Version) -> String {
    format!(
        "in one write, set spec.version to {version}, refer to a Metal3MachineTemplate with its image, and set the annotation {}={version}",
        annotation::RESTORE_VERSION
    )
}

/// What the operator asks for.
#[derive(Clone, Copy, Debug)]
pub struct Wish<'a> {
    pub snapshot: &'a Snapshot,
    pub taken: Timestamp,
    /// The name of the host to wipe first.
    pub give_up: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outlook {
    /// The request, less its ID, its bump and its copy.
    pub restore: Restore,
    pub seats: Vec<Seat>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    pub host: Option<String>,
    pub machine: Option<String>,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Fate {
    #[strum(to_string = "gets the snapshot")]
    Spare,
    #[strum(to_string = "is powered off and WIPED FIRST, and gets the snapshot")]
    GivenUp,
    #[strum(to_string = "is wiped at once, as it holds none of the cluster's data")]
    Discarded,
    #[strum(to_string = "is powered off, and wiped once the restored cluster answers")]
    Kept,
    #[strum(to_string = "is rebooted, as it joined after the snapshot")]
    Rebooted,
    #[strum(to_string = "runs on")]
    Worker,
}

impl Outlook {
    pub fn of(inventory: &Inventory, wish: Wish<'_>, now: Timestamp) -> Result<Self, Blocker> {
        let control_plane = restorable(inventory)?;
        let mut notes = versions(inventory, control_plane, wish.snapshot)?;
        let mut restore = Restore { snapshot: wish.snapshot.clone(), ..Restore::default() };
        // refit has shown that it runs this control plane, and the hosts are off: that must not lapse.
        if let Some(earlier) = Restore::of(control_plane)?.filter(|it| it.phase != Phase::Requested) {
            let has_failed = !matches!(earlier.phase, Phase::Answered(_));
            restore.failed = earlier.failed.into_iter().chain(has_failed.then_some(earlier.id)).collect();
            (restore.phase, restore.wiped) = (Phase::Accepted, earlier.wiped);
        }
        let machines: Vec<_> = inventory.machines.values().cloned().collect();
        let hosts: Vec<_> = inventory.hosts.values().cloned().collect();
        let state = State {
            control_plane,
            restore: &restore,
            machines: &machines,
            hosts: &hosts,
            source: None,
            nodes: None,
            health: &Health::Healthy,
            hold: None,
            now,
        };
        let (spare, given_up) = state.find_room(&newcomer(inventory, control_plane)?, wish.give_up)?;
        let seat = |machine: &Arc<Machine>| {
            let joined =
                machine.condition(conditions::INFRASTRUCTURE_READY).map(|it| it.last_transition_time.0);
            let fate = match machine.is_control_plane() {
                true if Some(machine) == given_up => Fate::GivenUp,
                true if state.holds_nothing(machine) => Fate::Discarded,
                true => Fate::Kept,
                false if machine.spec.provider_id.is_some() && joined > Some(wish.taken) => Fate::Rebooted,
                false => Fate::Worker,
            };
            Seat {
                host: state.host(machine).map(|host| host.name_any()),
                machine: Some(machine.name_any()),
                fate,
            }
        };
        let spare = spare.map(|host| Seat { host: Some(host.name_any()), machine: None, fate: Fate::Spare });
        let mut seats: Vec<_> = spare.into_iter().chain(machines.iter().map(seat)).collect();
        seats.sort_by(|a, b| (a.fate, &a.host).cmp(&(b.fate, &b.host)));
        if control_plane.annotations().contains_key(annotation::HELD_BY) {
            notes.push("The control plane is held. The restore releases it, so that it grows back.".into());
        }
        let vouched = machines.iter().filter(|machine| takeover::is_vouched_for(machine));
        let note = |it: &Arc<Machine>| {
            format!("{} is taken to be off, by its annotation {}.", title(&**it), annotation::POWERED_OFF)
        };
        notes.extend(vouched.map(note));
        restore.give_up = given_up.map(|machine| machine.name_any());
        Ok(Self { restore, seats, notes })
    }
}

pub fn control_plane(inventory: &Inventory) -> Result<&KubeadmControlPlane, Blocker> {
    inventory.control_plane.as_deref().ok_or_else(|| {
        let (message, remedy) = ("it has no KubeadmControlPlane", "restore it by hand");
        Blocker::new(Code::UnsupportedKind, title(&*inventory.cluster), message, remedy)
    })
}

/// The control plane, unless no snapshot at all could be restored to it now.
pub fn restorable(inventory: &Inventory) -> Result<&KubeadmControlPlane, Blocker> {
    progress::cluster_paused(inventory).map_or(Ok(()), Err)?;
    let own = control_plane(inventory)?;
    let refuse = |code, message: &str, remedy: &str| Err(Blocker::new(code, title(own), message, remedy));
    let annotated = |key| own.annotations().contains_key(key);
    if own.metadata.deletion_timestamp.is_some() {
        refuse(Code::MachineDeleting, "it is being deleted", "create the cluster's objects again")
    } else if own.spec.kubeadm_config_spec.external_etcd() {
        refuse(Code::InvalidSpec, "its etcd is external", "restore that etcd with its own tools")
    } else if let Some(active) = upgrade::active(inventory) {
        let remedy = "end it with `refit abort`, or delete it";
        Err(Blocker::new(
            Code::UpgradeInProgress,
            title(active),
            "it would edit the restored cluster",
            remedy,
        ))
    } else if annotated(annotation::PAUSED) && !annotated(annotation::HELD_BY) {
        refuse(
            Code::Paused,
            "it is paused, and not by refit",
            "remove its annotation cluster.x-k8s.io/paused",
        )
    } else if own.condition(conditions::WAITING).is_none() {
        let remedy =
            "run refit's control-plane and bootstrap roles in place of upstream's, or restore by hand";
        refuse(Code::RoleMissing, "refit does not run it, and no other controller restores", remedy)
    } else {
        Ok(own)
    }
}

fn versions(
    inventory: &Inventory,
    own: &KubeadmControlPlane,
    snapshot: &Snapshot,
) -> Result<Vec<String>, Blocker> {
    let version = suits(own, snapshot)?;
    for worker in inventory.machines.values().filter(|machine| !machine.is_control_plane()) {
        let kubelet = worker
            .kubelet_version()
            .or_else(|| worker.spec.parsed_version())
            .filter(|_| worker.metadata.deletion_timestamp.is_none());
        if let Some(kubelet) = kubelet.filter(|kubelet| kubelet.series() > version.series()) {
            let message = format!("it runs {kubelet}, and may not be ahead of a control plane at {version}");
            let remedy = format!("restore a control plane of {kubelet}, or delete such workers");
            return Err(Blocker::new(Code::VersionSkew, title(&**worker), message, remedy));
        }
    }
    let older = snapshot.kubernetes.parse().ok().filter(|taken: &Version| taken.series() < version.series());
    let note = |taken| {
        format!(
            "The snapshot is of {taken} and will run under {version}. To go back instead: {}.",
            go_back(&taken)
        )
    };
    Ok(older.map(note).into_iter().collect())
}

/// The Metal3Machine that the new machine would have.
fn newcomer(inventory: &Inventory, own: &KubeadmControlPlane) -> Result<Metal3Machine, Blocker> {
    let from = &own.spec.machine_template.spec.infrastructure_ref;
    let template =
        inventory.machine_templates.get(&from.name).ok_or_else(|| reference::missing(&title(own), from))?;
    let mut machine = Metal3Machine::new(&own.name_any(), template.spec.template.spec.clone());
    machine.labels_mut().insert(label::CONTROL_PLANE_NAME.into(), label_value(&own.name_any()));
    Ok(machine)
}

impl<'a> State<'a> {
    /// The spare host that it would take, or else the machine to give up. Neither, if a host comes free anyway.
    fn find_room(
        &self,
        newcomer: &Metal3Machine,
        chosen: Option<&str>,
    ) -> Result<(Option<Host>, Option<&'a Arc<Machine>>), Blocker> {
        let search = host::State {
            machine: newcomer,
            hosts: self.hosts,
            peers: &[],
            failure_domain: None,
            hold: None,
            now: self.now,
        };
        let is_sound = |host: &Host| {
            newcomer.spec.host_selector.matches(host.labels()).unwrap_or(false)
                && host.status.as_ref().is_some_and(|status| status.error_message.is_empty())
                && !annotation::HOST_UNHEALTHY.iter().any(|key| host.annotations().contains_key(*key))
        };
        let mut usable: Vec<_> =
            self.old().filter_map(|it| Some((it, self.host(it).filter(|host| is_sound(host))?))).collect();
        usable.sort_by_key(|(_, host)| &host.metadata.name);
        let refuse = |message: String, remedy| {
            Blocker::new(Code::NoHostAvailable, title(self.control_plane), message, remedy)
        };
        match (search.candidates(), chosen) {
            (Ok(free), None) => Ok((free.first().copied().cloned(), None)),
            (Ok(_), Some(_)) => {
                Err(refuse("it has a spare host, so none need be given up".into(), "leave out --give-up"))
            }
            (Err(_), Some(name)) => {
                let found = usable.iter().find(|(_, host)| host.name_any() == name);
                let message = format!(
                    "{name} is none of its hosts, is in error or marked unhealthy, or is outside its hostSelector"
                );
                found
                    .map(|(machine, _)| (None, Some(*machine)))
                    .ok_or_else(|| refuse(message, "name another"))
            }
            (Err(_), None)
                if usable.iter().any(|(it, _)| self.holds_nothing(it) || super::is_discarded(it)) =>
            {
                Ok((None, None))
            }
            (Err(none), None) => {
                let message = format!("{}, and none of its own could be used again", none.message);
                let first = usable.first().map(|(machine, _)| (None, Some(*machine)));
                first.ok_or_else(|| refuse(message, "add or mend a BareMetalHost that matches its template"))
            }
        }
    }
}
