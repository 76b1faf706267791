//! Telling the operator: conditions, Events and the log.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::{Event, EventType};
use refit_api::common::{Gate, Polarity};
use refit_api::conditions::{self, Condition, Conditions};
use refit_planner::{Blocker, Code, Health, words};

use super::{Context, Error, Kind, Result, objects};

const EVENT_DEADLINE: Duration = Duration::from_secs(10);
/// The API server's limits on an Event, in bytes.
const LONGEST_NOTE: usize = 1024;
const LONGEST_ACTION: usize = 128;

/// The conditions that raise a Warning Event when they turn True, or change their reason.
const ALARMS: [&str; 4] = [
    conditions::WAITING,
    conditions::TEMPLATE_DRIFT,
    conditions::VERSION_MISMATCH,
    conditions::UNSUPPORTED_FIELDS,
];

/// A condition without its type and times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// `None` is Unknown.
    pub status: Option<bool>,
    pub reason: String,
    pub message: String,
}

impl Verdict {
    pub fn new(status: impl Into<Option<bool>>, reason: &str) -> Self {
        Self { status: status.into(), reason: reason.into(), message: String::new() }
    }

    pub fn because(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// True with the reason `word`, or False with `Not<word>`, as most of upstream's conditions are.
    pub fn is(word: &str, status: bool) -> Self {
        Self::new(status, &if status { word.into() } else { format!("Not{word}") })
    }

    /// True with the reason `word`, or False with the blocker, which other roles can read back.
    pub fn unless(word: &str, blocker: Option<&Blocker>) -> Self {
        blocker
            .map_or(Self::new(true, word), |b| Self::new(false, &b.code.to_string()).because(b.to_string()))
    }

    pub fn up_to_date(outdated: Option<&str>) -> Self {
        Self::is("UpToDate", outdated.is_none()).because(outdated.unwrap_or_default())
    }

    pub fn of_health(word: &str, health: &Health) -> Self {
        match health {
            Health::Healthy => Self::new(true, word),
            Health::Failing(why) => Self::is(word, false).because(why),
            Health::Unknown(why) => Self::new(None, "InspectionFailed").because(why),
        }
    }

    /// Another object's condition, or Unknown while there is none.
    pub fn mirror(source: Option<&impl Conditions>, type_: &str) -> Self {
        let Some(condition) = source.and_then(|source| source.condition(type_)) else {
            return Self::new(None, "NotReported");
        };
        let status = condition.status.to_lowercase().parse().ok();
        Self { status, reason: condition.reason.clone(), message: condition.message.clone() }
    }
}

/// The type of the first condition that does not hold as its gate demands.
pub fn closed_gate<'a>(object: &impl Conditions, gates: &'a [Gate]) -> Option<&'a str> {
    let open = |gate: &&Gate| match gate.polarity {
        Some(Polarity::Negative) => object.is_false(&gate.condition_type),
        Some(Polarity::Positive) | None => object.is_true(&gate.condition_type),
    };
    gates.iter().find(|gate| !open(gate)).map(|gate| gate.condition_type.as_str())
}

/// Setting conditions, inside [`Context::report`].
pub trait Report: Kind + Conditions {
    /// The transition time moves only with the status.
    fn set(&mut self, type_: &str, verdict: Verdict, now: Timestamp) {
        let status = verdict.status.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = self.condition(type_).filter(|known| known.status == status);
        let condition = Condition {
            type_: type_.into(),
            status: status.into(),
            reason: verdict.reason,
            message: verdict.message,
            last_transition_time: unchanged.map_or(Time(now), |known| known.last_transition_time.clone()),
            observed_generation: self.meta().generation,
        };
        match self.conditions_mut().iter_mut().find(|known| known.type_ == type_) {
            Some(known) => *known = condition,
            None => self.conditions_mut().push(condition),
        }
    }

    fn set_waiting(&mut self, blocker: Option<&Blocker>, now: Timestamp) {
        let verdict = Verdict { status: Some(blocker.is_some()), ..Verdict::unless("NotWaiting", blocker) };
        self.set(conditions::WAITING, verdict, now);
    }

    /// A condition that is there, and True, only while there is something to warn of.
    fn set_warning(&mut self, type_: &str, message: Option<String>, now: Timestamp) {
        match message {
            Some(message) => self.set(type_, Verdict::new(true, type_).because(message), now),
            None => self.conditions_mut().retain(|known| known.type_ != type_),
        }
    }

    fn set_unsupported(&mut self, fields: &[&str], now: Timestamp) {
        let message = (!fields.is_empty())
            .then(|| format!("refit stores these fields but does not act on them: {}", fields.join(", ")));
        self.set_warning(conditions::UNSUPPORTED_FIELDS, message, now);
    }

    fn set_paused(&mut self, paused: bool, now: Timestamp) {
        self.set(conditions::PAUSED, Verdict::is("Paused", paused), now);
    }
}

impl<K: Kind + Conditions> Report for K {}

impl Context {
    /// Writes the status as `edit` leaves it, if that differs, and raises an Event for each new alarm.
    pub async fn report<K: Report>(&self, object: &Arc<K>, edit: impl FnOnce(&mut K)) -> Result<Arc<K>> {
        let written = self.update_status(object, edit).await?;
        for alarm in ALARMS.iter().filter_map(|type_| written.condition(type_)).filter(|c| c.status == "True")
        {
            let known = object.condition(&alarm.type_).is_some_and(|before| before.reason == alarm.reason);
            if !known && !alarm.reason.parse().is_ok_and(Code::is_routine) {
                self.publish(&*written, EventType::Warning, &alarm.reason, alarm.message.clone());
            }
        }
        Ok(written)
    }

    /// Ends a reconcile: reports what it came to wait for, or what made it fail, and passes a failure on
    /// so that it is retried.
    pub async fn conclude<K: Report>(
        &self,
        object: &Arc<K>,
        outcome: Result<Option<Blocker>>,
        edit: impl FnOnce(&mut K, Option<&Blocker>),
    ) -> Result<Option<Blocker>> {
        let (blocker, failure) = match outcome {
            Ok(blocker) => (blocker, None),
            Err(Error::Blocked(blocker)) => (Some(blocker), None),
            Err(error) => match error.blocker(&objects::title(&**object)) {
                None => return Err(error),
                blocker => (blocker, Some(error)),
            },
        };
        self.report(object, |object| edit(object, blocker.as_ref())).await?;
        failure.map_or(Ok(blocker), Err)
    }

    /// Marks the object as paused, which is all that a role does to it then.
    pub async fn report_paused<K: Report>(
        &self,
        object: &Arc<K>,
    ) -> Result<kube::runtime::controller::Action> {
        self.report(object, |object| object.set_paused(true, Timestamp::now())).await?;
        Ok(kube::runtime::controller::Action::await_change())
    }

    /// Records something that refit did.
    pub fn announce(&self, object: &impl Kind, reason: &str, note: String) {
        self.publish(object, EventType::Normal, reason, note);
    }

    /// Records something that the operator should know, though it stops nothing.
    pub fn warn(&self, object: &impl Kind, finding: &Blocker) {
        self.publish(object, EventType::Warning, &finding.code.to_string(), finding.to_string());
    }

    /// In the background, since a lost Event must not fail or slow a reconcile.
    fn publish(&self, object: &impl Kind, type_: EventType, reason: &str, mut note: String) {
        let title = objects::title(object);
        match type_ {
            EventType::Normal => tracing::info!(object = title, reason, "{note}"),
            EventType::Warning => tracing::warn!(object = title, reason, "{note}"),
        }
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        // The recorder merges Events of one reason and action, and keeps only the first note.
        let mut action = words::quote(&note);
        action.truncate(action.floor_char_boundary(LONGEST_ACTION));
        let event = Event { type_, reason: reason.into(), note: Some(note), action, secondary: None };
        let (recorder, regarding) = (self.recorder.clone(), object.object_ref(&()));
        let events = self.events.clone();
        tokio::spawn(async move {
            let _turn = events.acquire().await;
            let sent = tokio::time::timeout(EVENT_DEADLINE, recorder.publish(&event, &regarding)).await;
            if !matches!(sent, Ok(Ok(()))) {
                tracing::debug!(object = title, ?sent, "an Event was lost");
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use refit_api::cluster::Machine;

    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut machine = Machine::default();
        let mut set = |verdict, second| {
            machine.set(conditions::READY, verdict, at(second));
            machine.condition(conditions::READY).unwrap().last_transition_time.0
        };
        assert_eq!(set(Verdict::new(false, "A"), 1), at(1));
        assert_eq!(set(Verdict::new(false, "B"), 2), at(1));
        assert_eq!(set(Verdict::new(true, "B"), 3), at(3));
    }
}
