//! The control plane: its planner's steps, carried out on the site.

mod in_place;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use refit_api::Version;
use refit_api::admission::defaulted;
use refit_api::bootstrap::KubeadmConfig;
use refit_api::cluster;
use refit_api::conditions::{self, Conditions};
use refit_api::control_plane::{KubeadmControlPlane, RemediationRecord};
use refit_api::keys::annotation;
use refit_api::metal3::Metal3Machine;

use super::census::Census;
use super::present::{Finder, Known};
use super::seats::Seats;
use super::site::{Event, Life, Site};
use super::{Action, Holders, Rest, UNHEALTHY};
use crate::control_plane::{self, Departure, Joined, Machine, Progress, State, Step, Vip};
use crate::inventory::{Inventory, title};
use crate::{Blocker, Health, Replica, host};

pub(super) struct Plane {
    pub title: String,
    own: KubeadmControlPlane,
    /// What its spec says, with no machines, or why that cannot be read.
    blank: Result<State, Blocker>,
    pause: Option<Blocker>,
    initialized: bool,
    machines: Vec<Machine>,
    made: BTreeMap<String, Made>,
    /// Why machines are being created.
    cause: Option<String>,
    pub seats: Seats,
}

/// What a machine was made from, and the field that outdates it.
struct Made {
    machine: Arc<cluster::Machine>,
    infrastructure: Option<Arc<Metal3Machine>>,
    config: Option<Arc<KubeadmConfig>>,
    cause: Option<String>,
}

impl Plane {
    pub fn of(finder: &Finder<'_>, own: &KubeadmControlPlane, holders: &Holders, site: &mut Site) -> Self {
        let inventory = finder.inventory;
        let mut plane = Self {
            title: title(own),
            own: own.clone(),
            blank: State::of(own, &inventory.cluster, site.now),
            pause: None,
            initialized: own.initialized(),
            machines: Vec::new(),
            made: BTreeMap::new(),
            cause: None,
            seats: Seats::new(own),
        };
        for machine in inventory.machines.values().filter(|machine| machine.is_control_plane()) {
            let config = machine.spec.bootstrap.config_ref.as_ref();
            let made = Made {
                machine: machine.clone(),
                infrastructure: inventory.infrastructure.get(&machine.spec.infrastructure_ref.name).cloned(),
                config: config.and_then(|reference| inventory.configs.get(&reference.name)).cloned(),
                cause: None,
            };
            plane.made.insert(machine.name_any(), made);
        }
        plane.review(inventory, site);

        let need = Rc::new(inventory.control_plane_need(own, None));
        for (name, Made { machine, cause, .. }) in &plane.made {
            let departure = Departure::of(machine);
            let known = Known {
                owner: plane.title.clone(),
                cause: cause.clone().or_else(|| plane.cause.clone().filter(|_| departure.is_none())),
                need: need.clone(),
                hooked: departure != Some(Departure::Released),
            };
            let (replica, coming) = finder.adopt(site, machine, known);
            let returns = replica.mark.is_some();
            let joined = site.lives.get(name).is_some_and(|life| life.joined);
            let condition = |type_: &str| match machine.condition(type_) {
                Some(it)
                    if it.status != "True"
                        && !coming
                        && !returns
                        && !replica.available
                        && departure.is_none() =>
                {
                    Health::Failing(format!("is not healthy: {type_} is {}", it.status))
                }
                _ => Health::Healthy,
            };
            if joined && departure != Some(Departure::Released) {
                plane.seats.join(name, condition(conditions::ETCD_MEMBER_HEALTHY));
            }
            let progress = match joined {
                false => Progress::Joining,
                true => Progress::Joined(Joined {
                    node: name.clone(),
                    silent: machine
                        .condition(conditions::NODE_READY)
                        .is_some_and(|it| it.status == "Unknown"),
                    components: match coming || !condition(conditions::API_SERVER_POD_HEALTHY).is_healthy() {
                        true => Health::Failing("its API server is not ready".into()),
                        false => Health::Healthy,
                    },
                    vip: Vip::default(),
                }),
            };
            plane.initialized |= joined;
            plane.machines.push(Machine {
                replica,
                version: machine.spec.parsed_version(),
                outdated: None,
                failure_domain: machine.spec.failure_domain.clone(),
                addresses: Vec::new(),
                progress,
                // The site says when its drain has ended.
                departure: departure.map(|it| if it == Departure::AtHook { Departure::Draining } else { it }),
                replaces: RemediationRecord::read(&**machine, annotation::REMEDIATION_FOR),
            });
        }
        plane.seats.assign(holders, &plane.machines);
        plane
    }

    /// Reads its spec again.
    pub fn review(&mut self, inventory: &Inventory, site: &Site) {
        let Some(own) = &inventory.control_plane else { return };
        self.own = defaulted(Some(&self.own), &**own);
        self.pause = inventory.pause(&self.own);
        self.blank = State::of(&self.own, &inventory.cluster, site.now);
        let Ok(state) = &mut self.blank else { return };
        state.hold =
            inventory.usable(&self.title, &self.own.spec.machine_template.spec.infrastructure_ref).err();
        let workers = site.lives.values().filter(|life| life.owner != self.title);
        state.oldest_worker = workers.filter_map(|life| life.kubelet.as_ref()).min().cloned();

        for (name, made) in &mut self.made {
            let parts = (&*made.machine, made.infrastructure.as_deref(), made.config.as_deref());
            let cause = control_plane::causes(&self.own, &state.version, parts, site.now).next();
            if let Some(machine) = self.machines.iter_mut().find(|machine| machine.replica.name == *name) {
                machine.outdated = cause.as_ref().map(|cause| cause.why.clone());
            }
            made.cause = cause.map(|cause| cause.field);
        }
        self.cause = self.made.values().find_map(|made| made.cause.clone());
    }

    /// The versions of the machines that have joined.
    pub fn running(&self) -> Vec<Version> {
        let joined = self.machines.iter().filter(|machine| machine.joined().is_some());
        joined.filter_map(|machine| machine.version.clone()).collect()
    }

    /// Takes steps until it has to wait.
    pub fn act(&mut self, inventory: &Inventory, site: &mut Site) {
        while self.pause.is_none()
            && let Ok(state) = self.state(site)
        {
            let step = control_plane::plan(&state);
            match self.upgrade(inventory, site, &state, &step) {
                Some(true) => continue,
                Some(false) => return,
                None => {}
            }
            if !self.is_let(site, &step) {
                return;
            }
            match step {
                Step::Create { first, failure_domain } => {
                    self.create(inventory, site, &state, first, failure_domain)
                }
                Step::Delete { machine, .. } => {
                    let cause = self.made.get(&machine).and_then(|made| made.cause.clone());
                    self.seats.choose(&machine, &state, site.stage);
                    self.delete(site, &machine, cause.unwrap_or_else(|| super::size(state.replicas)));
                }
                Step::Remediate { record } => {
                    self.cause.get_or_insert_with(|| UNHEALTHY.into());
                    self.delete(site, &record.machine, UNHEALTHY.into());
                }
                Step::Cordon { node } => self.seats.move_vip(site, &node, &state),
                Step::MoveLeader { from, to } => self.seats.move_leader(site, &from, to),
                Step::RemoveMember { id, .. } => self.seats.remove(site, id),
                Step::Fence { .. } => self.seats.fence(),
                Step::Release { machine } => {
                    self.change(&machine, |it| it.departure = Some(Departure::Released));
                    site.release(&machine);
                }
                Step::Spare { machine, .. } => {
                    self.change(&machine, |it| {
                        it.replica.mark.iter_mut().for_each(|mark| mark.spared = true)
                    });
                }
                Step::Wait(_) | Step::Settled => return,
            }
        }
    }

    /// Counts its machines for the policy, if there is one.
    pub fn count(&self, site: &mut Site) -> Option<Census> {
        let machines = self.machines.iter().map(|machine| (&machine.replica, machine.outdated.is_some()));
        let census = Census::of(site, self.blank.as_ref().ok()?.replicas, machines);
        site.report(&self.title, census.as_ref());
        census
    }

    fn is_let(&self, site: &mut Site, step: &Step) -> bool {
        let census = self.count(site);
        let name = match step {
            Step::Create { .. } => return site.may_create(&self.title, census.as_ref(), 1) > 0,
            Step::Delete { machine, .. } => machine,
            Step::Remediate { record } => &record.machine,
            _ => return true,
        };
        let machine = self.machines.iter().find(|machine| machine.replica.name == *name);
        machine.is_none_or(|it| {
            site.may_delete(&self.title, census.as_ref(), &it.replica, it.outdated.is_some())
        })
    }

    pub fn befall(&mut self, inventory: &Inventory, site: &mut Site, event: Event, name: &str) {
        match event {
            Event::Available => {
                if self.seats.join(name, Health::Healthy) && self.initialized {
                    site.note(name, Action::AddEtcdMember, None);
                }
                self.initialized = true;
                let joined = Joined {
                    node: name.into(),
                    silent: false,
                    components: Health::Healthy,
                    vip: Vip::default(),
                };
                self.change(name, |it| {
                    (it.replica.available, it.replica.blocker, it.progress) =
                        (true, None, Progress::Joined(joined));
                });
            }
            Event::Updated => {
                self.arrive(name);
                self.review(inventory, site);
            }
            Event::Drained => self.change(name, |it| it.departure = Some(Departure::AtHook)),
            Event::Gone => {
                self.machines.retain(|machine| machine.replica.name != name);
                self.made.remove(name);
                let template = &self.own.spec.machine_template.spec.infrastructure_ref.name;
                let reused = inventory.machine_templates.get(template).filter(|it| host::is_reused(it));
                let group = reused
                    .and_then(|_| host::reuse_group(&inventory.control_plane_need(&self.own, None).machine));
                site.finish(name, group);
            }
        }
    }

    /// Where it stands once nothing moves.
    pub fn rest(&self, site: &Site) -> Rest {
        let mut state = match self.state(site) {
            Ok(state) => state,
            Err(invalid) => return Rest::Unfinished(invalid),
        };
        let mut shortfalls = site.shortfalls(&self.title);
        for Machine { replica, .. } in &mut state.machines {
            replica.blocker = shortfalls.remove(&replica.name).or(replica.blocker.take());
        }
        let done = |machine: &Machine| {
            machine.outdated.is_none() && machine.departure.is_none() && machine.joined().is_some()
        };
        let finished = state.machines.len() == state.replicas && state.machines.iter().all(done);
        let wait = match control_plane::plan(&state) {
            Step::Wait(blocker) => Some(blocker),
            _ => None,
        };
        Rest::of(finished, self.pause.clone(), wait)
    }

    fn state(&self, site: &Site) -> Result<State, Blocker> {
        let mut machines = self.machines.clone();
        for Machine { replica, progress, outdated, .. } in &mut machines {
            // So that the others go first.
            outdated.take_if(|_| site.is_held(&replica.name));
            match progress {
                Progress::Joined(joined) => joined.vip = self.seats.vip_of(&replica.name),
                _ if site.lives.get(&replica.name).is_some_and(|life| !life.placed) => {
                    *progress = Progress::Hostless
                }
                _ => {}
            }
        }
        Ok(State { initialized: self.initialized, machines, etcd: self.seats.etcd(), ..self.blank.clone()? })
    }

    fn create(
        &mut self,
        inventory: &Inventory,
        site: &mut Site,
        state: &State,
        first: bool,
        domain: Option<String>,
    ) {
        let need = Rc::new(inventory.control_plane_need(&self.own, domain.clone()));
        let version = Some(state.version.clone());
        let cause = self.cause.clone().or_else(|| Some(super::size(state.replicas)));
        let life = Life { owner: self.title.clone(), version: version.clone(), cause, ..Life::default() };
        let (name, created) = (site.create(&state.name, life, &need), site.time());
        site.place();

        let mut machine = cluster::Machine::default();
        machine.spec.version = Some(state.version.to_string());
        machine.metadata.creation_timestamp = Some(Time(created));
        let made = Made {
            machine: Arc::new(machine),
            infrastructure: Some(Arc::new(need.machine.clone())),
            config: Some(Arc::new(Inventory::config(&self.own, &state.version, &name, first))),
            cause: None,
        };
        self.made.insert(name.clone(), made);
        self.machines.push(Machine {
            replica: Replica { name, created, ..Replica::default() },
            version,
            outdated: None,
            failure_domain: domain,
            addresses: Vec::new(),
            progress: Progress::Joining,
            departure: None,
            replaces: None,
        });
    }

    fn delete(&mut self, site: &mut Site, name: &str, cause: String) {
        self.change(name, |it| {
            (it.replica.deleting, it.replica.available, it.replica.blocker) = (true, false, None);
            it.departure = Some(Departure::Draining);
        });
        site.delete(name, cause, true);
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut Machine)) {
        if let Some(machine) = self.machines.iter_mut().find(|machine| machine.replica.name == name) {
            change(machine);
        }
    }
}
