//! Handing hosts from one cluster's pools to the other's, one at a time.
//!
//! A pool is always one host ahead: its counterpart has grown by the host that is being emptied before any
//! pod leaves that host. So one spare serves for all.

mod growth;
mod queue;
mod release;

use kube::{Resource, ResourceExt};
use refit_api::cluster::{Machine, MachineDeployment};
use refit_api::conditions::{AVAILABLE, Conditions};
use refit_api::keys::{annotation, label, label_value};

pub use self::growth::Move;
use self::queue::Worker;
pub(super) use self::queue::data_loss;
use super::cargo::{Cargo, Fate};
use super::holdings::Item;
use super::shift::Front;
use super::write::{Place, Write};
use super::{Direction, Due, Site, State, act, wait, workload};
use crate::inventory::title;
use crate::machine_set::size;
use crate::{Blocker, Code};

/// A MachineDeployment, with its Machines that are not being deleted.
struct Side<'a> {
    pool: &'a MachineDeployment,
    item: Option<&'a Item>,
    machines: Vec<&'a Machine>,
}

impl<'a> Side<'a> {
    fn of(state: &'a State, site: &'a Site, name: &str) -> Option<Self> {
        let value = label_value(name);
        let machines = staying(site).filter(|it| it.labels().get(label::DEPLOYMENT_NAME) == Some(&value));
        let item = state.object::<MachineDeployment>(name);
        Some(Self { pool: site.inventory.deployments.get(name)?, item, machines: machines.collect() })
    }

    fn replicas(&self) -> usize {
        size(self.pool.spec.replicas)
    }

    /// The hosts that it has or has asked for.
    fn hosts(&self) -> usize {
        self.replicas().max(self.machines.len())
    }

    fn scale(&self, replicas: usize) -> Option<Write> {
        let summary = format!("Scaled {} to {replicas}", title(self.pool));
        Some(Write::patch(
            Place::Management,
            self.item?,
            serde_json::json!({"spec": {"replicas": replicas}}),
            summary,
        ))
    }

    fn lacks(&self) -> Option<Blocker> {
        shortfall(self.pool, self.replicas(), self.machines.iter().copied())
    }
}

/// A pool and its counterpart.
struct Pair<'a> {
    from: Side<'a>,
    to: Side<'a>,
    /// What the one that is moved to ends with.
    size: usize,
}

pub(super) struct Fleet<'a> {
    state: &'a State,
    from: &'a Site,
    to: &'a Site,
    pairs: Vec<Pair<'a>>,
    /// The workers that can be emptied, in their order. The first is the one in hand.
    queue: Vec<Worker<'a>>,
    /// Why each of the others cannot.
    pinned: Vec<Blocker>,
}

impl<'a> Fleet<'a> {
    /// Without `cargo`, no worker is queued.
    pub fn new(state: &'a State, from: &'a Site, to: &'a Site, cargo: Option<&Cargo<'_>>) -> Self {
        let pairs = state.record.pools.iter().filter_map(|pool| {
            let (source, target) = match state.record.direction() {
                Direction::Forward => (&pool.old, &pool.new),
                Direction::Back => (&pool.new, &pool.old),
            };
            Some(Pair {
                from: Side::of(state, from, source)?,
                to: Side::of(state, to, target)?,
                size: pool.replicas,
            })
        });
        let pairs = Vec::from_iter(pairs);
        let (queue, pinned) =
            cargo.map(|cargo| queue::line_up(state, from, &pairs, cargo)).unwrap_or_default();
        Self { state, from, to, pairs, queue, pinned }
    }

    /// The last worker is emptied but keeps its host, and with it the add-ons that going back needs.
    fn is_at_last_worker(&self) -> bool {
        self.queue.len() <= 1 && self.pinned.is_empty()
    }

    /// The worker that is to give up its host next.
    fn leaving(&self) -> Option<&Worker<'a>> {
        self.queue.first().filter(|_| !self.is_at_last_worker())
    }

    pub fn front(&self) -> Front<'a> {
        match self.leaving().and_then(|worker| worker.machine.node_name()) {
            _ if self.is_at_last_worker() => Front::Everything,
            Some(node) => Front::Node(node),
            None => Front::Nothing,
        }
    }

    /// Chooses the next host, and waits until the other cluster has one in its place.
    pub fn prepare(&self) -> Due {
        self.let_the_last_one_go()?;
        self.mark()?;
        // It serves nothing, and may hold the very host that the other cluster needs.
        if self.leaving().is_some_and(|worker| worker.machine.node_name().is_none()) {
            self.release()?;
        }
        self.grow()?;
        self.unmark()?;
        wait(self.pairs.iter().filter_map(|pair| pair.to.lacks()))
    }

    /// Gives the pools that are moved to their size back, without waiting for hosts.
    pub fn restore(&self) -> Due {
        let short = self.pairs.iter().filter(|pair| pair.to.replicas() < pair.size);
        act(short.filter_map(|pair| pair.to.scale(pair.size)))?;
        self.unmark()
    }

    /// What stays behind or holds a host, once nothing more can be done.
    pub fn kept(&self, cargo: &Cargo<'_>) -> Vec<Blocker> {
        let runs = |item: &Item| {
            cargo.source.pods(&item.key).next().is_some()
                || (workload::is_scalable(item) && workload::replicas(item) > 0)
        };
        // Once all has moved nothing more is copied. The old cluster has its own of what does not run.
        let is_forward = self.state.record.direction() == Direction::Forward;
        let stuck = cargo.fates().filter_map(|(item, fate)| match fate {
            Fate::Stuck(why) if is_forward || runs(item) || why.code == Code::InvalidSpec => {
                Some(why.clone())
            }
            _ => None,
        });
        let mut kept = Vec::new();
        for blocker in stuck.chain(self.pinned.iter().cloned()) {
            if !kept.contains(&blocker) {
                kept.push(blocker);
            }
        }
        kept
    }
}

fn staying(site: &Site) -> impl Iterator<Item = &Machine> {
    site.inventory
        .machines
        .values()
        .map(AsRef::as_ref)
        .filter(|it: &&Machine| it.metadata.deletion_timestamp.is_none())
}

fn is_marked(machine: &Machine) -> bool {
    machine.annotations().contains_key(annotation::SWAP_LEAVING)
}

/// The wait for a cluster's first Machine that is being deleted.
fn deleting(site: &Site) -> Option<Blocker> {
    let machine = site.inventory.machines.values().find(|it| it.metadata.deletion_timestamp.is_some())?;
    Some(going(&**machine))
}

/// What an object that is being deleted waits for.
pub(super) fn going(object: &(impl Conditions + Resource<DynamicType = ()>)) -> Blocker {
    Blocker::of(object).unwrap_or_else(|| {
        let remedy = "if this lasts, read its conditions";
        Blocker::new(Code::MachineDeleting, title(object), "it is being deleted", remedy)
    })
}

/// What a control plane waits for, unless all its machines are available.
pub(super) fn control_plane_lacks(site: &Site) -> Option<Blocker> {
    let Some(own) = site.inventory.control_plane.as_deref() else {
        let message = "it has no KubeadmControlPlane, the only kind of control plane that refit swaps";
        return Some(Blocker::new(
            Code::UnsupportedKind,
            site.title(),
            message,
            "check spec.controlPlaneRef",
        ));
    };
    shortfall(own, size(own.spec.replicas), staying(site).filter(|machine| machine.is_control_plane()))
}

fn shortfall<'a, K: Conditions + Resource<DynamicType = ()>>(
    owner: &K,
    wanted: usize,
    machines: impl Iterator<Item = &'a Machine>,
) -> Option<Blocker> {
    let available = machines.filter(|machine| machine.is_true(AVAILABLE)).count();
    (available < wanted).then(|| {
        Blocker::of(owner).unwrap_or_else(|| {
            let message = format!("{available} of its {wanted} machines are available");
            Blocker::new(
                Code::MachineNotAvailable,
                title(owner),
                message,
                "if this lasts, read their conditions",
            )
        })
    })
}
