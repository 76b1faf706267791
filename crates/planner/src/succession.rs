//! Whether a cluster can pass from one manager to another, be that another version of refit or upstream's.

use std::collections::BTreeMap;

use kube::ResourceExt;
use refit_api::admission::defaulted;
use refit_api::conditions::{Conditions, UP_TO_DATE};
use refit_api::keys::finalizer;

use crate::forecast::sets;
use crate::in_place::Mark;
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code, control_plane, revision};

/// The machines that this planner would replace, and that the other would not. The other's verdict is the
/// condition that it has left on each.
///
/// This asks what is outdated, not what the forecast would do: a pause or a missing spare only puts a wipe off.
pub fn disagreements(inventory: &Inventory) -> Vec<Blocker> {
    let disputed = outdated(inventory).into_iter().filter(|(name, _)| {
        let machine = inventory.machines.get(name);
        machine.is_some_and(|it| it.metadata.deletion_timestamp.is_none() && !it.is_false(UP_TO_DATE))
    });
    let blocker = |(name, why)| {
        Blocker::new(
            Code::UnplannedWipe,
            format!("Machine/{name}"),
            format!(
                "the new manager would replace it, as {why}, and the last one has not marked it as outdated"
            ),
            "if its owner was edited while paused or with no manager running, take that edit back or let a \
             manager see it. Otherwise the two versions disagree: stay on this one, and report it",
        )
    };
    disputed.map(blocker).collect()
}

/// An object that shows why the cluster should not lose its manager just now, and the reason. Upstream's
/// controllers heed no policy, and never revoke a join token that refit has issued.
pub fn unsettled(inventory: &Inventory) -> Option<(String, &'static str)> {
    inventory.machines.values().find_map(|machine| {
        let config =
            machine.spec.bootstrap.config_ref.as_ref().and_then(|it| inventory.configs.get(&it.name));
        let why = match () {
            () if machine.metadata.deletion_timestamp.is_some() => "it is being deleted",
            () if Mark::of(machine).is_some() => "it is being updated in place",
            () if machine.is_false(UP_TO_DATE) => {
                "it is outdated, and another manager would replace it at once"
            }
            () if machine.spec.provider_id.is_none()
                || config
                    .is_some_and(|it| it.finalizers().iter().any(|name| name == finalizer::JOIN_TOKEN)) =>
            {
                "it has not finished joining"
            }
            () => return None,
        };
        Some((title(&**machine), why))
    })
}

/// Why each outdated machine is, once its owner has been given this version's defaults.
fn outdated(inventory: &Inventory) -> BTreeMap<String, String> {
    let (now, mut outdated) = (inventory.time(), BTreeMap::new());
    if let Some(own) = inventory.control_plane.as_deref().map(|own| defaulted(None, own))
        && let Ok(version) = own.spec.version.parse()
    {
        for machine in inventory.machines.values().filter(|machine| machine.is_control_plane()) {
            let infrastructure = inventory.infrastructure.get(&machine.spec.infrastructure_ref.name);
            let config =
                machine.spec.bootstrap.config_ref.as_ref().and_then(|it| inventory.configs.get(&it.name));
            let parts = (&**machine, infrastructure.map(AsRef::as_ref), config.map(AsRef::as_ref));
            outdated.extend(
                control_plane::outdated(&own, &version, parts, now).map(|why| (machine.name_any(), why)),
            );
        }
    }
    for (name, sets) in sets::sort(inventory).0 {
        let Some(own) = inventory.deployments.get(&name).map(|own| defaulted(None, &**own)) else { continue };
        for (set, machines) in sets {
            if let Some(why) = revision::outdated(&own, &set, now) {
                outdated.extend(machines.iter().map(|machine| (machine.name_any(), why.clone())));
            }
        }
    }
    outdated
}
