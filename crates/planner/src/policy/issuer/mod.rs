//! Answering a cluster's asks.
//!
//! Each look yields the whole of the next ledger. It first notes what has happened (stages, failures, the
//! run, machines that have gone or come), and then judges every ask anew, also those granted before.

mod facts;
mod fleet;
mod grant;
mod halts;
mod hooks;
mod observe;
mod permits;
mod run;
mod seats;
mod stages;
mod update;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use refit_api::policy::{UpgradePolicy, UpgradePolicySpec};

pub use self::facts::{Admission, ClusterFacts, DrainLimits, Member, Pool};
pub use self::fleet::{Peer, wave_of};
pub use self::stages::SnapshotOrder;
pub use self::update::Deployment;
use super::gate::Sight;
use super::job::{self, Chore};
use super::{Ledger, Snapshot, Turns};
use crate::Blocker;
use crate::in_place::{Notice, Touch};

#[derive(Clone, Copy, Debug)]
pub struct State<'a> {
    pub policy: &'a UpgradePolicy,
    pub ledger: &'a Ledger,
    pub facts: &'a ClusterFacts,
    pub turns: &'a Turns,
    pub outside: &'a Outside,
    pub now: Timestamp,
}

/// What the cluster's own objects do not tell.
#[derive(Clone, Debug, Default)]
pub struct Outside {
    pub sight: Sight,
    /// The snapshot that was last tried, and what came of it.
    pub snapshot: Option<(SnapshotOrder, Result<Snapshot, String>)>,
    /// The policy's other clusters.
    pub peers: Vec<Peer>,
    /// What is left of each of a step's `drains`, once they have had a round.
    pub drains: BTreeMap<String, Option<Blocker>>,
}

/// To be carried out in the order of its fields, since each rests on those before it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// The owners whose approvals are to be removed, since expiring certificates would otherwise find them good.
    pub spent: Vec<String>,
    pub turns: Turns,
    pub ledger: Ledger,
    pub notes: Vec<Note>,
    pub updater: Option<Deployment>,
    /// By the name of the Machine.
    pub touches: Vec<(String, Touch)>,
    /// By the name of the Node.
    pub notices: Vec<(String, Notice)>,
    /// The Machines whose Nodes are to have a round of their drains. Another look then takes the outcome in.
    pub drains: Vec<String>,
    pub chores: Vec<Chore>,
    pub snapshot: Option<SnapshotOrder>,
    /// When to look again, though nothing has changed.
    pub wake: Option<Timestamp>,
}

/// An Event, which is true once the ledger has been written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub reason: News,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum News {
    RolloutBegun,
    RolloutEnded,
    PermitGranted,
    PermitReturned,
    UpdateBegun,
    ApprovalUsed,
    OverrideUsed,
    HookSucceeded,
    SnapshotTaken,
    HaltEnded,
}

pub fn plan(state: &State<'_>) -> Step {
    let mut look = Look::new(state);
    if let Some(fault) = &state.facts.fault {
        // First, so that it is shown before an update's routine waits.
        look.wait(&state.facts.title(), fault.clone());
        if state.facts.orphaned {
            look.step.ledger.backlog.clear();
        }
        look.follow_updates_alone();
        look.refuse_all(fault);
        look.post_notices();
        return look.step;
    }
    look.follow_backlog();
    look.follow_stages();
    look.follow_halt();
    look.follow_run();
    look.follow_permits();
    look.close_stages();
    look.finish_run();
    look.follow_fleet();
    look.answer_asks();
    look.drop_idle_permits();
    look.guide_owners();
    look.tell_fleet();
    look.post_notices();
    look.step.chores.extend(job::sweep(look.spec, &state.outside.sight, &look.jobs));
    look.step
}

/// A step in the making.
struct Look<'a> {
    spec: &'a UpgradePolicySpec,
    facts: &'a ClusterFacts,
    outside: &'a Outside,
    /// As it is stored.
    before: &'a Ledger,
    now: Timestamp,
    step: Step,
    /// The hooks' Jobs that this look has asked after.
    jobs: Vec<String>,
    /// An ask has come as far as needing the fleet's turn.
    wants_turn: bool,
}

impl<'a> Look<'a> {
    fn new(&State { policy, ledger: before, facts, turns, outside, now }: &State<'a>) -> Self {
        let ledger = Ledger {
            policy: policy.metadata.name.clone().unwrap_or_default(),
            open: Default::default(),
            waiting: Default::default(),
            ..before.clone()
        };
        let step = Step { ledger, turns: turns.clone(), ..Step::default() };
        Self { spec: &policy.spec, facts, outside, before, now, step, jobs: Vec::new(), wants_turn: false }
    }

    fn note(&mut self, reason: News, text: String) {
        self.step.notes.push(Note { reason, text });
    }

    fn wake_at(&mut self, time: Option<Timestamp>) {
        self.step.wake = self.step.wake.into_iter().chain(time.filter(|time| *time > self.now)).min();
    }

    /// Of several causes, an asker is shown the first that may need an operator.
    fn wait(&mut self, asker: &str, blocker: Blocker) {
        let waiting = &mut self.step.ledger.waiting;
        let shown = Blocker::foremost(waiting.remove(asker).into_iter().chain([blocker]));
        waiting.extend(shown.map(|shown| (asker.into(), shown)));
    }
}

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}
