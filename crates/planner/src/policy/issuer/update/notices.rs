//! Reading which Nodes have updates waiting, and bringing Nodes and Machines into line with the ledger.

use refit_api::updater::AutoApprove;
use serde_json::{Value, json};

use super::super::{Look, Member, Pool};
use crate::in_place::{self, BY_POLICY, Mark, NodeFacts, Notice, Touch};
use crate::policy::{Backlog, Update, UpdateStep};

/// What is to become of the updater's DaemonSet.
#[derive(Clone, Debug, PartialEq)]
pub enum Deployment {
    Keep(Value),
    /// Before the ledger is written, which forgets that there was one.
    Remove,
}

impl Look<'_> {
    /// While the Nodes cannot be seen, what was last known of them stands.
    pub(in super::super) fn follow_backlog(&mut self) {
        if self.spec.updater.is_none() {
            self.step.ledger.backlog.clear();
        } else if self.facts.sees_nodes {
            let entry = |member: &Member| {
                let node = member.node_facts.as_ref().filter(|node| node.is_behind())?;
                let entry = Backlog {
                    security: node.lacks_fix,
                    approved: node.is_approved(),
                    held: member.is_held(),
                };
                Some((member.node.clone()?, entry))
            };
            self.step.ledger.backlog =
                self.facts.pools.iter().flat_map(Pool::staying).filter_map(entry).collect();
        }
    }

    pub(in super::super) fn post_notices(&mut self) {
        for member in self.facts.pools.iter().flat_map(Pool::staying) {
            let update = self.update_of(member);
            let touch = touch(member, update).map(|touch| (member.name.clone(), touch));
            let notice = member.node.clone().zip(member.node_facts.as_ref()).and_then(|(name, node)| {
                let notice = Notice {
                    permit: update.and_then(Update::permit).map(|permit| json!(permit).to_string()),
                    cordoned: update.is_some_and(Update::cordons),
                    go_ahead: self.go_ahead(member, node, update),
                };
                (notice != node.notice).then_some((name, notice))
            });
            self.step.touches.extend(touch);
            self.step.notices.extend(notice);
        }
        self.step.updater = self.deployment();
        if let Some(deployment) = &self.step.updater {
            self.step.ledger.updater = *deployment != Deployment::Remove;
        }
    }

    /// A go-ahead is for the updates that wait now, and does not keep for later ones.
    fn go_ahead(&self, member: &Member, node: &NodeFacts, update: Option<&Update>) -> Option<String> {
        let given = node.notice.go_ahead.clone();
        let approves = match self.spec.updater.as_ref().and_then(|updater| updater.auto_approve) {
            Some(AutoApprove::All) => true,
            Some(AutoApprove::SecurityFixes) => node.lacks_fix,
            None => false,
        };
        let approves = approves && node.is_behind() && !member.is_held();
        match (update.filter(|it| it.target.is_none()).map(|it| it.step), given.as_deref()) {
            (_, Some("false")) => given,
            (Some(UpdateStep::Ending), _) => None,
            (Some(step), _) if step >= UpdateStep::Applying => given,
            _ if self.facts.fault.is_some() && !self.facts.orphaned => given,
            (_, None | Some(BY_POLICY)) => approves.then(|| BY_POLICY.into()),
            (_, Some(_)) => given.filter(|_| node.is_behind() || !node.checked),
        }
    }

    /// It outlasts the policy's wish for it until no Node is left half updated, or cordoned.
    fn deployment(&self) -> Option<Deployment> {
        let Self { facts, step, .. } = self;
        if !facts.sees_nodes || (facts.fault.is_some() && !facts.orphaned) {
            return None;
        }
        if let Some(updater) = &self.spec.updater {
            return Some(Deployment::Keep(in_place::daemon_set(updater)));
        }
        let is_tidy = step.notices.is_empty() && step.touches.is_empty() && !self.has_updates();
        (step.ledger.updater && is_tidy).then_some(Deployment::Remove)
    }
}

fn touch(member: &Member, update: Option<&Update>) -> Option<Touch> {
    let present = member.mark.clone().map(|mark| Mark { spared: false, ..mark });
    let target = update.and_then(|update| update.target.as_ref());
    match update.and_then(Update::mark) {
        wanted if wanted == present => None,
        Some(mark) => Some(Touch::Mark { mark, set: target.and_then(|target| target.set.clone()) }),
        None => {
            let has_arrived = update.is_some_and(|update| update.step == UpdateStep::Returning);
            Some(target.filter(|_| has_arrived).cloned().map_or(Touch::Unmark, Touch::Arrive))
        }
    }
}
