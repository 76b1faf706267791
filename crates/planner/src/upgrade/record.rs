//! What has been decided about a ClusterUpgrade. It is kept in annotations, as a move drops the status.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::keys::annotation;
use refit_api::upgrade::{ClusterUpgrade, Phase};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Owner;
use crate::{Blocker, Code};

/// On the ClusterUpgrade, from when it starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(with = "text")]
    pub started: Timestamp,
    /// How many stages are in force.
    pub position: usize,
    /// The last edit took a stage back, so the rollout under way is that of the stage after those in force.
    pub undone: bool,
    /// That rollout has been seen to end. What befalls its machines later is no failure of the upgrade's.
    pub through: bool,
    /// A host of that rollout has booted. The Machine may be gone by now, and what it did to etcd is not.
    pub booted: bool,
    /// A policy keeps a new machine of that rollout from coming up, so its time does not run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stalled: bool,
    /// When that last ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<Timestamp>,
    /// The `spec.retries` that has been acted on.
    pub retries: u32,
    /// A failure has set it going back, to this position.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back_to: Option<usize>,
    pub halted: bool,
    /// Why it has halted, goes back, or did not go further.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct End {
    pub phase: Phase,
    #[serde(with = "text")]
    pub time: Timestamp,
    /// `spec.stop` asked for a rollback, and has had its answer.
    pub answered: bool,
}

/// A blocker, as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    #[serde(with = "text")]
    code: Code,
    object: String,
    message: String,
    remedy: String,
}

impl From<Blocker> for Cause {
    fn from(Blocker { code, object, message, remedy }: Blocker) -> Self {
        Self { code, object, message, remedy }
    }
}

impl Record {
    pub fn of(upgrade: &ClusterUpgrade) -> Option<Self> {
        serde_json::from_str(upgrade.annotations().get(annotation::RECORD)?).ok()
    }

    pub fn starting(upgrade: &ClusterUpgrade, now: Timestamp) -> Self {
        Self { started: now, retries: upgrade.spec.retries.unwrap_or(0), ..Self::default() }
    }

    pub fn write_to(&self, upgrade: &mut ClusterUpgrade) {
        upgrade.annotations_mut().insert(annotation::RECORD.into(), json!(self).to_string());
    }

    pub fn blocker(&self) -> Option<Blocker> {
        let Cause { code, object, message, remedy } = self.cause.clone()?;
        Some(Blocker { code, object, message, remedy })
    }

    /// After the edit that leads to this position.
    pub(super) fn moved_to(&self, position: usize) -> Self {
        let undone = position < self.position;
        Self { position, undone, through: false, booted: false, stalled: false, ..self.clone() }
    }

    /// The index of the stage whose rollout was begun last, forward or back.
    pub fn current(&self) -> Option<usize> {
        if self.undone { Some(self.position) } else { self.position.checked_sub(1) }
    }
}

/// On an owner, written with each edit. It tells whether an edit was made if the record was not written after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub upgrade: String,
    /// Tells it from an earlier ClusterUpgrade of its name. A UID would not survive a move.
    #[serde(with = "text")]
    pub started: Timestamp,
    /// The record's, after the edit.
    pub position: usize,
    /// When the rollout began, or was last released.
    #[serde(with = "text")]
    pub since: Timestamp,
}

impl Stamp {
    pub(super) fn on(owner: &Owner<'_>, upgrade: &ClusterUpgrade, record: &Record) -> Option<Self> {
        let stamp: Self = serde_json::from_str(owner.annotation(annotation::STAGE)?).ok()?;
        (stamp.upgrade == upgrade.name_any() && stamp.started == record.started).then_some(stamp)
    }

    pub(super) fn patch(&self) -> Value {
        json!({ "metadata": { "annotations": { annotation::STAGE: json!(self).to_string() } } })
    }
}

/// Stores a value as it prints.
mod text {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Display, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<T, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}
