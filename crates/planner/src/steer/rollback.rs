//! `rollback`.

use kube::ResourceExt;
use refit_api::cluster::MachineSet;
use refit_api::upgrade::{ClusterUpgrade, Object, OwnerKind, Phase, Stage, Stop};

use super::{Change, Command, Decision, Effect, Scene, stays_paused};
use crate::inventory::{Inventory, title};
use crate::progress::{self, Activity, Hold, Seat};
use crate::upgrade::stage::describe;
use crate::upgrade::{self, Owner, Record};
use crate::{Blocker, Code, journey, policy, revision};

/// Edits that go back, each judged on the cluster as those before it leave it.
struct Retreat {
    cluster: Inventory,
    undos: Vec<Stage>,
}

impl Retreat {
    fn add(&mut self, undo: Stage) -> Result<(), Blocker> {
        let owner = Owner::of(&self.cluster, undo.kind, &undo.name).filter(|_| undo.from != undo.to);
        owner.map_or(Ok(()), |owner| owner.may_return(&undo.to))?;
        self.cluster.edit(&undo)?;
        self.undos.push(undo);
        Ok(())
    }
}

impl Scene<'_> {
    pub(super) fn roll_back(&self, named: Option<&str>) -> Result<Decision, Blocker> {
        let mut retreat = Retreat { cluster: self.inventory.clone(), undos: Vec::new() };
        let mut decision = match self.upgrade_to_undo(named)? {
            Some(upgrade) => self.undo_upgrade(upgrade, &mut retreat)?,
            None => self.undo_edits(&mut retreat)?,
        };
        decision.destroys = !retreat.undos.is_empty();
        let effect = |seat: &Seat| match retreat.undos.iter().any(|undo| undo.title() == seat.owner) {
            true => Effect::of_rollback(seat),
            false => Effect::of_going_on(seat).filter(|_| decision.destroys),
        };
        let seats = progress::seats(&retreat.cluster, &progress::owners(&retreat.cluster, self.now));
        decision.hosts = seats.iter().filter_map(effect).collect();
        decision.notes.extend(self.conditions_of(&retreat).filter(|_| decision.destroys));
        Ok(decision)
    }

    /// To a policy, the way back is a rollout like any other.
    fn conditions_of(&self, retreat: &Retreat) -> Option<String> {
        let policy = self.policy()?;
        let mut going = progress::owners(&retreat.cluster, self.now);
        going.retain(|owner| !owner.outdated().is_empty());
        let unapproved = going.iter().any(|owner| policy::approval_of(policy, owner, None).is_some());
        let needs = [
            unapproved.then_some("its own approval (`refit approve`)"),
            (!policy.spec.windows.is_empty()).then_some("a window (or `refit override`)"),
        ];
        let needs = needs.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        let needs = if needs.is_empty() { needs } else { format!(" It waits for {needs}.") };
        (!going.is_empty()).then(|| format!("{} governs the way back too.{needs}", title(policy)))
    }

    /// One that has ended and holds nothing must be named, or a rollback run once too often would undo it.
    fn upgrade_to_undo(&self, named: Option<&str>) -> Result<Option<&ClusterUpgrade>, Blocker> {
        let Some(name) = named else {
            return Ok(self.active.or_else(|| self.owners.iter().find_map(|owner| self.holder_of(owner))));
        };
        let missing = || {
            let (object, remedy) = (format!("ClusterUpgrade/{name}"), "see `kubectl get clusterupgrades`");
            Blocker::new(Code::ReferenceMissing, object, "this cluster has none of that name", remedy)
        };
        Ok(Some(self.inventory.upgrades.get(name).ok_or_else(missing)?))
    }

    fn undo_upgrade(&self, upgrade: &ClusterUpgrade, retreat: &mut Retreat) -> Result<Decision, Blocker> {
        let mut decision = self.pass_on(Some(upgrade), Command::Rollback)?;
        if decision.changes.is_empty() {
            decision.notes.push("A rollback has been asked for already.".into());
            return Ok(decision);
        }
        let mut asked = upgrade.clone();
        asked.spec.stop = Some(Stop::Rollback);
        Record { end: None, ..Record::of(upgrade).unwrap_or_default() }.write_to(&mut asked);
        for undo in upgrade::remaining(self.inventory, &asked) {
            let note = format!("{} goes back to {}.", undo.title(), describe(&undo.to));
            if let Err(limit) = retreat.add(undo) {
                decision.notes.push(format!("It stops there. {}: {}.", limit.object, limit.message));
                break;
            }
            decision.notes.push(note);
        }
        Ok(decision)
    }

    /// All or nothing, since half of one commit's edits may be a state that nobody has ever asked for.
    fn undo_edits(&self, retreat: &mut Retreat) -> Result<Decision, Blocker> {
        let mut decision = Decision::default();
        for owner in self.owners.iter().filter(|owner| self.has_left_its_oldest_revision(owner)) {
            let previous = owner.previous()?;
            let patch = upgrade::merged([owner.point_at(&previous)].into_iter().chain(owner.release()));
            decision.changes.push(Change::of_owner(
                owner,
                format!("go back to {}", describe(&previous)),
                patch.clone(),
            ));
            decision.notes.extend((Hold::of(owner) == Some(Hold::Other)).then(|| stays_paused(owner)));
            let (kind, name, from) = (owner.kind, owner.name.into(), owner.revision());
            retreat.add(Stage {
                kind,
                name,
                from,
                to: previous,
                patch: Object(patch),
                ..Stage::default()
            })?;
        }
        if let Some(managed) = journey::managed_elsewhere(self.inventory, &retreat.undos).into_iter().next() {
            let wanted =
                retreat.undos.iter().map(|undo| format!("{} to {}", undo.title(), describe(&undo.to)));
            let remedy = format!("revert the edit at its source: {}", Vec::from_iter(wanted).join("; "));
            return Err(Blocker { remedy, ..managed });
        }
        if decision.changes.is_empty() {
            decision.notes.push(self.nothing_to_undo());
        }
        Ok(decision)
    }

    /// After a rollback the oldest revision is the current one again, so a second does not go forward.
    fn has_left_its_oldest_revision(&self, owner: &Owner) -> bool {
        let seats = self.seats_of(owner);
        if owner.kind == OwnerKind::KubeadmControlPlane {
            let staying = seats.iter().filter(|seat| !seat.activity.is_going());
            let created = |seat: &&&Seat| self.inventory.machines.get(&seat.machine)?.creation_timestamp();
            return staying.min_by_key(created).is_some_and(|oldest| !oldest.up_to_date);
        }
        let Some(deployment) = self.inventory.deployments.get(owner.name) else { return false };
        let is_its = |set: &&MachineSet| {
            set.owner_references().iter().any(|it| it.kind == "MachineDeployment" && it.name == owner.name)
        };
        let sets = self.inventory.sets.values().map(AsRef::as_ref).filter(is_its);
        let oldest = sets.min_by_key(|set| set.creation_timestamp());
        let unfinished = owner.is_rolling() || seats.iter().any(|seat| seat.activity != Activity::Ready);
        unfinished && oldest.is_some_and(|set| revision::outdated(deployment, set, self.now).is_some())
    }

    fn nothing_to_undo(&self) -> String {
        if self.owners.iter().any(Owner::is_rolling) {
            return "What rolls is heading for the oldest revision left, so there is none to go back to."
                .into();
        }
        let last = self.inventory.upgrades.values().max_by_key(|upgrade| upgrade.creation_timestamp());
        let phase = |upgrade: &ClusterUpgrade| upgrade.status.as_ref()?.phase;
        match last.filter(|last| matches!(phase(last), Some(Phase::Succeeded | Phase::Aborted))) {
            Some(last) => {
                format!(
                    "No rollout is under way. `refit rollback --upgrade {}` undoes the last upgrade.",
                    last.name_any()
                )
            }
            None => {
                "No rollout is under way. To undo one that has ended, apply the old version and image.".into()
            }
        }
    }
}
