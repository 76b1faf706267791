//! The budget: how many machines are out, and whether there is room for one more.

use super::{Look, Member, Pool};
use crate::policy::{Need, Permit};
use crate::{Blocker, Code, words};

impl Look<'_> {
    /// Whether refit is taking the permit's machine out, or has yet to fill its place. A surge alone is not that.
    pub(super) fn is_out(&self, permit: &Permit) -> bool {
        let holder = self.facts.pool(&permit.owner).and_then(|pool| permit.holder(pool));
        let imminent = permit.lets_go() || permit.progress.gated || permit.progress.withdrawn.is_some();
        imminent || permit.update.is_some() || holder.is_none_or(|member| member.rebooting)
    }

    /// Whether a machine that is down keeps this permit's place from being filled, so that it goes on the same
    /// seat. No host joins a control plane beside a dead member.
    pub(super) fn is_in_the_way(&self, (pool, member): (&Pool, &Member), permit: &Permit) -> bool {
        let replacement = permit.replacement(pool);
        let unfinished = permit.holder(pool).is_none() || replacement.is_some_and(|new| !new.serves());
        permit.owner == pool.title
            && permit.machine != member.name
            && !permit.progress.in_place
            && !member.serves()
            && (replacement == Some(member) || (pool.control_plane && unfinished))
    }

    pub(super) fn room(&self, pool: &Pool, member: &Member, need: Need) -> Result<(), Blocker> {
        // No worker is replaced until the control plane has reached its version, so each would wait for the other.
        // That excuses all but refit's own doing.
        let moves = pool.staying().any(|it| it.version != pool.version);
        let excused = |other: &Pool| {
            pool.control_plane && !other.control_plane && (moves || other.awaits_control_plane)
        };
        let is_stranded = |permit: &Permit| {
            self.facts.pool(&permit.owner).is_some_and(|other| {
                let needs_another = permit.replacement(other).is_none_or(|new| new.outdated || new.condemned);
                excused(other) && other.member(&permit.machine).is_none() && needs_another
            })
        };
        let others = self.step.ledger.permits.iter().filter(|permit| permit.machine != member.name);
        let seated = others.filter(|it| self.is_seated(it, pool, need));
        let seated = seated.filter(|permit| !self.is_in_the_way((pool, member), permit));
        let mut remedy = match seated.clone().any(is_stranded) {
            true => {
                "a worker's place cannot be filled until the control plane has rolled: raise the policy's budget, \
                     or take the control plane's change back until it has been"
            }
            false => "wait, or raise the policy's budget",
        };
        let mut out: Vec<_> = seated.map(|permit| format!("Machine/{}", permit.machine)).collect();
        if out.len() < self.facts.budget && member.serves() {
            out = self.facts.pools.iter().flat_map(|it| self.out_of(it, member, excused(it))).collect();
            remedy = "wait; or mend or delete what is down, or raise the policy's budget";
        }
        if out.len() < self.facts.budget {
            return Ok(());
        }
        let budget = words::count(self.facts.budget, "machine");
        let message = format!("its budget of {budget} is taken by {}", words::list(out));
        Err(Blocker::new(Code::BudgetSpent, self.facts.title(), message, remedy))
    }

    /// A stage's first machine goes alone, so that a bad image costs one host.
    pub(super) fn canary(&self, pool: &Pool, member: &Member, need: Need) -> Result<(), Blocker> {
        let mut others = self.permits_of(pool).filter(|it| it.machine != member.name && it.progress.staged);
        let first = others.find(|permit| self.is_seated(permit, pool, need));
        match first.filter(|_| self.stage(pool).is_none_or(|stage| !stage.proven)) {
            None => Ok(()),
            Some(first) => {
                let message = format!("its first machine goes alone, and that is Machine/{}", first.machine);
                Err(Blocker::new(Code::BudgetSpent, &pool.title, message, "wait for its replacement"))
            }
        }
    }

    /// A surge bars only the next of its pool. A removal uses it up, whichever machine it was made for.
    fn is_seated(&self, permit: &Permit, pool: &Pool, need: Need) -> bool {
        let surges = permit.may_add || permit.progress.replacement.is_some();
        self.is_out(permit) || (need == Need::Add && permit.owner == pool.title && surges)
    }

    /// What a pool has out for any cause, but for `candidate`.
    fn out_of(&self, pool: &Pool, candidate: &Member, excused: bool) -> Vec<String> {
        let promised = |member: &Member| {
            member != candidate && self.step.ledger.permit(&member.name).is_some_and(|it| self.is_out(it))
        };
        // A machine that is on its way in, beyond `replicas`, has taken nothing away.
        let mut spare = pool.members.len().saturating_sub(pool.replicas);
        let mut is_spare = |member: &Member| {
            let coming = self.permits_of(pool).any(|permit| permit.replacement(pool) == Some(member));
            let is_spare = spare > 0 && !member.available && (member.node.is_none() || coming);
            spare -= usize::from(is_spare);
            is_spare
        };
        let is_excused = |member: &Member| excused && member.condemned && member.kept.is_none();
        let down = pool
            .members
            .iter()
            .filter(|member| (!member.serves() || promised(member)) && !is_excused(member));
        let down = down.filter(|member| !is_spare(member));
        let missing = if excused { 0 } else { pool.replicas.saturating_sub(pool.members.len()) };
        let empty =
            std::iter::repeat_n(format!("an empty place in {}", pool.title), missing.min(self.facts.budget));
        down.map(Member::title).chain(empty).collect()
    }
}
