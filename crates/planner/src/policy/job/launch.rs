//! One of refit's Jobs, as it is read back.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use refit_api::keys::annotation;
use serde::{Deserialize, Serialize};

use super::Chore;
use crate::words;

/// What refit notes on a Job. Its times are the manager's, as the cluster's clocks may differ from that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stamp {
    /// That of the hook or gate.
    pub name: String,
    pub purpose: Purpose,
    pub began: Timestamp,
    pub timeout_seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Purpose {
    Hook {
        run: String,
        attempt: String,
        machine: Option<String>,
    },
    Gate {
        /// Of the gate's `job`, since the result of another spec says nothing.
        digest: String,
        /// One more than that of the Job before.
        number: u64,
        /// When the first of the unbroken successes before this one ended.
        held_since: Option<Timestamp>,
    },
}

impl Purpose {
    pub fn role(&self) -> &'static str {
        match self {
            Self::Hook { .. } => "hook",
            Self::Gate { .. } => "gate",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub at: Timestamp,
    /// `None` if it has succeeded.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
    pub stamp: Stamp,
    /// As the Job controller has it. [`Self::end`] knows of the timeout too.
    pub finish: Option<End>,
}

impl Launch {
    /// `None` if the Job is not refit's.
    pub fn of(job: &Job) -> Option<Self> {
        let stamp: Stamp = serde_json::from_str(job.annotations().get(annotation::LAUNCH)?).ok()?;
        let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        // FailureTarget will not do, since the pods may still run.
        let last = conditions.find(|it| it.status == "True" && matches!(&*it.type_, "Complete" | "Failed"));
        let finish = last.map(|condition| {
            let times = condition.last_transition_time.as_ref().zip(job.metadata.creation_timestamp.as_ref());
            let took = times.map(|(end, start)| end.0.duration_since(start.0)).unwrap_or_default();
            let why = condition.message.as_ref().or(condition.reason.as_ref());
            End {
                at: stamp.began.saturating_add(took.max(SignedDuration::ZERO)).unwrap_or(Timestamp::MAX),
                failure: (condition.type_ == "Failed")
                    .then(|| why.map_or("no reason is given".into(), |why| words::quote(why))),
            }
        });
        Some(Self { namespace: job.namespace()?, name: job.name_any(), uid: job.uid(), stamp, finish })
    }

    pub fn deadline(&self) -> Timestamp {
        after(self.stamp.began, self.stamp.timeout_seconds)
    }

    /// `None` while it runs. Time runs out whether or not a pod has started, or the Job controller works.
    pub fn end(&self, now: Timestamp) -> Option<End> {
        let deadline = self.deadline();
        match &self.finish {
            Some(end) if end.at < deadline || (end.at == deadline && end.failure.is_none()) => {
                Some(end.clone())
            }
            None if now < deadline => None,
            _ => {
                let limit = words::count(self.stamp.timeout_seconds as usize, "second");
                Some(End { at: deadline, failure: Some(format!("it did not finish within {limit}")) })
            }
        }
    }

    pub fn is_hook(&self) -> bool {
        matches!(self.stamp.purpose, Purpose::Hook { .. })
    }

    pub fn machine(&self) -> Option<&str> {
        match &self.stamp.purpose {
            Purpose::Hook { machine, .. } => machine.as_deref(),
            Purpose::Gate { .. } => None,
        }
    }

    pub(in crate::policy) fn delete(&self) -> Chore {
        Chore::Delete { namespace: self.namespace.clone(), name: self.name.clone(), uid: self.uid.clone() }
    }

    /// For one that has finished.
    pub(super) fn has_failed(&self) -> bool {
        self.end(Timestamp::MIN).is_some_and(|end| end.failure.is_some())
    }

    /// The later Jobs of the same hook or gate.
    pub(super) fn successors<'a>(&'a self, all: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        all.iter().filter(|other| {
            other.is_hook() == self.is_hook()
                && other.stamp.name == self.stamp.name
                && other.stamp.began > self.stamp.began
        })
    }

    /// Whether its result has stopped mattering. A hook's success for one machine excuses no failure for another.
    pub(super) fn is_superseded(&self, all: &[Self]) -> bool {
        let Purpose::Hook { attempt: ours, .. } = &self.stamp.purpose else {
            return self.successors(all).any(|later| later.finish.is_some());
        };
        let mut later = all.iter().filter(|other| other.stamp.began > self.stamp.began);
        later.any(|it| matches!(&it.stamp.purpose, Purpose::Hook { attempt, .. } if attempt != ours))
            || self.successors(all).any(|later| later.machine() == self.machine())
    }
}

/// The Job whose log an operator is after: a hook's failure that stands, else a gate's, else the latest.
pub fn worth_reading<'a>(all: &'a [Launch], name: Option<&str>, now: Timestamp) -> Option<&'a Launch> {
    all.iter().filter(|it| name.is_none_or(|name| it.stamp.name == name)).max_by_key(|it| {
        let stands = it.end(now).is_some_and(|end| end.failure.is_some()) && !it.is_superseded(all);
        (stands, stands && it.is_hook(), it.stamp.began)
    })
}

pub(in crate::policy) fn after(time: Timestamp, seconds: u32) -> Timestamp {
    time.saturating_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}
