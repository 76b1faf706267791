//! Carrying out a ClusterUpgrade, by the edits that an operator would make.
//!
//! Each look yields one write. In order of precedence: note an edit that was made, end, halt, hold,
//! release, widen after the canary, wait for the rollout, and make the next edit.

pub mod canary;
mod course;
mod edit;
mod failure;
mod hold;
mod owner;
mod progress;
mod record;
mod rollback;
mod rules;
pub mod stage;
mod steer;
mod verdict;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::keys::annotation;
use refit_api::upgrade::{ClusterUpgrade, OwnerKind, Phase, Stop};
use serde_json::Value;

use self::course::Course;
pub(crate) use self::failure::Patience;
pub use self::owner::Owner;
pub use self::progress::{Progress, aborted_at, has_stages_left, progress, remaining};
pub use self::record::{End, Record};
pub use self::rules::Rules;
pub(crate) use self::rules::{is_queue, machine_timeout};
pub use self::steer::{Command, steer};
use crate::inventory::{Inventory, title};
use crate::journey::managed_elsewhere;
pub use crate::patch::merged;
use crate::{Blocker, Code};

#[derive(Clone, Copy, Debug)]
pub struct State<'a> {
    pub inventory: &'a Inventory,
    pub upgrade: &'a ClusterUpgrade,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Work the stages out from the target, check them, and store them with a starting record.
    Prepare,
    /// Store this on the ClusterUpgrade.
    Record(Record),
    Create {
        template: Value,
    },
    /// Merge-patch an owner. `why` completes the Event.
    Edit {
        kind: OwnerKind,
        name: String,
        patch: Value,
        why: Purpose,
    },
    /// With the time at which to look again, though nothing has changed.
    Wait(Blocker, Option<Timestamp>),
    /// Nothing is left to do, or to clean up.
    Done,
}

/// The reasons of the Events that edits raise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Purpose {
    StageBegun,
    StageUndone,
    Held,
    Released,
    StrategyRestored,
}

impl From<Blocker> for Step {
    fn from(blocker: Blocker) -> Self {
        Self::Wait(blocker, None)
    }
}

pub fn plan(state: &State<'_>) -> Step {
    match Record::of(state.upgrade) {
        Some(record) => Course::new(state, record).plan(),
        None => start(state),
    }
    .unwrap_or_else(Step::from)
}

fn start(&State { inventory, upgrade, now }: &State<'_>) -> Result<Step, Blocker> {
    let record = Record::starting(upgrade, now);
    if upgrade.metadata.deletion_timestamp.is_some() {
        return Ok(Step::Done);
    }
    if let Some(stop) = upgrade.spec.stop {
        let phase = if stop == Stop::Abort { Phase::Aborted } else { Phase::RolledBack };
        return Ok(Step::Record(Record { end: Some(End { phase, time: now, answered: true }), ..record }));
    }
    lost(upgrade).map_or(Ok(()), Err)?;
    has_turn(inventory, upgrade)?;
    if upgrade.spec.stages.is_empty() {
        return Ok(Step::Prepare);
    }
    upgrade.spec.stages.iter().try_for_each(|stage| stage::confine(inventory, stage))?;
    managed_elsewhere(inventory, &upgrade.spec.stages)
        .into_iter()
        .next()
        .map_or(Ok(Step::Record(record)), Err)
}

/// Why one that has started cannot go on. Begun again, it would repeat a stage that has been taken back.
pub fn lost(upgrade: &ClusterUpgrade) -> Option<Blocker> {
    let started = upgrade.status.as_ref().is_some_and(|status| status.start_time.is_some());
    (Record::of(upgrade).is_none() && (started || upgrade.annotations().contains_key(annotation::RECORD)))
        .then(|| {
            let message = format!(
                "it has started, but its annotation {} is gone or cannot be read",
                annotation::RECORD
            );
            Blocker::new(Code::InvalidSpec, title(upgrade), message, "delete it, and apply what is left")
        })
}

/// The ClusterUpgrade that has the cluster, or is next to: one that has started, or else the oldest.
pub fn active(inventory: &Inventory) -> Option<&ClusterUpgrade> {
    let open = inventory.upgrades.values().filter_map(|upgrade| {
        let record = Record::of(upgrade);
        let phase = upgrade.status.as_ref().and_then(|status| status.phase);
        let ended = record.as_ref().map_or(phase.is_some_and(Phase::is_final), |record| record.end.is_some());
        let turn = (record.map_or(Timestamp::MAX, |record| record.started), upgrade.creation_timestamp());
        (!ended).then_some((turn, upgrade.as_ref()))
    });
    open.min_by(|a, b| a.0.cmp(&b.0)).map(|(_, upgrade)| upgrade)
}

fn has_turn(inventory: &Inventory, upgrade: &ClusterUpgrade) -> Result<(), Blocker> {
    let Some(other) = active(inventory).filter(|other| other.metadata.name != upgrade.metadata.name) else {
        return Ok(());
    };
    let message = "it has not ended, and a cluster has one upgrade at a time";
    Err(Blocker::new(Code::UpgradeInProgress, title(other), message, "wait for it, or run refit abort"))
}
