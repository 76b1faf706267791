//! A MachineDeployment and its sets: their planners' steps, carried out on the site.

mod in_place;

use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;

use kube::ResourceExt;
use refit_api::Version;
use refit_api::admission::defaulted;
use refit_api::cluster::{MachineDeployment, MachineSet};
use serde_json::json;

use super::census::Census;
use super::present::{Finder, Known};
use super::sets::Sets;
use super::site::{Event, Life, Site};
use super::{Rest, UNHEALTHY};
use crate::deployment::{self, Set, Strategy};
use crate::inventory::{Inventory, Need, title};
use crate::patch::applied;
use crate::upgrade::canary;
use crate::{Blocker, Replica, host, machine_set, revision};

pub(super) struct Pool {
    own: MachineDeployment,
    state: deployment::State,
    /// By the name of the set.
    revisions: BTreeMap<String, Revision>,
    invalid: Option<Blocker>,
    pause: Option<Blocker>,
    /// Why machines are being created, and in which stage.
    cause: Option<(usize, String)>,
    /// Its own strategy, while that is narrowed for a canary.
    wide: Option<Strategy>,
    /// The versions that the control plane runs.
    running: Vec<Version>,
}

/// What a set makes its machines from.
struct Revision {
    object: MachineSet,
    need: Rc<Need>,
    hold: Option<Blocker>,
    /// The field that outdates it.
    cause: Option<String>,
}

impl Pool {
    pub fn of(finder: &Finder<'_>, own: &MachineDeployment, sets: Sets<'_>, site: &mut Site) -> Self {
        let state = deployment::State {
            object: title(own),
            replicas: 0,
            strategy: Strategy::OnDelete,
            paused: false,
            current: None,
            old: Vec::new(),
            hold: None,
            leave: Default::default(),
        };
        let (invalid, pause, cause, wide) = (None, None, None, None);
        let (revisions, running) = Default::default();
        let mut pool = Self { own: own.clone(), state, revisions, invalid, pause, cause, wide, running };
        let outdating =
            |set: &MachineSet| revision::causes(own, set, site.now).next().map(|cause| cause.field);
        let causes: Vec<_> =
            sets.iter().map(|(set, machines)| outdating(set).filter(|_| !machines.is_empty())).collect();
        for ((object, machines), cause) in sets.into_iter().zip(&causes) {
            let mut set = pool.add_set(finder.inventory, object);
            let need = &pool.revisions[&set.name].need;
            for machine in machines {
                let rolling = || {
                    causes.iter().flatten().next().filter(|_| machine.metadata.deletion_timestamp.is_none())
                };
                let cause = cause.as_ref().or_else(rolling).cloned();
                let known = Known { owner: title(own), cause, need: need.clone(), hooked: false };
                set.machines.push(finder.adopt(site, machine, known).0);
            }
            pool.state.old.push(set);
        }
        pool
    }

    /// Reads its spec again, and the versions that the control plane is `running`.
    pub fn review(&mut self, inventory: &Inventory, site: &Site, running: &[Version]) {
        let Some(own) = inventory.deployments.get(&self.own.name_any()) else { return };
        self.own = defaulted(Some(&self.own), &**own);
        self.running = running.to_vec();
        let (own, state) = (&self.own, &mut self.state);
        self.pause = inventory.pause(own);
        self.invalid = Strategy::of(own).map(|strategy| state.strategy = strategy).err();
        self.wide = canary::restore(own)
            .and_then(|patch| Strategy::of(&serde_json::from_value(applied(&json!(own), &patch)).ok()?).ok());
        state.replicas = machine_set::size(own.spec.replicas);
        state.paused = own.spec.paused == Some(true);

        let mut sets: Vec<_> = take(&mut state.old).into_iter().chain(state.current.take()).collect();
        let mut newest = None;
        for set in &mut sets {
            let Some(Revision { object, hold, cause, .. }) = self.revisions.get_mut(&set.name) else {
                continue;
            };
            let spec = &object.spec.template.spec;
            *hold = inventory.admits_worker((&*object, spec), false, running).err();
            *cause = revision::causes(own, object, site.now).next().map(|cause| cause.field);
            if set.machines.iter().any(|it| site.lives.get(&it.name).is_some_and(|life| life.joined)) {
                newest = newest.max(spec.parsed_version());
            }
            set.order = own.spec.deletion.order.unwrap_or_default();
            // The planner sorts them for every deletion, which is quick if they are in order already.
            let mut sorted: Vec<_> =
                machine_set::in_deletion_order(&set.machines, set.order).into_iter().cloned().collect();
            sorted.extend(set.machines.drain(..).filter(|machine| machine.deleting));
            set.machines = sorted;
        }
        let spec = &own.spec.template.spec;
        let raised = newest.is_some() && spec.parsed_version() > newest;
        state.hold = inventory.admits_worker((own, spec), raised, running).err();

        let current = revision::current(own, self.revisions.values().map(|it| &it.object), site.now);
        let current = current.and_then(|current| sets.iter().position(|set| set.name == current.name_any()));
        state.current = current.map(|index| sets.remove(index));
        sets.sort_by_key(|set| self.revisions[&set.name].object.creation_timestamp());
        let outdated = sets.iter().rev().filter(|set| !set.machines.is_empty());
        let cause = outdated.filter_map(|set| self.revisions[&set.name].cause.clone()).next();
        let earlier = self.cause.take().filter(|(stage, _)| *stage == site.stage);
        self.cause = cause.map(|cause| (site.stage, cause)).or(earlier);
        state.old = sets;
    }

    /// Takes steps until it has to wait.
    pub fn act(&mut self, inventory: &Inventory, site: &mut Site) {
        if self.pause.is_some() || self.invalid.is_some() {
            return;
        }
        let proven = |set: &Set| set.machines.iter().any(|machine| machine.available);
        if let Some(wide) = self.wide.take_if(|_| self.state.current.as_ref().is_some_and(proven)) {
            self.state.strategy = wide;
        }
        while let Some(acted) = self.upgrade(inventory, site) {
            if !acted {
                return;
            }
        }
        loop {
            while let Some(step) = deployment::change(&self.state) {
                match step {
                    deployment::Step::CreateSet { replicas } => self.create_set(inventory, site, replicas),
                    deployment::Step::Scale { set, replicas } => {
                        let scaled = self.sets().filter(|it| it.name == set);
                        scaled.for_each(|it| (it.replicas, it.behind) = (replicas, true));
                    }
                    _ => break,
                }
            }
            let sets = self.state.old.len() + usize::from(self.state.current.is_some());
            // Under a policy each step changes the count, and removals come first.
            let acted = match self.count(site) {
                Some(census) => (0..sets).any(|index| self.act_on_set(site, index, Some(&census))),
                None => (0..sets).filter(|index| self.act_on_set(site, *index, None)).count() > 0,
            };
            let caught_up = self.sets().fold(false, |any, set| take(&mut set.behind) | any);
            if !(acted || caught_up) {
                return;
            }
        }
    }

    /// Counts its machines for the policy, if there is one.
    pub fn count(&self, site: &mut Site) -> Option<Census> {
        let replaces = self.state.strategy != Strategy::OnDelete;
        let old = self.state.old.iter().flat_map(|set| &set.machines).map(|machine| (machine, replaces));
        let current = self.state.current.iter().flat_map(|set| &set.machines).map(|machine| (machine, false));
        let census = Census::of(site, self.state.replicas, old.chain(current));
        site.report(&self.state.object, census.as_ref());
        census
    }

    pub fn befall(&mut self, inventory: &Inventory, site: &mut Site, event: Event, name: &str) {
        if event == Event::Updated {
            self.arrive(inventory, site, name);
            return;
        }
        // A machine that is coming is near the end of the last set, and one that is going near the start of the first.
        let is_it = |machine: &Replica| machine.name == name;
        if event == Event::Available {
            if let Some(machine) =
                self.sets().rev().find_map(|set| set.machines.iter_mut().rfind(|it| is_it(it)))
            {
                (machine.available, machine.blocker) = (true, None);
                machine.host = site.lives.get(name).and_then(|life| life.host.clone());
            }
            return;
        }
        let Some(set) = self.sets().find_map(|set| {
            set.machines.remove(set.machines.iter().position(is_it)?);
            Some(set.name.clone())
        }) else {
            return;
        };
        let Revision { object, need, .. } = &self.revisions[&set];
        let template = inventory.machine_templates.get(&object.spec.template.spec.infrastructure_ref.name);
        let reused = template.filter(|it| host::is_reused(it));
        site.finish(name, reused.and_then(|_| host::reuse_group(&need.machine)));
    }

    /// Where it stands once nothing moves.
    pub fn rest(&self, site: &Site) -> Rest {
        if let Some(invalid) = &self.invalid {
            return Rest::Unfinished(invalid.clone());
        }
        let (mut shortfalls, mut state) = (site.shortfalls(&self.state.object), self.state.clone());
        let hostless = !shortfalls.is_empty();
        for set in state.old.iter_mut().chain(&mut state.current) {
            for machine in &mut set.machines {
                machine.blocker = shortfalls.remove(&machine.name).or(machine.blocker.take());
            }
            let mut seen = self.set_state(set);
            seen.machines.clone_from(&set.machines);
            if let machine_set::Step::Wait(blocker) = machine_set::plan(&seen) {
                // The set may not exist yet.
                let its_own = blocker.object == format!("MachineSet/{}", set.name);
                set.blocker = Some(Blocker {
                    object: if its_own { state.object.clone() } else { blocker.object },
                    ..blocker
                });
            }
        }
        let machines = state.current.as_ref().map_or(&[][..], |set| &set.machines);
        let finished = state.old.iter().all(|set| set.machines.is_empty())
            && machines.len() == state.replicas
            && !hostless
            && machines.iter().all(|machine| !machine.deleting);
        let mut wait = match deployment::plan(&state) {
            deployment::Step::Wait(blocker) => Some(blocker),
            _ => None,
        };
        let could_go_first =
            self.wide.is_some_and(|wide| wide.max_unavailable() > state.strategy.max_unavailable());
        if let Some(blocker) = wait.as_mut().filter(|_| hostless && could_go_first) {
            blocker.remedy =
                "add or free a matching BareMetalHost for the canary, or go without a canary".into();
        }
        Rest::of(finished, self.pause.clone(), wait)
    }

    fn sets(&mut self) -> impl DoubleEndedIterator<Item = &mut Set> {
        self.state.old.iter_mut().chain(&mut self.state.current)
    }

    /// Returns it without machines.
    fn add_set(&mut self, inventory: &Inventory, object: MachineSet) -> Set {
        let (name, replicas) = (object.name_any(), machine_set::size(object.spec.replicas));
        let spec = &object.spec.template.spec;
        let need = Rc::new(inventory.worker_need(&self.own, spec));
        let hold = inventory.admits_worker((&object, spec), false, &self.running).err();
        self.revisions.insert(name.clone(), Revision { object, need, hold, cause: None });
        Set { name, replicas, order: self.own.spec.deletion.order.unwrap_or_default(), ..Set::default() }
    }

    fn create_set(&mut self, inventory: &Inventory, site: &Site, replicas: usize) {
        // No object's name has a space.
        let name = format!("{} {}", self.own.name_any(), self.revisions.len());
        let set = self.add_set(inventory, Inventory::set(&self.own, &name, site.time()));
        self.state.current = Some(Set { replicas, ..set });
    }

    /// Without its machines.
    fn set_state(&self, set: &Set) -> machine_set::State {
        machine_set::State {
            replicas: set.replicas,
            order: set.order,
            machines: Vec::new(),
            hold: self.revisions[&set.name].hold.clone(),
            unreachable: None,
            max_in_flight: Some(machine_set::max_in_flight(&self.own)),
            superseded: self.state.current.as_ref().is_some_and(|current| current.name != set.name),
            ..Default::default()
        }
    }

    /// Takes the step of one of [`Self::sets`], and says whether it had one.
    fn act_on_set(&mut self, site: &mut Site, index: usize, census: Option<&Census>) -> bool {
        let outdated = index < self.state.old.len();
        let Some(set) = self.state.old.get(index).or(self.state.current.as_ref()) else { return false };
        let (mut state, revision) = (self.set_state(set), &self.revisions[&set.name]);
        let Some(set) = self.state.old.get_mut(index).or(self.state.current.as_mut()) else { return false };
        state.machines = take(&mut set.machines);
        let step = machine_set::change(&state);
        set.machines = state.machines;
        let step = match census {
            Some(census) => {
                step.and_then(|step| site.ration(&self.state.object, census, set, outdated, step))
            }
            None => step,
        };

        let size = || super::size(self.state.replicas);
        let (doomed, cause) = match step {
            Some(machine_set::Step::Create { count }) => {
                let spec = &self.own.spec.template.spec;
                for _ in 0..count {
                    let life = Life {
                        owner: self.state.object.clone(),
                        version: revision.object.spec.template.spec.parsed_version(),
                        cause: Some(self.cause.clone().map_or_else(size, |(_, cause)| cause)),
                        min_ready: super::seconds(spec.min_ready_seconds),
                        ..Life::default()
                    };
                    let name = site.create(&self.own.name_any(), life, &revision.need);
                    set.machines.push(Replica { name, created: site.time(), ..Replica::default() });
                }
                site.place();
                return true;
            }
            Some(machine_set::Step::Delete { machines }) => {
                (machines, revision.cause.clone().unwrap_or_else(size))
            }
            Some(machine_set::Step::Remediate { machines }) => {
                self.cause.get_or_insert((site.stage, UNHEALTHY.into()));
                (machines, UNHEALTHY.into())
            }
            _ => return false,
        };
        for name in doomed {
            if let Some(machine) = set.machines.iter_mut().find(|machine| machine.name == name) {
                (machine.deleting, machine.available, machine.blocker) = (true, false, None);
            }
            site.delete(&name, cause.clone(), false);
        }
        true
    }
}
