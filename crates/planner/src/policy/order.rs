//! Which pool goes next, and how many machines at once.

use refit_api::cluster::RollingUpdate;
use refit_api::policy::{UpgradePolicy, UpgradePolicySpec};
use refit_api::upgrade::OwnerKind;

use crate::inventory::Inventory;
use crate::upgrade::Owner;

/// The control plane, the pools that the policy lists, and then the others by name.
pub fn pool_order<'a>(policy: &UpgradePolicy, inventory: &'a Inventory) -> Vec<Owner<'a>> {
    let now = inventory.time();
    let mut owners: Vec<_> = Owner::all(inventory).into_iter().map(|owner| owner.at(now)).collect();
    owners.sort_by_key(|owner| {
        (owner.kind == OwnerKind::MachineDeployment, pool_rank(&policy.spec, owner.name))
    });
    owners
}

/// Sorts MachineDeployments.
pub fn pool_rank<'a>(spec: &UpgradePolicySpec, name: &'a str) -> (usize, &'a str) {
    (spec.pool_order.iter().position(|listed| listed == name).unwrap_or(usize::MAX), name)
}

/// How many machines may be out at once. A percentage is of all the replicas, rounded down, but never to none.
pub fn budget(policy: &UpgradePolicy, inventory: &Inventory) -> usize {
    let replicas = Owner::all(inventory).iter().map(|owner| owner.replicas).fold(0, usize::saturating_add);
    // It is written, and rounded, as a pool's own limit is.
    let limit = RollingUpdate { max_unavailable: policy.spec.budget.clone(), ..Default::default() };
    limit.unavailable(replicas.try_into().unwrap_or(u32::MAX)).unwrap_or(1).max(1) as usize
}
