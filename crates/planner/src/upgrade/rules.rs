//! A cluster's policy and its ledger, as those read them who neither ask for permits nor issue them.

use kube::{Resource, ResourceExt};
use refit_api::keys::annotation;
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::{ClusterUpgrade, ClusterUpgradeSpec, OwnerKind, Stage};

use super::{Owner, stage};
use crate::inventory::{Inventory, title};
use crate::policy::{self, Asks, Ledger, Reason};
use crate::{Blocker, Code};

const CHECK_THE_ISSUER: &str = "if this lasts, check that refit's `upgrade` role runs";

pub struct Rules<'a> {
    inventory: &'a Inventory,
    /// `None` if several select the cluster, or if the reader may see only the ledger.
    pub policy: Option<&'a UpgradePolicy>,
    pub ledger: Ledger,
    /// Why the policy is invalid, or which ones overlap.
    pub fault: Option<Blocker>,
}

impl<'a> Rules<'a> {
    /// `None` for a cluster that has no policy, whatever ledger an earlier one has left.
    pub fn of(inventory: &'a Inventory) -> Option<Self> {
        let (policy, overlap) = match inventory.policy() {
            Ok(None) if !Self::are_hidden(inventory) => return None,
            Ok(policy) => (policy, None),
            Err(overlap) => (None, Some(overlap)),
        };
        let ledger = Ledger::of(&inventory.cluster);
        let invalid = || policy::validate(policy?).into_iter().next();
        let fault = overlap.or_else(invalid).or_else(|| ledger.as_ref().err().cloned());
        Some(Self { inventory, policy, ledger: ledger.unwrap_or_default(), fault })
    }

    /// Whether the cluster shows that it has a policy, which the reader may not list.
    pub fn are_hidden(inventory: &Inventory) -> bool {
        inventory.refused.iter().any(|kind| *kind == UpgradePolicy::kind(&()))
            && inventory.cluster.annotations().contains_key(annotation::LEDGER)
    }

    /// Why no stage may begin.
    pub fn refusal(&self) -> Option<Blocker> {
        self.fault.clone().or_else(|| policy::enforced(self.inventory).err())
    }

    pub fn halt(&self) -> Option<Blocker> {
        self.ledger.standing_halt(self.inventory).cloned()
    }

    /// What matters more than any one owner's wait.
    pub fn standstill(&self) -> Option<Blocker> {
        self.refusal().or_else(|| self.halt())
    }

    pub fn wait_of(&self, owner: &Owner<'_>) -> Option<Blocker> {
        self.ledger.waiting.get(&owner.title()).cloned()
    }

    /// What no owner waits for, such as the hooks after the last machine.
    pub fn wait_of_cluster(&self) -> Option<Blocker> {
        self.ledger.waiting.get(&title(&*self.inventory.cluster)).cloned()
    }

    /// What keeps an owner's stage from being over. A permit is out until its Node's hooks have run.
    pub(super) fn unfinished(&self, owner: &Owner<'_>) -> Option<Blocker> {
        let permit_out = || {
            let permits = self.ledger.permits.iter().filter(|permit| permit.owner == owner.title());
            let mut staged = permits.filter(|it| it.reason == Reason::Rollout || it.progress.staged);
            let message = format!("the permit for Machine/{} has not been returned", staged.next()?.machine);
            let unexplained = || Blocker::new(Code::PermitPending, owner.title(), message, CHECK_THE_ISSUER);
            Some(self.wait_of(owner).or_else(|| self.wait_of_cluster()).unwrap_or_else(unexplained))
        };
        let own = owner.unsettled().or_else(permit_out)?;
        let imposed = self.wait_of(owner).filter(|wait| !is_queue(wait.code));
        self.standstill().or_else(|| Blocker::foremost(imposed.into_iter().chain([own])))
    }

    /// What keeps the cluster's run from being over.
    pub fn unended(&self) -> Option<Blocker> {
        self.ledger.run.as_ref()?;
        let unexplained = || {
            let (cluster, message) =
                (title(&*self.inventory.cluster), "its policy has yet to end the rollout");
            Blocker::new(Code::PermitPending, cluster, message, CHECK_THE_ISSUER)
        };
        let of_any = || Blocker::foremost(self.ledger.waiting.values().cloned());
        Some(self.standstill().or_else(|| self.wait_of_cluster()).or_else(of_any).unwrap_or_else(unexplained))
    }

    /// Whether a new machine may be late by the policy's doing. One that has come by a permit is not, however
    /// long the next has to wait, unless a dead member that may not go yet keeps it out of etcd.
    pub(super) fn stalls(&self, owner: &Owner<'_>) -> bool {
        // The budget may be spent on the very machine that is late.
        let waits =
            self.fault.is_some() || self.wait_of(owner).is_some_and(|it| it.code != Code::BudgetSpent);
        let permitted = self.ledger.permits.iter().any(|permit| permit.owner == owner.title());
        waits && (!permitted || (owner.kind == OwnerKind::KubeadmControlPlane && owner.ailing().is_some()))
    }

    /// Why a control plane that is short of machines will not be let create one, unless somebody acts.
    pub(crate) fn withholds(&self, owner: &Owner<'_>) -> Option<Blocker> {
        let plane = self.inventory.control_plane.as_deref();
        let plane = plane.filter(|_| owner.kind == OwnerKind::KubeadmControlPlane)?;
        let asks = Asks::of(plane).filter(|_| !owner.outdated().is_empty())?;
        let is_open = self.ledger.open.get(&owner.title()) == Some(&asks.generation);
        let lasting = || self.wait_of(owner).filter(|it| !it.code.is_routine() || it.code == Code::FleetTurn);
        self.fault.clone().or_else(|| self.halt().or_else(lasting).filter(|_| !is_open))
    }

    /// Whether the end depends on what no forecast knows, such as when somebody approves. `coming` are the
    /// edits that are still to be made.
    pub fn is_open_ended(&self, coming: &[Stage]) -> bool {
        let Some(policy) = self.policy else { return true };
        let unapproved = |owner: &Owner<'_>| {
            let mut outdated = owner.staying().filter(|machine| owner.is_outdated(machine));
            outdated.any(|machine| policy::approval_of(policy, owner, Some(machine)).is_some())
        };
        let lasts = |wait: &Blocker| !wait.code.is_routine() || wait.code == Code::FleetTurn;
        self.standstill().is_some()
            || self.ledger.waiting.values().any(lasts)
            || (policy.spec.approval.is_some() && coming.iter().any(stage::replaces_machines))
            || policy::pool_order(policy, self.inventory).iter().any(unapproved)
    }
}

/// Whether a wait only follows from another machine's, which says more.
pub(crate) fn is_queue(code: Code) -> bool {
    matches!(code, Code::BudgetSpent | Code::PoolOrder | Code::PermitPending)
}

/// The seconds that a new Machine has to become available.
pub(crate) fn machine_timeout(upgrade: Option<&ClusterUpgrade>, rules: Option<&Rules<'_>>) -> u32 {
    let own = upgrade.and_then(|upgrade| upgrade.spec.machine_timeout_seconds);
    own.or_else(|| rules?.policy?.spec.machine_timeout_seconds)
        .unwrap_or(ClusterUpgradeSpec::DEFAULT_MACHINE_TIMEOUT_SECONDS)
}
