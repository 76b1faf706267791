//! A control plane or MachineDeployment with its Machines, whichever controllers run it.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::{Machine, MachineDeployment, MachineSet};
use refit_api::conditions::{self, Conditions};
use refit_api::host::BareMetalHost;
use refit_api::keys::{annotation, label, label_value};
use refit_api::metal3::Metal3Machine;
use refit_api::upgrade::{OwnerKind, Revision};
use serde_json::Value;

use super::stage;
use crate::inventory::Inventory;
use crate::{Blocker, Cause, Code, Replica, control_plane, revision, words};

#[derive(Clone, Debug)]
pub struct Owner<'a> {
    pub kind: OwnerKind,
    pub name: &'a str,
    pub raw: &'a Value,
    pub replicas: usize,
    /// With those being deleted.
    pub machines: Vec<&'a Machine>,
    pub(crate) inventory: &'a Inventory,
    pub(crate) now: Timestamp,
}

impl<'a> Owner<'a> {
    pub fn of(inventory: &'a Inventory, kind: OwnerKind, name: &str) -> Option<Self> {
        let (raw, pool) = (inventory.owner(kind, name)?, label_value(name));
        let is_own = |machine: &&Machine| match kind {
            OwnerKind::KubeadmControlPlane => machine.is_control_plane(),
            OwnerKind::MachineDeployment => machine.labels().get(label::DEPLOYMENT_NAME) == Some(&pool),
        };
        Some(Self {
            kind,
            name: raw["metadata"]["name"].as_str()?,
            raw,
            replicas: raw["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(1),
            machines: inventory.machines.values().map(AsRef::as_ref).filter(is_own).collect(),
            inventory,
            now: Timestamp::MIN,
        })
    }

    /// The control plane first.
    pub fn all(inventory: &'a Inventory) -> Vec<Self> {
        let plane =
            inventory.control_plane.iter().map(|own| (OwnerKind::KubeadmControlPlane, own.name_any()));
        let pools = inventory.deployments.keys().map(|name| (OwnerKind::MachineDeployment, name.clone()));
        plane.chain(pools).filter_map(|(kind, name)| Self::of(inventory, kind, &name)).collect()
    }

    /// Until it is told the time, `rollout.after` and expiring certificates make no machine outdated.
    pub fn at(self, now: Timestamp) -> Self {
        Self { now, ..self }
    }

    pub fn title(&self) -> String {
        format!("{:?}/{}", self.kind, self.name)
    }

    pub fn revision(&self) -> Revision {
        stage::revision(self.kind, self.raw)
    }

    /// The merge patch that makes it use this revision.
    pub fn point_at(&self, revision: &Revision) -> Value {
        stage::pointing_at(self.kind, revision)
    }

    pub fn outdated(&self) -> Vec<&'a Machine> {
        self.machines.iter().copied().filter(|machine| self.is_outdated(machine)).collect()
    }

    /// The Machines that match its spec, less those being deleted.
    pub fn fresh(&self) -> Vec<&'a Machine> {
        self.staying().filter(|machine| !self.is_outdated(machine)).collect()
    }

    /// Whether it has machines to replace, or has yet to see the last replacement through.
    pub fn is_rolling(&self) -> bool {
        let coming = |machine: &&Machine| machine.node_name().is_none();
        !self.outdated().is_empty() || self.machines.len() < self.replicas || self.machines.iter().any(coming)
    }

    pub(super) fn staying(&self) -> impl Iterator<Item = &'a Machine> {
        self.machines.iter().copied().filter(|machine| machine.metadata.deletion_timestamp.is_none())
    }

    pub(crate) fn is_outdated(&self, machine: &Machine) -> bool {
        !self.causes(machine).is_empty()
    }

    /// Why one of its machines is outdated.
    pub(crate) fn causes(&self, machine: &Machine) -> Vec<Cause> {
        if let Some(deployment) = self.deployment() {
            let wanted = &deployment.spec.template.spec;
            return match self.set_of(machine) {
                Some(set) => revision::causes(deployment, set, self.now).collect(),
                None => (machine.spec.parsed_version() != wanted.parsed_version())
                    .then(|| {
                        let version = wanted.version.as_deref().unwrap_or("none");
                        Cause::new(
                            "its version differs from the template's",
                            "spec.template.spec.version",
                            version,
                        )
                    })
                    .into_iter()
                    .collect(),
            };
        }
        let Some(own) = &self.inventory.control_plane else { return Vec::new() };
        let Ok(version) = own.spec.version.parse() else { return Vec::new() };
        let config =
            machine.spec.bootstrap.config_ref.as_ref().and_then(|to| self.inventory.configs.get(&to.name));
        let parts = (machine, self.infrastructure(machine), config.map(AsRef::as_ref));
        control_plane::causes(own, &version, parts, self.now).collect()
    }

    pub(crate) fn deployment(&self) -> Option<&'a MachineDeployment> {
        self.inventory
            .deployments
            .get(self.name)
            .filter(|_| self.kind == OwnerKind::MachineDeployment)
            .map(AsRef::as_ref)
    }

    fn set_of(&self, machine: &Machine) -> Option<&'a MachineSet> {
        let owner = machine.owner_references().iter().find(|owner| owner.kind == "MachineSet");
        let name = owner.map(|owner| &owner.name).or(machine.labels().get(label::SET_NAME))?;
        self.inventory.sets.get(name).map(AsRef::as_ref)
    }

    pub(crate) fn owns_set(&self, set: &MachineSet) -> bool {
        set.owner_references()
            .iter()
            .any(|owner| owner.kind == "MachineDeployment" && owner.name == self.name)
    }

    pub(crate) fn infrastructure(&self, machine: &Machine) -> Option<&'a Metal3Machine> {
        self.inventory.infrastructure.get(&machine.spec.infrastructure_ref.name).map(AsRef::as_ref)
    }

    pub(super) fn host(&self, machine: &Machine) -> Option<&'a BareMetalHost> {
        let name = self.infrastructure(machine)?.annotations().get(annotation::HOST)?.rsplit('/').next()?;
        self.inventory.hosts.get(name).map(AsRef::as_ref)
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&'a str> {
        self.raw["metadata"]["annotations"][key].as_str()
    }

    /// What keeps it from being at its spec and healthy. Its Machines and its controller must both agree.
    pub fn unsettled(&self) -> Option<Blocker> {
        let own = |code, message: String, remedy: &str| Blocker::new(code, self.title(), message, remedy);
        let unavailable =
            self.machines.iter().map(|machine| Replica::of(machine)).filter(|own| !own.available);
        let by_machines = Blocker::foremost(unavailable.map(|replica| replica.wait()));
        let (outdated, count) = (self.outdated().len(), self.machines.len());
        let behind = (outdated > 0 || count != self.replicas).then(|| {
            let message = format!(
                "it has {}, {outdated} outdated, and is to have {}",
                words::count(count, "machine"),
                self.replicas
            );
            own(Code::MachineNotAvailable, message, "if this lasts, read its conditions")
        });
        if self.is_paused() && (behind.is_some() || by_machines.is_some()) {
            return Some(self.paused());
        }
        // A paused control plane reports nothing, so its status may be of any age.
        let reported = self.reported().filter(|_| !self.is_paused());
        Blocker::foremost(reported.into_iter().chain(by_machines)).or(behind).or_else(|| {
            let (status, generation) = (&self.raw["status"], self.raw["metadata"]["generation"].as_i64());
            let counted = status["upToDateReplicas"].as_u64().unwrap_or(0) == self.replicas as u64;
            let agrees = counted && status["observedGeneration"].as_i64() >= generation;
            let message = "its controller has yet to report it up to date".into();
            (!agrees && !self.is_paused()).then(|| {
                own(Code::MachineNotAvailable, message, "if this lasts, check that its controller runs")
            })
        })
    }

    /// What its controller says is wrong.
    fn reported(&self) -> Option<Blocker> {
        if let Some(deployment) = self.deployment() {
            return Blocker::of(deployment);
        }
        let own = self.inventory.control_plane.as_deref()?;
        // Upstream's controller has no `Waiting`.
        let checks = [
            (conditions::ETCD_CLUSTER_HEALTHY, Code::EtcdMemberUnhealthy),
            (conditions::CONTROL_PLANE_COMPONENTS_HEALTHY, Code::ComponentUnhealthy),
        ];
        let failing = |(type_, code)| {
            let condition = own.condition(type_).filter(|condition| condition.status != "True")?;
            let message = format!(
                "its condition {type_} is {}: {}",
                condition.status,
                words::quote(&condition.message)
            );
            Some(Blocker::new(code, self.title(), message, "if this lasts, check what the message names"))
        };
        let steady = self.machines.iter().all(|machine| Replica::of(machine).available);
        // It picks an older machine to remove first, and then waits for this one's Node.
        let in_the_way = || {
            let machine = self.staying().find(|machine| {
                machine.node_name().is_none()
                    && machine.spec.provider_id.is_none()
                    && self.is_outdated(machine)
            })?;
            let message =
                "it is outdated and has never joined, and upstream's controller may wait for it for good";
            Some(Blocker::new(
                Code::MachineFailed,
                format!("Machine/{}", machine.name_any()),
                message,
                "if this lasts, delete it",
            ))
        };
        let upstream = own.condition(conditions::WAITING).is_none();
        Blocker::of(own)
            .or_else(|| in_the_way().filter(|_| upstream))
            .or_else(|| checks.into_iter().filter(|_| steady).find_map(failing))
    }
}
