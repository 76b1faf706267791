//! Running the hooks of a moment one after another, each until it has succeeded once.

use std::collections::BTreeSet;

use refit_api::policy::Moment;

use super::{Look, Member, News, Pool};
use crate::policy::job::{self, Ending, Occasion};
use crate::policy::{Permit, Phase};
use crate::{Blocker, Code};

impl<'a> Look<'a> {
    pub(super) fn cluster_hooks(&mut self, moment: Moment) -> Result<(), Blocker> {
        let Some(mut run) = self.step.ledger.run.take() else { return Ok(()) };
        let plane = self.facts.pools.iter().find(|pool| pool.control_plane);
        if run.version.is_none() {
            let oldest = plane.and_then(|plane| plane.members.iter().min_by_key(|member| member.created));
            run.version = oldest.and_then(|member| member.version.clone());
        }
        let ending = if run.phase == Phase::Aborted { Ending::Aborted } else { Ending::Completed };
        let occasion = Occasion {
            run: run.started.to_string(),
            from_version: run.version.clone(),
            to_version: plane.and_then(|plane| plane.version.clone()),
            outcome: (moment == Moment::Cleanup).then_some(ending),
            ..self.occasion()
        };
        let outcome = self.hooks(moment, &occasion, None, &mut run.hooks);
        self.step.ledger.run = Some(run);
        outcome
    }

    /// `member` is the permit's machine, or after it its replacement.
    pub(super) fn node_hooks(
        &mut self,
        moment: Moment,
        (pool, member): (&Pool, &Member),
        permit: &mut Permit,
    ) -> Result<(), Blocker> {
        let occasion = Occasion {
            // Not the run's time, as a permit may outlast its run, or have none.
            run: permit.issued.to_string(),
            machine: Some(member.name.clone()),
            node: member.node.clone(),
            host: member.host.clone(),
            from_version: permit.progress.version.clone(),
            to_version: pool.version.clone(),
            ..self.occasion()
        };
        self.hooks(moment, &occasion, Some(pool), &mut permit.progress.hooks)
    }

    /// A `BeforeNode` hook that has run for this machine.
    pub(super) fn hook_before(&self, member: &Member) -> Option<&str> {
        let launches = &self.outside.sight.jobs().ok()?.launches;
        let has_run = |hook: &&str| {
            launches.iter().any(|it| it.stamp.name == *hook && it.machine() == Some(&member.name))
        };
        self.hooks_at(Moment::BeforeNode).find(has_run)
    }

    pub(super) fn hooks_at(&self, moment: Moment) -> impl Iterator<Item = &'a str> + use<'a> {
        self.spec.hooks.iter().filter(move |hook| hook.when == moment).map(|hook| hook.name.as_str())
    }

    /// Stops every hook but the clean-up's, which must not be undone by one that is still ending.
    pub(super) fn stop_hooks(&mut self) -> Result<(), Blocker> {
        let spared: Vec<_> = self.hooks_at(Moment::Cleanup).collect();
        let job::Step { waiting, chores, .. } = job::stop_hooks(&self.outside.sight, &spared);
        self.add_chores(chores);
        waiting.map_or(Ok(()), Err)
    }

    fn occasion(&self) -> Occasion {
        let attempt = self.step.ledger.attempt.to_string();
        Occasion { cluster: self.facts.cluster.clone(), attempt, ..Occasion::default() }
    }

    fn hooks(
        &mut self,
        moment: Moment,
        occasion: &Occasion,
        pool: Option<&Pool>,
        done: &mut BTreeSet<String>,
    ) -> Result<(), Blocker> {
        for hook in self.spec.hooks.iter().filter(|hook| hook.when == moment) {
            if done.contains(&hook.name) {
                continue;
            }
            let name = job::name(hook, occasion);
            self.jobs.push(name.clone());
            // Its Job may have been cleared away, and only a retry runs it again.
            if self.step.ledger.halted.as_ref().is_some_and(|halted| halted.hook.as_ref() == Some(&hook.name))
            {
                self.not_halted()?;
            }
            let job::Step { waiting, chores, recheck } =
                job::step(hook, occasion, &self.outside.sight, self.now);
            self.add_chores(chores);
            self.wake_at(recheck);
            if let Some(blocker) = waiting {
                if blocker.code == Code::HookFailed {
                    // What led to the abort is no news, and would hide this.
                    if occasion.outcome == Some(Ending::Aborted) {
                        self.step.ledger.halt = None;
                        self.step.ledger.waiting.remove(&self.facts.title());
                    }
                    self.halt(blocker.clone(), pool, Some(&hook.name));
                }
                return Err(blocker);
            }
            done.insert(hook.name.clone());
            self.note(
                News::HookSucceeded,
                format!("the {moment} hook {} has succeeded as Job/{name}", hook.name),
            );
        }
        Ok(())
    }

    /// Several asks may wait for one Job.
    pub(super) fn add_chores(&mut self, chores: Vec<job::Chore>) {
        for chore in chores {
            if !self.step.chores.contains(&chore) {
                self.step.chores.push(chore);
            }
        }
    }
}
