//! `pause`, `abort` and `resume`.

use std::collections::BTreeSet;

use kube::ResourceExt;
use refit_api::keys::annotation;
use refit_api::policy::Moment;
use refit_api::upgrade::{OwnerKind, Stage};
use serde_json::json;

use super::{Change, Command, Decision, Effect, Scene, stays_paused};
use crate::progress::{Hold, Seat};
use crate::upgrade::{self, Owner, Rules, State};
use crate::{Blocker, policy, words};

impl Scene<'_> {
    pub(super) fn hold(&self, command: Command) -> Result<Decision, Blocker> {
        let aborts = command == Command::Abort;
        let mut decision = self.pass_on(self.active, command)?;
        let mut is_idle = self.active.is_none();
        for owner in &self.owners {
            let seats = self.seats_of(owner);
            // With no host ahead of it, a hold would only keep the last machine from coming or going.
            let has_hosts_ahead = seats.iter().any(|seat| !seat.up_to_date && !seat.activity.is_going())
                || !owner.failed().is_empty();
            let held = if has_hosts_ahead {
                self.hold_owner(owner, aborts, &mut decision)
            } else {
                owner.is_paused()
            };
            if held && owner.kind == OwnerKind::KubeadmControlPlane {
                let effect = |seat: &&Seat| Effect::of_held_control_plane(seat, self.is_hooked(seat));
                decision.hosts.extend(seats.iter().filter_map(effect));
                decision.notes.push("A control plane that is held replaces no machine that fails.".into());
                decision.notes.extend(owner.kept_short().map(|why| {
                    format!(
                        "etcd stays a member short, since the policy permits no replacement ({}).",
                        why.code
                    )
                }));
            } else {
                decision.hosts.extend(seats.iter().copied().filter_map(Effect::of_going_on));
            }
            decision.notes.extend((aborts && has_hosts_ahead).then(|| mixture(owner, &seats)));
            is_idle &= !has_hosts_ahead;
        }
        let unbegun = self.unbegun();
        if aborts && !unbegun.is_empty() {
            let stages = unbegun.iter().map(|stage| format!("{} to {}", stage.title(), stage.to.version));
            decision.notes.push(format!("Never begun: {}.", words::list(stages)));
        }
        // Only hooks are left, so no owner's hold tells the issuer.
        if let Some(run) = self.begun_run().filter(|_| aborts && is_idle) {
            let (cluster, started) = (&*self.inventory.cluster, Some(run.started.to_string()));
            if run.phase != policy::Phase::Aborted
                && cluster.annotations().get(annotation::ABORTED_RUN) != started.as_ref()
            {
                decision.changes.push(Change::of_cluster(
                    cluster,
                    "stop its last hooks",
                    annotation::ABORTED_RUN,
                    started,
                ));
            }
            is_idle = false;
        }
        if aborts && !is_idle {
            decision.notes.extend(self.clean_up());
        }
        if is_idle {
            decision.notes.push("No machine is left to replace, so there is nothing to hold.".into());
        } else if decision.changes.is_empty() && decision.not_yet.is_none() {
            decision.notes.insert(0, "It is held already.".into());
        }
        Ok(decision)
    }

    fn begun_run(&self) -> Option<&policy::Run> {
        self.rules.as_ref()?.ledger.run.as_ref().filter(|run| run.phase != policy::Phase::Waiting)
    }

    /// What a policy's hooks do after an abort.
    fn clean_up(&self) -> Vec<String> {
        let Some(policy) = self.begun_run().and(self.policy()) else { return Vec::new() };
        let note = |(moment, fate)| {
            let hooks = policy.spec.hooks.iter().filter(|hook| hook.when == moment);
            let names = words::list(hooks.map(|hook| &hook.name));
            (!names.is_empty()).then(|| format!("The policy's {moment} hooks {fate}: {names}."))
        };
        let fates = [
            (Moment::AfterNode, "are left out"),
            (Moment::AfterCluster, "are left out"),
            (Moment::Cleanup, "still run"),
        ];
        fates.into_iter().filter_map(note).collect()
    }

    /// Returns whether the owner is held once the decision has been carried out, with no more waiting.
    fn hold_owner(&self, owner: &Owner, aborts: bool, decision: &mut Decision) -> bool {
        let (holder, message) =
            if aborts { (Hold::BY_ABORT, "hold it for good") } else { (Hold::BY_PAUSE, "hold its rollout") };
        let patch = match (Hold::of(owner), owner.hold(holder)) {
            (Some(Hold::Other), _) => {
                let note =
                    format!("Someone else has paused {}. It rolls on when they release it.", owner.title());
                decision.notes.push(note);
                None
            }
            (Some(Hold::Pause), _) => {
                aborts.then(|| json!({"metadata": {"annotations": {annotation::HELD_BY: holder}}}))
            }
            (_, Ok(patch)) => patch.filter(|_| !self.is_the_roles(owner)),
            (_, Err(not_yet)) => {
                decision.notes.push(format!("{}: {}.", not_yet.object, not_yet.message));
                decision.not_yet = (!self.is_the_roles(owner)).then_some(not_yet);
                return false;
            }
        };
        decision.changes.extend(patch.map(|patch| Change::of_owner(owner, message, patch)));
        true
    }

    pub(super) fn release(&self) -> Result<Decision, Blocker> {
        let mut decision = self.pass_on(self.active, Command::Resume)?;
        let superseded: BTreeSet<_> = self.unbegun().iter().map(Stage::title).collect();
        for owner in &self.owners {
            let message = match Hold::of(owner) {
                Some(Hold::Other) => {
                    decision.notes.push(stays_paused(owner));
                    continue;
                }
                Some(Hold::Pause) => Some("release it"),
                None => None,
                Some(_) if self.is_the_roles(owner) => None,
                // Released now, it would roll out the very revision that its stage is there to replace.
                Some(_) if superseded.contains(&owner.title()) => continue,
                Some(Hold::Abort | Hold::Upgrade) => {
                    decision.destroys = true;
                    Some("go on with its aborted rollout")
                }
            };
            let change =
                message.zip(owner.release()).map(|(message, patch)| Change::of_owner(owner, message, patch));
            decision.changes.extend(change);
            decision.hosts.extend(self.seats_of(owner).into_iter().filter_map(Effect::of_going_on));
        }
        if decision.changes.is_empty() {
            decision.hosts.clear();
            decision.notes.push("There is no hold of refit's to release.".into());
        }
        if let Some(halt) = self.rules.as_ref().and_then(Rules::halt) {
            let note =
                format!("Its policy has halted it on {}, which lasts until `refit retry`.", halt.object);
            decision.notes.push(note);
        }
        Ok(decision)
    }

    /// Whether the active ClusterUpgrade holds and releases this owner by itself. It does neither to one
    /// that someone has pointed elsewhere.
    fn is_the_roles(&self, owner: &Owner) -> bool {
        let Some(active) = self.active else { return false };
        if owner.holder().is_some() {
            return self.holder_of(owner).is_some_and(|holder| holder.metadata.name == active.metadata.name);
        }
        let number =
            upgrade::progress(&State { inventory: self.inventory, upgrade: active, now: self.now }).stage;
        let stage = number.and_then(|number| active.spec.stages.get(number.checked_sub(1)?));
        stage.is_some_and(|it| it.title() == owner.title() && [&it.from, &it.to].contains(&&owner.revision()))
    }

    fn is_hooked(&self, seat: &Seat) -> bool {
        let machine = self.inventory.machines.get(&seat.machine);
        machine.is_some_and(|machine| machine.annotations().contains_key(annotation::ETCD_HOOK))
    }

    fn unbegun(&self) -> Vec<Stage> {
        self.active.map(|active| upgrade::remaining(self.inventory, active)).unwrap_or_default()
    }
}

fn mixture(owner: &Owner, seats: &[&Seat]) -> String {
    let staying = seats.iter().copied().filter(|seat| !seat.activity.is_going());
    let (new, old): (Vec<_>, Vec<_>) = staying.partition(|seat| seat.up_to_date);
    let describe = |seats: Vec<&Seat>, noun| {
        let versions: BTreeSet<_> = seats.iter().filter_map(|seat| seat.version.as_ref()).collect();
        let versions = (!versions.is_empty()).then(|| format!(" ({})", words::list(versions)));
        words::count(seats.len(), noun) + &versions.unwrap_or_default()
    };
    format!(
        "{} is left with {} and {}.",
        owner.title(),
        describe(old, "old machine"),
        describe(new, "new machine")
    )
}
