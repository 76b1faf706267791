//! What is wrong with a policy. Admission refuses it, and without the webhook nothing starts under it.

use refit_api::admission::{self, Finding, Verdict};
use refit_api::policy::UpgradePolicy;

use super::{Windows, gate, job};
use crate::inventory::title;
use crate::{Blocker, Code};

/// One for each fault.
pub fn validate(policy: &UpgradePolicy) -> Vec<Blocker> {
    review(policy).refusals.iter().map(|fault| invalid(policy, fault)).collect()
}

/// The API's own checks, and those that take the zones or JSONPath.
pub fn review(policy: &UpgradePolicy) -> Verdict {
    let mut verdict = admission::review(None, policy);
    Windows::read(policy, &mut verdict);
    let gates = policy.spec.gates.iter().map(gate::faults).enumerate().map(|it| ("gates", it));
    let hooks = policy.spec.hooks.iter().map(job::faults).enumerate().map(|it| ("hooks", it));
    for (list, (index, faults)) in gates.chain(hooks) {
        for (field, cause) in faults {
            let field = format!("spec.{list}[{index}].{field}");
            verdict.refuse(field.trim_end_matches('.'), cause, "correct it");
        }
    }
    let recipients = policy.spec.snapshots.iter().flat_map(|snapshots| &snapshots.recipients);
    for (index, recipient) in recipients.enumerate() {
        if !is_recipient(recipient) {
            // It is not quoted: it may be the private key.
            let remedy = "give what `age-keygen -y` prints, which begins with age1";
            let field = format!("spec.snapshots.recipients[{index}]");
            verdict.refuse(field, "it is not an age public key", remedy);
        }
    }
    verdict
}

/// By its form. The webhook and each snapshot also check its checksum.
fn is_recipient(text: &str) -> bool {
    const CLASSIC_LENGTH: usize = 62;
    let sized = text.len() == CLASSIC_LENGTH || text.starts_with("age1pq1");
    sized && text.starts_with("age1") && text.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
}

pub(super) fn invalid(policy: &UpgradePolicy, fault: &Finding) -> Blocker {
    let message = format!("{}: {}", fault.field, fault.cause);
    Blocker::new(Code::PolicyInvalid, title(policy), message, &fault.remedy)
}
