//! The controllers' writes, each of which happens whole or not at all.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt};
use refit_api::host::{BareMetalHostSpec, HostImage};
use refit_api::keys::{annotation, label};
use refit_api::metal3::Metal3Machine;

use super::objects::revise;
use super::policy::set_title;
use super::server::NAMESPACE;
use super::{Deletion, Machine, Owner, Reboot, Set, Template, Update, World};
use crate::host;
use crate::membership::{FENCE_URL, MemberId};
use crate::policy::{Asks, Ledger, Turns};

/// A `version` is the resourceVersion that the write is bound to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    CreateSet {
        pool: String,
        template: Template,
        replicas: usize,
    },
    Scale {
        set: String,
        replicas: usize,
        version: u64,
    },
    CatchUp {
        set: String,
        version: u64,
    },
    DeleteSet {
        set: String,
    },

    Record {
        owner: Owner,
        machine: String,
        version: Option<u64>,
    },
    CreateMachine {
        machine: String,
        owner: Owner,
        template: Template,
        first: bool,
        failure_domain: Option<String>,
    },
    Forget {
        owner: Owner,
    },
    DeleteMachine {
        machine: String,
    },

    MoveLeader {
        to: MemberId,
    },
    RemoveMember {
        id: MemberId,
    },
    Fence,
    Unhook {
        machine: String,
    },

    Status {
        machine: String,
        node: Option<String>,
        available: bool,
    },
    Drain {
        machine: String,
    },
    AtHook {
        machine: String,
    },
    DeleteInfrastructure {
        machine: String,
    },
    DeleteNode {
        machine: String,
    },
    FinishMachine {
        machine: String,
    },

    Choose {
        machine: String,
        host: String,
        version: Option<String>,
    },
    Unchoose {
        machine: String,
        version: Option<String>,
    },
    Claim {
        machine: String,
        host: String,
        version: Option<String>,
    },
    Provision {
        machine: String,
        host: String,
        version: Option<String>,
    },
    Deprovision {
        machine: String,
        host: String,
        version: Option<String>,
    },
    Release {
        machine: String,
        host: String,
        version: Option<String>,
    },
    FinishInfrastructure {
        machine: String,
    },

    /// Fails if the asker has been edited since.
    Ask {
        asker: String,
        asks: Asks,
    },
    Turns(Box<Turns>),
    /// Fails if the operator has retried since, as that is an annotation on the Cluster too.
    Ledger {
        ledger: Arc<Ledger>,
        retries: u32,
    },
    Reboot {
        machine: String,
    },
    Rebooted {
        machine: String,
    },
    Update {
        machine: String,
        update: Update,
    },
}

impl World {
    /// `None` if the API server or etcd refuses it.
    pub(super) fn write(&mut self, write: &Write) -> Option<()> {
        match write.clone() {
            Write::CreateSet { pool, template, replicas } => {
                self.serial += 1;
                let set = Set { pool, template, replicas, behind: false, version: 0 };
                self.sets.insert(format!("{}-{:03}", set.pool, self.serial), set);
            }
            Write::Scale { set, replicas, version } => {
                let scaled = self.revise_set(&set, version)?;
                (scaled.replicas, scaled.behind) = (replicas, true);
                self.governance.iter_mut().for_each(|it| it.revise(set_title(&set)));
            }
            Write::CatchUp { set, version } => self.revise_set(&set, version)?.behind = false,
            Write::DeleteSet { set } => drop(self.sets.remove(&set)?),

            Write::Record { owner, machine, version } => {
                if let Owner::Set(set) = &owner {
                    self.revise_set(set, version?)?;
                }
                self.serial += 1;
                self.creating.insert(owner, machine);
            }
            Write::CreateMachine { machine, owner, template, first, failure_domain } => {
                self.create_machine(machine, owner, template, first, failure_domain)?;
            }
            Write::Forget { owner } => drop(self.creating.remove(&owner)),
            Write::DeleteMachine { machine } => {
                self.machines.get_mut(&machine)?.deletion.get_or_insert(Deletion::Begun);
            }

            Write::MoveLeader { to } => self.etcd.move_leader(to).ok()?,
            Write::RemoveMember { id } => self.etcd.remove(id).ok()?,
            Write::Fence => self.etcd.add_learner(FENCE_URL).ok().map(drop)?,
            Write::Unhook { machine } => self.machines.get_mut(&machine)?.hooked = false,

            Write::Status { machine, node, available } => {
                let machine = self.machines.get_mut(&machine)?;
                self.initialized |= machine.first && node.is_some();
                if machine.node != node {
                    revise(machine.infrastructure.as_mut()?, |object| object.spec.provider_id = node.clone());
                }
                (machine.node, machine.available) = (node, available);
            }
            Write::Drain { machine } => self.machines.get_mut(&machine)?.deletion = Some(Deletion::Drained),
            Write::AtHook { machine } => self.machines.get_mut(&machine)?.deletion = Some(Deletion::AtHook),
            Write::DeleteInfrastructure { machine } => {
                let now = Some(Time(self.now()));
                revise(self.infrastructure_mut(&machine)?, |object| object.metadata.deletion_timestamp = now);
            }
            Write::DeleteNode { machine } => self.machines.get_mut(&machine)?.node = None,
            Write::FinishMachine { machine } => drop(self.machines.remove(&machine)?),

            Write::Choose { machine, host, version } => {
                let key = host::key(&self.servers.get(&host)?.object);
                let object =
                    self.infrastructure_mut(&machine).filter(|it| it.resource_version() == version)?;
                revise(object, |object| drop(object.annotations_mut().insert(annotation::HOST.into(), key)));
            }
            Write::Unchoose { machine, version } => {
                let object =
                    self.infrastructure_mut(&machine).filter(|it| it.resource_version() == version)?;
                revise(object, |object| drop(object.annotations_mut().remove(annotation::HOST)));
            }
            Write::Claim { machine, host, version } => {
                let consumer = ObjectReference {
                    api_version: Some(Metal3Machine::api_version(&()).into()),
                    kind: Some(Metal3Machine::kind(&()).into()),
                    namespace: Some(NAMESPACE.into()),
                    name: Some(machine),
                    ..Default::default()
                };
                self.patch_host(&host, version, |spec| spec.consumer_ref = Some(consumer))?;
            }
            Write::Provision { machine, host, version } => {
                let url = self.machines.get(&machine)?.template.image.clone();
                let image = Some(HostImage { url, ..Default::default() });
                self.patch_host(&host, version, |spec| (spec.image, spec.online) = (image, true))?;
            }
            Write::Deprovision { host, version, .. } => {
                self.patch_host(&host, version, |spec| (spec.image, spec.online) = (None, false))?;
            }
            Write::Release { host, version, .. } => {
                self.patch_host(&host, version, |spec| spec.consumer_ref = None)?;
            }
            Write::FinishInfrastructure { machine } => self.machines.get_mut(&machine)?.infrastructure = None,

            Write::Ask { asker, asks } => {
                let governance =
                    self.governance.as_mut().filter(|it| it.generation(&asker) == asks.generation)?;
                governance.asks.insert(asker, asks);
            }
            Write::Turns(turns) => self.governance.as_mut()?.turns = *turns,
            Write::Ledger { ledger, retries } => {
                self.governance.as_mut().filter(|it| it.retries == retries)?.ledger = ledger;
            }
            Write::Reboot { machine } => *self.machines.get_mut(&machine)?.reboot.as_mut()? = Reboot::Begun,
            Write::Rebooted { machine } => self.machines.get_mut(&machine)?.reboot = None,
            Write::Update { machine, update } => self.write_update(&machine, update)?,
        }
        Some(())
    }

    fn create_machine(
        &mut self,
        name: String,
        owner: Owner,
        template: Template,
        first: bool,
        failure_domain: Option<String>,
    ) -> Option<()> {
        if self.machines.contains_key(&name) {
            return None;
        }
        let hooked = owner == Owner::ControlPlane;
        let mut infrastructure = Metal3Machine::new(&name, Default::default());
        infrastructure.metadata.namespace = Some(NAMESPACE.into());
        infrastructure.metadata.creation_timestamp = Some(Time(self.now()));
        infrastructure.spec.failure_domain = failure_domain.clone();
        if hooked {
            infrastructure.labels_mut().insert(label::CONTROL_PLANE.into(), String::new());
        }
        let machine = Machine {
            owner,
            template,
            failure_domain,
            first,
            created: self.serial,
            infrastructure: Some(Arc::new(infrastructure)),
            node: None,
            available: false,
            condemned: false,
            hooked,
            deletion: None,
            held: false,
            reboot: None,
            updater: Default::default(),
        };
        self.machines.insert(name, machine);
        Some(())
    }

    fn revise_set(&mut self, name: &str, version: u64) -> Option<&mut Set> {
        let set = self.sets.get_mut(name).filter(|set| set.version == version)?;
        set.version += 1;
        Some(set)
    }

    fn infrastructure_mut(&mut self, machine: &str) -> Option<&mut Arc<Metal3Machine>> {
        self.machines.get_mut(machine)?.infrastructure.as_mut()
    }

    fn patch_host(
        &mut self,
        host: &str,
        version: Option<String>,
        change: impl FnOnce(&mut BareMetalHostSpec),
    ) -> Option<()> {
        let server =
            self.servers.get_mut(host).filter(|server| server.object.resource_version() == version)?;
        revise(&mut server.object, |host| change(&mut host.spec));
        Some(())
    }
}
