//! How far a ClusterUpgrade has come.

use k8s_openapi::jiff::Timestamp;
use refit_api::conditions::{self, Conditions};
use refit_api::upgrade::{ClusterUpgrade, Phase, Stage};

use super::course::Course;
use super::{Record, Rules, State, stage};
use crate::Blocker;
use crate::inventory::Inventory;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub phase: Phase,
    /// The stage whose rollout was begun last, counted from 1.
    pub stage: Option<usize>,
    /// Machines that the stages in force have replaced, of `reimages`.
    pub replaced: usize,
    pub reimages: usize,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// Why it has halted or gone back, or has not gone all the way.
    pub cause: Option<Blocker>,
}

impl<'a> Course<'a> {
    /// With the last edit noted, though the record may lag behind it.
    pub(super) fn as_it_stands(state: &State<'a>) -> Self {
        let course = Self::new(state, Record::of(state.upgrade).unwrap_or_default());
        match course.caught_up().filter(|_| course.record.end.is_none()) {
            Some(record) => Self::new(state, record),
            None => course,
        }
    }
}

pub fn progress(state: &State<'_>) -> Progress {
    let (course, started) =
        (Course::as_it_stands(state), Record::of(state.upgrade).map(|record| record.started));
    let record = &course.record;
    // An earlier rollout's halt may end with its first stage, and that of an abandoned one with the undo.
    let is_its_own = record.current().is_some() && record.end.is_none() && !course.is_abandoned();
    let halt = course.rules.as_ref().filter(|_| is_its_own).and_then(Rules::halt);
    let phase = match record.end {
        Some(end) => end.phase,
        None if record.halted => Phase::Halted,
        None if course.spec.paused == Some(true) => Phase::Paused,
        None if halt.is_some() => Phase::Halted,
        None if started.is_some() && course.back_to().is_some() => Phase::RollingBack,
        None if record.current().is_none() => Phase::Pending,
        None => Phase::Running,
    };
    let (mut replaced, mut reimages) = (0, 0);
    for index in 0..course.spec.stages.len() {
        let Some((_, owner)) = course.stage(index).filter(|(stage, _)| stage::replaces_machines(stage))
        else {
            continue;
        };
        reimages += owner.replicas;
        replaced += if index + 1 == record.position && !record.undone && phase != Phase::Succeeded {
            let available =
                owner.fresh().iter().filter(|machine| machine.is_true(conditions::AVAILABLE)).count();
            available.min(owner.replicas.saturating_sub(owner.outdated().len()))
        } else if index < record.position {
            owner.replicas
        } else {
            0
        };
    }
    let (stage, ended) = (record.current().map(|index| index + 1), record.end.map(|end| end.time));
    Progress { phase, stage, replaced, reimages, started, ended, cause: record.blocker() }
}

/// Whether it has started, and has a stage to begin, to see through or to take back. A policy's run lasts
/// that long. It cannot last until the upgrade ends, which in turn waits for the run's last hooks.
pub fn has_stages_left(upgrade: &ClusterUpgrade) -> bool {
    let (Some(record), spec) = (Record::of(upgrade), &upgrade.spec) else { return false };
    // Until an abort is recorded, a run that ended would pass for completed.
    let turns = spec.stop.is_some() || record.back_to.is_some();
    let arrived = record.position >= spec.stages.len() && (record.through || spec.stages.is_empty());
    record.end.is_none() && (!arrived || turns)
}

/// A rollback counts, since what was to follow the new spec must not follow the old.
pub fn aborted_at(upgrade: &ClusterUpgrade) -> Option<Timestamp> {
    Record::of(upgrade)?
        .end
        .filter(|end| matches!(end.phase, Phase::Aborted | Phase::RolledBack))
        .map(|end| end.time)
}

/// The edits that are still to be made: the stages not begun, or in a rollback those that take stages back.
pub fn remaining(inventory: &Inventory, upgrade: &ClusterUpgrade) -> Vec<Stage> {
    let course = Course::as_it_stands(&State { inventory, upgrade, now: Timestamp::MIN });
    let (stages, position) = (upgrade.spec.stages.iter(), course.record.position);
    match course.back_to() {
        _ if course.record.end.is_some() => Vec::new(),
        Some(floor) => stages.take(position).skip(floor).rev().map(stage::reversed).collect(),
        None => stages.skip(position).cloned().collect(),
    }
}
