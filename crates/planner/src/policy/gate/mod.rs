//! Gates: what must hold in the workload cluster, and for how long, before the next machine goes.

mod object;
mod path;
mod probe;

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::policy::Gate;

pub use self::object::{judge, unread};
use super::job::{Fault, Jobs, Step, Template, after, name_fault};
use crate::{Blocker, Code, words};

/// What the watches on a workload cluster show. The default knows nothing, so nothing passes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sight {
    /// By the gate's name, once its objects have been listed.
    pub objects: BTreeMap<String, Reading>,
    /// `None` until they have been listed, and `Err` with the reason if they cannot be.
    pub jobs: Option<Result<Jobs, String>>,
}

/// Since when a gate's objects have been seen to pass without a break, or why they do not.
pub type Reading = Result<Timestamp, Blocker>;

const NOT_READ: &str = "the workload cluster has not answered yet";

impl Sight {
    pub(super) fn jobs(&self) -> Result<&Jobs, &str> {
        self.jobs.as_ref().ok_or(NOT_READ)?.as_ref().map_err(String::as_str)
    }
}

/// The reading that follows a verdict. Anything but a pass starts the soak again.
pub fn next_reading(before: Option<&Reading>, verdict: Result<(), Blocker>, now: Timestamp) -> Reading {
    verdict.map(|()| before.and_then(|before| before.as_ref().ok().copied()).unwrap_or(now))
}

pub fn faults(gate: &Gate) -> Vec<Fault> {
    let mut faults = Vec::from_iter(name_fault("name", &gate.name));
    match (&gate.object, &gate.job) {
        (Some(check), None) => {
            faults.extend(object::faults(check));
            if gate.period_seconds.is_some() {
                faults.push((
                    "periodSeconds".into(),
                    "an object is watched, so only a job has a period".into(),
                ));
            }
        }
        (None, Some(job)) => faults.extend(Template::of(job).err().into_iter().flatten()),
        _ => faults.push(("object".into(), "a gate has exactly one of object and job".into())),
    }
    faults
}

/// Whether all gates hold. Nothing from before `since`, when the last machine was back, counts for a soak.
pub fn step(gates: &[Gate], cluster: &str, sight: &Sight, since: Timestamp, now: Timestamp) -> Step {
    let each = |gate| {
        let question = Question { gate, cluster, since, now };
        let reading = gate.object.as_ref().map(|_| sight.objects.get(&gate.name));
        match (reading, &gate.job) {
            (Some(Some(reading)), None) => question.of_objects(reading),
            (Some(None), None) => Step::wait(question.unknown(NOT_READ), None),
            (None, Some(job)) => match sight.jobs() {
                Ok(jobs) => probe::step(&question, job, jobs),
                Err(why) => Step::wait(question.unknown(why), None),
            },
            _ => Step::wait(question.unknown("it needs exactly one of object and job"), None),
        }
    };
    let steps: Vec<_> = gates.iter().map(each).collect();
    Step {
        waiting: Blocker::foremost(steps.iter().filter_map(|step| step.waiting.clone())),
        recheck: steps.iter().filter_map(|step| step.recheck).min(),
        chores: steps.into_iter().flat_map(|step| step.chores).collect(),
    }
}

struct Question<'a> {
    gate: &'a Gate,
    cluster: &'a str,
    since: Timestamp,
    now: Timestamp,
}

impl Question<'_> {
    fn of_objects(&self, reading: &Reading) -> Step {
        match reading.as_ref().map(|held| self.soaked((*held).max(self.since))) {
            Err(closed) => Step::wait(closed.clone(), None),
            Ok(until) if self.now < until => Step::wait(self.soaking(until), Some(until)),
            Ok(_) => Step::default(),
        }
    }

    fn soaked(&self, held_since: Timestamp) -> Timestamp {
        after(held_since, self.gate.soak_seconds.unwrap_or_default())
    }

    fn soaking(&self, until: Timestamp) -> Blocker {
        let soak = words::count(self.gate.soak_seconds.unwrap_or_default() as usize, "second");
        self.blocker(Code::GateSoaking, &format!("holds, and must for {soak}: until {until:.0}"), "wait")
    }

    fn unknown(&self, why: &str) -> Blocker {
        let remedy = "wait, or mend what the message names";
        self.blocker(Code::GateClosed, &format!("cannot be judged: {why}"), remedy)
    }

    fn blocker(&self, code: Code, state: &str, remedy: &str) -> Blocker {
        let message = format!("the gate {} {state}", self.gate.name);
        Blocker::new(code, format!("Cluster/{}", self.cluster), message, remedy)
    }
}
