//! One cluster, and everything that can happen in it next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use refit_api::metal3::Metal3Machine;

use super::etcd::Etcd;
use super::{Controller, Deletion, Governance, Machine, Owner, Server, Set, Spec, Write};
use crate::host::Host;

/// A cluster, its hosts and its controllers. It moves only by [`World::apply`], and the same actions
/// always lead to the same world. Faults and the operator's edits are the caller's to make.
#[derive(Clone, Debug, PartialEq)]
pub struct World {
    pub spec: Spec,
    pub sets: BTreeMap<String, Set>,
    pub machines: BTreeMap<String, Machine>,
    pub servers: BTreeMap<String, Server>,
    /// Empty if etcd is external.
    pub etcd: Etcd,
    pub initialized: bool,
    /// Whether inspection saw the addresses that hosts run with.
    pub addresses_known: bool,
    /// Whether a control-plane Node registers before its member joins, as it does where kubelets talk
    /// to the cluster's endpoint rather than to their own API server.
    pub node_before_etcd: bool,
    /// `None` without a policy.
    pub governance: Option<Governance>,
    /// The name of the Machine that each owner has recorded that it is creating.
    pub(super) creating: BTreeMap<Owner, String>,
    /// What each controller has decided on and not yet written. Never an empty queue.
    pub(super) pending: BTreeMap<Controller, VecDeque<Write>>,
    pub(super) cached_hosts: Vec<Host>,
    pub(super) cached_infrastructure: BTreeMap<String, Arc<Metal3Machine>>,
    /// Counts the objects named so far, and serves as the time.
    pub(super) serial: i64,
}

/// The smallest thing that can happen without a fault. Any other may come between two of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// A controller makes the next write that it has decided on.
    Write(Controller),
    /// The cache of BareMetalHosts catches up.
    SyncHosts,
    /// The cache of Metal3Machines catches up.
    SyncInfrastructure,
    /// baremetal-operator takes this host to its next state.
    Host(String),
    /// kubeadm takes its next step on this host.
    Kubeadm(String),
    /// A controller reads, plans, and decides on its writes.
    Look(Controller),
}

impl World {
    /// A cluster that is yet to be built, on free hosts.
    pub fn new(spec: Spec, hosts: usize) -> Self {
        let mut world = Self {
            spec,
            sets: BTreeMap::new(),
            machines: BTreeMap::new(),
            servers: BTreeMap::new(),
            etcd: Etcd::default(),
            initialized: false,
            addresses_known: true,
            node_before_etcd: false,
            governance: None,
            creating: BTreeMap::new(),
            pending: BTreeMap::new(),
            cached_hosts: Vec::new(),
            cached_infrastructure: BTreeMap::new(),
            serial: 0,
        };
        (0..hosts).for_each(|_| world.add_host());
        world
    }

    pub fn add_host(&mut self) {
        let name = format!("host-{:02}", self.servers.len());
        self.servers.insert(name.clone(), Server::new(&name));
    }

    pub fn delete_machine(&mut self, name: &str) {
        if let Some(machine) = self.machines.get_mut(name) {
            machine.deletion.get_or_insert(Deletion::Begun);
        }
    }

    /// The manager restarts: what it had decided is forgotten, and its caches are filled anew.
    pub fn crash(&mut self) {
        self.pending.clear();
        self.apply(&Action::SyncHosts);
        self.apply(&Action::SyncInfrastructure);
    }

    /// The writes that this controller has decided on and not yet made.
    pub fn pending(&self, controller: &Controller) -> impl Iterator<Item = &Write> {
        self.pending.get(controller).into_iter().flatten()
    }

    /// Every action that would change something. The controllers, being faster, come before the hosts.
    pub fn actions(&self) -> impl Iterator<Item = Action> {
        self.candidates().filter(|action| self.is_enabled(action))
    }

    /// A superset of [`Self::actions`] that takes no planning to list.
    pub fn candidates(&self) -> impl Iterator<Item = Action> {
        let writes = self.pending.keys().cloned().map(Action::Write);
        let hosts =
            self.servers.keys().flat_map(|host| [Action::Host, Action::Kubeadm].map(|of| of(host.clone())));
        let syncs = [Action::SyncHosts, Action::SyncInfrastructure];
        writes.chain(syncs).chain(self.controllers().map(Action::Look)).chain(hosts)
    }

    pub fn is_enabled(&self, action: &Action) -> bool {
        match action {
            Action::Write(controller) => self.pending.contains_key(controller),
            // A revised object is a new allocation for as long as a cache holds the old one.
            Action::SyncHosts => !self.hosts().map(Arc::as_ptr).eq(self.cached_hosts.iter().map(Arc::as_ptr)),
            Action::SyncInfrastructure => {
                let cached = self.cached_infrastructure.values().map(Arc::as_ptr);
                !self.infrastructure().map(|(_, object)| Arc::as_ptr(object)).eq(cached)
            }
            Action::Host(host) => self.servers.get(host).and_then(Server::next_state).is_some(),
            Action::Kubeadm(host) => self.after_kubeadm(host).is_some(),
            Action::Look(controller) => {
                !self.pending.contains_key(controller) && !self.decide(controller).is_empty()
            }
        }
    }

    /// Takes an action, and returns the write that it made, if one went through.
    pub fn apply(&mut self, action: &Action) -> Option<Write> {
        match action {
            Action::Write(controller) => {
                let mut queue = self.pending.remove(controller)?;
                let write = queue.pop_front()?;
                // A refused write ends the pass, and the controller looks again.
                self.write(&write)?;
                self.enqueue(controller, queue);
                return Some(write);
            }
            Action::SyncHosts => self.cached_hosts = self.hosts().cloned().collect(),
            Action::SyncInfrastructure => {
                self.cached_infrastructure =
                    self.infrastructure().map(|(name, object)| (name.clone(), object.clone())).collect();
            }
            Action::Host(host) => self.move_host(host)?,
            Action::Kubeadm(host) => {
                let (system, etcd) = self.after_kubeadm(host)?;
                self.servers.get_mut(host)?.system = Some(system);
                self.etcd = etcd;
            }
            Action::Look(controller) => self.enqueue(controller, self.decide(controller).into()),
        }
        None
    }

    fn enqueue(&mut self, controller: &Controller, writes: VecDeque<Write>) {
        if !writes.is_empty() {
            self.pending.entry(controller.clone()).or_insert(writes);
        }
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.servers.values().map(|server| &server.object)
    }

    fn infrastructure(&self) -> impl Iterator<Item = (&String, &Arc<Metal3Machine>)> {
        self.machines.iter().filter_map(|(name, machine)| Some((name, machine.infrastructure.as_ref()?)))
    }
}
