//! Which stages and machines an operator means.

use kube::ResourceExt;
use refit_api::cluster::Machine;
use refit_api::policy::{Approval, UpgradePolicy};
use refit_api::upgrade::OwnerKind;

use super::Scene;
use crate::inventory::title;
use crate::policy::{self, Asks};
use crate::upgrade::{Owner, Rules};
use crate::{Blocker, Code, words};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// The stage whose turn it is, or its next machine if machines are approved.
    #[default]
    Next,
    /// An owner's name, or `Kind/name`.
    Stage(String),
    /// Each by its own name, its Node's or its host's.
    Machines(Vec<String>),
    All,
}

impl<'a> Scene<'a> {
    pub(super) fn owner_called(&self, name: &str) -> Result<&Owner<'a>, Blocker> {
        let found = self.owners.iter().filter(|it| it.name == name || it.title().eq_ignore_ascii_case(name));
        let choices = words::list(self.owners.iter().map(Owner::title));
        let what = format!("control plane or MachineDeployment called {name}");
        self.only(found.collect(), &what, format!("name one of {choices}"))
    }

    /// Each once.
    pub(super) fn machines_called(&self, names: &[String]) -> Result<Vec<&'a Machine>, Blocker> {
        let one = |name: &String| {
            let on_host = |machine: &Machine| {
                self.seats.iter().any(|it| it.machine == machine.name_any() && it.host.as_ref() == Some(name))
            };
            let all = self.inventory.machines.values().map(AsRef::as_ref);
            let found = match self.inventory.machines.get(name) {
                Some(machine) => vec![&**machine],
                None => all.filter(|it| it.node_name() == Some(name) || on_host(it)).collect(),
            };
            let remedy = "give the Machine's own name, from `kubectl get machines`";
            self.only(found, &format!("Machine, Node or host called {name}"), remedy.into())
        };
        let mut machines = names.iter().map(one).collect::<Result<Vec<_>, _>>()?;
        machines.sort_by_key(|machine| machine.name_any());
        machines.dedup_by_key(|machine| machine.name_any());
        Ok(machines)
    }

    pub(super) fn owner_of(&self, machine: &Machine) -> Option<&Owner<'a>> {
        self.owners
            .iter()
            .find(|owner| owner.machines.iter().any(|it| it.metadata.name == machine.metadata.name))
    }

    fn only<T>(&self, mut found: Vec<T>, what: &str, remedy: String) -> Result<T, Blocker> {
        let count = if found.is_empty() { "no" } else { "more than one" };
        let (cluster, message) = (title(&*self.inventory.cluster), format!("it has {count} {what}"));
        let only = found.pop().filter(|_| found.is_empty());
        only.ok_or_else(|| Blocker::new(Code::ReferenceMissing, cluster, message, remedy))
    }
}

/// Of the owners that have machines to replace, in the policy's order, the one whose turn it is. That it
/// has been approved does not pass the turn on, or a command run once too often would approve the next.
pub(super) fn next_stage<'o, 'a>(rules: &Rules<'_>, rolling: &'o [Owner<'a>]) -> Option<&'o Owner<'a>> {
    let moves = |owner: &&Owner<'_>| {
        let on_delete = owner.raw["spec"]["rollout"]["strategy"]["type"] == "OnDelete";
        awaits_approval(rules, owner) || !(on_delete || candidates(rules, owner).is_empty())
    };
    rolling.iter().find(moves).or(rolling.first())
}

/// The machine that the owner would replace next. `None` if stages are approved whole, or none is left to go.
pub(super) fn next_machine<'a>(
    rules: &Rules<'_>,
    policy: &UpgradePolicy,
    owner: &Owner<'a>,
) -> Option<&'a Machine> {
    policy.spec.approval.filter(|approval| *approval == Approval::Machine)?;
    let is_approved = |machine: &&Machine| policy::approval_of(policy, owner, Some(machine)).is_none();
    let (approved, others): (Vec<_>, Vec<_>) = candidates(rules, owner).into_iter().partition(is_approved);
    // One that is approved stays the next until it has a permit, and the pool has room for another.
    let has_begun = |machine: &Machine| rules.ledger.permit(&machine.name_any()).is_some();
    let pending = approved.iter().find(|machine| !has_begun(machine) || !awaits_approval(rules, owner));
    pending.or(others.first()).or(approved.first()).copied()
}

fn awaits_approval(rules: &Rules<'_>, owner: &Owner<'_>) -> bool {
    rules.wait_of(owner).is_some_and(|wait| wait.code == Code::ApprovalPending)
}

/// The outdated machines that may go: first those that the owner asks for, then the oldest.
fn candidates<'a>(rules: &Rules<'_>, owner: &Owner<'a>) -> Vec<&'a Machine> {
    let asks = match owner.kind {
        OwnerKind::KubeadmControlPlane => owner.inventory.control_plane.as_deref().and_then(Asks::of),
        OwnerKind::MachineDeployment => owner.deployment().and_then(Asks::of),
    };
    let asks = asks.unwrap_or_default().asks;
    let mut machines = owner.outdated();
    machines
        .retain(|it| it.metadata.deletion_timestamp.is_none() && !rules.ledger.kept.contains(&it.name_any()));
    machines.sort_by_key(|machine| {
        let rank = asks.iter().position(|ask| ask.machine == machine.metadata.name);
        (rank.unwrap_or(usize::MAX), machine.creation_timestamp())
    });
    machines
}
