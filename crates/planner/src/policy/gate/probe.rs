//! A gate that holds while a Job succeeds. Each Job hands the start of the soak on to the next.

use jiff::Timestamp;
use refit_api::policy;
use serde_json::json;

use super::Question;
use crate::Code;
use crate::policy::job::{
    self, Chore, End, Jobs, Launch, Purpose, Step, Template, after, describe, job_name, namespace_of,
};

const DEFAULT_PERIOD_SECONDS: u32 = 30;
/// How much slower than the last a Job may be, before the last one's success is too old to count.
const SLACK_SECONDS: u32 = 30;

struct Probe<'a> {
    launch: &'a Launch,
    number: u64,
    held_since: Option<Timestamp>,
    /// Whether it is of the present spec, and began late enough to tell of the cluster as it is.
    counts: bool,
    end: Option<End>,
}

/// Successes without a break.
struct Streak {
    since: Timestamp,
    /// A soak is proven by a Job that ends after it, never by time alone.
    confirmed: Timestamp,
    expires: Timestamp,
}

pub fn step<'a>(question: &Question<'_>, job: &policy::Job, jobs: &'a Jobs) -> Step {
    let &Question { gate, now, .. } = question;
    let (since, period) =
        (question.since.max(jobs.since), gate.period_seconds.unwrap_or(DEFAULT_PERIOD_SECONDS));
    let wanted = job::digest(&json!(job));
    let probe = |launch: &'a Launch| {
        let Launch { stamp, namespace, .. } = launch;
        let Purpose::Gate { digest, number, held_since } = &stamp.purpose else { return None };
        let counts = *digest == wanted && namespace == namespace_of(job) && stamp.began >= since;
        let held_since = held_since.map(|held| held.max(since));
        (stamp.name == gate.name).then(|| Probe {
            launch,
            number: *number,
            held_since,
            counts,
            end: launch.end(now),
        })
    };
    let mut probes: Vec<_> = jobs.launches.iter().filter_map(probe).collect();
    probes.sort_by_key(|probe| probe.number);
    let judged = probes.iter().rfind(|probe| probe.counts && probe.end.is_some());
    let running = probes.iter().rfind(|probe| probe.counts && probe.end.is_none());
    let end = judged.and_then(|probe| probe.end.as_ref());
    let streak = judged.and_then(|probe| probe.streak(period)).filter(|streak| now < streak.expires);

    let number = probes.last().map_or(0, |last| last.number.wrapping_add(1));
    let held_since = streak.as_ref().map(|streak| streak.since);
    let next = Purpose::Gate { digest: wanted.clone(), number, held_since };
    let refusal = jobs.refused.get(&job_name(&gate.name, &next));
    let last_try = end.map(|end| end.at).max(refusal.map(|refusal| refusal.at));
    let due = last_try.map_or(since, |last| after(last, period));

    let waiting = match (refusal, &streak, end.and_then(|end| end.failure.as_ref())) {
        (Some(refusal), ..) => Some(question.unknown(&format!("its Job was refused: {}", refusal.reason))),
        (None, Some(streak), _) => {
            let until = question.soaked(streak.since);
            (streak.confirmed < until).then(|| question.soaking(until))
        }
        (None, None, Some(why)) => Some(question.blocker(
            Code::GateClosed,
            &format!("is closed, as its Job has failed: {why}"),
            "wait, or see why with refit logs",
        )),
        (None, None, None) => {
            Some(question.blocker(Code::GateSoaking, "waits for its Job to finish", "wait"))
        }
    };

    let mut chores = Vec::new();
    let recheck = match running {
        Some(probe) => Some(probe.launch.deadline()),
        None if now < due => Some(due),
        None => match Template::of(job) {
            Err(faults) => return Step::wait(question.unknown(&describe(faults)), None),
            Ok(template) => {
                let environment = [("REFIT_CLUSTER", Some(question.cluster))];
                chores.push(Chore::Create(template.build(&gate.name, next, &environment, now).into()));
                None
            }
        },
    };
    // The last one stays in any case, as the next is numbered after it.
    let kept = [judged, running, probes.last()].map(|probe| probe.map(|probe| probe.launch));
    chores
        .extend(probes.iter().map(|it| it.launch).filter(|it| !kept.contains(&Some(it))).map(Launch::delete));
    Step { waiting, chores, recheck: recheck.into_iter().chain(streak.map(|it| it.expires)).min() }
}

impl Probe<'_> {
    fn streak(&self, period: u32) -> Option<Streak> {
        let at = self.end.as_ref().filter(|end| end.failure.is_none())?.at;
        let took = u32::try_from(at.duration_since(self.launch.stamp.began).as_secs()).unwrap_or_default();
        let expires = after(at, period.saturating_add(took).saturating_add(SLACK_SECONDS));
        Some(Streak { since: self.held_since.map_or(at, |held| held.min(at)), confirmed: at, expires })
    }
}
