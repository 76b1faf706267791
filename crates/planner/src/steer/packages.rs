//! `approve --packages`: the go-ahead for the package updates that wait, and taking that back.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{Change, Decision, Effect, Scene, Write};
use crate::inventory::{Inventory, title};
use crate::{Blocker, Code, words};

/// Which Nodes.
#[derive(Clone, Debug, Default)]
pub struct GoAhead {
    /// The names of Machines, Nodes or hosts. Without any, all.
    pub machines: Vec<String>,
    /// Only those that lack a security fix.
    pub security: bool,
    pub revoke: bool,
}

/// `Err` is a refusal: nothing may be written.
pub fn go_ahead(inventory: &Inventory, which: &GoAhead, now: Timestamp) -> Result<Decision, Blocker> {
    let scene = Scene::new(inventory, now);
    let (rules, policy) = scene.governed()?;
    if policy.spec.updater.is_none() {
        return Err(Blocker::new(
            Code::UpdaterMissing,
            title(policy),
            "it has no updater",
            "set spec.updater.image",
        ));
    }
    let named: BTreeSet<_> =
        scene.machines_called(&which.machines)?.into_iter().map(ResourceExt::name_any).collect();
    let (mut decision, mut nodes) = (Decision::default(), Vec::new());
    for seat in scene.seats.iter().filter(|seat| named.is_empty() || named.contains(&seat.machine)) {
        let node = inventory.machines.get(&seat.machine).and_then(|machine| machine.node_name());
        let backlog = node.and_then(|node| rules.ledger.backlog.get_key_value(node));
        let Some((node, backlog)) = backlog.filter(|(_, it)| it.security || !which.security) else {
            continue;
        };
        if backlog.approved == which.revoke {
            nodes.push(node.clone());
            let effect = match (which.revoke, backlog.held) {
                (true, _) => "is not updated, unless it has begun to install",
                (false, true) => "stays as it is while it is held",
                (false, false) => "is updated in its turn, and rebooted if need be",
            };
            decision.hosts.push(Effect::on(seat, effect));
        }
    }
    if nodes.is_empty() {
        let verb = if which.revoke { "has" } else { "waits for" };
        return Ok(Decision::noting(format!("No such Node {verb} a go-ahead.")));
    }
    let verb = if which.revoke { "revoke" } else { "give" };
    let message =
        format!("{verb} the go-ahead for the package updates of {}", words::count(nodes.len(), "Node"));
    let write = Write::GoAhead { nodes, given: !which.revoke };
    decision.changes.push(Change { object: title(&*inventory.cluster), message, write });
    decision.destroys = !which.revoke;
    Ok(decision)
}
