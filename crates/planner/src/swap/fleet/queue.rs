//! Which worker is emptied next, and which cannot be.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::annotation;

use super::{Pair, is_marked};
use crate::checks::{Contents, Disks, volumes};
use crate::swap::cargo::{Cargo, Fate};
use crate::swap::holdings::{Holdings, Key};
use crate::swap::volumes::CLAIM;
use crate::swap::workload::{self, DAEMON_SET};
use crate::swap::{Site, State};
use crate::{Blocker, Code, policy};

pub(super) struct Worker<'a> {
    pub machine: &'a Machine,
    /// The index of its pool.
    pub pair: usize,
    /// How many of its pods have yet to be moved or to end.
    pub load: usize,
    pub holds_data: bool,
}

/// The workers that can go in their order, and why the others cannot.
pub(super) fn line_up<'a>(
    state: &State,
    from: &Site,
    pairs: &[Pair<'a>],
    cargo: &Cargo<'_>,
) -> (Vec<Worker<'a>>, Vec<Blocker>) {
    let (mut loads, mut stuck) = (BTreeMap::<_, usize>::new(), BTreeMap::new());
    // A DaemonSet's pod is on every host, and goes with it.
    for (item, fate) in cargo.fates().filter(|(item, _)| item.kind() != DAEMON_SET) {
        let nodes = cargo.source.pods(&item.key).filter(|pod| !pod.is_deleting()).filter_map(workload::node);
        match fate {
            Fate::Stuck(why) => stuck.extend(nodes.map(|node| (node, why))),
            Fate::StartFirst | Fate::StopFirst | Fate::RunsOut => {
                nodes.for_each(|it| *loads.entry(it).or_default() += 1)
            }
            Fate::Copied | Fate::InBoth | Fate::Left => {}
        }
    }
    let contents = contents(cargo.source);
    let local = volumes::local(&contents);
    // Whether or not a pod mounts it: the operator may have stopped that to copy the data.
    for volumes::Local { node, claim: (namespace, name), .. } in &local {
        let claim = Key::new(CLAIM, namespace.as_deref().unwrap_or_default(), name);
        if let Some(Fate::Stuck(why)) = cargo.fate(&claim) {
            stuck.entry(node.as_str()).or_insert(why);
        }
    }
    // A hostPath volume that names no Node, and that nothing mounts, may be on any of them.
    let anywhere = contents.volumes.iter().find_map(|volume| {
        let spec = volume.spec.as_ref().filter(|spec| spec.host_path.is_some())?;
        let claim =
            spec.claim_ref.as_ref().filter(|_| local.iter().all(|it| it.volume != volume.name_any()))?;
        match cargo.fate(&Key::new(CLAIM, claim.namespace.as_deref()?, claim.name.as_deref()?))? {
            Fate::Stuck(why) if spec.node_affinity.is_none() => Some(why),
            _ => None,
        }
    });
    let disks = Disks::of(&from.inventory, Some(&contents));
    let is_alone = pairs.iter().map(|pair| pair.from.machines.len()).sum::<usize>() == 1;

    let (mut queue, mut pinned) = (Vec::new(), Vec::new());
    for (index, pair) in pairs.iter().enumerate() {
        for machine in pair.from.machines.iter().copied() {
            let (node, loss) = (machine.node_name().unwrap_or_default(), loss(&disks, machine));
            let holds_data = loss.is_some();
            let unwiped =
                held(from, machine, &contents).or(loss.filter(|_| !state.record.accepts(Code::LocalData)));
            match stuck.get(node).copied().or(anywhere).cloned().or(unwiped.filter(|_| !is_alone)) {
                Some(why) => pinned.push(why),
                None => queue.push(Worker {
                    machine,
                    pair: index,
                    load: loads.get(node).copied().unwrap_or(0),
                    holds_data,
                }),
            }
        }
    }
    queue.sort_by_cached_key(|worker| {
        let (machine, Pair { from, to, size }) = (worker.machine, &pairs[worker.pair]);
        // The pool that has the spare now must hand it on before any other can begin.
        let pool = (to.hosts() + from.machines.len() <= *size, to.hosts() == 0, worker.pair);
        let is_condemned = machine.annotations().contains_key(annotation::DELETE_MACHINE);
        (
            !is_marked(machine),
            pool,
            !is_condemned,
            machine.node_name().is_some(),
            worker.load,
            machine.name_any(),
        )
    });
    (queue, pinned)
}

fn held(site: &Site, machine: &Machine, contents: &Contents) -> Option<Blocker> {
    let node = contents.nodes.iter().find(|node| node.metadata.name.as_deref() == machine.node_name());
    match site.inventory.policy() {
        Ok(policy) => policy::hold_of(policy?, machine, node.map(AsRef::as_ref)),
        Err(unclear) => Some(unclear),
    }
}

/// The data on the hosts of all a cluster's machines.
pub(in crate::swap) fn data_loss(site: &Site) -> Vec<Blocker> {
    let contents = site.seen.as_ref().ok().map(contents);
    let disks = Disks::of(&site.inventory, contents.as_ref());
    site.inventory.machines.values().filter_map(|machine| loss(&disks, machine)).collect()
}

fn loss(disks: &Disks<'_>, machine: &Machine) -> Option<Blocker> {
    let remedy = "move or back up the data, and then pass --acknowledge LocalData".into();
    Some(Blocker { remedy, ..disks.loss(machine, 0)? })
}

fn contents(holdings: &Holdings) -> Contents {
    let volumes = holdings.typed(("", "PersistentVolume"));
    Contents {
        nodes: holdings.typed::<Node>(("", "Node")).into_iter().map(Arc::new).collect(),
        pods: if volumes.is_empty() { Vec::new() } else { holdings.typed(workload::POD) },
        volumes,
        ..Contents::default()
    }
}
