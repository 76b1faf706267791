//! Which MachineSet is a MachineDeployment's current one.
//!
//! Sets are matched by their fields. Upstream's template hash cannot be reproduced, and a hash of
//! refit's own would change with its types and roll every pool.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::{MachineDeployment, MachineSet, MachineSpec};

use crate::Cause;
use crate::cause::Sort;

/// Internal. On a MachineSet: the `rollout.after` that had passed when it was created.
pub const ROLLED_AFTER: &str = "internal.refit.cluster.x-k8s.io/rolled-after";

/// `rollout.after`, once it has passed.
pub fn due(deployment: &MachineDeployment, now: Timestamp) -> Option<Timestamp> {
    deployment.spec.rollout.after.as_ref().map(|after| after.0).filter(|after| *after <= now)
}

/// Why the set's Machines must be replaced, if they must. Every other field changes in place.
pub fn outdated(deployment: &MachineDeployment, set: &MachineSet, now: Timestamp) -> Option<String> {
    causes(deployment, set, now).next().map(|cause| cause.why)
}

/// Every reason why it is [`outdated`], with the fields.
pub fn causes(
    deployment: &MachineDeployment,
    set: &MachineSet,
    now: Timestamp,
) -> impl Iterator<Item = Cause> + use<> {
    let (wanted, own) = (&deployment.spec.template.spec, &set.spec.template.spec);
    let created = set.creation_timestamp().map_or(now, |time| time.0);
    // The set's creation time is the API server's, whose clock may be behind the one that found it due.
    let due =
        due(deployment, now).filter(|due| set.annotations().get(ROLLED_AFTER) != Some(&due.to_string()));
    let differs = |differs: bool, field: &str, value: fn(&MachineSpec) -> Option<&str>| {
        differs.then(|| {
            let [from, to] = [own, wanted].map(|spec| value(spec).unwrap_or("none"));
            let why = format!("its {field} differs from the template's");
            Cause::new(why, format!("spec.template.spec.{field}"), format!("{from} to {to}"))
        })
    };
    let by_time = || {
        let due = due.filter(|due| created < *due)?;
        Some(Cause::new("it predates rollout.after", "spec.rollout.after", due))
    };
    let causes = [
        differs(own.parsed_version() != wanted.parsed_version(), "version", |spec| spec.version.as_deref())
            .map(|cause| cause.of(Sort::Version)),
        differs(own.infrastructure_ref != wanted.infrastructure_ref, "infrastructureRef", |spec| {
            Some(&spec.infrastructure_ref.name)
        })
        .map(|cause| cause.of(Sort::Template)),
        differs(own.bootstrap != wanted.bootstrap, "bootstrap", |spec| {
            let template = spec.bootstrap.config_ref.as_ref().map(|template| template.name.as_str());
            template.or(spec.bootstrap.data_secret_name.as_deref())
        }),
        differs(own.failure_domain != wanted.failure_domain, "failureDomain", |spec| {
            spec.failure_domain.as_deref()
        }),
        by_time(),
    ];
    causes.into_iter().flatten()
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

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn a_set_made_for_rollout_after_is_current_whatever_the_api_servers_clock_said() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (mut deployment, mut set) = (MachineDeployment::default(), MachineSet::default());
        deployment.spec.rollout.after = Some(Time(at(10)));
        set.metadata.creation_timestamp = Some(Time(at(8)));
        assert_eq!([9, 10].map(|now| outdated(&deployment, &set, at(now)).is_some()), [false, true]);
        set.annotations_mut().insert(ROLLED_AFTER.into(), at(10).to_string());
        assert_eq!(outdated(&deployment, &set, at(10)), None);
    }
}
