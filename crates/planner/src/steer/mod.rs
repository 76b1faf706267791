//! What the commands that steer a rollout write, and what that does to each host.
//!
//! A ClusterUpgrade is steered through its spec, and its role does the rest. A rollout that a direct edit
//! began is steered through its owners. Either way, a command that has had its effect decides on no change.
//! A policy is steered through annotations, which its issuer reads.

mod approve;
mod effects;
mod hold;
mod lift;
mod packages;
mod retry;
mod review;
mod rollback;
mod scope;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::cluster::{Cluster, Machine};
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::{ClusterUpgrade, OwnerKind};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::approve::{Assent, approve, revoke};
pub use self::effects::Effect;
pub use self::lift::{Lift, end_lift, lift};
pub use self::packages::{GoAhead, go_ahead};
pub use self::review::Review;
pub use self::scope::Scope;
use crate::inventory::{Inventory, title};
use crate::progress::{self, Seat};
pub use crate::upgrade::Command;
use crate::upgrade::{self, Owner, Rules};
use crate::{Blocker, Code};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    /// The ClusterUpgrade that is steered.
    pub upgrade: Option<String>,
    /// In the order in which they must be made.
    pub changes: Vec<Change>,
    /// Those that are approved.
    pub stages: Vec<Review>,
    pub hosts: Vec<Effect>,
    /// Sentences on what is left, or on why nothing changes.
    pub notes: Vec<String>,
    /// Whether it leads to wiping hosts that nobody has agreed to yet.
    pub destroys: bool,
    /// Why a hold is not safe yet. Decide again when a Machine has changed.
    pub not_yet: Option<Blocker>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// `Kind/name`.
    pub object: String,
    /// What is done to it, as a clause.
    pub message: String,
    #[serde(skip)]
    pub write: Write,
}

/// Each patch is bound to the resourceVersion that it was decided on.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    PatchOwner {
        kind: OwnerKind,
        name: String,
        patch: Value,
    },
    PatchUpgrade {
        name: String,
        patch: Value,
    },
    PatchCluster {
        name: String,
        patch: Value,
    },
    PatchMachine {
        name: String,
        patch: Value,
    },
    DeleteMachine {
        name: String,
        uid: String,
    },
    /// In the workload cluster: sets the label on these Nodes, or removes it.
    GoAhead {
        nodes: Vec<String>,
        given: bool,
    },
}

/// `named` is a ClusterUpgrade to roll back, which may have ended. `Err` is a refusal: nothing may be written.
pub fn decide(
    inventory: &Inventory,
    command: Command,
    named: Option<&str>,
    now: Timestamp,
) -> Result<Decision, Blocker> {
    let scene = Scene::new(inventory, now);
    match (command, progress::cluster_paused(inventory)) {
        (Command::Pause | Command::Abort, _) => scene.hold(command),
        // A change that lay in wait would take effect when nobody expects it.
        (_, Some(paused)) => Err(paused),
        (Command::Resume, None) => scene.release(),
        (Command::Retry, None) => scene.retry(),
        (Command::Rollback, None) => scene.roll_back(named),
    }
}

struct Scene<'a> {
    inventory: &'a Inventory,
    active: Option<&'a ClusterUpgrade>,
    rules: Option<Rules<'a>>,
    owners: Vec<Owner<'a>>,
    seats: Vec<Seat>,
    now: Timestamp,
}

impl<'a> Scene<'a> {
    fn new(inventory: &'a Inventory, now: Timestamp) -> Self {
        let owners = progress::owners(inventory, now);
        let seats = progress::seats(inventory, &owners);
        Self {
            inventory,
            active: upgrade::active(inventory),
            rules: Rules::of(inventory),
            owners,
            seats,
            now,
        }
    }

    fn policy(&self) -> Option<&'a UpgradePolicy> {
        self.rules.as_ref()?.policy
    }

    /// For a command that gives a policy leave. Refused where that leave would lie in wait.
    fn governed(&self) -> Result<(&Rules<'a>, &'a UpgradePolicy), Blocker> {
        let fault = self.rules.as_ref().and_then(|rules| rules.fault.clone());
        progress::cluster_paused(self.inventory).or(fault).map_or(Ok(()), Err)?;
        self.rules.as_ref().zip(self.policy()).ok_or_else(|| {
            let (cluster, remedy) = (title(&*self.inventory.cluster), "see `kubectl get upgradepolicies`");
            Blocker::new(Code::ReferenceMissing, cluster, "no UpgradePolicy selects it", remedy)
        })
    }

    /// A decision that passes the command on to a ClusterUpgrade, if there is one.
    fn pass_on(&self, upgrade: Option<&ClusterUpgrade>, command: Command) -> Result<Decision, Blocker> {
        let Some(upgrade) = upgrade else { return Ok(Decision::default()) };
        let message = match command {
            Command::Pause => "pause it",
            Command::Resume => "resume it",
            Command::Abort => "abort it",
            Command::Retry => "let it go on",
            Command::Rollback => "take its stages back, last first",
        };
        let change = upgrade::steer(self.inventory, upgrade, command)?.map(|mut patch| {
            patch["metadata"]["resourceVersion"] = upgrade.resource_version().into();
            Change {
                object: title(upgrade),
                message: message.into(),
                write: Write::PatchUpgrade { name: upgrade.name_any(), patch },
            }
        });
        Ok(Decision {
            upgrade: Some(upgrade.name_any()),
            changes: Vec::from_iter(change),
            ..Decision::default()
        })
    }

    fn seats_of(&self, owner: &Owner) -> Vec<&Seat> {
        let title = owner.title();
        self.seats.iter().filter(|seat| seat.owner == title).collect()
    }

    /// The ClusterUpgrade on whose behalf the owner is held.
    fn holder_of(&self, owner: &Owner) -> Option<&ClusterUpgrade> {
        Some(self.inventory.upgrades.get(owner.holder()?.strip_prefix("ClusterUpgrade/")?)?)
    }
}

fn stays_paused(owner: &Owner) -> String {
    format!("{} stays paused, since refit did not pause it.", owner.title())
}

impl Change {
    fn of_owner(owner: &Owner, message: impl Into<String>, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = owner.raw["metadata"]["resourceVersion"].clone();
        let write = Write::PatchOwner { kind: owner.kind, name: owner.name.into(), patch };
        Self { object: owner.title(), message: message.into(), write }
    }

    fn of_machine(machine: &Machine, message: &str, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = machine.resource_version().into();
        let write = Write::PatchMachine { name: machine.name_any(), patch };
        Self { object: title(machine), message: message.into(), write }
    }

    /// Sets or removes one annotation.
    fn of_cluster(cluster: &Cluster, message: impl Into<String>, key: &str, value: Option<String>) -> Self {
        let metadata =
            json!({ "annotations": { key: value }, "resourceVersion": cluster.resource_version() });
        let write = Write::PatchCluster { name: cluster.name_any(), patch: json!({ "metadata": metadata }) };
        Self { object: title(cluster), message: message.into(), write }
    }
}

impl Decision {
    fn noting(note: impl Into<String>) -> Self {
        Self { notes: vec![note.into()], ..Self::default() }
    }

    /// Whether whoever agreed to `agreed` has agreed to this, which was decided on a later look.
    pub fn is_covered_by(&self, agreed: &Self) -> bool {
        let same = |a: &Change, b: &Change| a.object == b.object && a.message == b.message;
        !self.destroys
            || (agreed.destroys && self.changes.iter().all(|a| agreed.changes.iter().any(|b| same(a, b))))
    }
}
