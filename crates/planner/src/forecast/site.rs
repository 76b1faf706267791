//! What becomes of a machine between its owner's steps: it finds a host, comes up, is drained and is wiped.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use k8s_openapi::jiff::Timestamp;
use refit_api::Version;

use super::rack::Rack;
use super::times::Times;
use super::warden::Warden;
use super::{Action, Holders, Step};
use crate::Blocker;
use crate::inventory::{Inventory, Need};

pub(super) struct Site {
    /// When the plan begins.
    pub now: Timestamp,
    /// Seconds since then.
    pub clock: u64,
    pub stage: usize,
    pub steps: Vec<Step>,
    pub rack: Rack,
    pub times: Times,
    pub lives: BTreeMap<String, Life>,
    /// `None` without a policy.
    pub warden: Option<Warden>,
    agenda: BTreeSet<Due>,
    /// The machines that wait for a host, oldest first, with like ones together.
    queue: Vec<(Rc<Need>, Vec<String>)>,
    serial: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Available,
    /// It waits at the control plane's hook.
    Drained,
    Gone,
    /// It is back from an update in place.
    Updated,
}

/// The time, the host, the machine and what happens to it.
type Due = (u64, Option<String>, String, Event);

/// One machine.
#[derive(Default)]
pub(super) struct Life {
    /// `Kind/name` of its control plane or MachineDeployment.
    pub owner: String,
    pub version: Option<Version>,
    /// Why it comes or goes.
    pub cause: Option<String>,
    pub min_ready: u64,
    pub exists_now: bool,
    pub placed: bool,
    pub host: Option<String>,
    /// What its kubelet runs, once it has a Node.
    pub kubelet: Option<Version>,
    pub joined: bool,
    /// The step that is under way.
    pub step: Option<usize>,
    pub due: Option<Due>,
}

impl Site {
    pub fn of(inventory: &Inventory, holders: &Holders) -> Self {
        let rack = Rack::of(inventory);
        Self {
            now: inventory.time(),
            clock: 0,
            stage: 0,
            steps: Vec::new(),
            times: Times::of(inventory, &rack),
            rack,
            lives: BTreeMap::new(),
            warden: Warden::of(inventory, holders),
            agenda: BTreeSet::new(),
            queue: Vec::new(),
            serial: 0,
        }
    }

    /// The creation time of what is created now.
    pub fn time(&self) -> Timestamp {
        super::after(self.now, self.clock + 1)
    }

    /// Creates a machine, and returns its stand-in name.
    pub fn create(&mut self, owner: &str, life: Life, need: &Rc<Need>) -> String {
        let name = loop {
            self.serial += 1;
            let name = format!("{owner}-new-{}", self.serial);
            if !self.lives.contains_key(&name) {
                break name;
            }
        };
        self.lives.insert(name.clone(), life);
        self.enqueue(&name, need);
        name
    }

    pub fn enqueue(&mut self, machine: &str, need: &Rc<Need>) {
        match self.queue.last_mut() {
            Some((like, machines)) if Rc::ptr_eq(like, need) => machines.push(machine.into()),
            _ => self.queue.push((need.clone(), vec![machine.into()])),
        }
    }

    /// Gives the waiting machines the hosts that are free.
    pub fn place(&mut self) {
        for (need, mut machines) in std::mem::take(&mut self.queue) {
            let hosts = self.rack.take(&need, &machines);
            for (machine, host) in machines.drain(..hosts.len()).zip(hosts) {
                let Some(life) = self.lives.get_mut(&machine) else { continue };
                (life.placed, life.host) = (true, host);
                self.begin(&machine, Action::Create);
                self.schedule(&machine, Event::Available, self.time_to_come(&machine));
            }
            if !machines.is_empty() {
                self.queue.push((need, machines));
            }
        }
    }

    /// Deletes a machine. With `hooked`, its host is kept until [`Self::release`].
    pub fn delete(&mut self, machine: &str, cause: String, hooked: bool) {
        for (_, waiting) in &mut self.queue {
            waiting.retain(|other| other != machine);
        }
        self.end(machine);
        let Some(life) = self.lives.get_mut(machine) else { return };
        life.cause = Some(cause);
        if life.placed || life.exists_now {
            self.begin(machine, Action::Delete);
        }
        let (drain, wipe) = self.times_to_go(machine);
        match hooked {
            true => self.schedule(machine, Event::Drained, drain),
            false => self.schedule(machine, Event::Gone, drain + wipe),
        }
    }

    pub fn release(&mut self, machine: &str) {
        self.schedule(machine, Event::Gone, self.times_to_go(machine).1);
    }

    /// Forgets a machine that has gone. `group` is the pool that its host is reserved for.
    pub fn finish(&mut self, machine: &str, group: Option<String>) {
        if let Some(host) = self.lives.remove(machine).and_then(|life| life.host) {
            self.rack.give_back(&host, group);
            self.place();
        }
    }

    /// Goes forward to the next thing that happens, and returns the owner that it concerns. That is an event
    /// of one of its machines, or else the end of a policy's wait.
    pub fn advance(&mut self) -> Option<(String, Option<(Event, String)>)> {
        let next = self.agenda.first().map(|(time, ..)| *time);
        if let Some((time, owner)) = self.warden.as_mut().and_then(|warden| warden.wake(next)) {
            self.clock = time;
            return Some((owner, None));
        }
        let (time, _, machine, event) = self.agenda.pop_first()?;
        self.clock = time;
        if event != Event::Drained {
            self.end(&machine);
        }
        let life = self.lives.get_mut(&machine)?;
        if matches!(event, Event::Available | Event::Updated) {
            (life.joined, life.kubelet) = (true, life.version.clone());
        }
        Some((life.owner.clone(), Some((event, machine))))
    }

    pub fn is_still(&self) -> bool {
        self.agenda.is_empty() && self.warden.as_ref().is_none_or(Warden::is_still)
    }

    /// In place of whatever was to happen to it.
    pub fn schedule(&mut self, machine: &str, event: Event, seconds: u64) {
        let Some(life) = self.lives.get_mut(machine) else { return };
        let due = (self.clock + seconds, life.host.clone(), machine.into(), event);
        if let Some(earlier) = life.due.replace(due.clone()) {
            self.agenda.remove(&earlier);
        }
        self.agenda.insert(due);
    }

    pub fn time_to_come(&self, machine: &str) -> u64 {
        let life = self.lives.get(machine);
        life.map_or(0, |life| self.times.write(life.host.as_deref()) + self.times.join + life.min_ready)
    }

    /// For its drain, and for its wipe.
    pub fn times_to_go(&self, machine: &str) -> (u64, u64) {
        let Some(life) = self.lives.get(machine) else { return (0, 0) };
        let drain = if life.joined { self.times.drain } else { 0 };
        (drain, if life.placed { self.times.wipe(life.host.as_deref()) } else { 0 })
    }

    /// Records a step that lasts until the machine has come or gone.
    pub fn begin(&mut self, machine: &str, action: Action) {
        let index = self.steps.len();
        self.note(machine, action, None);
        if let Some((life, step)) = self.lives.get_mut(machine).zip(self.steps.get_mut(index)) {
            (life.step, step.cause) = (Some(index), life.cause.clone());
        }
    }

    fn end(&mut self, machine: &str) {
        if let Some(index) = self.lives.get_mut(machine).and_then(|life| life.step.take()) {
            self.steps[index].end_seconds = self.clock;
        }
    }

    /// Records a step that takes no time. `to` is a machine.
    pub fn note(&mut self, machine: &str, action: Action, to: Option<&str>) {
        let Some(life) = self.lives.get(machine) else { return };
        self.steps.push(Step {
            stage: self.stage,
            action,
            owner: life.owner.clone(),
            machine: machine.into(),
            host: life.host.clone(),
            version: life.version.as_ref().map(Version::to_string).unwrap_or_default(),
            cause: None,
            to: to.and_then(|other| self.lives.get(other)?.host.clone()),
            start_seconds: self.clock,
            end_seconds: self.clock,
        });
    }

    /// Why each of an owner's waiting machines has no host. It names the owner, as they may not exist yet.
    pub fn shortfalls(&self, owner: &str) -> BTreeMap<String, Blocker> {
        let ours = |machine: &&String| self.lives.get(*machine).is_some_and(|life| life.owner == owner);
        let explain = |(need, machines): &(Rc<Need>, Vec<String>)| {
            machines.first().filter(ours)?;
            let mut blocker = self.rack.shortfall(need)?;
            let nameless = crate::inventory::title(&need.machine);
            if blocker.object == nameless {
                blocker.object = owner.into();
            }
            blocker.message = blocker.message.replace(&nameless, owner);
            Some(machines.clone().into_iter().map(move |machine| (machine, blocker.clone())))
        };
        self.queue.iter().filter_map(explain).flatten().collect()
    }
}
