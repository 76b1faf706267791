//! Whether the rollout under way has failed, or is over.

use refit_api::upgrade::OnFailure;

use super::course::Course;
use super::record::Stamp;
use super::{Owner, Patience, Record, Step, machine_timeout};
use crate::Blocker;

impl Course<'_> {
    /// `None` while it is neither, and there is nothing else to note of it.
    pub(super) fn judge(&self) -> Option<Step> {
        let (record, (_, owner)) = (&self.record, self.current.as_ref()?);
        let stalled = self.rules.as_ref().is_some_and(|rules| rules.stalls(owner))
            && owner.next_deadline(self.patience(owner)).is_some();
        if stalled != record.stalled {
            let resumed = if stalled { record.resumed } else { Some(self.now) };
            return Some(Step::Record(Record { stalled, resumed, ..record.clone() }));
        }
        if let Some(failure) = owner.failure(self.patience(owner), self.now) {
            return Some(self.fail(failure));
        }
        self.unfinished(owner).is_none().then(|| Step::Record(Record { through: true, ..record.clone() }))
    }

    pub(super) fn unfinished(&self, owner: &Owner<'_>) -> Option<Blocker> {
        self.rules.as_ref().map_or_else(|| owner.unsettled(), |rules| rules.unfinished(owner))
    }

    pub(super) fn patience(&self, owner: &Owner<'_>) -> Patience {
        let record = &self.record;
        let began = Stamp::on(owner, self.upgrade, record).map_or(record.started, |stamp| stamp.since);
        let seconds = machine_timeout(Some(self.upgrade), self.rules.as_ref());
        Patience {
            since: record.resumed.map_or(began, |resumed| resumed.max(began)),
            seconds: if record.stalled { u32::MAX } else { seconds },
            // Only a stage that asks for a new version has made a promise about it.
            any_patch: record.undone
                || self.current.as_ref().is_none_or(|(stage, _)| stage.from.version == stage.to.version),
        }
    }

    fn fail(&self, failure: Blocker) -> Step {
        if self.spec.on_failure != Some(OnFailure::Rollback) || self.back_to().is_some() {
            let remedy =
                format!("{}; then run refit retry, or else refit rollback or refit abort", failure.remedy);
            return self.halt(Blocker { remedy, ..failure });
        }
        match self.may_undo() {
            Ok(()) => {
                let (back_to, cause) = (self.record.current(), Some(failure.into()));
                Step::Record(Record { back_to, cause, ..self.record.clone() })
            }
            Err(refusal) => {
                let message =
                    format!("{}. It has halted on {}: {}", refusal.message, failure.object, failure.message);
                self.halt(Blocker { message, ..refusal })
            }
        }
    }
}
