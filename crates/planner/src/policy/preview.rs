//! What a policy adds to a plan, for whoever has to agree to it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;
use refit_api::policy::{Approval, UpgradePolicy};
use refit_api::upgrade::{OwnerKind, Stage};
use serde::Serialize;

use super::{approval_of, budget, fingerprint, validate};
use crate::forecast::{self, Action, Forecast};
use crate::inventory::Inventory;
use crate::upgrade::Owner;
use crate::{Blocker, Code, words};

#[derive(Clone, Debug, PartialEq)]
pub struct Preview {
    pub policy: UpgradePolicy,
    pub budget: usize,
    /// Of the first step and the last, where windows decide them.
    pub dates: Option<[Timestamp; 2]>,
    /// Those that have not been given.
    pub approvals: Vec<Wanted>,
    /// How many are taken.
    pub snapshots: usize,
}

/// The approvals that one owner's stage lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Wanted {
    pub stage: usize,
    /// `Kind/name`
    pub owner: String,
    pub fingerprint: String,
    /// One, or as many as machines go.
    pub count: usize,
}

impl Preview {
    /// `None` unless the cluster has one policy, and that is valid.
    pub fn of(inventory: &Inventory, stages: &[Stage], forecast: &Forecast) -> Option<Self> {
        let policy = inventory.policy().ok().flatten().filter(|policy| validate(policy).is_empty())?;
        let mut going = BTreeMap::<_, Vec<_>>::new();
        for step in
            forecast.steps.iter().filter(|step| matches!(step.action, Action::Delete | Action::Update))
        {
            going.entry((step.stage, step.owner.as_str())).or_default().push(step.machine.as_str());
        }
        let (mut edited, mut made) = (inventory.clone(), 0);
        let (mut approvals, mut snapshots) = (Vec::new(), 0);
        for ((stage, title), machines) in going {
            stages.get(made..stage)?.iter().try_for_each(|stage| edited.edit(stage)).ok()?;
            made = stage;
            let Some(owner) = owner(&edited, title) else { continue };
            // A machine that is only surplus or unhealthy needs neither.
            let outdated: BTreeSet<_> = owner.outdated().into_iter().map(ResourceExt::name_any).collect();
            let is_replaced = |name: &&str| match inventory.machines.get(*name) {
                Some(machine) => machine.metadata.deletion_timestamp.is_none() && outdated.contains(*name),
                None => true,
            };
            let replaced: Vec<_> = machines.into_iter().filter(is_replaced).collect();
            let is_plane = owner.kind == OwnerKind::KubeadmControlPlane && !replaced.is_empty();
            snapshots += usize::from(is_plane && policy.spec.snapshots.is_some());
            let lacks = |name: &&&str| {
                // One that does not exist yet has no approval of its own.
                let machine = inventory.machines.get(**name).cloned().unwrap_or_default();
                approval_of(policy, &owner, Some(&machine)).is_some()
            };
            let count = match policy.spec.approval {
                Some(Approval::Machine) => replaced.iter().filter(lacks).count(),
                _ => replaced.iter().take(1).filter(lacks).count(),
            };
            if count > 0 {
                approvals.push(Wanted {
                    stage,
                    owner: title.into(),
                    fingerprint: fingerprint(&owner),
                    count,
                });
            }
        }
        let first = forecast.steps.first().filter(|_| !policy.spec.windows.is_empty());
        let date = |seconds| forecast::after(inventory.time(), seconds);
        let dates = first.map(|first| [first.start_seconds, forecast.seconds].map(date));
        Some(Self { policy: policy.clone(), budget: budget(policy, inventory), dates, approvals, snapshots })
    }

    /// That the rollout will wait for an operator.
    pub fn warning(&self) -> Option<Blocker> {
        let first = self.approvals.first()?;
        let all = words::count(self.approvals.iter().map(|wanted| wanted.count).sum(), "approval");
        let when = match first.stage {
            0 => "for the rollout that is due".into(),
            stage => format!("in stage {stage}"),
        };
        let message = format!("the plan needs {all}, the first {when}, and its times leave that out");
        let remedy = "run `refit approve` when `refit status` shows the wait";
        Some(Blocker::new(Code::ApprovalPending, &first.owner, message, remedy))
    }
}

fn owner<'a>(inventory: &'a Inventory, title: &str) -> Option<Owner<'a>> {
    let (kind, name) = match title.split_once('/')? {
        ("MachineDeployment", name) => (OwnerKind::MachineDeployment, name),
        (_, name) => (OwnerKind::KubeadmControlPlane, name),
    };
    Some(Owner::of(inventory, kind, name)?.at(inventory.time()))
}
