//! Where a cluster stands, whoever began its rollout and whichever controllers run it.

mod activity;
mod oversight;
mod repeat;
mod waiting;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::upgrade::{ClusterUpgrade, Phase};
use serde::Serialize;

pub(crate) use self::activity::never_joined;
pub use self::activity::{Activity, Seat, seats};
pub use self::oversight::{Behind, Oversight, Taken};
pub use self::repeat::under_way;
pub(crate) use self::waiting::cluster_paused;
pub use self::waiting::{role_missing, waiting};
use crate::forecast::{self, Holders};
use crate::inventory::Inventory;
use crate::upgrade::{self, Owner, Rules};
use crate::{Blocker, Code};

/// What `refit status -o json` prints of a cluster, so its fields are stable.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub namespace: String,
    pub name: String,
    pub state: State,
    /// The ClusterUpgrade that has not ended.
    pub upgrade: Option<Upgrade>,
    /// Machines that the upgrade has replaced; without one, those that are up to date and available.
    pub done: usize,
    pub total: usize,
    /// `None` unless it is moving, and is expected to get there.
    pub seconds_left: Option<u64>,
    pub waiting: Option<Blocker>,
    pub policy: Option<Oversight>,
    pub pools: Vec<Pool>,
    pub machines: Vec<Seat>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
pub enum State {
    /// Its objects cannot be read.
    #[default]
    Unknown,
    Settled,
    /// No machine is outdated, but one is missing or not available.
    Unsettled,
    /// After a direct edit.
    Rolling,
    Pending,
    Upgrading,
    Paused,
    Halted,
    RollingBack,
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Upgrade {
    pub name: String,
    pub phase: Phase,
    /// Counted from 1.
    pub stage: Option<u32>,
    pub stages: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// `Kind/name` of the control plane or MachineDeployment.
    pub owner: String,
    pub version: String,
    pub replicas: usize,
    pub up_to_date: usize,
    pub available: usize,
    pub held_by: Option<Hold>,
}

/// Why an owner is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Hold {
    Pause,
    Abort,
    /// By a ClusterUpgrade, which may have ended since.
    Upgrade,
    /// Not by refit, which leaves such a pause alone.
    Other,
}

impl Hold {
    pub const BY_PAUSE: &str = "refit pause";
    pub const BY_ABORT: &str = "refit abort";

    pub fn of(owner: &Owner) -> Option<Self> {
        owner.is_paused().then(|| match owner.holder() {
            Some(Self::BY_PAUSE) => Self::Pause,
            Some(Self::BY_ABORT) => Self::Abort,
            Some(_) => Self::Upgrade,
            None => Self::Other,
        })
    }

    pub(crate) fn blocker(self, owner: &Owner) -> Blocker {
        let choices = "take it back with `refit rollback`, or go on with `refit resume`";
        let (message, remedy) = match self {
            Self::Pause => ("its rollout is paused".into(), "go on with `refit resume`"),
            Self::Abort => ("its rollout was aborted".into(), choices),
            Self::Upgrade => (format!("{} holds its rollout", owner.holder().unwrap_or_default()), choices),
            Self::Other => (
                "it is paused, and not by refit".into(),
                "ask whoever set its spec.paused or its annotation cluster.x-k8s.io/paused",
            ),
        };
        Blocker::new(Code::Paused, owner.title(), message, remedy)
    }
}

impl Upgrade {
    pub fn of(upgrade: &ClusterUpgrade) -> Self {
        let status = upgrade.status.as_ref();
        Self {
            name: upgrade.name_any(),
            phase: status.and_then(|status| status.phase).unwrap_or(Phase::Pending),
            stage: status.and_then(|status| status.stage),
            stages: upgrade.spec.stages.len(),
        }
    }
}

impl Progress {
    pub fn of(inventory: &Inventory, now: Timestamp) -> Self {
        let (owners, active) = (owners(inventory, now), upgrade::active(inventory));
        let machines = seats(inventory, &owners);
        let pools: Vec<_> = owners.iter().map(|owner| pool(owner, &machines)).collect();
        let (upgrade, waiting) = (active.map(Upgrade::of), waiting(inventory, &owners, now));
        let rules = Rules::of(inventory);
        let state = match upgrade.as_ref().map(|upgrade| upgrade.phase) {
            _ if cluster_paused(inventory).is_some() => State::Paused,
            Some(Phase::Pending) => State::Pending,
            Some(Phase::Running) => State::Upgrading,
            Some(Phase::Paused) => State::Paused,
            Some(Phase::Halted) => State::Halted,
            Some(Phase::RollingBack) => State::RollingBack,
            Some(Phase::RolledBack | Phase::Aborted | Phase::Succeeded) | None => {
                without_upgrade(&owners, rules.as_ref(), waiting.is_some())
            }
        };
        let counted = active.and_then(|upgrade| upgrade.status.as_ref());
        let counted = counted.and_then(|status| Some((status.replaced? as usize, status.reimages? as usize)));
        let (done, total) = counted.unwrap_or_else(|| {
            let total = pools.iter().map(|pool| pool.replicas).sum();
            let done = machines.iter().filter(|seat| seat.up_to_date && seat.activity == Activity::Ready);
            (done.count().min(total), total)
        });
        let moving = matches!(state, State::Rolling | State::Upgrading | State::RollingBack);
        Self {
            namespace: inventory.cluster.namespace().unwrap_or_default(),
            name: inventory.cluster.name_any(),
            seconds_left: moving.then(|| seconds_left(inventory, active, rules.as_ref(), now)).flatten(),
            policy: rules.as_ref().map(|rules| Oversight::of(inventory, rules, now)),
            state,
            upgrade,
            done,
            total,
            waiting,
            pools,
            machines,
        }
    }
}

/// The control plane first.
pub fn owners(inventory: &Inventory, now: Timestamp) -> Vec<Owner<'_>> {
    Owner::all(inventory).into_iter().map(|owner| owner.at(now)).collect()
}

fn pool(owner: &Owner, machines: &[Seat]) -> Pool {
    let title = owner.title();
    let staying = machines.iter().filter(|seat| seat.owner == title && !seat.activity.is_going());
    Pool {
        version: owner.revision().version,
        replicas: owner.replicas,
        up_to_date: staying.clone().filter(|seat| seat.up_to_date).count(),
        available: staying.filter(|seat| seat.activity == Activity::Ready).count(),
        held_by: Hold::of(owner),
        owner: title,
    }
}

fn without_upgrade(owners: &[Owner], rules: Option<&Rules>, waits: bool) -> State {
    let holds: Vec<_> = owners.iter().filter(|owner| owner.is_rolling()).map(Hold::of).collect();
    let aborted = holds.iter().any(|hold| matches!(hold, Some(Hold::Abort | Hold::Upgrade)));
    match holds.as_slice() {
        _ if !aborted && rules.and_then(Rules::halt).is_some() => State::Halted,
        // Its last hooks are part of a rollout.
        [] if rules.is_some_and(|rules| rules.ledger.run.is_some()) => State::Rolling,
        [] if waits => State::Unsettled,
        [] => State::Settled,
        _ if holds.contains(&None) => State::Rolling,
        _ if aborted => State::Aborted,
        _ => State::Paused,
    }
}

fn seconds_left(
    inventory: &Inventory,
    active: Option<&ClusterUpgrade>,
    rules: Option<&Rules>,
    now: Timestamp,
) -> Option<u64> {
    let stages = active.map(|upgrade| upgrade::remaining(inventory, upgrade)).unwrap_or_default();
    if rules.is_some_and(|rules| rules.is_open_ended(&stages)) {
        return None;
    }
    // The role's own forecast comes first, so that kubectl and refit agree.
    let end = active.and_then(|upgrade| upgrade.status.as_ref()?.estimated_end_time.as_ref());
    if let Some(end) = end.filter(|end| end.0 > now) {
        return Some(end.0.duration_since(now).as_secs().unsigned_abs());
    }
    let canary = active.is_some_and(|upgrade| upgrade.spec.canary.unwrap_or(true));
    let forecast = forecast::run(inventory, &stages, &Holders::default(), canary);
    forecast.findings.blockers.is_empty().then_some(forecast.seconds)
}
