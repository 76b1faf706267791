//! The agent's answer to a permit.

use super::permit::Refusal;
use super::protocol::{Phase, Report, Versions};
use super::state::Update;

/// Every watcher of the Node gets the report with each of the Node's changes.
const MOST_PACKAGES: usize = 100;

/// `stuck` is why its present step cannot be taken.
pub fn of(update: &Update, stuck: Option<&str>) -> Report {
    let found = update.found.as_ref();
    let mut changes: Vec<_> = update.changes.iter().collect();
    changes.sort_by_key(|change| found.is_some_and(|found| change.is_done(found)));
    let packages = changes.into_iter().take(MOST_PACKAGES).map(|change| Versions {
        name: change.name.clone(),
        before: change.from.clone(),
        expected: change.to.clone(),
        found: found.and_then(|found| found.describe(&change.name)),
    });
    let kubelet = update.permit.kubernetes.as_ref().map(|order| Versions {
        name: "kubelet".into(),
        before: update.upgrade.as_ref().map(|it| it.from.clone()),
        expected: Some(order.version.clone()),
        found: update.upgrade.as_ref().and_then(|it| it.found.clone()),
    });
    Report {
        permit: update.permit.id.clone(),
        phase: update.phase,
        message: update.message.clone().or(stuck.filter(|_| update.is_under_way()).map(Into::into)),
        reboot: update.reboot,
        packages: packages.chain(kubelet).collect(),
        package_count: update.changes.len(),
        kernel: update.kernel.clone(),
        restored: update.restored,
    }
}

pub fn refusing(refusal: Refusal) -> Report {
    Report {
        permit: refusal.permit,
        phase: Phase::Refused,
        message: Some(refusal.cause),
        reboot: false,
        packages: Vec::new(),
        package_count: 0,
        kernel: None,
        restored: None,
    }
}
