//! The life of a permit after it is granted: its machine goes, another comes, and the seat is free again.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use refit_api::policy::Moment;

use super::grant::GATES_LAST;
use super::{Look, Member, News, Pool, later};
use crate::policy::{Permit, Reason};

/// An owner that still asks may have read its leave just before that was withdrawn. Between that read and its
/// write lie a few requests with deadlines of seconds.
const DOUBT_LASTS: SignedDuration = SignedDuration::from_mins(10);

impl Permit {
    /// Its machine, unless that is going or gone.
    pub(super) fn holder<'a>(&self, pool: &'a Pool) -> Option<&'a Member> {
        pool.member(&self.machine).filter(|member| !member.deleting)
    }

    pub(super) fn replacement<'a>(&self, pool: &'a Pool) -> Option<&'a Member> {
        pool.member(self.progress.replacement.as_ref()?).filter(|member| !member.deleting)
    }

    /// Whether its machine may be taken out at any moment.
    pub(super) fn lets_go(&self) -> bool {
        self.may_remove || self.may_reboot
    }

    /// Notes which machines are too old to be its replacement.
    fn date(&mut self, pool: &Pool) {
        let youngest = pool.members.iter().map(|it| it.created).max().unwrap_or_default();
        let elders = pool.members.iter().filter(|it| it.created == youngest).map(|it| it.name.clone());
        (self.progress.youngest, self.progress.elders) = (youngest, elders.collect());
    }

    fn predates(&self, member: &Member) -> bool {
        member.created >= self.progress.youngest && !self.progress.elders.contains(&member.name)
    }
}

impl Look<'_> {
    pub(super) fn permits_of(&self, pool: &Pool) -> impl Iterator<Item = &Permit> {
        self.step.ledger.permits.iter().filter(|permit| permit.owner == pool.title)
    }

    /// One that allows nothing yet.
    pub(super) fn new_permit(&self, pool: &Pool, member: &Member, reason: Reason) -> Permit {
        let mut permit = Permit::new(&member.name, &pool.title, reason, self.now);
        permit.progress.version.clone_from(&member.version);
        permit.date(pool);
        permit
    }

    pub(super) fn follow_permits(&mut self) {
        let mut rest = std::mem::take(&mut self.step.ledger.permits);
        self.step.ledger.filled.clear();
        for pool in &self.facts.pools {
            let mut permits: Vec<_> = rest.extract_if(.., |permit| permit.owner == pool.title).collect();
            let mut updates: Vec<_> = permits.extract_if(.., |permit| permit.progress.in_place).collect();
            pair(pool, &mut permits, &self.before.filled);
            permits.append(&mut updates);
            let returned: Vec<_> = permits.extract_if(.., |it| !self.follow_permit(pool, it)).collect();
            let fresh = returned.iter().filter_map(|permit| permit.replacement(pool));
            let known = pool.staying().filter(|member| self.before.filled.contains(&member.name));
            let mistakable = known.chain(fresh).filter(|member| permits.iter().any(|it| it.predates(member)));
            self.step.ledger.filled.extend(mistakable.map(|member| member.name.clone()));
            self.step.ledger.permits.extend(permits);
        }
        // The rest have lost their owners. Machines that are left over count as out for as long as they are.
    }

    /// For when nothing may be decided. A host that is half updated cannot wait for that to end.
    pub(super) fn follow_updates_alone(&mut self) {
        let mut permits = std::mem::take(&mut self.step.ledger.permits);
        permits.retain_mut(|permit| match permit.update.take() {
            Some(update) => {
                self.facts.pool(&permit.owner).is_some_and(|it| self.follow_update(it, permit, update))
            }
            None => true,
        });
        self.step.ledger.permits = permits;
    }

    /// Whether it is still needed.
    fn follow_permit(&mut self, pool: &Pool, permit: &mut Permit) -> bool {
        if let Some(update) = permit.update.take() {
            return self.follow_update(pool, permit, update);
        }
        if permit.progress.in_place && permit.holder(pool).is_none() {
            return false;
        }
        if let Some(withdrawn) = permit.progress.withdrawn {
            // The withdrawal was written before these asks were read, so no ask means no act.
            let until = later(withdrawn, DOUBT_LASTS);
            match self.now < until && (pool.behind || pool.asks_for(&permit.machine)) {
                true => self.wake_at(Some(until)),
                false => permit.progress.withdrawn = None,
            }
        }
        if let Some(holder) = permit.holder(pool) {
            self.follow_hooks(holder, permit);
            return true;
        }
        (permit.progress.gated, permit.progress.interrupted) = (false, None);
        if self.is_aborted() {
            permit.progress.hooks.extend(self.hooks_at(Moment::AfterNode).map(String::from));
        }
        if !std::mem::replace(&mut permit.progress.left, true) {
            self.step.ledger.calm_since = Some(self.now);
        }
        if pool.member(&permit.machine).is_some() {
            return true;
        }
        let successor = match permit.replacement(pool) {
            None if pool.is_short() && permit.reason != Reason::Surplus => return true,
            Some(member) if !member.serves() => return true,
            successor => successor,
        };
        if let Some(member) = successor.filter(|_| permit.progress.staged) {
            if let Err(blocker) = self.node_hooks(Moment::AfterNode, (pool, member), permit) {
                self.wait(&self.facts.title(), blocker);
                return true;
            }
            if let Some(stage) = self.step.ledger.stages.get_mut(&pool.title) {
                stage.proven |= stage.has_made(member);
            }
        }
        self.step.ledger.calm_since = Some(self.now);
        let fate =
            successor.map_or("has gone".into(), |member| format!("has given way to {}", member.title()));
        self.note(News::PermitReturned, format!("Machine/{} {fate}", permit.machine));
        false
    }

    /// What the hooks before a drain have prepared does not keep. A machine that has not followed them soon
    /// starts over, with the window and the gates.
    fn follow_hooks(&mut self, holder: &Member, permit: &mut Permit) {
        let called_off = self.is_aborted() || (permit.reason == Reason::Rollout && !holder.outdated);
        let lapses = permit.progress.interrupted.map(|since| later(since, GATES_LAST)).or(permit.start_by);
        if permit.progress.gated && (called_off || lapses.is_some_and(|time| time <= self.now)) {
            (permit.progress.gated, permit.progress.interrupted) = (false, None);
            permit.progress.hooks.clear();
            permit.issued = self.now;
        }
    }

    /// Those of machines that stay after all, and for which nothing has been surged.
    pub(super) fn drop_idle_permits(&mut self) {
        let is_needed = |permit: &Permit| {
            let Some(pool) = self.facts.pool(&permit.owner) else { return false };
            let surged = permit.replacement(pool).is_some() && pool.staying().count() > pool.replicas;
            self.is_out(permit) || surged || pool.asks_for(&permit.machine) || (pool.behind && !pool.paused)
        };
        let needed: Vec<_> = self.step.ledger.permits.iter().filter(|it| is_needed(it)).cloned().collect();
        let interrupted = needed.iter().filter_map(|permit| permit.progress.interrupted).min();
        self.wake_at(interrupted.map(|since| later(since, GATES_LAST)));
        let ledger = &mut self.step.ledger;
        ledger.permits = needed;
        if ledger.is_at_rest() && !self.facts.is_busy() {
            ledger.calm_since = None;
        }
    }
}

/// Matches a pool's new machines with the permits that they were made for.
fn pair(pool: &Pool, permits: &mut [Permit], filled: &BTreeSet<String>) {
    for permit in permits.iter_mut() {
        // A move has given every machine a new time.
        if permit.holder(pool).is_some_and(|holder| holder.created > permit.progress.youngest) {
            permit.date(pool);
        }
        permit.progress.replacement = permit.replacement(pool).map(|member| member.name.clone());
    }
    let mut unclaimed: Vec<_> = pool.staying().filter(|member| !filled.contains(&member.name)).collect();
    unclaimed
        .retain(|member| permits.iter().all(|it| it.progress.replacement.as_ref() != Some(&member.name)));
    unclaimed.sort_by_key(|member| (member.created, &member.name));
    // An empty place is filled before any surge is made.
    for has_left in [true, false] {
        for permit in permits.iter_mut().filter(|it| it.holder(pool).is_none() == has_left) {
            if permit.progress.replacement.is_none()
                && permit.reason != Reason::Surplus
                && let Some(index) = unclaimed.iter().position(|member| permit.predates(member))
            {
                permit.progress.replacement = Some(unclaimed.remove(index).name.clone());
            }
        }
    }
    // An owner may surge for one machine and then remove another, as when that has gone down meanwhile.
    let wants =
        |it: &Permit| it.holder(pool).is_none() && it.progress.staged && it.progress.replacement.is_none();
    let has =
        |it: &Permit| it.holder(pool).is_some() && it.replacement(pool).is_some_and(|new| !new.outdated);
    while !pool.is_short()
        && let (Some(to), Some(from)) = (permits.iter().position(wants), permits.iter().position(has))
    {
        permits[to].progress.replacement = permits[from].progress.replacement.take();
    }
}
