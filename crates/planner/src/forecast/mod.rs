//! What will happen to each host, found by letting the planners run ahead.
//!
//! No rule of a rollout is written here. The control plane and each pool ask their planners, as their
//! controllers do, whenever one of their machines becomes available, is drained or has gone. The site
//! says when that is. [`crate::model`] follows every single write instead, which is too slow for a large
//! cluster; a test holds the two to the same outcome.

mod census;
mod course;
mod in_place;
mod plane;
mod pool;
mod present;
mod rack;
mod seats;
pub(crate) mod sets;
mod site;
mod times;
mod warden;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use refit_api::upgrade::Stage;
use serde::Serialize;

use self::course::Course;
pub(crate) use self::times::usual_seconds;
use crate::inventory::Inventory;
use crate::{Blocker, Findings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forecast {
    /// In the order in which they begin.
    pub steps: Vec<Step>,
    /// Where it would stop for good, and what is worth knowing on the way.
    pub findings: Findings,
    /// Hosts that are free now and will be written to.
    pub spares: Vec<String>,
    pub seconds: u64,
    /// Whether the times come from what these hosts took before, and not from a guess.
    pub measured: bool,
    /// The machines that a policy holds, and without which the rollout does not finish.
    pub held: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// Counted from 1. Stage 0 is what is due or under way before any edit.
    pub stage: usize,
    pub action: Action,
    /// `Kind/name` of the control plane or MachineDeployment.
    pub owner: String,
    /// A Machine that does not exist yet has a stand-in name.
    pub machine: String,
    /// `None` if no host is known for it.
    pub host: Option<String>,
    pub version: String,
    /// Why the machine comes or goes, such as `spec.version: v1.33.4 to v1.34.3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The host that the VIP or etcd's leadership goes to, where that can be known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// From the beginning of the plan.
    pub start_seconds: u64,
    pub end_seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    /// A new Machine takes its host, which is written to, boots and joins.
    Create,
    /// A Machine goes: its Node is drained, and its host wiped.
    Delete,
    /// A Machine stays on its host, and is drained and upgraded there.
    Update,
    MoveVip,
    MoveEtcdLeader,
    AddEtcdMember,
    RemoveEtcdMember,
}

/// What only the workload cluster knows. Each is a Machine's name, or `None` if it is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holders {
    pub vip: Option<String>,
    pub etcd_leader: Option<String>,
    /// The Machines that a policy holds for their Nodes' labels, and why.
    pub held: BTreeMap<String, Blocker>,
}

/// Runs what is due, and then each stage in turn, with no new fault. It ends with the first stage that
/// cannot.
pub fn run(inventory: &Inventory, stages: &[Stage], holders: &Holders, canary: bool) -> Forecast {
    if let Err(excess) = inventory.within_limits() {
        let findings = Findings { blockers: vec![excess], warnings: Vec::new() };
        return Forecast { findings, ..Forecast::default() };
    }
    let mut course = Course::of(inventory, holders);
    course.proceed();
    let mut blockers = course.obstacles(stages);
    // The stages are shown even so, as they would go if made by hand.
    blockers.extend(stages.iter().find_map(|stage| course.stage(stage, canary).err()).unwrap_or_default());
    course.conclude(blockers)
}

/// The time so many `seconds` into a plan that begins at `start`.
pub(crate) fn after(start: Timestamp, seconds: u64) -> Timestamp {
    let passed = SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX));
    start.checked_add(passed).unwrap_or(Timestamp::MAX)
}

impl Forecast {
    /// How many machines are replaced. One that only comes or only goes is not.
    pub fn reimages(&self) -> usize {
        let mut counts = BTreeMap::<_, (usize, usize)>::new();
        for step in &self.steps {
            let (created, deleted) = counts.entry((step.stage, &step.owner)).or_default();
            *created += usize::from(step.action == Action::Create);
            *deleted += usize::from(step.action == Action::Delete);
        }
        counts.into_values().map(|(created, deleted)| created.min(deleted)).sum()
    }

    /// How often a machine is upgraded in place.
    pub fn updates(&self) -> usize {
        self.steps.iter().filter(|step| step.action == Action::Update).count()
    }
}

/// Where an owner stands once nothing moves.
enum Rest {
    Settled,
    /// It has the machines that it should, and would not act on an edit.
    Paused(Blocker),
    /// It has the machines that it should, but one is down.
    Ailing(Blocker),
    Unfinished(Blocker),
}

impl Rest {
    fn of(finished: bool, pause: Option<Blocker>, wait: Option<Blocker>) -> Self {
        match (finished, wait) {
            (true, None) => pause.map_or(Self::Settled, Self::Paused),
            (true, Some(wait)) => Self::Ailing(wait),
            (false, wait) => pause.or(wait).map_or(Self::Settled, Self::Unfinished),
        }
    }

    /// Under a policy that has refused its last step. What needs an operator in any case comes first.
    fn refused(self, refusal: Option<&Blocker>) -> Self {
        match refusal {
            Some(_) if matches!(&self, Self::Unfinished(own) if !own.code.is_routine()) => self,
            Some(refusal) => Self::Unfinished(refusal.clone()),
            None => self,
        }
    }

    fn blocker(&self) -> Option<&Blocker> {
        match self {
            Self::Settled => None,
            Self::Paused(blocker) | Self::Ailing(blocker) | Self::Unfinished(blocker) => Some(blocker),
        }
    }
}

/// The cause of a remediation.
const UNHEALTHY: &str = "a failed health check";

/// The cause of a machine that only comes or only goes.
fn size(replicas: usize) -> String {
    format!("spec.replicas: {replicas}")
}

fn seconds(field: Option<i32>) -> u64 {
    field.and_then(|seconds| u64::try_from(seconds).ok()).unwrap_or(0)
}
