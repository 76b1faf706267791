//! The next step of a ClusterUpgrade that has started.

use k8s_openapi::jiff::Timestamp;

use refit_api::upgrade::{ClusterUpgrade, ClusterUpgradeSpec, Phase, Stage, Stop};
use serde_json::Value;

use super::edit::{PUT_IT_BACK, untouched};
use super::record::Stamp;
use super::{End, Owner, Purpose, Record, Rules, State, Step, canary, has_turn, merged, stage};
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code};

pub(super) struct Course<'a> {
    pub inventory: &'a Inventory,
    pub upgrade: &'a ClusterUpgrade,
    pub spec: &'a ClusterUpgradeSpec,
    pub record: Record,
    pub now: Timestamp,
    pub rules: Option<Rules<'a>>,
    /// The stage whose rollout was begun last, and its owner.
    pub current: Option<(&'a Stage, Owner<'a>)>,
}

impl<'a> Course<'a> {
    pub(super) fn new(&State { inventory, upgrade, now }: &State<'a>, record: Record) -> Self {
        let (spec, rules) = (&upgrade.spec, Rules::of(inventory));
        let mut course = Self { inventory, upgrade, spec, record, now, rules, current: None };
        course.current = course.record.current().and_then(|index| course.stage(index));
        course
    }

    pub(super) fn stage(&self, index: usize) -> Option<(&'a Stage, Owner<'a>)> {
        let stage = self.spec.stages.get(index)?;
        Some((stage, Owner::of(self.inventory, stage.kind, &stage.name)?.at(self.now)))
    }

    /// The position that a rollback is to reach.
    pub(super) fn back_to(&self) -> Option<usize> {
        (self.spec.stop == Some(Stop::Rollback)).then_some(0).or(self.record.back_to)
    }

    pub(super) fn plan(&self) -> Result<Step, Blocker> {
        let record = &self.record;
        let cluster_goes = self.inventory.cluster.metadata.deletion_timestamp.is_some();
        // A paused owner cannot be deleted.
        if let Some(step) = self.release().filter(|_| cluster_goes) {
            return Ok(step);
        }
        if let Some(end) = record.end {
            return Ok(self.reopen(end));
        }
        if let Some(record) = self.caught_up() {
            return Ok(Step::Record(record));
        }
        if !record.booted && self.current.as_ref().is_some_and(|(_, owner)| owner.has_booted()) {
            return Ok(Step::Record(Record { booted: true, ..record.clone() }));
        }
        if self.upgrade.metadata.deletion_timestamp.is_some() {
            // Deleting an upgrade must not let loose an image that has failed, or has yet to be tried.
            let doubtful = (record.halted || self.widen().is_some()) && !cluster_goes;
            let hold = self.hold().ok().flatten().filter(|_| doubtful);
            return Ok(hold.or_else(|| self.widen()).unwrap_or(Step::Done));
        }
        if cluster_goes {
            return Ok(self.end(Phase::Aborted, None));
        }
        if self.spec.stop == Some(Stop::Abort) {
            let hold = if self.has_hosts_ahead() || record.halted { self.hold()? } else { self.release() };
            return Ok(hold
                .or_else(|| self.widen())
                .unwrap_or_else(|| self.end(Phase::Aborted, record.blocker())));
        }
        if self.back_to().is_some() && record.current().is_none() {
            return Ok(self.end(Phase::RolledBack, None));
        }
        has_turn(self.inventory, self.upgrade)?;

        let retries = self.spec.retries.unwrap_or(0);
        let abandoned = self.is_abandoned();
        let refusal = abandoned.then(|| self.may_undo().err()).flatten();
        if retries != record.retries || (record.halted && abandoned && refusal.is_none()) {
            let cause = record.cause.clone().filter(|_| self.back_to().is_some());
            return Ok(Step::Record(Record { retries, halted: false, cause, ..record.clone() }));
        }
        if let Some(cause) = record.blocker().filter(|_| record.halted) {
            // A hold that has to wait is taken at a later look, and the cause matters more.
            return Ok(self.hold().ok().flatten().unwrap_or_else(|| refusal.unwrap_or(cause).into()));
        }
        if let Some(changed) = self.changed_reference() {
            return Ok(self.halt(changed));
        }
        if !abandoned
            && !record.through
            && let Some(verdict) = self.judge()
        {
            return Ok(verdict);
        }
        if self.spec.paused == Some(true) {
            let hold = if self.has_hosts_ahead() || abandoned { self.hold()? } else { None };
            let paused = Blocker::new(Code::Paused, title(self.upgrade), "it is paused", "run refit resume");
            return Ok(hold.unwrap_or_else(|| paused.into()));
        }
        if abandoned {
            return Ok(match refusal {
                Some(refusal) => self.halt(refusal),
                // Held first, or the rollout would go on if the API server refused the undo.
                None => self.hold().ok().flatten().unwrap_or_else(|| self.undo()),
            });
        }
        self.release().or_else(|| self.follow()).map_or_else(|| self.go_on(), Ok)
    }

    /// The record, once it notes an edit that was made after it was written.
    pub(super) fn caught_up(&self) -> Option<Record> {
        let position = self.record.position;
        let stamped = |index| Some(Stamp::on(&self.stage(index)?.1, self.upgrade, &self.record)?.position);
        if stamped(position) == Some(position + 1) {
            return Some(self.record.moved_to(position + 1));
        }
        let position = position.checked_sub(1).filter(|last| stamped(*last) == Some(*last))?;
        Some(self.record.moved_to(position))
    }

    fn turns_back(&self) -> bool {
        self.back_to().is_some_and(|floor| self.record.position > floor)
    }

    /// The rollout of a stage that is to be taken back is neither judged nor waited for.
    pub(super) fn is_abandoned(&self) -> bool {
        self.turns_back() && !self.record.undone
    }

    /// Whether the last stage in force can be taken back.
    pub(super) fn may_undo(&self) -> Result<(), Blocker> {
        self.changed_reference().map_or(Ok(()), Err)?;
        let last = self.record.position.checked_sub(1).and_then(|index| self.stage(index));
        last.map_or(Ok(()), |(stage, owner)| {
            stage::confine(self.inventory, stage)?;
            untouched(&owner, &stage.patch.0)?;
            owner.may_undo(stage, self.record.booted || self.record.undone)
        })
    }

    /// An upgrade that has ended can still be asked, once, to go back.
    fn reopen(&self, end: End) -> Step {
        let asked = self.spec.stop == Some(Stop::Rollback) && self.turns_back();
        if end.answered || !asked || self.upgrade.metadata.deletion_timestamp.is_some() {
            return Step::Done;
        }
        Step::Record(match has_turn(self.inventory, self.upgrade).and_then(|()| self.may_undo()) {
            Ok(()) => Record { end: None, halted: false, ..self.record.clone() },
            Err(refusal) => Record {
                end: Some(End { answered: true, ..end }),
                cause: Some(refusal.into()),
                ..self.record.clone()
            },
        })
    }

    /// An owner that is not as the stages in force have left it.
    fn changed_reference(&self) -> Option<Blocker> {
        self.spec.stages.iter().enumerate().find_map(|(index, _)| self.unexpected(index))
    }

    /// Judges the owner of the stage at `index`.
    fn unexpected(&self, index: usize) -> Option<Blocker> {
        let (all, own) = (&self.spec.stages, self.spec.stages.get(index)?);
        let same = |other: &&Stage| (other.kind, &other.name) == (own.kind, &own.name);
        let in_force = all.iter().take(self.record.position).rfind(same);
        let expected = in_force.map(|stage| &stage.to).or(all.iter().find(same).map(|stage| &stage.from))?;
        let found = self.inventory.owner(own.kind, &own.name).map(|owner| stage::revision(own.kind, owner));
        let message = match found {
            Some(found) if found == *expected => return None,
            Some(found) => format!(
                "somebody has set it to {}, where the upgrade expects {}",
                stage::describe(&found),
                stage::describe(expected)
            ),
            None => "it is gone, and the upgrade has a stage for it".into(),
        };
        Some(Blocker::new(Code::ReferenceChanged, own.title(), message, PUT_IT_BACK))
    }

    pub(super) fn halt(&self, cause: Blocker) -> Step {
        Step::Record(Record { halted: true, cause: Some(cause.into()), ..self.record.clone() })
    }

    pub(super) fn end(&self, phase: Phase, cause: Option<Blocker>) -> Step {
        let end = End { phase, time: self.now, answered: self.spec.stop == Some(Stop::Rollback) };
        Step::Record(Record {
            end: Some(end),
            halted: false,
            cause: cause.map(Into::into),
            ..self.record.clone()
        })
    }

    /// Whether the rollout under way would go on to a host that it has not touched.
    fn has_hosts_ahead(&self) -> bool {
        self.current.as_ref().is_some_and(|(_, owner)| {
            owner.staying().any(|machine| owner.is_outdated(machine)) || !owner.failed().is_empty()
        })
    }

    fn edit(&self, why: Purpose, patch: impl FnOnce(&Owner<'a>) -> Option<Value>) -> Option<Step> {
        let (_, owner) = self.current.as_ref()?;
        Some(Step::Edit { kind: owner.kind, name: owner.name.into(), patch: patch(owner)?, why })
    }

    /// Not of an owner that somebody else has taken over, nor of one that has nothing left to do.
    fn hold(&self) -> Result<Option<Step>, Blocker> {
        let Some((_, owner)) = &self.current else { return Ok(None) };
        if self.record.through || self.record.current().and_then(|index| self.unexpected(index)).is_some() {
            return Ok(None);
        }
        let patch = owner.hold(&title(self.upgrade))?;
        Ok(self.edit(Purpose::Held, |_| patch))
    }

    fn release(&self) -> Option<Step> {
        self.edit(Purpose::Released, |owner| {
            owner.holder().filter(|holder| *holder == title(self.upgrade))?;
            // Its machines get their full time again.
            let stamp =
                Stamp::on(owner, self.upgrade, &self.record).map(|stamp| Stamp { since: self.now, ..stamp });
            Some(merged(owner.release().into_iter().chain(stamp.as_ref().map(Stamp::patch))))
        })
    }

    fn widen(&self) -> Option<Step> {
        self.edit(Purpose::StrategyRestored, |owner| canary::restore(owner.deployment()?))
    }

    /// Sees the rollout under way through. `None` once it has ended.
    fn follow(&self) -> Option<Step> {
        let (_, owner) = self.current.as_ref()?;
        let proven = owner.unsettled().is_none() || canary::is_proven(owner);
        let wait = || Some(Step::Wait(self.unfinished(owner)?, owner.next_deadline(self.patience(owner))));
        self.widen().filter(|_| proven).or_else(wait)
    }

    /// After a rollout that has ended.
    fn go_on(&self) -> Result<Step, Blocker> {
        if self.turns_back() {
            return match self.may_undo() {
                Ok(()) => self.heeds(Rules::refusal).map(|()| self.undo()),
                Err(refusal) => Ok(self.end(Phase::RolledBack, Some(refusal))),
            };
        }
        if self.back_to().is_some() {
            return Ok(self.end(Phase::RolledBack, self.record.blocker()));
        }
        match self.stage(self.record.position) {
            Some((stage, owner)) => untouched(&owner, &stage.undo.0)
                .map_or_else(|changed| Ok(self.halt(changed)), |()| self.begin(stage, &owner)),
            // With no stage, there may still be a rollout to see through.
            None if self.spec.stages.is_empty() => self.ready().and_then(|()| self.succeed()),
            None => self.succeed(),
        }
    }

    /// A policy's last hooks come first. They begin once no stage is left: see [`super::has_stages_left`].
    fn succeed(&self) -> Result<Step, Blocker> {
        self.heeds(Rules::unended).map(|()| self.end(Phase::Succeeded, None))
    }

    /// Fails if the cluster has a policy, and that has this objection.
    pub(super) fn heeds(&self, objection: fn(&Rules<'a>) -> Option<Blocker>) -> Result<(), Blocker> {
        self.rules.as_ref().and_then(objection).map_or(Ok(()), Err)
    }
}
