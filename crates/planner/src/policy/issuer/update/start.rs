//! An update until its drain: the rules that it must pass, the download, and the hooks.

use refit_api::node_update::Phase;
use refit_api::policy::Moment;

use super::super::grant::Request;
use super::super::{Look, Member, News, Pool};
use super::{busy, updating};
use crate::in_place::{self, NodeFacts, Route};
use crate::policy::{Need, Permit, Reason, Update, UpdateStep};
use crate::{Blocker, Code};

impl<'a> Look<'a> {
    /// For as many of a pool's approved Nodes as could have a seat, those that have one first.
    pub(in super::super) fn package_requests(&self, pool: &'a Pool) -> Vec<Request<'a>> {
        let is_due = |member: &&Member| {
            let node = member.node_facts.as_ref().filter(|_| self.spec.updater.is_some());
            node.is_some_and(|it| it.is_approved() && it.is_behind()) && !member.is_held()
        };
        let mut due: Vec<_> = pool.staying().filter(is_due).collect();
        due.sort_by_key(|it| (self.update_of(it).is_none(), !it.serves(), &it.host, &it.name));
        let request = |member| Request { pool, member, need: Need::Remove, reason: Reason::Packages };
        due.into_iter().take(self.facts.budget).map(request).collect()
    }

    /// `Ok` once its drain may begin. `reached` is set while it has got as far as the download.
    pub(in super::super) fn start_update(
        &mut self,
        request: Request<'a>,
        reached: &mut bool,
    ) -> Result<(), Blocker> {
        let Request { pool, member, reason, .. } = request;
        let known = self.step.ledger.permit(&member.name).cloned();
        match known.as_ref().and_then(|permit| permit.update.as_ref().map(|it| (permit.reason, it.step))) {
            Some((own, UpdateStep::Downloading)) if own == reason => {}
            Some(_) => return Ok(()),
            None => {}
        }
        let mut permit = known.unwrap_or_else(|| self.new_permit(pool, member, reason));
        let in_hooks = permit.progress.gated && permit.progress.in_place && permit.reason == reason;
        if reason == Reason::Packages {
            // These come first, as no run is opened for a Node that fails them.
            self.outage(pool)?;
            member.fit_for_update()?;
        }
        let terms = self.may_roll(request, &permit, in_hooks)?;
        let wanted = self.new_update(request)?;
        if !in_hooks && !self.spec.gates.is_empty() {
            self.gates(member)?;
        }
        if reason == Reason::Rollout {
            self.snapshot(pool, true)?;
        }

        *reached = true;
        let is_good = |it: &Update| {
            (&it.node_uid, &it.boot_id, &it.target) == (&wanted.node_uid, &wanted.boot_id, &wanted.target)
        };
        let mut update = permit.update.take().filter(is_good).unwrap_or_else(|| {
            self.announce(request, &permit, terms.lifted);
            wanted
        });
        if let Some(stage) = self.step.ledger.stages.get_mut(&pool.title) {
            stage.begun |= reason == Reason::Rollout;
        }
        self.wake_at(terms.start_by);
        let outcome = self.prepare(request, &mut permit, &mut update);
        (permit.update, permit.progress.replacement, permit.start_by) = (Some(update), None, None);
        self.store(request, permit);
        outcome
    }

    fn prepare(
        &mut self,
        request: Request<'a>,
        permit: &mut Permit,
        update: &mut Update,
    ) -> Result<(), Blocker> {
        let Request { pool, member, .. } = request;
        match member.report_on(update).map(|report| report.phase) {
            Some(Phase::Downloaded) => {}
            // There was nothing to do after all.
            Some(Phase::Succeeded) => {
                (update.step, update.since, permit.progress.gated) = (UpdateStep::Ending, self.now, false);
                return Ok(());
            }
            _ => return Err(self.in_time(pool, update, member.doing(update))),
        }
        if !std::mem::replace(&mut permit.progress.gated, true) {
            // Or one pass of the gates would let the whole budget go.
            self.step.ledger.calm_since = Some(self.now);
        }
        self.node_hooks(Moment::BeforeNode, (pool, member), permit)?;
        (update.step, update.since, permit.progress.gated) = (UpdateStep::Draining, self.now, false);
        self.note(News::UpdateBegun, format!("{} is taken out of service for its update", member.title()));
        Err(updating(member, "its Node is being cordoned"))
    }

    fn new_update(&self, Request { pool, member, reason, .. }: Request<'_>) -> Result<Update, Blocker> {
        let target = match &member.route {
            Some(Route::InPlace(target)) if reason == Reason::Rollout => Some((**target).clone()),
            _ => None,
        };
        if target.as_ref().is_some_and(|target| !pool.control_plane && target.set.is_none()) {
            return Err(updating(member, "its MachineDeployment has yet to create the new MachineSet"));
        }
        let NodeFacts { uid, boot_id, .. } = member.fit_for_update()?;
        Ok(Update {
            // An agent takes each only once.
            id: self.now.as_millisecond().unsigned_abs().to_string(),
            node_uid: uid.clone(),
            boot_id: boot_id.clone(),
            first: pool.control_plane && pool.staying().all(|other| other.version != pool.version),
            outage: self.outage(pool)?,
            target,
            since: self.now,
            attempt: self.step.ledger.attempt,
            ..Update::default()
        })
    }

    pub(super) fn outage(&self, pool: &Pool) -> Result<bool, Blocker> {
        let size = pool.replicas.min(pool.staying().count());
        Ok(pool.control_plane && in_place::outage(self.spec, &pool.title, size)?.is_some())
    }

    /// The limits of the pool itself, which its owner would keep to in a replacement.
    pub(in super::super) fn room_to_update(
        &self,
        Request { pool, member, reason, .. }: Request<'_>,
    ) -> Result<(), Blocker> {
        self.outage(pool)?;
        member.fit_for_update()?;
        let is_unproven =
            reason == Reason::Packages && self.step.ledger.run.as_ref().is_none_or(|run| !run.replaced);
        let is_rival = |other: &&Permit| match (other.machine == member.name, other.progress.in_place) {
            (true, true) => false,
            // A surge that was made for it is no reason to wipe it after all.
            (true, false) => other.reason != reason || other.lets_go(),
            (false, true) => {
                self.is_out(other) && (is_unproven || (pool.control_plane && other.owner == pool.title))
            }
            (false, false) => other.owner == pool.title && (self.is_out(other) || other.may_add),
        };
        if let Some(rival) = self.step.ledger.permits.iter().find(is_rival) {
            return Err(busy(pool, rival));
        }
        self.can_spare(pool, member)
    }

    pub(super) fn can_spare(&self, pool: &Pool, member: &Member) -> Result<(), Blocker> {
        let others = || pool.members.iter().filter(|other| other.name != member.name);
        let serves = |other: &&Member| other.serves() && self.update_of(other).is_none();
        let (serving, at_once) = (others().filter(serves).count(), pool.max_unavailable.max(1));
        if serving + at_once >= pool.replicas && (!pool.control_plane || serving == others().count()) {
            return Ok(());
        }
        let message = format!(
            "without {} only {serving} of its {} machines would serve",
            member.title(),
            pool.replicas
        );
        Err(Blocker::new(Code::BudgetSpent, &pool.title, message, "wait; or mend or delete what is down"))
    }
}

impl Member {
    pub(super) fn fit_for_update(&self) -> Result<&NodeFacts, Blocker> {
        let unfit = |code, message, remedy| Err(Blocker::new(code, self.title(), message, remedy));
        match &self.node_facts {
            Some(node) if !node.checked => unfit(
                Code::UpdaterMissing,
                "no updater has reported from its Node",
                "if this lasts, see why the pod of the DaemonSet refit-updater does not run there",
            ),
            Some(node) if node.ready && !(self.condemned || self.asks_reboot || self.rebooting) => Ok(node),
            _ => unfit(
                Code::MachineNotAvailable,
                "only a healthy machine is updated in place",
                "if this lasts, mend its host or delete the Machine",
            ),
        }
    }
}
