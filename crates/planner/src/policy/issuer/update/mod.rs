//! Updates in place, which the issuer leads from the first permit to the last label.
//!
//! ```text
//! start: the rules, Downloading, hooks ─▶ course: Draining ─▶ Drained ─▶ Applying ─▶ Verifying ─▶ Returning ─▶ Ending
//! ```
//!
//! Only the ledger says how far an update has come. `notices` brings Nodes and Machines into line with it.

mod course;
mod notices;
mod start;

pub use self::notices::Deployment;
use super::{Look, Member, Pool};
use crate::policy::{Permit, Reason, Update};
use crate::{Blocker, Code};

impl Look<'_> {
    fn update_of(&self, member: &Member) -> Option<&Update> {
        self.step.ledger.permit(&member.name)?.update.as_ref()
    }

    /// Whether an update is under way, or a Node with a go-ahead has yet to get its own. One that cannot be
    /// updated as things are does not count, or its cluster would keep the fleet's turn for ever.
    pub(super) fn has_updates(&self) -> bool {
        let ledger = &self.step.ledger;
        let is_due = |member: &Member| {
            let backlog = member.node.as_ref().and_then(|node| ledger.backlog.get(node));
            // Nodes that cannot be seen are taken to be as they were.
            let is_fit = !self.facts.sees_nodes || member.fit_for_update().is_ok();
            is_fit && backlog.is_some_and(|it| it.approved && !it.held)
        };
        let is_open = |pool: &&Pool| !pool.paused && self.outage(pool).is_ok();
        ledger.permits.iter().any(|permit| permit.update.is_some())
            || self.facts.pools.iter().filter(is_open).flat_map(Pool::staying).any(is_due)
    }

    /// An owner waits for the upgrade of its machine. None waits for packages.
    pub(super) fn waiter(&self, pool: &Pool, reason: Reason) -> String {
        if reason == Reason::Packages { self.facts.title() } else { pool.title.clone() }
    }

    /// A pool does one sort of thing at a time, since its owner does not count the other.
    pub(super) fn beside_no_update(&self, pool: &Pool) -> Result<(), Blocker> {
        self.permits_of(pool).find(|permit| permit.update.is_some()).map_or(Ok(()), |it| Err(busy(pool, it)))
    }
}

fn busy(pool: &Pool, permit: &Permit) -> Blocker {
    let message = format!("it waits until refit is done with Machine/{}", permit.machine);
    Blocker::new(Code::BudgetSpent, &pool.title, message, "wait")
}

fn updating(member: &Member, message: impl Into<String>) -> Blocker {
    Blocker::new(Code::Updating, member.title(), message, "wait")
}
