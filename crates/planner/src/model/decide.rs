//! The controllers: from each planner's step to the writes that carry it out.
//!
//! Owners plan again from live reads before they write, so a stale cache only delays them, and here they
//! read live from the start. Hosts are chosen from the caches, and only the outcome is confirmed live.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use refit_api::cluster;
use refit_api::keys::annotation;

use super::observe::CONTROL_PLANE;
use super::policy::{control_plane_title, deployment_title, set_title};
use super::{Deletion, Machine, Owner, Template, Update, World, Write};
use crate::deletion::{self, Part};
use crate::{Blocker, control_plane, deployment, host, machine_set};

/// One object's reconciler. Each runs beside all the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Controller {
    Infrastructure(String),
    Machine(String),
    ControlPlane,
    Deployment(String),
    Set(String),
    /// These three run only under a policy. A health check and an updater are told apart by their Machine.
    Check(String),
    Agent(String),
    Issuer,
}

impl World {
    /// What the control plane or a MachineDeployment waits for.
    pub fn blocker(&self) -> Option<Blocker> {
        self.control_plane_blocker().or_else(|| Blocker::foremost(self.pool_blockers()))
    }

    /// What each of them waits for.
    pub fn blockers(&self) -> Vec<Blocker> {
        self.control_plane_blocker().into_iter().chain(self.pool_blockers()).collect()
    }

    fn control_plane_blocker(&self) -> Option<Blocker> {
        match control_plane::plan(&self.control_plane_state()) {
            control_plane::Step::Wait(blocker) => Some(blocker),
            _ => None,
        }
    }

    fn pool_blockers(&self) -> impl Iterator<Item = Blocker> {
        self.spec.pools.keys().filter_map(|pool| match deployment::plan(&self.deployment_state(pool)?) {
            deployment::Step::Wait(blocker) => Some(blocker),
            _ => None,
        })
    }

    pub(super) fn controllers(&self) -> impl Iterator<Item = Controller> {
        let infrastructure = self.cached_infrastructure.keys().cloned().map(Controller::Infrastructure);
        infrastructure
            .chain(self.machines.keys().cloned().map(Controller::Machine))
            .chain([Controller::ControlPlane])
            .chain(self.spec.pools.keys().cloned().map(Controller::Deployment))
            .chain(self.sets.keys().cloned().map(Controller::Set))
            .chain(self.governance.iter().flat_map(|_| {
                let each = |name: &String| [Controller::Check, Controller::Agent].map(|of| of(name.clone()));
                self.machines.keys().flat_map(each).chain([Controller::Issuer])
            }))
    }

    pub(super) fn decide(&self, controller: &Controller) -> Vec<Write> {
        match controller {
            Controller::Infrastructure(name) => self.decide_host(name).into_iter().collect(),
            Controller::Machine(name) => self.decide_machine(name).into_iter().collect(),
            Controller::ControlPlane => {
                let (step, asks) = control_plane::decide(&self.control_plane_state());
                self.steer_control_plane(step)
                    .into_iter()
                    .chain(self.ask(control_plane_title(), asks))
                    .collect()
            }
            Controller::Deployment(name) => self.decide_deployment(name).unwrap_or_default(),
            Controller::Set(name) => self.decide_set(name).unwrap_or_default(),
            Controller::Check(name) => self.decide_check(name).into_iter().collect(),
            Controller::Agent(name) => self.decide_agent(name).into_iter().collect(),
            Controller::Issuer => self.decide_issuer().into_iter().collect(),
        }
    }

    fn steer_control_plane(&self, step: control_plane::Step) -> Vec<Write> {
        use control_plane::Step;
        let write = match step {
            Step::Create { first, failure_domain } => {
                let template = &self.spec.control_plane.template;
                return self.create(Owner::ControlPlane, template, first, failure_domain);
            }
            Step::Delete { machine, .. } => Write::DeleteMachine { machine },
            Step::Remediate { record } => Write::DeleteMachine { machine: record.machine },
            Step::MoveLeader { to, .. } => Write::MoveLeader { to },
            Step::RemoveMember { id, .. } => Write::RemoveMember { id },
            Step::Fence { .. } => Write::Fence,
            Step::Release { machine } => Write::Unhook { machine },
            Step::Spare { machine, id } => Write::Update { machine, update: Update::Spare(id) },
            // No host here has a VIP.
            Step::Cordon { .. } => return Vec::new(),
            Step::Wait(_) | Step::Settled => return self.forget(Owner::ControlPlane),
        };
        vec![write]
    }

    fn decide_deployment(&self, pool: &str) -> Option<Vec<Write>> {
        use deployment::Step;
        let state = self.deployment_state(pool)?;
        let write = match deployment::plan(&state) {
            Step::CreateSet { replicas } => {
                let template = self.spec.pools.get(pool)?.template.clone();
                Some(Write::CreateSet { pool: pool.into(), template, replicas })
            }
            Step::Scale { set, replicas } => {
                Some(Write::Scale { version: self.sets.get(&set)?.version, set, replicas })
            }
            Step::DeleteSet { set } => Some(Write::DeleteSet { set }),
            // Only packages are updated in place here.
            Step::Move { .. } | Step::Wait(_) | Step::Settled => None,
        };
        Some(write.into_iter().chain(self.ask(deployment_title(pool), deployment::asks(&state))).collect())
    }

    fn decide_set(&self, name: &str) -> Option<Vec<Write>> {
        use machine_set::Step;
        let owner = Owner::Set(name.into());
        let state = self.set_state(name)?;
        let mut writes = match machine_set::plan(&state) {
            Step::Create { .. } => self.create(owner, &self.sets.get(name)?.template, false, None),
            Step::Delete { machines } | Step::Remediate { machines } => {
                machines.into_iter().map(|machine| Write::DeleteMachine { machine }).collect()
            }
            Step::Wait(_) | Step::Settled => self.forget(owner),
        };
        writes.extend(self.ask(set_title(name), machine_set::asks(&state)));
        if let Some(set) = self.sets.get(name).filter(|set| set.behind && writes.is_empty()) {
            writes.push(Write::CatchUp { set: name.into(), version: set.version });
        }
        Some(writes)
    }

    fn create(&self, owner: Owner, template: &Template, first: bool, domain: Option<String>) -> Vec<Write> {
        let (prefix, version) = match &owner {
            Owner::ControlPlane => (CONTROL_PLANE, None),
            Owner::Set(name) => (name.as_str(), self.sets.get(name).map(|set| set.version)),
        };
        let unfinished = self.creating.get(&owner).filter(|name| !self.machines.contains_key(*name));
        let machine = unfinished.cloned().unwrap_or_else(|| format!("{prefix}-{:03}", self.serial));
        vec![
            Write::Record { owner: owner.clone(), machine: machine.clone(), version },
            Write::CreateMachine {
                machine,
                owner: owner.clone(),
                template: template.clone(),
                first,
                failure_domain: domain,
            },
            Write::Forget { owner },
        ]
    }

    fn forget(&self, owner: Owner) -> Vec<Write> {
        self.creating.contains_key(&owner).then_some(Write::Forget { owner }).into_iter().collect()
    }

    fn decide_machine(&self, name: &str) -> Option<Write> {
        let seen = self.machines.get(name)?;
        let machine = name.to_owned();
        // Once its host is gone, there is no Node to read.
        let status = self.status(name, seen).filter(|_| seen.infrastructure.is_some());
        if let Some((node, available)) = status.filter(|(n, a)| (n, *a) != (&seen.node, seen.available)) {
            return Some(Write::Status { machine, node, available });
        }
        let stage = seen.deletion?;
        let infrastructure = match &seen.infrastructure {
            None => Part::Gone,
            Some(object) if object.metadata.deletion_timestamp.is_some() => Part::Deleting,
            Some(_) => Part::Present,
        };
        let state = deletion::State {
            machine: &self.deleted(seen),
            has_node: seen.node.is_some(),
            restoring: false,
            drained: stage >= Deletion::Drained,
            volumes_detached: true,
            infrastructure,
            config: Part::Gone,
            now: self.now(),
        };
        use deletion::Step;
        match deletion::plan(&state) {
            Step::Drain { .. } => self.api_is_up().then_some(Write::Drain { machine }),
            Step::AwaitPreTerminateHooks(_) => {
                (stage < Deletion::AtHook).then_some(Write::AtHook { machine })
            }
            Step::DeleteInfrastructure => {
                (infrastructure == Part::Present).then_some(Write::DeleteInfrastructure { machine })
            }
            Step::DeleteNode { .. } => Some(Write::DeleteNode { machine }),
            Step::Finish => Some(Write::FinishMachine { machine }),
            Step::AwaitPreDrainHooks(_) | Step::AwaitVolumes { .. } | Step::DeleteConfig => None,
        }
    }

    fn deleted(&self, machine: &Machine) -> cluster::Machine {
        let mut object = cluster::Machine::default();
        if machine.hooked {
            object.annotations_mut().insert(annotation::ETCD_HOOK.into(), String::new());
        }
        object.status.get_or_insert_default().deletion.wait_for_pre_terminate_hook_start_time =
            (machine.deletion == Some(Deletion::AtHook)).then(|| Time(self.now()));
        object
    }

    fn decide_host(&self, name: &str) -> Option<Write> {
        use host::Step;
        let cached = self.cached_infrastructure.get(name)?;
        let (step, live) = (self.host_step(cached, &self.cached_hosts), self.machines.get(name)?);
        let is_current = live.infrastructure.as_ref()?.resource_version() == cached.resource_version();
        let has_unseen_claim =
            || self.server_of(name).is_some() && host::held(cached, &self.cached_hosts).is_none();
        let step = match step {
            Step::Claim(_) | Step::Finish if !is_current => return None,
            Step::Choose(_) | Step::Unchoose if has_unseen_claim() => return None,
            Step::Finish => self.host_step(cached, &self.hosts().cloned().collect::<Vec<_>>()),
            step => step,
        };
        let machine = name.to_owned();
        let bound = |host: host::Host| (host.name_any(), host.resource_version());
        Some(match step {
            Step::Choose(host) => {
                Write::Choose { machine, host: host.name_any(), version: cached.resource_version() }
            }
            Step::Unchoose => Write::Unchoose { machine, version: cached.resource_version() },
            Step::Claim(host) => {
                let (host, version) = bound(host);
                Write::Claim { machine, host, version }
            }
            Step::Provision(host) => {
                let (host, version) = bound(host);
                Write::Provision { machine, host, version }
            }
            Step::Deprovision(host) => {
                let (host, version) = bound(host);
                Write::Deprovision { machine, host, version }
            }
            Step::Release(host) => {
                let (host, version) = bound(host);
                Write::Release { machine, host, version }
            }
            Step::Finish => Write::FinishInfrastructure { machine },
            Step::Provisioned(_) | Step::Wait(_) => return None,
        })
    }
}
