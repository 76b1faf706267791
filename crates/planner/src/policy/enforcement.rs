//! Whether the controllers that run a cluster heed its policy.

use jiff::SignedDuration;
use kube::{Resource, ResourceExt};
use refit_api::conditions::{Conditions, WAITING};
use refit_api::keys::annotation;

use super::Asks;
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code};

/// The time that refit's own controllers get to notice a policy.
pub(super) const NOTICE: SignedDuration = SignedDuration::from_secs(30);

/// For a cluster that has a policy. Fails if a controller has dealt with an owner's spec and left no asks.
pub fn enforced(inventory: &Inventory) -> Result<(), Blocker> {
    if inventory.cluster_pause().is_some() {
        return Ok(());
    }
    let created = inventory.policy().ok().flatten().and_then(ResourceExt::creation_timestamp);
    let is_news = created.is_some_and(|created| inventory.time().duration_since(created.0) < NOTICE);
    let mut planes = inventory.control_plane.iter();
    planes.try_for_each(|own| {
        heeds(&**own, own.status.as_ref().and_then(|it| it.observed_generation), is_news)
    })?;
    let mut pools = inventory.deployments.values();
    pools
        .try_for_each(|own| heeds(&**own, own.status.as_ref().and_then(|it| it.observed_generation), is_news))
}

fn heeds<K>(owner: &K, observed: Option<i64>, is_news: bool) -> Result<(), Blocker>
where
    K: Resource<DynamicType = ()> + Conditions,
{
    let idle =
        owner.meta().deletion_timestamp.is_some() || owner.annotations().contains_key(annotation::PAUSED);
    // refit's controllers ask before they report, so the moment after an edit proves nothing.
    let reported = observed.is_some() && observed >= owner.meta().generation;
    if idle || !reported || Asks::of(owner).is_some() {
        return Ok(());
    }
    if is_news && owner.condition(WAITING).is_some() {
        return Err(Blocker::new(
            Code::PermitPending,
            title(owner),
            "it has yet to learn of its new policy",
            "wait",
        ));
    }
    Err(Blocker::new(
        Code::PolicyNotEnforced,
        title(owner),
        "its controller asks for no permits, so it replaces machines whatever the policy says",
        "run refit's core and control-plane roles in place of upstream's, or take the cluster out of the policy",
    ))
}
