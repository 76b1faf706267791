//! New machines that will not come up, and so must not be followed by others.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::conditions::{self, Conditions};

use super::Owner;
use crate::health::after;
use crate::inventory::title;
use crate::node::Mismatch;
use crate::policy::Ledger;
use crate::{Blocker, Code, Replica, join, words};

/// What a rollout is judged by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    /// When the rollout began, or was last released.
    pub since: Timestamp,
    pub seconds: u32,
    /// Whether a kubelet may be of another patch than its Machine asks for.
    pub any_patch: bool,
}

impl<'a> Owner<'a> {
    /// The new Machines that have failed for a known cause.
    pub fn failed(&self) -> Vec<(&'a Machine, Blocker)> {
        self.fresh().into_iter().filter_map(|machine| Some((machine, self.fault(machine, true)?))).collect()
    }

    /// The first failure, also of a Machine that has run out of time.
    pub(crate) fn failure(&self, patience: Patience, now: Timestamp) -> Option<Blocker> {
        let fresh = self.fresh();
        let late = |machine: &&Machine| {
            self.deadline(machine, patience).filter(|deadline| *deadline <= now)?;
            let Blocker { object, message, remedy, .. } = Replica::of(machine).wait();
            let message = format!("it is not available after {} s ({object}: {message})", patience.seconds);
            Some(Blocker::new(Code::MachineFailed, title(*machine), message, remedy))
        };
        // Left to a health check, a bad image would be tried on one host after another.
        let remediated = |machine: &&Machine| {
            let deleted = machine.metadata.deletion_timestamp.as_ref();
            let counts = deleted.is_none_or(|deleted| deleted.0 > patience.since && !self.is_paused());
            let check = machine
                .condition(conditions::HEALTH_CHECK_SUCCEEDED)
                .filter(|check| check.status == "False")?;
            let message =
                format!("it is new, and has failed its health check: {}", words::quote(&check.message));
            // Without its Metal3Machine, an old one cannot be told from a new one.
            (counts && self.infrastructure(machine).is_some() && !self.is_outdated(machine)).then(|| {
                Blocker::new(
                    Code::MachineFailed,
                    title(*machine),
                    message,
                    "check the host's console and the image",
                )
            })
        };
        (fresh.iter().find_map(|machine| self.fault(machine, patience.any_patch)))
            .or_else(|| self.machines.iter().find_map(remediated))
            .or_else(|| fresh.iter().find_map(late))
    }

    /// When the next new Machine runs out of time.
    pub(crate) fn next_deadline(&self, patience: Patience) -> Option<Timestamp> {
        self.fresh().into_iter().filter_map(|machine| self.deadline(machine, patience)).min()
    }

    fn fault(&self, machine: &Machine, any_patch: bool) -> Option<Blocker> {
        let of_host = || {
            // Trouble with the BMC of a host that serves is no failure of the rollout's.
            let host = self
                .host(machine)
                .filter(|_| machine.node_name().is_none() && machine.spec.provider_id.is_none())?;
            let status = host.status.as_ref().filter(|status| !status.error_message.is_empty())?;
            let (sort, said) =
                (status.error_type.as_deref().unwrap_or("error"), words::quote(&status.error_message));
            let message = format!("it has failed for {} ({sort}): {said}", title(machine));
            Some(Blocker::new(Code::HostError, title(host), message, "mend what the error names"))
        };
        let of_kubelet = || {
            let mismatch =
                Mismatch { wanted: machine.spec.parsed_version()?, running: machine.kubelet_version()? };
            let differs = mismatch.is_grave()
                || (!any_patch && mismatch.wanted.release() != mismatch.running.release());
            let remedy = format!("use an image that holds {}", mismatch.wanted);
            differs.then(|| {
                Blocker::new(Code::KubeletVersionMismatch, title(machine), mismatch.describe(), remedy)
            })
        };
        of_host().or_else(|| Replica::of(machine).blocker.filter(join::is_final)).or_else(of_kubelet)
    }

    /// `None` while time does not count against the Machine.
    fn deadline(&self, machine: &Machine, patience: Patience) -> Option<Timestamp> {
        // One that has no host is in a queue, and has harmed none.
        let (host, claim) =
            (self.host(machine)?, self.infrastructure(machine)?.condition(conditions::HOST_ASSOCIATED));
        let queues = claim.is_some_and(|claim| claim.status != "True");
        // Only a control plane's own controller can tell that its machines are available.
        if machine.is_true(conditions::AVAILABLE) || queues || self.is_paused() {
            return None;
        }
        // An update in place has time limits of its own, and its drain may rightly have taken hours.
        let is_updated =
            |ledger: Ledger| ledger.permit(&machine.name_any()).is_some_and(|it| it.update.is_some());
        if Ledger::of(&self.inventory.cluster).is_ok_and(is_updated) {
            return None;
        }
        let changed = |type_| machine.condition(type_).map(|condition| condition.last_transition_time.0);
        let written =
            host.status.as_ref().and_then(|status| status.operation_history.provision.start.as_ref());
        let claimed = claim.map(|claim| &claim.last_transition_time);
        let times = [machine.metadata.creation_timestamp.as_ref(), claimed, written]
            .map(|time| time.map(|time| time.0));
        let times = times.into_iter().chain([conditions::AVAILABLE, conditions::PAUSED].map(changed));
        let began = times.flatten().fold(patience.since, Timestamp::max);
        Some(after(began, i32::try_from(patience.seconds).unwrap_or(i32::MAX)))
    }
}
