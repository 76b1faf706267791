//! An update from its drain on.

use jiff::SignedDuration;
use refit_api::Version;
use refit_api::node_update::{Phase, Report};
use refit_api::policy::Moment;
use refit_api::updater::Drain;
use refit_api::upgrade::ClusterUpgradeSpec;

use super::super::{Look, Member, News, Pool, later};
use super::updating;
use crate::in_place::{NodeFacts, Route};
use crate::node::Mismatch;
use crate::policy::{Permit, Update, UpdateStep};
use crate::{Blocker, Code, words};

/// For a kubelet that has been restarted to get its status through, though its API server was too.
const STATUS_LAGS: SignedDuration = SignedDuration::from_mins(2);
/// A drain is woken by watches. This is for what they miss.
const DRAIN_RETRY: SignedDuration = SignedDuration::from_secs(5);

enum Turn {
    Waits(Blocker),
    Next(UpdateStep),
    /// Nothing has been installed.
    CalledOff(String),
    Failed(Blocker),
    Done,
}

impl Look<'_> {
    /// Whether the permit is still needed.
    pub(in super::super) fn follow_update(
        &mut self,
        pool: &Pool,
        permit: &mut Permit,
        mut update: Update,
    ) -> bool {
        let Some(member) = permit.holder(pool) else {
            return self.end_update(format!("Machine/{} was deleted during its update", permit.machine));
        };
        if update.attempt != self.step.ledger.attempt {
            if update.failure.is_some() && !take_up_again((pool, member), &mut update) {
                return self.end_update(format!("the failed update of {} is set aside", member.title()));
            }
            (update.attempt, update.since) = (self.step.ledger.attempt, self.now);
        }
        while update.step > UpdateStep::Downloading {
            update.withdrawn = member.has_unused_leave(&update)
                && (update.withdrawn || self.objection(pool, member, &update).is_some());
            let failed = update.failure.clone().map(Turn::Failed);
            match failed.unwrap_or_else(|| self.turn((pool, member), permit, &update)) {
                Turn::Next(step) => (update.step, update.since) = (step, self.now),
                Turn::Waits(blocker) if self.facts.orphaned && blocker.code == Code::UpdateFailed => {
                    return false;
                }
                Turn::Failed(_) if self.facts.orphaned => return false,
                Turn::Waits(blocker) => {
                    self.wait(&self.waiter(pool, permit.reason), blocker);
                    break;
                }
                Turn::Failed(failure) => {
                    self.halt_for_update(pool, failure.clone());
                    update.failure = Some(failure);
                    break;
                }
                Turn::CalledOff(why) => {
                    return self
                        .end_update(format!("the update of {} is called off, as {why}", member.title()));
                }
                Turn::Done => {
                    return self.end_update(format!("{} has been updated in place", member.title()));
                }
            }
        }
        permit.update = Some(update);
        true
    }

    fn end_update(&mut self, note: String) -> bool {
        self.step.ledger.calm_since = Some(self.now);
        self.note(News::PermitReturned, note);
        false
    }

    fn turn(&mut self, (pool, member): (&Pool, &Member), permit: &mut Permit, update: &Update) -> Turn {
        if update.step < UpdateStep::Applying
            && let Some(why) = self.objection(pool, member, update)
        {
            return Turn::CalledOff(why);
        }
        let Some(node) = &member.node_facts else {
            return Turn::Waits(self.in_time(pool, update, updating(member, "its Node cannot be seen")));
        };
        let mark = member.mark.as_ref().filter(|mark| mark.id == update.id);
        let wait = match update.step {
            _ if node.uid != update.node_uid && update.step < UpdateStep::Ending => {
                return Turn::Failed(failed(member, "its Node was deleted during its update"));
            }
            UpdateStep::Downloading | UpdateStep::Draining => match mark.filter(|_| node.notice.cordoned) {
                Some(_) => return self.drain(member, update),
                None => updating(member, "its Node is being cordoned"),
            },
            UpdateStep::Drained => match mark {
                Some(mark) if mark.spared || !pool.control_plane => return Turn::Next(UpdateStep::Applying),
                _ => updating(member, "it waits for its control plane to spare it"),
            },
            // An agent begins only by a write to a Node that still has the permit.
            UpdateStep::Applying if update.withdrawn && node.notice.permit.is_none() => {
                let why = self.objection(pool, member, update);
                return Turn::CalledOff(why.unwrap_or_else(|| "its leave was withdrawn".into()));
            }
            UpdateStep::Applying => match member.report_on(update).map(|report| (report.phase, said(report)))
            {
                Some((Phase::Succeeded, _)) => return Turn::Next(UpdateStep::Verifying),
                Some((Phase::Failed, said)) => return Turn::Failed(failed(member, &said)),
                Some((Phase::Abandoned | Phase::Refused, said)) => return Turn::CalledOff(said),
                _ => member.doing(update),
            },
            UpdateStep::Verifying => match self.verify(member, node, update) {
                Turn::Waits(blocker) => blocker,
                turn => return turn,
            },
            UpdateStep::Returning if member.mark.is_some() || member.moving || !member.available => {
                updating(member, "it has been updated, and is not available yet")
            }
            UpdateStep::Returning => return self.conclude((pool, member), permit),
            UpdateStep::Ending if node.notice.cordoned || node.notice.permit.is_some() => {
                updating(member, "its Node is being uncordoned")
            }
            UpdateStep::Ending => return Turn::Done,
        };
        Turn::Waits(self.in_time(pool, update, wait))
    }

    /// Why an update that has installed nothing is not to go on.
    fn objection(&self, pool: &Pool, member: &Member, update: &Update) -> Option<String> {
        let node = member.node_facts.as_ref();
        let is_wanted = match (&update.target, &member.route) {
            (Some(target), Some(Route::InPlace(wanted))) => *target == **wanted,
            (Some(_), _) => false,
            (None, _) => self.spec.updater.is_some() && node.is_none_or(NodeFacts::is_approved),
        };
        let has_restarted = node.is_some_and(|it| it.boot_id != update.boot_id || it.uid != update.node_uid);
        let gave_up = member.report_on(update).is_some_and(|report| report.phase.is_final());
        let objections = [
            (self.facts.fault.is_some(), "its policy is not in force"),
            (!is_wanted, "it is no longer wanted"),
            (member.is_held(), "it is held"),
            (pool.paused || self.is_aborted(), "its rollout has been stopped"),
            (self.step.ledger.halt.is_some(), "the cluster has halted"),
            (has_restarted || gave_up, "its host has restarted"),
            (
                pool.control_plane && self.can_spare(pool, member).is_err(),
                "its control plane cannot spare it",
            ),
        ];
        objections.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why.into())
    }

    /// As for a deletion, it waits without limit unless the Machine sets one.
    fn drain(&mut self, member: &Member, update: &Update) -> Turn {
        if member.drain.excluded || self.spec.updater.as_ref().is_some_and(|it| it.drain == Some(Drain::Skip))
        {
            return Turn::Next(UpdateStep::Drained);
        }
        let wait = match self.outside.drains.get(&member.name) {
            Some(None) => return Turn::Next(UpdateStep::Drained),
            Some(Some(blocker)) => blocker.clone(),
            None => updating(member, "its Node is being drained"),
        };
        let limit = if wait.code == Code::VolumesAttached { member.drain.volumes } else { member.drain.pods };
        if limit.is_some_and(|limit| later(update.since, limit) <= self.now) {
            return Turn::Next(UpdateStep::Drained);
        }
        self.step.drains.push(member.name.clone());
        self.wake_at(Some(later(self.now, DRAIN_RETRY)));
        Turn::Waits(wait)
    }

    /// The agent's word is not enough: the kubelet must show the same.
    fn verify(&mut self, member: &Member, node: &NodeFacts, update: &Update) -> Turn {
        let restarted = node.boot_id != update.boot_id;
        let rebooted = member.report_on(update).is_some_and(|report| report.reboot);
        let wanted = update.target.as_ref().and_then(|it| it.kubernetes.version.parse::<Version>().ok());
        let mismatch = |running: &Option<Version>| {
            let mismatch = Mismatch { wanted: wanted.clone()?, running: running.clone()? };
            (mismatch.wanted.release() != mismatch.running.release()).then_some(mismatch)
        };
        let (fault, certain) = match mismatch(&node.kubelet) {
            _ if !node.ready => return Turn::Waits(updating(member, "its Node is not Ready again yet")),
            Some(Mismatch { wanted, running }) => {
                (format!("its Node is Ready with the kubelet {running}, and not {wanted}"), restarted)
            }
            None if rebooted && !restarted => ("its Node still has the boot ID from before".into(), false),
            // Or a policy that approves by itself would reboot it for ever.
            None if rebooted && node.needs_reboot && !node.has_updates => {
                ("its host has been rebooted, and still asks for that".into(), false)
            }
            None if mismatch(&member.kubelet).is_some() => {
                return Turn::Waits(updating(member, "its status has yet to show the new kubelet"));
            }
            None => return Turn::Next(UpdateStep::Returning),
        };
        let until = later(update.since, STATUS_LAGS.min(self.patience()));
        if certain || until <= self.now {
            return Turn::Failed(failed(member, &fault));
        }
        self.wake_at(Some(until));
        Turn::Waits(updating(member, fault))
    }

    fn conclude(&mut self, (pool, member): (&Pool, &Member), permit: &mut Permit) -> Turn {
        if !(self.facts.orphaned || self.is_aborted()) {
            let usable = self.facts.fault.clone().map_or(Ok(()), Err);
            if let Err(wait) =
                usable.and_then(|()| self.node_hooks(Moment::AfterNode, (pool, member), permit))
            {
                return Turn::Waits(wait);
            }
        }
        let ledger = &mut self.step.ledger;
        ledger.run.iter_mut().for_each(|run| run.replaced = true);
        if let Some(stage) = ledger.stages.get_mut(&pool.title) {
            stage.proven |= permit.progress.staged;
        }
        Turn::Next(UpdateStep::Ending)
    }

    /// The wait, or the halt if its step has taken too long. The update goes on all the same, if it can.
    pub(super) fn in_time(&mut self, pool: &Pool, update: &Update, wait: Blocker) -> Blocker {
        let (patience, due) = (self.patience().as_secs(), later(update.since, self.patience()));
        if self.now < due {
            self.wake_at(Some(due));
            return wait;
        }
        let message = format!("its update has not moved on for {patience} s ({})", wait.message);
        let failure = Blocker::new(Code::UpdateFailed, wait.object, message, MEND);
        self.halt_for_update(pool, failure.clone());
        failure
    }

    fn patience(&self) -> SignedDuration {
        let seconds = self.spec.machine_timeout_seconds;
        SignedDuration::from_secs(
            seconds.unwrap_or(ClusterUpgradeSpec::DEFAULT_MACHINE_TIMEOUT_SECONDS).into(),
        )
    }

    fn halt_for_update(&mut self, pool: &Pool, failure: Blocker) {
        // A pool without an owner has no spec whose change could end the halt.
        self.halt(failure.clone(), Some(pool).filter(|pool| !pool.fingerprint.is_empty()), None);
        self.wait(&self.facts.title(), failure);
    }
}

/// Whether a failed update has more to it once its halt has ended. If not, one that is still wanted starts anew.
fn take_up_again((pool, member): (&Pool, &Member), update: &mut Update) -> bool {
    let Some(node) = member.node_facts.as_ref().filter(|node| node.uid == update.node_uid) else {
        return false;
    };
    let Some(target) = &update.target else {
        // Its host has been mended by hand, and is owed the hooks that undo those before its drain.
        if !node.is_behind() {
            (update.step, update.failure) = (UpdateStep::Returning, None);
        }
        return !node.is_behind();
    };
    let version = &target.kubernetes.version;
    let warning = Blocker::new(
        Code::UpdateFailed,
        member.title(),
        format!("its upgrade was taken back, but its static pods may still run {version}"),
        format!("ask for {version} again, or delete the Machine, or check its host and run refit retry"),
    );
    let is_restored = member.report_on(update).is_some_and(|report| report.restored == Some(true));
    let is_stranded = pool.control_plane && member.route.is_none() && !is_restored;
    is_stranded && update.failure.replace(warning.clone()) != Some(warning)
}

const MEND: &str = "read the log of the Node's refit-updater pod; mend the host or delete the Machine; \
                    then run refit retry";

fn failed(member: &Member, why: &str) -> Blocker {
    Blocker::new(Code::UpdateFailed, member.title(), format!("its update has failed: {why}"), MEND)
}

fn said(report: &Report) -> String {
    format!("its host says {}", words::quote(report.message.as_deref().unwrap_or("nothing")))
}

impl Member {
    /// A report with no permit is the refusal of one that the agent could not read.
    pub(super) fn report_on(&self, update: &Update) -> Option<&Report> {
        let report = self.node_facts.as_ref()?.report.as_ref()?;
        (report.permit == update.id || (report.permit.is_empty() && update.step == UpdateStep::Downloading))
            .then_some(report)
    }

    fn has_unused_leave(&self, update: &Update) -> bool {
        update.step == UpdateStep::Applying
            && self.report_on(update).is_some_and(|report| report.phase == Phase::Downloaded)
    }

    /// What its agent is at.
    pub(super) fn doing(&self, update: &Update) -> Blocker {
        let Some(report) = self.report_on(update) else {
            return updating(self, "its updater has yet to answer");
        };
        let doing = format!("its updater is in the phase {:?}", report.phase);
        match report.message {
            None => updating(self, doing),
            Some(_) => {
                let message = format!("{doing}, and {}", said(report));
                Blocker::new(Code::UpdateStuck, self.title(), message, "mend what the message names")
            }
        }
    }
}
