//! A cluster's whole rollout, from the first outdated machine to the clean-up.

use jiff::SignedDuration;
use refit_api::policy::{Moment, UpgradePolicySpec};

use super::{Look, News, later};
use crate::policy::{Phase, Run};
use crate::{Blocker, Code};

impl Look<'_> {
    pub(super) fn follow_run(&mut self) {
        let (facts, now) = (self.facts, self.now);
        let has_work = facts.pools.iter().any(|pool| !pool.paused && pool.due().next().is_some());
        let is_due = (has_work || facts.stages_left || self.has_updates()) && !facts.creating;
        // An owner stays held after an abort, which must not end every later run too.
        let mut held = false;
        for pool in &facts.pools {
            if let Some(stage) = self.step.ledger.stages.get_mut(&pool.title) {
                held |= !std::mem::replace(&mut stage.aborted, pool.aborted) && pool.aborted;
            }
        }
        let ledger = &mut self.step.ledger;
        let is_parked = self.before.halt.is_none() && !self.step.turns.rolling.contains(&facts.cluster);
        let slot = &mut ledger.run;
        if slot.as_ref().is_none_or(|run| run.phase == Phase::Waiting) && !is_due {
            *slot = None;
            return;
        }
        let run = slot.get_or_insert_with(|| Run { started: now, changed: now, ..Run::default() });
        if run.plan != facts.plan {
            (run.plan, run.changed) = (facts.plan.clone(), now);
            // A held machine has kept the run open, perhaps for months, and this is another rollout.
            if run.phase == Phase::Rolling && is_parked {
                (run.hooks, run.version) = Default::default();
                ledger.attempt = ledger.attempt.wrapping_add(1);
            }
        }
        let aborted = held
            || facts.aborted.is_some_and(|time| time > run.started)
            || facts.aborted_run == Some(run.started);
        if aborted && matches!(run.phase, Phase::Rolling | Phase::Completed) {
            run.phase = Phase::Aborted;
        }
    }

    pub(super) fn is_aborted(&self) -> bool {
        self.step.ledger.run.as_ref().is_some_and(|run| run.phase == Phase::Aborted)
    }

    /// Runs the last hooks once no stage is left, and then ends the run.
    pub(super) fn finish_run(&mut self) {
        let (has_updates, ledger) = (self.has_updates(), &mut self.step.ledger);
        let Some(run) = &mut ledger.run else { return };
        if run.phase == Phase::Rolling
            && !(self.facts.stages_left || has_updates)
            && ledger.stages.values().all(|it| it.aborted)
        {
            run.phase = Phase::Completed;
        }
        let (phase, replaced) = (run.phase, run.replaced);
        let (after, how) = match phase {
            Phase::Waiting | Phase::Rolling => return,
            // Nothing is migrated after a change that was taken back in time.
            Phase::Completed if !replaced => (Ok(()), "with no machine replaced"),
            Phase::Completed => (self.cluster_hooks(Moment::AfterCluster), "well"),
            Phase::Aborted => (self.stop_hooks(), "by an abort"),
        };
        match after.and_then(|()| self.cluster_hooks(Moment::Cleanup)) {
            Err(blocker) => self.wait(&self.facts.title(), blocker),
            Ok(()) => {
                self.step.ledger.run = None;
                self.step.ledger.stages.values_mut().for_each(|stage| stage.begun = false);
                self.note(News::RolloutEnded, format!("the rollout has ended {how}"));
            }
        }
    }

    /// Whether the plan has rested for long enough that all of a commit has arrived.
    pub(super) fn gathered(&mut self) -> Result<(), Blocker> {
        let Some(run) = &self.step.ledger.run else { return Ok(()) };
        let until = later(run.changed, self.gathering());
        if self.now >= until {
            return Ok(());
        }
        self.wake_at(Some(until));
        let seconds = self.gathering().as_secs();
        Err(self.pending(format!("its change rests for {seconds} s, in case more of it is on its way")))
    }

    /// Edits that are closer together than this are parts of one commit.
    pub(super) fn gathering(&self) -> SignedDuration {
        let seconds = self.spec.gather_seconds.unwrap_or(UpgradePolicySpec::DEFAULT_GATHER_SECONDS);
        SignedDuration::from_secs(seconds.into())
    }

    /// Whether there is a run that may take further machines.
    pub(super) fn run_is_open(&self) -> Result<(), Blocker> {
        match self.step.ledger.run.as_ref().map(|run| run.phase) {
            Some(Phase::Waiting | Phase::Rolling) => Ok(()),
            Some(Phase::Completed | Phase::Aborted) => {
                Err(self.pending("its last rollout has yet to end".into()))
            }
            None => Err(self.pending("its rollout has yet to begin".into())),
        }
    }

    /// The cluster has its turn. From here on, the clean-up is owed.
    pub(super) fn begin_run(&mut self) -> Result<(), Blocker> {
        let Some(run) = &mut self.step.ledger.run else { return Ok(()) };
        run.cleared = Some(run.plan.clone());
        if run.phase == Phase::Waiting {
            run.phase = Phase::Rolling;
            self.note(
                News::RolloutBegun,
                format!("it has its turn under UpgradePolicy/{}", self.step.ledger.policy),
            );
        }
        self.cluster_hooks(Moment::BeforeCluster)
    }

    fn pending(&self, message: String) -> Blocker {
        Blocker::new(Code::PermitPending, self.facts.title(), message, "wait")
    }
}
