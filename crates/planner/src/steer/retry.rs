//! `retry`: giving up a new machine that has failed, so that its owner makes another, and ending halts.

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::annotation::RETRY;
use refit_api::upgrade::OwnerKind;

use super::{Change, Command, Decision, Effect, Scene, Write};
use crate::policy::{Phase, Turns};
use crate::progress::{self, Activity, Hold, Seat};
use crate::upgrade::{Owner, Record, Rules, machine_timeout};
use crate::{Blocker, Code, words};

impl Scene<'_> {
    pub(super) fn retry(&self) -> Result<Decision, Blocker> {
        let mut decision = self.pass_on(self.active, Command::Retry)?;
        let mut deletions = Vec::new();
        // After an abort it is the clean-up that is tried again, and the held owners stay as they are.
        let cleans_up = self.rules.as_ref().is_some_and(|Rules { ledger, .. }| {
            ledger.halt.as_ref().is_some_and(|halt| halt.code == Code::HookFailed)
                && ledger.run.as_ref().is_some_and(|run| run.phase == Phase::Aborted)
        });
        for owner in self.owners.iter().filter(|_| !cleans_up) {
            let reported = owner.failed();
            for seat in self.seats_of(owner) {
                let Some(machine) = self.inventory.machines.get(&seat.machine) else { continue };
                let Some(why) = self.failure(seat, machine, &reported) else {
                    decision.hosts.extend(Effect::of_going_on(seat));
                    continue;
                };
                self.can_replace(owner, seat)?;
                if seat.control_plane && seat.activity == Activity::NotReady && owner.is_paused() {
                    let note = "is replaced even if it has been mended: a held control plane does not notice";
                    decision.notes.push(format!("Machine/{} {note}.", seat.machine));
                }
                deletions.push(Change {
                    object: format!("Machine/{}", seat.machine),
                    message: format!("delete it, as it {why}"),
                    write: Write::DeleteMachine {
                        name: seat.machine.clone(),
                        uid: machine.uid().unwrap_or_default(),
                    },
                });
                decision.hosts.push(Effect::on(seat, "is wiped; the next Machine may take the same host"));
            }
        }
        decision.destroys = !deletions.is_empty();
        let turns = self.policy().and_then(|policy| Turns::of(policy).ok()).unwrap_or_default();
        let of_policy = self.end_halts(&turns, &mut decision);
        // The deletions come first, or it would halt again on the same machines.
        decision.changes.splice(..0, deletions.into_iter().chain(of_policy));
        if decision.changes.is_empty() {
            // Only a retry of the cluster that has failed shows that somebody has looked at the cause.
            let waits = self.owners.iter().any(Owner::is_rolling);
            let by_another =
                turns.halt.as_ref().is_some_and(|it| it.cluster != self.inventory.cluster.name_any());
            turns.halt_of(self.inventory).filter(|_| waits && by_another).map_or(Ok(()), Err)?;
            decision.notes.push("No new machine has failed, and nothing has halted.".into());
        }
        Ok(decision)
    }

    /// The policy's halt of this cluster, and the halt for all if this cluster has caused that.
    fn end_halts(&self, turns: &Turns, decision: &mut Decision) -> Option<Change> {
        let cluster = &*self.inventory.cluster;
        let own = self.rules.as_ref().and_then(Rules::halt);
        let for_all = turns.halt.as_ref().filter(|halt| {
            halt.cluster == cluster.name_any() && halt.retry.as_ref() == cluster.annotations().get(RETRY)
        });
        let cause = own.as_ref().or(for_all.map(|halt| &halt.cause))?;
        decision.notes.push(format!("It had halted on {}: {}.", cause.object, cause.message));
        if let Some(halt) = for_all {
            let held = halt.plans.keys().filter(|it| **it != halt.cluster && !halt.released.contains(*it));
            let held = words::list(held);
            if !held.is_empty() {
                decision
                    .notes
                    .push(format!("These go on in their turn, with the changes that they have: {held}."));
                decision.destroys = true;
            }
        }
        let message = match for_all {
            Some(_) => "end its policy's halt, for all clusters",
            None => "end its policy's halt",
        };
        Some(Change::of_cluster(cluster, message, RETRY, Some(self.now.to_string())))
    }

    /// Why a machine is given up. One that has had a Node never is for its age alone.
    fn failure(&self, seat: &Seat, machine: &Machine, reported: &[(&Machine, Blocker)]) -> Option<String> {
        let host = self.inventory.hosts.get(seat.host.as_ref()?)?;
        if seat.activity == Activity::Ready || seat.activity.is_going() {
            return None;
        }
        let never_joined = progress::never_joined(machine);
        if !seat.up_to_date {
            // Upstream's control plane waits for its Node, and meanwhile replaces no machine, not even this one.
            return (seat.control_plane && never_joined).then(|| "is outdated, and has never joined".into());
        }
        let halt =
            self.active.and_then(Record::of).filter(|record| record.halted).and_then(|it| it.blocker());
        let title = format!("Machine/{}", seat.machine);
        let mut halts = halt.into_iter().chain(self.rules.as_ref().and_then(Rules::halt));
        let blamed = halts.any(|halt| halt.code == Code::MachineFailed && halt.object == title);

        let limit = machine_timeout(self.active, self.rules.as_ref());
        // From when it got its host, since the wait for one is no fault of its own.
        let began = host.status.as_ref().and_then(|status| status.operation_history.provision.start.as_ref());
        let began = began.max(machine.metadata.creation_timestamp.as_ref());
        let overdue =
            began.is_some_and(|it| self.now.duration_since(it.0) > SignedDuration::from_secs(limit.into()));

        let reported = reported.iter().find(|(failed, _)| failed.metadata.name == machine.metadata.name);
        let reported =
            reported.map(|(_, why)| why.code).filter(|code| never_joined || *code != Code::HostError);
        let code = reported.or((blamed || (never_joined && overdue)).then_some(Code::MachineFailed))?;
        Some(format!("has failed ({code})"))
    }

    /// Whether the cluster can do without this machine, and its owner would make another.
    fn can_replace(&self, owner: &Owner, seat: &Seat) -> Result<(), Blocker> {
        let released_too = self.active.is_some() && self.holder_of(owner) == self.active;
        if let Some(hold) = Hold::of(owner).filter(|_| !released_too) {
            return Err(hold.blocker(owner));
        }
        if owner.kind != OwnerKind::KubeadmControlPlane {
            return Ok(());
        }
        let object = format!("Machine/{}", seat.machine);
        let mut others = self.seats_of(owner);
        others.retain(|other| other.machine != seat.machine);
        if others.is_empty() {
            let message =
                "it is the only control-plane machine, and may hold a cluster that cannot be reached";
            let remedy = "look at its host, and delete the Machine yourself if nothing is lost";
            return Err(Blocker::new(Code::LastControlPlaneMachine, object, message, remedy));
        }
        others.retain(|other| other.activity != Activity::Ready);
        if !others.is_empty() {
            let names = words::list(others.iter().map(|other| &other.machine));
            let message = format!("it may hold an etcd voter, and these are not available either: {names}");
            return Err(Blocker::new(Code::EtcdQuorumAtRisk, object, message, "mend those first"));
        }
        // What a held control plane last reported may be long past. Its hook guards the quorum all the same.
        let reported =
            self.inventory.control_plane.as_deref().filter(|_| !owner.is_paused()).and_then(Blocker::of);
        let is_blind = |it: &Blocker| matches!(it.code, Code::EtcdUnreachable | Code::WorkloadUnreachable);
        reported.filter(is_blind).map_or(Ok(()), Err)
    }
}
