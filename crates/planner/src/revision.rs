//! Which MachineSet is a MachineDeployment's current one.
//!
//! Sets are matched by their fields. Upstream's template hash cannot be reproduced, and a hash of
//! refit's own would change with its types and roll every pool.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::{MachineDeployment, MachineSet};

/// Why the set's Machines must be replaced, if they must. Every other field changes in place.
pub fn outdated(deployment: &MachineDeployment, set: &MachineSet, now: Timestamp) -> Option<String> {
    let (wanted, own) = (&deployment.spec.template.spec, &set.spec.template.spec);
    let created = set.creation_timestamp().map_or(now, |time| time.0);
    let differences = [
        (own.parsed_version() != wanted.parsed_version(), "its version differs from the template's"),
        (
            own.infrastructure_ref != wanted.infrastructure_ref,
            "its infrastructureRef differs from the template's",
        ),
        (own.bootstrap != wanted.bootstrap, "its bootstrap differs from the template's"),
        (own.failure_domain != wanted.failure_domain, "its failureDomain differs from the template's"),
        (
            deployment.spec.rollout.after.as_ref().is_some_and(|after| created < after.0 && after.0 <= now),
            "it predates rollout.after",
        ),
    ];
    differences.into_iter().find(|(differs, _)| *differs).map(|(_, why)| why.into())
}

/// Of the sets that match, the one with most replicas, then the oldest.
pub fn current<'a>(
    deployment: &MachineDeployment,
    sets: impl IntoIterator<Item = &'a MachineSet>,
    now: Timestamp,
) -> Option<&'a MachineSet> {
    sets.into_iter()
        .filter(|set| set.metadata.deletion_timestamp.is_none() && outdated(deployment, set, now).is_none())
        .min_by_key(|set| (std::cmp::Reverse(set.spec.replicas), set.creation_timestamp(), set.name_any()))
}
