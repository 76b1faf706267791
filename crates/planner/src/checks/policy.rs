//! What about a cluster's policy stops a journey, or makes it wait before it begins.

use kube::ResourceExt;
use refit_api::conditions::{Conditions, WAITING};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::Stage;

use super::{Facts, Itinerary, Report};
use crate::inventory::{Inventory, title};
use crate::policy::{self, Ledger, Turns};
use crate::{Blocker, Code, words};

pub fn check(itinerary: &Itinerary<'_>, stages: &[Stage], facts: &Facts, report: &mut Report) {
    let inventory = itinerary.inventory;
    if let Some(gap) = facts.refusal("UpgradePolicy").filter(|_| itinerary.rolls()) {
        report.skip("the rules of a policy", &gap);
    }
    let policy = match inventory.policy() {
        Ok(Some(policy)) => policy,
        Ok(None) => return,
        Err(overlap) => return report.block(overlap),
    };
    let faults = policy::validate(policy).into_iter().chain(unenforced(policy, inventory));
    faults.chain(halt(policy, inventory, stages)).for_each(|blocker| report.block(blocker));
    if itinerary.rolls() {
        report.need("holds on Nodes", &facts.contents);
        let malformed = policy::declared_override(&inventory.cluster).err();
        malformed.into_iter().chain(turn(policy, inventory)).for_each(|warning| report.warn(warning));
    }
}

/// No owner asks under a policy that is only in a file so far. refit's would, and they set `Waiting`.
fn unenforced(policy: &UpgradePolicy, inventory: &Inventory) -> Option<Blocker> {
    let would_ask = inventory.control_plane.iter().all(|own| own.condition(WAITING).is_some())
        && inventory.deployments.values().all(|own| own.condition(WAITING).is_some());
    let fault = policy::enforced(inventory).err().filter(|fault| !fault.code.is_routine());
    fault.filter(|_| policy.uid().is_some() || !would_ask)
}

/// One that the stages do not end, as they would by correcting what has failed.
fn halt(policy: &UpgradePolicy, inventory: &Inventory, stages: &[Stage]) -> Option<Blocker> {
    let (ledger, turns) = match (Ledger::of(&inventory.cluster), Turns::of(policy)) {
        (Ok(ledger), Ok(turns)) => (ledger, turns),
        (Err(unreadable), _) | (_, Err(unreadable)) => return Some(unreadable),
    };
    if ledger.halt.is_none() && turns.halt.is_none() {
        return None;
    }
    let mut edited = inventory.clone();
    // The forecast reports an edit that cannot be made.
    stages.iter().try_for_each(|stage| edited.edit(stage)).ok()?;
    let is_anothers = |halt: &Blocker| halt.object != title(&*inventory.cluster);
    ledger.standing_halt(&edited).cloned().or_else(|| turns.halt_of(&edited).filter(is_anothers))
}

fn turn(policy: &UpgradePolicy, inventory: &Inventory) -> Option<Blocker> {
    let rolling = Turns::of(policy).ok()?.rolling;
    let most = policy.spec.fleet.max_concurrent.unwrap_or(1) as usize;
    (rolling.len() >= most && !rolling.contains(&inventory.cluster.name_any())).then(|| {
        let message = format!(
            "it lets {} roll at once, so this one waits for {}, which the times leave out",
            words::count(most, "cluster"),
            words::list(&rolling)
        );
        Blocker::new(Code::FleetTurn, title(policy), message, "wait, or raise spec.fleet.maxConcurrent")
    })
}
