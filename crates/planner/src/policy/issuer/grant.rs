//! Judging asks, rule by rule.

use jiff::{SignedDuration, Timestamp};
use refit_api::policy::Moment;
use refit_api::updater::Method;

use super::{Admission, Look, Member, News, Pool, later};
use crate::in_place::Route;
use crate::policy::enforcement::NOTICE;
use crate::policy::{Need, Permit, Reason, UpdateStep, gate};
use crate::{Blocker, Code};

/// Leave that has not been used by then needs the gates to hold again, and so do hooks that were interrupted.
pub(super) const GATES_LAST: SignedDuration = SignedDuration::from_mins(5);

/// An ask for one machine.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub pool: &'a Pool,
    pub member: &'a Member,
    pub need: Need,
    pub reason: Reason,
}

impl Request<'_> {
    /// An owner asks to replace a machine once it is safe to touch that. The policy says whether to update it instead.
    fn is_in_place(&self) -> bool {
        self.reason == Reason::Packages || (self.reason == Reason::Rollout && self.member.goes_in_place())
    }
}

/// How far an ask has come. What was allowed before and is not among these is withdrawn.
#[derive(PartialEq)]
enum Reached<'a> {
    /// Or for an update in place, the download before them.
    Hooks(&'a str),
    Leave(&'a str, Need),
}

/// The terms on which a window lets work start.
#[derive(Default)]
pub(super) struct Terms<'a> {
    pub start_by: Option<Timestamp>,
    pub lifted: Option<&'a str>,
}

impl Permit {
    fn allows(&mut self, need: Need) -> &mut bool {
        match need {
            Need::Add | Need::Grow => &mut self.may_add,
            Need::Remove => &mut self.may_remove,
            Need::Reboot => &mut self.may_reboot,
        }
    }
}

impl<'a> Look<'a> {
    pub(super) fn answer_asks(&mut self) {
        let mut requests: Vec<_> = self.facts.pools.iter().flat_map(requests).collect();
        if self.spec.method.is_some_and(|method| method != Method::Replace) {
            // An owner may still ask for a machine that has just been upgraded.
            requests.retain(|request| request.reason != Reason::Rollout || request.member.route.is_some());
        }
        requests.extend(self.facts.pools.iter().flat_map(|pool| self.package_requests(pool)));
        // A rollout could otherwise take every seat that comes free, and leave a dead machine waiting.
        requests.sort_by_key(|request| request.reason != Reason::Remediation);
        let mut reached = Vec::new();
        for request in requests {
            if let Err(blocker) = self.answer(request, &mut reached) {
                let Request { pool, member, need, reason } = request;
                self.wait(
                    &if need == Need::Reboot { member.title() } else { self.waiter(pool, reason) },
                    blocker,
                );
            }
        }
        for pool in self.facts.pools.iter().filter(|pool| pool.asks.iter().any(|ask| ask.need == Need::Grow))
        {
            if let Err(blocker) = self.admitted(pool).and_then(|()| self.snapshot(pool, false)) {
                self.wait(&pool.title, blocker);
            }
        }
        self.withdraw_but(&reached);
    }

    /// Keeps every seat, and allows nothing.
    pub(super) fn refuse_all(&mut self, fault: &Blocker) {
        self.withdraw_but(&[]);
        self.wake_at((fault.code == Code::PermitPending).then(|| later(self.now, NOTICE)));
        for pool in &self.facts.pools {
            let rebooters = pool.members.iter().filter(|member| member.asks_reboot).map(Member::title);
            for asker in rebooters.chain((!pool.asks.is_empty()).then(|| pool.title.clone())) {
                self.wait(&asker, fault.clone());
            }
        }
    }

    fn withdraw_but(&mut self, reached: &[Reached<'_>]) {
        for permit in &mut self.step.ledger.permits {
            let (machine, let_go) = (permit.machine.clone(), permit.lets_go());
            for need in [Need::Add, Need::Remove, Need::Reboot] {
                *permit.allows(need) &= reached.contains(&Reached::Leave(&machine, need));
            }
            let goes_on = permit.may_remove || reached.contains(&Reached::Hooks(&machine));
            permit.update.take_if(|update| update.step == UpdateStep::Downloading && !goes_on);
            let progress = &mut permit.progress;
            progress.interrupted =
                progress.interrupted.or(Some(self.now)).filter(|_| progress.gated && !goes_on);
            if permit.lets_go() || permit.progress.left {
                permit.progress.withdrawn = None;
            } else if let_go {
                permit.progress.withdrawn = Some(self.now);
            }
            permit.start_by = permit.start_by.filter(|_| permit.lets_go() || permit.may_add);
        }
    }

    fn answer(&mut self, request: Request<'a>, reached: &mut Vec<Reached<'a>>) -> Result<(), Blocker> {
        let Request { pool, member, need, reason } = request;
        if request.is_in_place() {
            let mut has_begun = false;
            let outcome = self.start_update(Request { need: Need::Remove, ..request }, &mut has_begun);
            reached.extend(has_begun.then_some(Reached::Hooks(&member.name)));
            return outcome;
        }
        if let Some(Route::Refused(why)) = member.route.as_ref().filter(|_| reason == Reason::Rollout) {
            return Err(why.clone());
        }
        let is_updated = self.step.ledger.permit(&member.name).is_some_and(|permit| permit.update.is_some());
        if is_updated || reason != Reason::Remediation {
            self.beside_no_update(pool)?;
        }
        let mut permit = match self.step.ledger.permit(&member.name) {
            Some(permit) => permit.clone(),
            None => self.new_permit(pool, member, reason),
        };
        let standing =
            *permit.allows(need) && permit.reason == reason && permit.start_by.is_none_or(|by| self.now < by);
        let in_the_way = self.permits_of(pool).any(|other| self.is_in_the_way((pool, member), other));
        // It is on its way out. Its hooks may themselves close a gate, as by telling Ceph not to rebalance.
        let in_hooks = need == Need::Remove && permit.progress.gated && !permit.progress.in_place;
        let mut terms = Terms::default();
        if reason == Reason::Remediation || (reason == Reason::Rollout && in_the_way) {
            self.may_mend(request)?;
        } else {
            match reason {
                Reason::Rollout => terms = self.may_roll(request, &permit, in_hooks)?,
                _ => self.may_shrink(request)?,
            }
            let at_gates = !standing && !in_hooks && !self.spec.gates.is_empty();
            if at_gates {
                self.gates(member)?;
            }
            if reason == Reason::Rollout {
                self.snapshot(pool, true)?;
            }
            if at_gates && need == Need::Remove {
                // Or one pass of the gates would let the whole budget go.
                self.step.ledger.calm_since = Some(self.now);
            }
            if need == Need::Remove && member.node.is_some() {
                let outcome = self.node_hooks(Moment::BeforeNode, (pool, member), &mut permit);
                permit.progress.gated |= outcome.is_err();
                if outcome.is_err() {
                    reached.push(Reached::Hooks(&member.name));
                    self.store(request, permit);
                    return outcome;
                }
            }
            let lapses = (!standing && (at_gates || in_hooks)).then(|| later(self.now, GATES_LAST));
            terms.start_by = terms.start_by.into_iter().chain(lapses).min();
        }

        if !standing {
            self.announce(request, &permit, terms.lifted);
        }
        permit.start_by = terms.start_by.into_iter().chain(permit.start_by.filter(|_| standing)).min();
        *permit.allows(need) = true;
        self.wake_at(permit.start_by);
        reached.push(Reached::Leave(&member.name, need));
        if let Some(stage) = self.step.ledger.stages.get_mut(&pool.title) {
            stage.begun |= reason == Reason::Rollout;
        }
        self.store(request, permit);
        Ok(())
    }

    /// For a machine that has failed, or that holds up the replacement under way. No window or gate applies:
    /// it may be this very machine that keeps a gate closed.
    fn may_mend(&mut self, Request { pool, member, need, reason }: Request<'_>) -> Result<(), Blocker> {
        if self.stage(pool).is_some_and(|stage| stage.has_made(member)) {
            // Only the first failure is the halt.
            self.halt_of(pool).or_else(|| pool.failure.clone()).map_or(Ok(()), Err)?;
        }
        // A reboot wipes nothing.
        member
            .kept
            .clone()
            .filter(|why| need != Need::Reboot || why.code == Code::NodeHeld)
            .map_or(Ok(()), Err)?;
        let brings_spec_in = pool.control_plane && need != Need::Reboot && self.stage(pool).is_some();
        if brings_spec_in || reason == Reason::Rollout {
            self.admitted(pool)?;
        }
        self.room(pool, member, need)?;
        if brings_spec_in { self.snapshot(pool, true) } else { Ok(()) }
    }

    fn may_shrink(&self, Request { pool, member, need, .. }: Request<'_>) -> Result<(), Blocker> {
        self.not_halted()?;
        if self.is_aborted() {
            self.run_is_open()?;
        }
        member.kept.clone().map_or(Ok(()), Err)?;
        self.room(pool, member, need)
    }

    /// The turn comes last of what may take days, so that a cluster which could not start keeps no other waiting.
    pub(super) fn may_roll(
        &mut self,
        request: Request<'a>,
        permit: &Permit,
        in_hooks: bool,
    ) -> Result<Terms<'a>, Blocker> {
        let Request { pool, member, need, reason } = request;
        let is_staged = reason == Reason::Rollout;
        self.not_halted()?;
        self.fleet_not_halted()?;
        if pool.paused {
            return Err(Blocker::new(Code::Paused, &pool.title, "its rollout is paused", "run refit resume"));
        }
        self.run_is_open()?;
        self.gathered()?;
        if is_staged {
            self.approval(pool, Some(member))?;
            self.in_order(pool)?;
        }
        member.keep(request.is_in_place()).cloned().map_or(Ok(()), Err)?;
        let surged = need == Need::Remove && permit.replacement(pool).is_some_and(Member::serves);
        let terms = match if surged { &self.facts.removal } else { &self.facts.whole } {
            // The window had room for the hooks when they began.
            Admission::Open { start_by, lifted } => {
                Terms { start_by: start_by.filter(|_| !in_hooks), lifted: lifted.as_deref() }
            }
            Admission::Shut { .. } if in_hooks => Terms::default(),
            Admission::Shut { blocker, opens } => {
                self.wake_at(*opens);
                return Err(blocker.clone());
            }
        };
        self.room(pool, member, need)?;
        if request.is_in_place() {
            self.room_to_update(request)?;
        }
        if is_staged {
            self.canary(pool, member, need)?;
        }
        self.take_turn()?;
        self.begin_run()?;
        if is_staged {
            self.snapshot(pool, false)?;
        }
        Ok(terms)
    }

    pub(super) fn gates(&mut self, member: &Member) -> Result<(), Blocker> {
        let since = *self.step.ledger.calm_since.get_or_insert(self.now);
        let step = gate::step(&self.spec.gates, &self.facts.cluster, &self.outside.sight, since, self.now);
        self.add_chores(step.chores);
        self.wake_at(step.recheck);
        let Some(mut blocker) = step.waiting else { return Ok(()) };
        if let Some(hook) = self.hook_before(member).filter(|_| blocker.code == Code::GateClosed) {
            blocker.remedy +=
                &format!("; if the hook {hook} has closed it for {}, undo that", member.title());
        }
        Err(blocker)
    }

    pub(super) fn store(&mut self, request: Request<'_>, mut permit: Permit) {
        let Request { pool, member, reason, .. } = request;
        // A broken replacement's place is still that of the machine which it was made for.
        let stands_in =
            !member.serves() && self.permits_of(pool).any(|it| it.replacement(pool) == Some(member));
        (permit.reason, permit.progress.in_place) = (reason, request.is_in_place());
        permit.progress.staged |= reason == Reason::Rollout && !stands_in;
        let permits = &mut self.step.ledger.permits;
        match permits.iter_mut().find(|stored| stored.machine == permit.machine) {
            Some(stored) => *stored = permit,
            None => permits.push(permit),
        }
    }

    pub(super) fn announce(&mut self, request: Request<'_>, permit: &Permit, lifted: Option<&str>) {
        let Request { pool, member, need, reason } = request;
        let leave = match need {
            _ if request.is_in_place() => "be updated in place",
            Need::Add | Need::Grow => "get a replacement",
            Need::Remove => "be deleted",
            Need::Reboot => "be rebooted",
        };
        self.note(News::PermitGranted, format!("{} may {leave} ({reason:?})", member.title()));
        if reason == Reason::Rollout && permit.progress.replacement.is_none() {
            self.note_approval(pool, member);
        }
        if let Some(lifted) = lifted {
            self.note(
                News::OverrideUsed,
                format!("{} goes outside the windows, by {lifted}", member.title()),
            );
        }
    }
}

/// A set repeats what its deployment asks for, and then the deployment's reason counts.
fn requests(pool: &Pool) -> Vec<Request<'_>> {
    let mut requests: Vec<Request<'_>> = Vec::new();
    for ask in &pool.asks {
        let member = ask.machine.as_ref().and_then(|name| pool.member(name)).filter(|it| !it.deleting);
        let Some(member) = member else { continue };
        if !requests.iter().any(|earlier| earlier.member.name == member.name && earlier.need == ask.need) {
            requests.push(Request { pool, member, need: ask.need, reason: ask.reason });
        }
    }
    let reboot = |member| Request { pool, member, need: Need::Reboot, reason: Reason::Remediation };
    requests.extend(pool.staying().filter(|member| member.asks_reboot).map(reboot));
    requests
}
