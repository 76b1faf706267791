//! Stopping at a failure, until an operator retries or the spec changes.

use super::{Look, News, Pool};
use crate::Blocker;
use crate::policy::Halted;

impl Look<'_> {
    pub(super) fn follow_halt(&mut self) {
        self.step.ledger.retry.clone_from(&self.facts.retry);
        if let Some(why) = self.end_of_halt() {
            let ledger = &mut self.step.ledger;
            (ledger.halt, ledger.halted, ledger.attempt) = (None, None, ledger.attempt.wrapping_add(1));
            self.note(News::HaltEnded, format!("the halt has ended, as {why}"));
        }
        for pool in &self.facts.pools {
            if self.stage(pool).is_none() {
                continue;
            }
            self.wake_at(pool.deadline);
            if let Some(failure) = &pool.failure {
                let remedy = format!("{}; then run refit retry, or else change the spec", failure.remedy);
                self.halt(Blocker { remedy, ..failure.clone() }, Some(pool), None);
            }
        }
        if let Some(halt) = self.step.ledger.halt.clone() {
            self.wait(&self.facts.title(), halt);
        }
    }

    fn end_of_halt(&self) -> Option<&'static str> {
        self.before.halt.as_ref()?;
        if self.facts.retry != self.before.retry {
            return Some("a retry was asked for");
        }
        let halted = self.before.halted.as_ref()?;
        let present = match &halted.owner {
            Some(owner) => self.facts.pool(owner).map(|pool| &pool.fingerprint),
            None => Some(&self.facts.plan),
        };
        (present != Some(&halted.fingerprint)).then_some("the spec has changed")
    }

    /// The first failure stands. Later ones are mostly its effects.
    pub(super) fn halt(&mut self, cause: Blocker, pool: Option<&Pool>, hook: Option<&str>) {
        if self.step.ledger.halt.is_none() {
            self.step.ledger.halt = Some(cause);
            self.step.ledger.halted = Some(Halted {
                owner: pool.map(|pool| pool.title.clone()),
                fingerprint: pool.map_or(&self.facts.plan, |pool| &pool.fingerprint).clone(),
                hook: hook.map(Into::into),
            });
        }
    }

    pub(super) fn not_halted(&self) -> Result<(), Blocker> {
        self.step.ledger.halt.clone().map_or(Ok(()), Err)
    }

    /// The halt, if it is this pool that has failed.
    pub(super) fn halt_of(&self, pool: &Pool) -> Option<Blocker> {
        self.step.ledger.halted.as_ref().filter(|halted| halted.owner.as_ref() == Some(&pool.title))?;
        self.step.ledger.halt.clone()
    }
}
