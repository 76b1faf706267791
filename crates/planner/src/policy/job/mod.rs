//! Hooks, as Jobs in the workload cluster.
//!
//! A Job's name follows from what it is run for, so creating it twice collides, and whoever finds it
//! can read how far it has come. Nothing about it is remembered elsewhere.

mod launch;
mod template;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use refit_api::policy::{Hook, Moment, UpgradePolicySpec};

pub(super) use self::launch::after;
pub use self::launch::{End, Launch, Purpose, Stamp, worth_reading};
pub(super) use self::template::{Template, digest, job_name, name_fault, namespace_of};
use super::gate::Sight;
use crate::{Blocker, Code, words};

/// A field below a hook or gate, and what is wrong with it.
pub type Fault = (String, String);

/// A write to the workload cluster. Doing one twice does no harm.
#[derive(Clone, Debug, PartialEq)]
pub enum Chore {
    Create(Box<Job>),
    /// With its pods.
    Delete {
        namespace: String,
        name: String,
        uid: Option<String>,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// `None` once the hook has succeeded, or while the gates hold.
    pub waiting: Option<Blocker>,
    pub chores: Vec<Chore>,
    /// When the answer may change though no object has.
    pub recheck: Option<Timestamp>,
}

impl Step {
    pub(super) fn wait(blocker: Blocker, recheck: Option<Timestamp>) -> Self {
        Self { waiting: Some(blocker), chores: Vec::new(), recheck }
    }
}

/// refit's Jobs in one cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Jobs {
    /// Since when they have been watched without a break.
    pub since: Timestamp,
    pub launches: Vec<Launch>,
    /// Those that the API server would not create, by name.
    pub refused: BTreeMap<String, Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub at: Timestamp,
    pub reason: String,
}

/// What a hook is run for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Occasion {
    pub cluster: String,
    /// Any text that tells this run, or this permit, from the cluster's others.
    pub run: String,
    /// Any text that changes with each retry.
    pub attempt: String,
    pub machine: Option<String>,
    pub node: Option<String>,
    pub host: Option<String>,
    pub from_version: Option<String>,
    pub to_version: Option<String>,
    /// For `Cleanup`.
    pub outcome: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Ending {
    Completed,
    Aborted,
}

pub fn faults(hook: &Hook) -> Vec<Fault> {
    let mut faults = Vec::from_iter(name_fault("name", &hook.name));
    if hook.on_node == Some(true) && !matches!(hook.when, Moment::BeforeNode | Moment::AfterNode) {
        faults.push(("onNode".into(), format!("a hook at {} is for no Node", hook.when)));
    }
    faults.extend(Template::of(&hook.job).err().into_iter().flatten());
    faults
}

/// That of the hook's Job.
pub fn name(hook: &Hook, occasion: &Occasion) -> String {
    job_name(&hook.name, &purpose(occasion))
}

/// Runs a hook, unless it has run for this occasion.
pub fn step(hook: &Hook, occasion: &Occasion, sight: &Sight, now: Timestamp) -> Step {
    let (name, namespace) = (name(hook, occasion), namespace_of(&hook.job));
    let of_machine = occasion.machine.as_ref().map(|machine| format!(" for Machine/{machine}"));
    let subject = format!("the {} hook {}{}", hook.when, hook.name, of_machine.unwrap_or_default());
    let blocker = |code, state: &str, remedy| {
        Blocker::new(code, format!("Job/{name}"), format!("{subject} {state}"), remedy)
    };
    let failed = |state: &str, remedy| Step::wait(blocker(Code::HookFailed, state, remedy), None);
    let not_started = |why: &str| {
        failed(&format!("could not be started: {why}"), "mend the hook or the cluster, then run refit retry")
    };
    let running = blocker(Code::HookRunning, "is running", "wait, or see its output with refit logs");

    let jobs = match sight.jobs() {
        Ok(jobs) => jobs,
        Err(why) => return Step::wait(blocker(Code::HookRunning, &format!("waits, as {why}"), "wait"), None),
    };
    let mut of_hook = jobs
        .launches
        .iter()
        .filter(|it| it.is_hook() && it.stamp.name == hook.name && it.namespace == namespace);
    if let Some(launch) = of_hook.clone().find(|it| it.name == name) {
        return match launch.end(now) {
            None => Step::wait(running, Some(launch.deadline())),
            Some(End { failure: None, .. }) => Step::default(),
            Some(End { failure: Some(why), .. }) => failed(
                &format!("has failed: {why}"),
                "read its output with refit logs, mend the cause, then run refit retry",
            ),
        };
    }
    if let Some(refusal) = jobs.refused.get(&name) {
        return not_started(&refusal.reason);
    }
    // One that has timed out runs a little longer, and two migrations must not run side by side.
    if let Some(earlier) =
        of_hook.find(|it| it.finish.is_none() && it.machine() == occasion.machine.as_deref())
    {
        let state = format!("waits for Job/{} to stop", earlier.name);
        return Step::wait(blocker(Code::HookRunning, &state, "wait, or delete that Job"), None);
    }
    match build(hook, occasion, now) {
        Ok(job) => Step { chores: vec![Chore::Create(job.into())], ..Step::wait(running, None) },
        Err(why) => not_started(&why),
    }
}

/// Deletes the Jobs of hooks that still run, but for the `spared` hooks, and waits until they have gone.
pub fn stop_hooks(sight: &Sight, spared: &[&str]) -> Step {
    let launches = sight.jobs().into_iter().flat_map(|jobs| &jobs.launches);
    let running =
        launches.filter(|it| it.is_hook() && it.finish.is_none() && !spared.contains(&&*it.stamp.name));
    let waiting = running.clone().next().map(|first| {
        let message = format!("the hook {} is being stopped", first.stamp.name);
        Blocker::new(
            Code::HookRunning,
            format!("Job/{}", first.name),
            message,
            "if this lasts, delete its pods",
        )
    });
    Step { waiting, chores: running.map(Launch::delete).collect(), recheck: None }
}

/// Deletes the finished Jobs that nobody will read. Each hook keeps its latest, a failure that stands, and
/// those that are `needed`. A gate clears its own for as long as the policy has it.
pub fn sweep(spec: &UpgradePolicySpec, sight: &Sight, needed: &[String]) -> Vec<Chore> {
    let Ok(Jobs { launches, .. }) = sight.jobs() else { return Vec::new() };
    let is_kept = |launch: &Launch| {
        let name = &launch.stamp.name;
        if !launch.is_hook() {
            return spec.gates.iter().any(|gate| gate.name == *name && gate.job.is_some());
        }
        let is_latest = || launch.successors(launches).next().is_none();
        let stands = || launch.has_failed() && !launch.is_superseded(launches);
        needed.contains(&launch.name)
            || (spec.hooks.iter().any(|hook| hook.name == *name) && (is_latest() || stands()))
    };
    launches.iter().filter(|it| it.finish.is_some() && !is_kept(it)).map(Launch::delete).collect()
}

fn purpose(Occasion { run, attempt, machine, .. }: &Occasion) -> Purpose {
    Purpose::Hook { run: run.clone(), attempt: attempt.clone(), machine: machine.clone() }
}

fn build(hook: &Hook, occasion: &Occasion, now: Timestamp) -> Result<Job, String> {
    let mut template = Template::of(&hook.job).map_err(describe)?;
    if hook.on_node == Some(true) {
        template.pin(occasion.node.as_deref().ok_or("its machine has no Node to run on")?);
    }
    let environment = [
        ("REFIT_CLUSTER", Some(occasion.cluster.as_str())),
        ("REFIT_MACHINE", occasion.machine.as_deref()),
        ("REFIT_NODE", occasion.node.as_deref()),
        ("REFIT_HOST", occasion.host.as_deref()),
        ("REFIT_FROM_VERSION", occasion.from_version.as_deref()),
        ("REFIT_TO_VERSION", occasion.to_version.as_deref()),
        ("REFIT_OUTCOME", occasion.outcome.map(Into::into)),
    ];
    Ok(template.build(&hook.name, purpose(occasion), &environment, now))
}

pub(super) fn describe(faults: Vec<Fault>) -> String {
    words::list(faults.iter().map(|(field, why)| format!("{field}: {why}")))
}
