//! Each planner's state, as its controller would read it from a [`World`].

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::Version;
use refit_api::keys::annotation;
use refit_api::metal3::Metal3Machine;

use super::policy::{control_plane_title, deployment_title, set_title};
use super::{Deletion, Failure, Machine, Owner, Server, Set, Stage, Template, World};
use crate::control_plane::{self, Departure, Etcd, Joined, Progress};
use crate::host::{self, Host};
use crate::machine_set::Part;
use crate::membership::{Member, Membership};
use crate::{Blocker, Code, Health, Replica, deployment, machine_set, preflight};

pub(super) const CONTROL_PLANE: &str = "control-plane";

pub(super) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}

impl World {
    pub fn owned_by(&self, owner: &Owner) -> impl Iterator<Item = (&String, &Machine)> {
        self.machines.iter().filter(move |(_, machine)| machine.owner == *owner)
    }

    /// The host that this Machine has claimed, and its name.
    pub fn server_of(&self, machine: &str) -> Option<(&String, &Server)> {
        self.servers.iter().find(|(_, server)| {
            server.object.spec.consumer_ref.as_ref().is_some_and(|by| by.name.as_deref() == Some(machine))
        })
    }

    /// The versions of the control-plane Machines that have a Node.
    pub fn running_versions(&self) -> Vec<Version> {
        let joined = self.owned_by(&Owner::ControlPlane).filter(|(_, machine)| machine.node.is_some());
        joined.map(|(_, machine)| machine.template.version.clone()).collect()
    }

    pub fn control_plane_state(&self) -> control_plane::State {
        let spec = &self.spec.control_plane;
        let workers = self.machines.values().filter(|machine| machine.owner != Owner::ControlPlane);
        control_plane::State {
            name: CONTROL_PLANE.into(),
            replicas: spec.replicas,
            max_surge: spec.max_surge,
            version: spec.template.version.clone(),
            failure_domains: spec.failure_domains.clone(),
            initialized: self.initialized,
            machines: self.owned_by(&Owner::ControlPlane).map(|(name, m)| self.seen(name, m)).collect(),
            etcd: self.etcd_state(),
            oldest_worker: workers.map(|machine| &machine.template.version).min().cloned(),
            hold: None,
            retries: Default::default(),
            remediating: None,
            leave: self.leave(&control_plane_title(), &control_plane_title()),
            now: self.now(),
        }
    }

    pub fn deployment_state(&self, pool: &str) -> Option<deployment::State> {
        let spec = self.spec.pools.get(pool)?;
        let object = deployment_title(pool);
        let sets = self.sets.iter().filter(|(_, set)| set.pool == pool);
        let has_joined =
            |name: &str| self.owned_by(&Owner::Set(name.into())).any(|(_, it)| it.node.is_some());
        let newest =
            sets.clone().filter(|(name, _)| has_joined(name)).map(|(_, set)| &set.template.version).max();
        let raised = newest.is_some_and(|newest| *newest < spec.template.version);
        let (mut current, mut old) = (None, Vec::new());
        for (name, set) in sets {
            let state = self.set_state(name)?;
            let recorded = self.creating.get(&Owner::Set(name.clone()));
            let seen = deployment::Set {
                name: name.clone(),
                replicas: set.replicas,
                order: state.order,
                creating: recorded.is_some_and(|machine| !self.machines.contains_key(machine)),
                behind: set.behind,
                blocker: match machine_set::plan(&state) {
                    machine_set::Step::Wait(blocker) => Some(blocker),
                    _ => None,
                },
                machines: state.machines,
            };
            if set.template == spec.template { current = Some(seen) } else { old.push(seen) }
        }
        let hold = self.preflight(&object, &spec.template, raised);
        let (replicas, strategy) = (spec.replicas, spec.strategy);
        let leave = self.leave(&object, &object);
        Some(deployment::State { object, replicas, strategy, paused: false, current, old, hold, leave })
    }

    pub(super) fn set_state(&self, name: &str) -> Option<machine_set::State> {
        let (set, owner) = (self.sets.get(name)?, Owner::Set(name.into()));
        let pool = self.spec.pools.get(&set.pool)?;
        let is_current = |other: &Set| other.pool == set.pool && other.template == pool.template;
        let (title, deployment) = (set_title(name), deployment_title(&set.pool));
        let asked = self.governance.as_ref().and_then(|it| it.asks_of(&deployment)).unwrap_or_default();
        Some(machine_set::State {
            replicas: set.replicas,
            order: pool.order,
            unreachable: self.unreachable(),
            max_in_flight: pool.max_in_flight,
            superseded: !is_current(set) && self.sets.values().any(is_current),
            machines: self.owned_by(&owner).map(|(name, machine)| self.replica(name, machine)).collect(),
            hold: self.preflight(&title, &set.template, false),
            leave: self.leave(&title, &deployment),
            part: if is_current(set) { Part::Current(pool.replicas) } else { Part::Old(asked.to_vec()) },
        })
    }

    pub(super) fn host_step(&self, machine: &Metal3Machine, hosts: &[Host]) -> host::Step {
        let failure_domain = machine.spec.failure_domain.as_deref();
        let peers: Vec<_> = self.cached_infrastructure.values().cloned().collect();
        host::plan(&host::State {
            machine,
            hosts,
            peers: &peers,
            failure_domain,
            hold: None,
            now: self.now(),
        })
    }

    /// The Node and the availability that the Machine's status should show. `None` if nothing answers.
    pub(super) fn status(&self, name: &str, machine: &Machine) -> Option<(Option<String>, bool)> {
        let registered = self.server_of(name).and_then(|(host, server)| {
            Some((host, server, server.system.as_ref().filter(|system| system.registered)?))
        });
        let available = registered.is_some_and(|(_, server, system)| match system.control_plane {
            true => self.serves(server),
            false => system.stage == Stage::Joined && server.failure != Some(Failure::Power),
        });
        let node = registered.map(|(host, ..)| host).or(machine.node.as_ref()).cloned();
        self.api_is_up().then_some((node, available && machine.reboot.is_none()))
    }

    pub(super) fn now(&self) -> Timestamp {
        at(self.serial)
    }

    fn preflight(&self, object: &str, template: &Template, raised: bool) -> Option<Blocker> {
        let control_plane = preflight::ControlPlane {
            name: CONTROL_PLANE.into(),
            target: self.spec.control_plane.template.version.clone(),
            running: self.running_versions(),
        };
        let version = Some(&template.version);
        preflight::check(
            preflight::Workers { object, version, raised, kubeadm: true, skip: "" },
            &control_plane,
        )
        .err()
    }

    pub(super) fn replica(&self, name: &str, machine: &Machine) -> Replica {
        let mark = machine.updater.mark.clone().filter(|_| machine.deletion.is_none()).map(Box::new);
        let available =
            machine.available && machine.deletion.is_none() && !machine.condemned && mark.is_none();
        let waiting = machine.infrastructure.as_ref().filter(|_| !available);
        let blocker = waiting.and_then(|object| match self.host_step(object, &self.cached_hosts) {
            host::Step::Wait(blocker) => Some(blocker),
            _ => None,
        });
        let (created, deleting) = (at(machine.created), machine.deletion.is_some());
        Replica {
            name: name.into(),
            created,
            host: machine.node.clone(),
            nodeless: machine.node.is_none(),
            deleting,
            marked: false,
            condemned: machine.condemned,
            available,
            blocker,
            mark,
            bound_for: None,
        }
    }

    fn seen(&self, name: &str, machine: &Machine) -> control_plane::Machine {
        let server = self.server_of(name);
        let undecided = |object: &Metal3Machine| !object.annotations().contains_key(annotation::HOST);
        let progress = match (&machine.node, server) {
            (Some(node), _) => {
                let dark = |(_, server): (_, &Server)| {
                    server.system.is_none() || server.failure == Some(Failure::Power)
                };
                let components = match machine.available {
                    true => Health::Healthy,
                    false => Health::Failing("its API server is not ready".into()),
                };
                let silent = !machine.available && server.is_none_or(dark);
                Progress::Joined(Joined { node: node.clone(), silent, components, vip: Default::default() })
            }
            (None, _) if machine.infrastructure.as_deref().is_some_and(undecided) => Progress::Hostless,
            (None, _) => Progress::Joining,
        };
        let outdated = machine.template != self.spec.control_plane.template;
        let inspected = server.filter(|_| self.addresses_known);
        control_plane::Machine {
            replica: self.replica(name, machine),
            version: Some(machine.template.version.clone()),
            outdated: outdated.then(|| "its template has changed".into()),
            failure_domain: machine.failure_domain.clone(),
            addresses: inspected.map(|(_, server)| server.object.name_any()).into_iter().collect(),
            progress,
            replaces: None,
            departure: machine.deletion.map(|deletion| match deletion {
                _ if !machine.hooked => Departure::Released,
                Deletion::AtHook => Departure::AtHook,
                Deletion::Begun | Deletion::Drained => Departure::Draining,
            }),
        }
    }

    fn unreachable(&self) -> Option<Blocker> {
        (!self.api_is_up()).then(|| {
            let object = control_plane_title();
            Blocker::new(Code::WorkloadUnreachable, object, "no API server answers", "bring its hosts back")
        })
    }

    fn etcd_state(&self) -> Etcd {
        if let Some(blocker) = self.unreachable() {
            return Etcd::Unreachable(blocker);
        }
        if self.spec.control_plane.external_etcd {
            return Etcd::External;
        }
        let members = self.etcd.members().iter().map(|member| {
            // A member is reached through its pod, which takes a Node. Released hosts are not asked.
            let system = member.name.as_ref().and_then(|host| self.servers.get(host)?.system.as_ref());
            let hooked = |machine| self.machines.get(machine).is_some_and(|machine: &Machine| machine.hooked);
            let asked = system.is_some_and(|system| system.registered && hooked(&system.machine));
            let health = match member.running && asked {
                true => Health::Healthy,
                false => Health::Unknown("does not answer".into()),
            };
            let (name, peer_urls) = (member.name.clone(), vec![member.peer_url.clone()]);
            Member { id: member.id, name, peer_urls, learner: member.learner, health }
        });
        Etcd::Stacked(Membership { members: members.collect(), leader: self.etcd.leader() })
    }
}
