//! Machines that stay where they are: held by a label, or for their data.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use refit_api::cluster::Machine;
use refit_api::keys::label;
use refit_api::policy::{LocalData, UpgradePolicy};

use crate::checks::accepts_loss;
use crate::inventory::{Inventory, title};
use crate::upgrade::{self, Record};
use crate::{Blocker, Code};

/// Without the Node, only the Machine's own label counts.
pub fn hold_of(policy: &UpgradePolicy, machine: &Machine, node: Option<&Node>) -> Option<Blocker> {
    let held = |cause: String, remedy: String| Blocker::new(Code::NodeHeld, title(machine), cause, remedy);
    let bearers = [Some((title(machine), machine.labels())), node.map(|node| (title(node), node.labels()))];
    let labelled = bearers.into_iter().flatten().find_map(|(bearer, labels)| {
        labels.get(label::HOLD).filter(|value| *value != "false")?;
        Some(held(format!("it is held by the label {} on {bearer}", label::HOLD), "remove the label".into()))
    });
    labelled.or_else(|| {
        // One that cannot be read holds all: it may have been meant for this Node.
        let (selector, node) = (Selector::try_from(policy.spec.hold_selector.clone()?).ok(), node?);
        selector.is_none_or(|selector| selector.matches(node.labels())).then(|| {
            let cause =
                format!("it is held, as the holdSelector of {} selects {}", title(policy), title(node));
            held(cause, "change the Node's labels, or the selector".into())
        })
    })
}

/// Whether the machine's host may be wiped with whatever data it holds.
pub fn accepts_data(policy: &UpgradePolicy, inventory: &Inventory, machine: &Machine) -> bool {
    let code = Code::LocalData.to_string();
    let running = upgrade::active(inventory).filter(|upgrade| Record::of(upgrade).is_some());
    policy.spec.local_data == Some(LocalData::Allow)
        || accepts_loss(machine)
        || running.is_some_and(|upgrade| upgrade.spec.acknowledged.contains(&code))
}
