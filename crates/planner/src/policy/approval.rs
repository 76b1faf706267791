//! What an operator has said yes to.

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::keys::annotation;
use refit_api::policy::{Approval, UpgradePolicy};

use super::fingerprint;
use crate::upgrade::Owner;
use crate::{Blocker, Code};

pub fn is_approved(object: &impl ResourceExt, fingerprint: &str) -> bool {
    object.annotations().get(annotation::APPROVED).is_some_and(|approved| approved == fingerprint)
}

/// The approval that a machine lacks, or without one the stage. The owner's counts for all its machines, and
/// where machines are approved, any one of them opens the stage.
pub fn approval_of(policy: &UpgradePolicy, owner: &Owner<'_>, machine: Option<&Machine>) -> Option<Blocker> {
    let fingerprint = fingerprint(owner);
    let by_machine = match machine {
        Some(machine) => is_approved(machine, &fingerprint),
        None => owner.machines.iter().any(|machine| is_approved(*machine, &fingerprint)),
    };
    let by_owner = owner.annotation(annotation::APPROVED) == Some(&fingerprint);
    let machine = machine.map(ResourceExt::name_any);
    judge(policy.spec.approval, (by_owner, by_machine), (&owner.title(), machine.as_deref()), &fingerprint)
        .err()
}

pub(super) fn judge(
    approval: Option<Approval>,
    (by_owner, by_machine): (bool, bool),
    (owner, machine): (&str, Option<&str>),
    fingerprint: &str,
) -> Result<(), Blocker> {
    let each = approval == Some(Approval::Machine);
    if approval.is_none() || by_owner || (each && by_machine) {
        return Ok(());
    }
    let (object, what, flag) = match machine.filter(|_| each) {
        Some(machine) => (format!("Machine/{machine}"), "replacement", format!("--machine {machine}")),
        None => (owner.into(), "rollout", format!("--stage {owner}")),
    };
    let message = format!("its {what} (fingerprint {fingerprint}) has not been approved");
    Err(Blocker::new(Code::ApprovalPending, object, message, format!("run `refit approve {flag}`")))
}
