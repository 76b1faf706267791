//! Whether the controllers that run a cluster heed its policy.

use kube::{Resource, ResourceExt};
use refit_api::keys::annotation;

use super::Asks;
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code};

/// For a cluster that has a policy. Fails if a controller has dealt with an owner's spec and left no asks.
pub fn enforced(inventory: &Inventory) -> Result<(), Blocker> {
    if inventory.cluster_pause().is_some() {
        return Ok(());
    }
    let mut planes = inventory.control_plane.iter();
    planes.try_for_each(|own| heeds(&**own, own.status.as_ref().and_then(|it| it.observed_generation)))?;
    let mut pools = inventory.deployments.values();
    pools.try_for_each(|own| heeds(&**own, own.status.as_ref().and_then(|it| it.observed_generation)))
}

fn heeds(owner: &impl Resource<DynamicType = ()>, observed: Option<i64>) -> Result<(), Blocker> {
    let idle =
        owner.meta().deletion_timestamp.is_some() || owner.annotations().contains_key(annotation::PAUSED);
    // refit's controllers ask before they report, so the moment after an edit proves nothing.
    let reported = observed.is_some() && observed >= owner.meta().generation;
    if idle || !reported || Asks::of(owner).is_some() {
        return Ok(());
    }
    Err(Blocker::new(
        Code::PolicyNotEnforced,
        title(owner),
        "its controller asks for no permits, so it replaces machines whatever the policy says",
        "run refit's core and control-plane roles in place of upstream's, or take the cluster out of the policy",
    ))
}
