//! Rollouts that are set for a time to come, and so are in no plan.

use k8s_openapi::jiff::Timestamp;

use crate::inventory::Inventory;
use crate::upgrade::Owner;
use crate::{Blocker, Code, words};

/// `after` is the cluster as the journey leaves it.
pub(super) fn rollouts(before: &Inventory, after: &Inventory) -> Vec<Blocker> {
    let time = |owner: &Owner<'_>| owner.raw["spec"]["rollout"]["after"].as_str()?.parse::<Timestamp>().ok();
    let warn = |owner: Owner<'_>| {
        let due = time(&owner).filter(|due| *due > before.time() && owner.replicas > 0)?;
        let is_new = Owner::of(before, owner.kind, owner.name).and_then(|old| time(&old)) != Some(due);
        Some(Blocker::new(
            if is_new { Code::UnplannedWipe } else { Code::NotChecked },
            owner.title(),
            format!(
                "spec.rollout.after replaces {} at {due}, which the plan has no steps for",
                words::count(owner.replicas, "machine")
            ),
            "plan with a time that has passed to see those steps",
        ))
    };
    Owner::all(after).into_iter().filter_map(warn).collect()
}
