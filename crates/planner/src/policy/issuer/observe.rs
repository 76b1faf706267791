//! Reading the issuer's facts from a cluster's objects.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use refit_api::cluster::{Machine, MachineSet};
use refit_api::keys::annotation;
use refit_api::policy::UpgradePolicy;
use refit_api::updater::Method;
use refit_api::upgrade::{ClusterUpgradeSpec, OwnerKind};

use super::{Admission, ClusterFacts, DrainLimits, Member, Pool, wave_of};
use crate::checks::{Contents, Disks};
use crate::deployment::Strategy;
use crate::in_place::{NodeFacts, Route};
use crate::inventory::{Inventory, title};
use crate::policy::{
    Ask, Asks, Expected, Ledger, Need, Shut, Stage, Windows, accepts_data, budget, enforced, fingerprint,
    hold_of, is_approved, override_of, plan_of, pool_order, validate,
};
use crate::progress::Hold;
use crate::upgrade::{self, Owner, Patience};
use crate::{Blocker, Code, Replica, node, words};

impl ClusterFacts {
    /// `remediated` names the Machines that have a Metal3Remediation. No machine is kept until [`Self::mind`].
    pub fn of(
        policy: &UpgradePolicy,
        inventory: &Inventory,
        ledger: &Ledger,
        remediated: &BTreeSet<String>,
    ) -> Self {
        let (cluster, now, owners) = (&inventory.cluster, inventory.time(), pool_order(policy, inventory));
        let upgrades = || inventory.upgrades.values().map(AsRef::as_ref);
        let expected = Expected::of(&policy.spec, inventory);
        let mut facts = Self {
            cluster: cluster.name_any(),
            fault: validate(policy).into_iter().next().or_else(|| enforced(inventory).err()),
            orphaned: false,
            sees_nodes: false,
            budget: budget(policy, inventory),
            pools: Vec::new(),
            plan: plan_of(inventory),
            wave: wave_of(&policy.spec, cluster),
            retry: cluster.annotations().get(annotation::RETRY).cloned(),
            creating: inventory.control_plane.as_ref().is_some_and(|own| !own.initialized()),
            stages_left: upgrades().any(upgrade::has_stages_left),
            aborted: upgrades().filter_map(upgrade::aborted_at).max(),
            aborted_run: cluster.annotations().get(annotation::ABORTED_RUN).and_then(|it| it.parse().ok()),
            whole: admission(policy, inventory, expected.whole),
            removal: admission(policy, inventory, expected.removal),
        };
        let mut strays = inventory.machines.clone();
        for mut owner in owners {
            let mut pool = pool(policy, &owner, remediated);
            for member in &pool.members {
                strays.remove(&member.name);
            }
            if let Some(stage) = Stage::of(&pool, &facts, ledger, now) {
                owner.machines.retain(|machine| created(machine) >= stage.after);
                let seconds = policy.spec.machine_timeout_seconds;
                let seconds = seconds.unwrap_or(ClusterUpgradeSpec::DEFAULT_MACHINE_TIMEOUT_SECONDS);
                // Only a ClusterUpgrade has made a promise about the patch, and it sees to that itself.
                let patience = Patience { since: stage.since, seconds, any_patch: true };
                (pool.failure, pool.deadline) = (owner.failure(patience, now), owner.next_deadline(patience));
            }
            facts.pools.push(pool);
        }
        let member = |machine: &Machine| member(machine, remediated);
        for set in inventory.sets.values().filter(|set| deployment_of(set).is_none()) {
            let own =
                strays.extract_if(.., |_, machine| is_owned_by(&**machine, "MachineSet", &set.name_any()));
            let replicas =
                set.spec.replicas.filter(|_| set.metadata.deletion_timestamp.is_none()).unwrap_or(0);
            let mut pool = Pool {
                title: title(&**set),
                replicas: replicas.try_into().unwrap_or(0),
                members: own.map(|(_, machine)| member(&machine)).collect(),
                ..Pool::default()
            };
            pool.hear(&**set);
            facts.pools.push(pool);
        }
        // Nothing replaces these, but they can be down, and be rebooted.
        let members = strays.values().map(|machine| member(machine)).collect();
        facts.pools.push(Pool { title: facts.title(), members, ..Pool::default() });
        facts
    }

    /// Finds the machines that must stay, from the workload cluster's Nodes and, while [busy](Self::is_busy),
    /// its volumes. `Err` says why those are not known.
    pub fn mind(
        &mut self,
        policy: &UpgradePolicy,
        inventory: &Inventory,
        contents: Result<&Contents, &Blocker>,
    ) {
        let nodes: BTreeMap<_, _> =
            contents.into_iter().flat_map(|it| &it.nodes).map(|node| (node.name_any(), &**node)).collect();
        self.sees_nodes = contents.is_ok();
        let has_updater =
            policy.spec.updater.is_some() || Ledger::of(&inventory.cluster).is_ok_and(|it| it.updater);
        let disks = self.is_busy().then(|| Disks::of(inventory, contents.ok()));
        for member in self.pools.iter_mut().flat_map(|pool| &mut pool.members) {
            let Some(machine) = inventory.machines.get(&member.name) else { continue };
            let loss = || {
                let disks = disks.as_ref().filter(|_| !accepts_data(policy, inventory, machine))?;
                disks.loss(machine, self.budget)
            };
            let unknown = || {
                let why = contents.err().filter(|_| !Replica::of(machine).nodeless).cloned();
                Some(Blocker {
                    code: Code::WorkloadUnreachable,
                    ..why.or_else(|| unlinked(machine, &nodes))?
                })
            };
            let node = member.node.as_ref().and_then(|name| nodes.get(name).copied());
            member.kept = hold_of(policy, machine, node).or_else(loss).or_else(unknown);
            // Its name may have passed to the Node of another Machine.
            let own = node
                .filter(|node| has_updater && node::provider_id(node) == machine.spec.provider_id.as_deref());
            member.node_facts = own.map(NodeFacts::of);
        }
    }
}

impl Pool {
    fn hear(&mut self, asker: &impl ResourceExt) {
        // A paused object's asks are of any age, and a seat given to one would stay empty.
        match Asks::of(asker).filter(|_| !asker.annotations().contains_key(annotation::PAUSED)) {
            Some(Asks { asks, .. }) => self.asks.extend(asks),
            None => self.behind = true,
        }
    }
}

fn pool(policy: &UpgradePolicy, owner: &Owner<'_>, remediated: &BTreeSet<String>) -> Pool {
    let (inventory, fingerprint) = (owner.inventory, fingerprint(owner));
    let chooses = policy.spec.method.is_some_and(|method| method != Method::Replace);
    let member = |machine: &&Machine| {
        let (outdated, notes) = (owner.is_outdated(machine), machine.annotations());
        let goes = outdated || notes.contains_key(annotation::DELETE_MACHINE);
        Member {
            outdated,
            approved: is_approved(*machine, &fingerprint),
            route: (chooses && goes).then(|| Route::of(&policy.spec, owner, machine)),
            moving: notes.get(annotation::BOUND_FOR).is_some_and(|set| inventory.sets.contains_key(set)),
            ..member(machine, remediated)
        }
    };
    let strategy = owner.deployment().and_then(|own| Strategy::of(own).ok());
    let going = !owner.raw["metadata"]["deletionTimestamp"].is_null();
    let holder_has_ended = || upgrade::active(inventory).map(title).as_deref() != owner.holder();
    let mut pool = Pool {
        title: owner.title(),
        control_plane: owner.kind == OwnerKind::KubeadmControlPlane,
        generation: owner.raw["metadata"]["generation"].as_i64().unwrap_or_default(),
        replicas: if going { 0 } else { owner.replicas },
        max_unavailable: strategy.map_or(0, Strategy::max_unavailable),
        version: Some(owner.revision().version).filter(|version| !version.is_empty()),
        paused: owner.is_paused(),
        aborted: Hold::of(owner)
            .is_some_and(|it| it == Hold::Abort || (it == Hold::Upgrade && holder_has_ended())),
        on_delete: going || strategy == Some(Strategy::OnDelete),
        approved: owner.annotation(annotation::APPROVED) == Some(&fingerprint),
        members: owner.machines.iter().map(member).collect(),
        fingerprint,
        ..Pool::default()
    };
    if let Some(own) = owner.deployment() {
        let sets = || inventory.sets.values().filter(|set| owner.owns_set(set));
        pool.hear(own);
        sets().for_each(|set| pool.hear(&**set));
        let mut reported = Blocker::of(own).into_iter().chain(sets().filter_map(|set| Blocker::of(&**set)));
        pool.awaits_control_plane =
            reported.any(|it| matches!(it.code, Code::ControlPlaneNotStable | Code::VersionSkew));
    } else if let Some(own) = &inventory.control_plane {
        pool.hear(&**own);
    }
    pool
}

fn member(machine: &Machine, remediated: &BTreeSet<String>) -> Member {
    let Replica { name, created, host, deleting, condemned, available, mark, .. } = Replica::of(machine);
    let is_reboot = |ask: &Ask| ask.need == Need::Reboot;
    Member {
        // Once the reboots have failed, it is left to its owner, and its Metal3Remediation only waits.
        rebooting: remediated.contains(&name) && !condemned,
        asks_reboot: Asks::of(machine).is_some_and(|own| own.asks.iter().any(is_reboot)),
        node: machine.node_name().map(Into::into),
        version: machine.spec.version.clone(),
        kubelet: machine.kubelet_version(),
        mark: mark.map(|mark| *mark),
        drain: drain_limits(machine),
        name,
        created,
        host,
        deleting,
        available,
        condemned,
        ..Member::default()
    }
}

fn drain_limits(machine: &Machine) -> DrainLimits {
    let (limits, excluded) = (&machine.spec.deletion, |key| machine.annotations().contains_key(key));
    let limit =
        |seconds: Option<i32>| seconds.filter(|it| *it > 0).map(|it| SignedDuration::from_secs(it.into()));
    let volumes = match excluded(annotation::EXCLUDE_VOLUME_WAIT) {
        true => Some(SignedDuration::ZERO),
        false => limit(limits.node_volume_detach_timeout_seconds),
    };
    DrainLimits {
        excluded: excluded(annotation::EXCLUDE_DRAIN),
        pods: limit(limits.node_drain_timeout_seconds),
        volumes,
    }
}

/// After a move, a Machine has lost sight of its Node, and so of that Node's hold and volumes.
fn unlinked(machine: &Machine, nodes: &BTreeMap<String, &Node>) -> Option<Blocker> {
    let id = machine.spec.provider_id.as_deref().filter(|_| machine.node_name().is_none())?;
    let (name, _) = nodes.iter().find(|(_, node)| node::provider_id(node) == Some(id))?;
    let message = format!("its status does not yet name Node/{name}");
    Some(Blocker::new(Code::WorkloadUnreachable, title(machine), message, "wait"))
}

fn admission(policy: &UpgradePolicy, inventory: &Inventory, takes: SignedDuration) -> Admission {
    let (cluster, now) = (&inventory.cluster, inventory.time());
    let windows = match Windows::of(policy) {
        Ok(windows) => windows,
        Err(blocker) => return Admission::Shut { blocker, opens: None },
    };
    match windows.admit(cluster, now, takes) {
        Err(Shut { blocker, opens }) => Admission::Shut { blocker, opens },
        Ok(start_by) => {
            let lift = override_of(cluster, now)
                .ok()
                .flatten()
                .filter(|_| windows.fit(&Ok(None), now, takes).is_err());
            let lifted = lift.map(|lift| {
                let by = lift.by.map(|by| format!(" of {}", words::quote(&by))).unwrap_or_default();
                format!("the override{by} until {:.0}: {}", lift.until.0, words::quote(&lift.reason))
            });
            Admission::Open { start_by, lifted }
        }
    }
}

fn created(machine: &Machine) -> Timestamp {
    machine.creation_timestamp().map(|time| time.0).unwrap_or_default()
}

fn deployment_of(set: &MachineSet) -> Option<&str> {
    set.owner_references()
        .iter()
        .find(|owner| owner.kind == "MachineDeployment")
        .map(|owner| owner.name.as_str())
}

fn is_owned_by(object: &impl ResourceExt, kind: &str, name: &str) -> bool {
    object.owner_references().iter().any(|owner| owner.kind == kind && owner.name == name)
}
