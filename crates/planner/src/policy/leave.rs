//! What an owner may do now, as its planner sees the ledger.

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use refit_api::cluster::Cluster;
use refit_api::policy::UpgradePolicy;

use super::{Ask, Asks, Ledger, Need, Permit, Reason};
use crate::inventory::title;
use crate::{Blocker, Code, Replica};

/// The default is that of a cluster with no policy, in which everything is allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leave(Option<Box<Terms>>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Terms {
    asker: Asker,
    /// Empty if there is a `bar`.
    ledger: Ledger,
    /// Why no permit can be trusted.
    bar: Option<Blocker>,
    now: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Asker {
    /// `Kind/name`.
    pub title: String,
    /// What its annotation asks for.
    pub asked: Vec<Ask>,
    /// `Kind/name` of the one whose stage it carries out: itself, or a set's MachineDeployment.
    pub owner: String,
    /// That of `owner`.
    pub generation: i64,
}

impl Asker {
    pub fn of(object: &impl Resource<DynamicType = ()>) -> Self {
        let asked = Asks::of(object).map(|own| own.asks).unwrap_or_default();
        let generation = object.meta().generation.unwrap_or_default();
        Self { title: title(object), asked, owner: title(object), generation }
    }
}

impl Ask {
    /// An unhealthy machine is asked for as such, whatever else it is, so that it waits for no window.
    pub fn about(machine: &Replica, need: Need, reason: Reason) -> Self {
        let reason = if machine.condemned { Reason::Remediation } else { reason };
        Self { need, reason, machine: Some(machine.name.clone()) }
    }

    /// To delete one that is outdated or surplus. That takes no permit if it has never had a Node.
    pub(crate) fn to_retire(machine: &Replica, reason: Reason) -> Option<Self> {
        (!machine.nodeless).then(|| Self::about(machine, Need::Remove, reason))
    }

    pub(crate) fn names(&self, machine: &Replica) -> bool {
        self.machine.as_ref() == Some(&machine.name)
    }
}

impl Leave {
    /// `policy` is what [`super::governing`] says.
    pub fn of(
        cluster: &Cluster,
        policy: Result<Option<&UpgradePolicy>, Blocker>,
        asker: Asker,
        now: Timestamp,
    ) -> Self {
        let Some(policy) = policy.transpose() else { return Self::default() };
        // What another policy has allowed, this one may forbid.
        let issued_under = |policy: &UpgradePolicy| {
            Ok(Some(Ledger::of(cluster)?).filter(|it| it.policy == policy.name_any()).unwrap_or_default())
        };
        match policy.and_then(issued_under) {
            Ok(ledger) => Self::under(ledger, asker, now),
            Err(bar) => Self(Some(Terms { asker, ledger: Ledger::default(), bar: Some(bar), now }.into())),
        }
    }

    pub fn under(ledger: Ledger, asker: Asker, now: Timestamp) -> Self {
        Self(Some(Terms { asker, ledger, bar: None, now }.into()))
    }

    /// For a set, which carries out the stage of its MachineDeployment.
    pub fn on_behalf_of(mut self, owner: &impl Resource<DynamicType = ()>) -> Self {
        if let Some(terms) = &mut self.0 {
            terms.asker.owner = title(owner);
            terms.asker.generation = owner.meta().generation.unwrap_or_default();
        }
        self
    }

    pub fn is_governed(&self) -> bool {
        self.0.is_some()
    }

    /// Only an ask that is on record counts. The issuer may be giving the seat of any other away.
    pub fn allows(&self, ask: &Ask) -> bool {
        let Some(Terms { asker, ledger, now, .. }) = self.0.as_deref() else { return true };
        let open = ledger.open.get(&asker.owner) == Some(&asker.generation);
        let permit = ask.machine.as_ref().and_then(|machine| ledger.permit(machine));
        // A rollout has to pass every rule, so its permit is good for any reason.
        let valid = permit
            .filter(|permit| [ask.reason, Reason::Rollout].contains(&permit.reason))
            .filter(|permit| permit.start_by.is_none_or(|latest| *now <= latest))
            .filter(|_| open || ask.reason != Reason::Rollout);
        asker.asked.contains(ask)
            && match ask.need {
                Need::Add => valid.is_some_and(|permit| permit.may_add),
                Need::Remove => valid.is_some_and(|permit| permit.may_remove),
                Need::Reboot => valid.is_some_and(|permit| permit.may_reboot),
                Need::Grow => open,
            }
    }

    /// Why its asks are not granted, if that is known.
    pub(crate) fn refusal(&self) -> Option<Blocker> {
        let Terms { asker, ledger, bar, .. } = self.0.as_deref()?;
        let waiting = || ledger.waiting.get(&asker.title).or_else(|| ledger.waiting.get(&asker.owner));
        bar.as_ref().or_else(waiting).cloned()
    }

    /// What to show while an ask is not allowed.
    pub fn wait(&self) -> Blocker {
        self.refusal().unwrap_or_else(|| {
            Blocker::new(
                Code::PermitPending,
                self.0.as_ref().map_or("", |terms| &terms.asker.title),
                "its cluster has an UpgradePolicy, and it has asked for a permit",
                "if this lasts, check that a manager runs the role upgrade",
            )
        })
    }

    pub(crate) fn permit(&self, machine: &Replica) -> Option<&Permit> {
        self.0.as_ref()?.ledger.permit(&machine.name)
    }

    /// Whether it would get no permit, and needs one.
    pub(crate) fn keeps(&self, machine: &Replica) -> bool {
        !machine.nodeless && self.0.as_ref().is_some_and(|terms| terms.ledger.kept.contains(&machine.name))
    }

    /// The least is offered first. Without a policy, all are equal.
    pub(crate) fn order(&self, machine: &Replica) -> impl Ord + use<> {
        self.0.as_ref().map(|terms| {
            let permit = self.permit(machine);
            (
                self.keeps(machine),
                !(machine.nodeless || permit.is_some_and(|permit| permit.may_remove)),
                !(machine.condemned || terms.ledger.preferred.contains(&machine.name)),
                // One that is down takes the room that another would need.
                machine.available,
                permit.is_none(),
            )
        })
    }

    /// The first `count` of a line in [`Self::order`], of which only `spare` may be available ones. A kept
    /// machine that serves is offered only when no other is left.
    pub(crate) fn offer<'a>(&self, line: &[&'a Replica], count: usize, mut spare: usize) -> Vec<&'a Replica> {
        let others_left = line.iter().any(|machine| !self.keeps(machine));
        let affordable = |machine: &&Replica| {
            let spared = machine.available && (spare == 0 || (others_left && self.keeps(machine)));
            spare -= usize::from(machine.available && !spared);
            !spared
        };
        line.iter().copied().filter(affordable).take(count).collect()
    }
}
