//! Keeping a MachineSet at its number of Machines.

use std::cmp::Reverse;

use refit_api::cluster::{DeletionOrder, Machine, MachineDeployment};
use refit_api::keys;

use crate::health::kept;
use crate::policy::{Ask, Leave, Need, Reason};
use crate::{Blocker, Code, Replica};

/// A `spec.replicas`, which is 1 unless set.
pub fn size(replicas: Option<i32>) -> usize {
    usize::try_from(replicas.unwrap_or(1)).unwrap_or(0)
}

/// How many of its Machines may be remediated at once. A limit that cannot be read allows nothing.
pub fn max_in_flight(deployment: &MachineDeployment) -> usize {
    deployment.spec.remediation.in_flight(deployment.spec.replicas.unwrap_or(1).unsigned_abs()).unwrap_or(0)
        as usize
}

/// What becomes of a Machine whose creation was cut short before it had its Metal3Machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    Leave,
    Finish,
    Delete,
}

impl Unfinished {
    /// `version` is that of the templates, which may since have moved on to another version's image.
    pub fn of(machine: &Machine, is_owned: bool, version: Option<&str>) -> Self {
        if !is_owned || machine.metadata.deletion_timestamp.is_some() {
            Self::Leave
        } else if machine.spec.version.as_deref() == version {
            Self::Finish
        } else {
            Self::Delete
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub replicas: usize,
    pub order: DeletionOrder,
    pub machines: Vec<Replica>,
    /// Why no Machine may be created now.
    pub hold: Option<Blocker>,
    /// Why the verdicts on its Machines may be out of date.
    pub unreachable: Option<Blocker>,
    /// How many unhealthy Machines may be going at once.
    pub max_in_flight: Option<usize>,
    /// Its MachineDeployment has a newer set, which replaces its Machines.
    pub superseded: bool,
    pub leave: Leave,
    /// Read only under a policy.
    pub part: Part,
}

/// Its part in a MachineDeployment. A permit may come long after the set was scaled down, so the deployment's
/// present wishes bound what the set deletes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Part {
    #[default]
    Standalone,
    /// With the deployment's `replicas`.
    Current(usize),
    /// With the deployment's asks.
    Old(Vec<Ask>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Create {
        count: usize,
    },
    Delete {
        machines: Vec<String>,
    },
    /// Delete these because they are unhealthy.
    Remediate {
        machines: Vec<String>,
    },
    Wait(Blocker),
    Settled,
}

pub fn plan(state: &State) -> Step {
    let wait = || {
        let hold = state.hold.clone().filter(|_| state.replicas > state.machines.len());
        let permit = || (!surplus(state).is_empty()).then(|| state.leave.wait());
        hold.or_else(|| Blocker::foremost(permit().into_iter().chain(unavailable(&state.machines))))
    };
    change(state).or_else(|| wait().map(Step::Wait)).unwrap_or(Step::Settled)
}

/// The permits that it asks for.
pub fn asks(state: &State) -> Vec<Ask> {
    if !state.leave.is_governed() {
        return Vec::new();
    }
    let mut asks: Vec<_> = surplus(state).into_iter().filter_map(|(_, ask)| ask).collect();
    for ask in unhealthy(state).into_iter().flatten().map(to_remediate) {
        if !asks.contains(&ask) {
            asks.push(ask);
        }
    }
    asks
}

/// [`plan`], less the search for what to wait for.
pub(crate) fn change(state: &State) -> Option<Step> {
    let allowed = |ask: &Option<Ask>| ask.as_ref().is_none_or(|ask| state.leave.allows(ask));
    let going = surplus(state).into_iter().filter(|(_, ask)| allowed(ask));
    let machines: Vec<_> = going.map(|(machine, _)| machine.name.clone()).collect();
    if !machines.is_empty() {
        return Some(Step::Delete { machines });
    }
    // A Machine that is being deleted still has its host, so its replacement waits for it.
    let count = state.replicas.saturating_sub(state.machines.len());
    if count > 0 && state.hold.is_none() {
        return Some(Step::Create { count });
    }
    remediate(state)
}

/// The Machines beyond `replicas`, with the permit that each takes.
fn surplus(state: &State) -> Vec<(&Replica, Option<Ask>)> {
    let State { machines, replicas, leave, .. } = state;
    if machines.len() <= *replicas || machines.iter().filter(|it| !it.deleting).count() <= *replicas {
        return Vec::new();
    }
    let mut line = in_deletion_order(machines, state.order);
    let floor = match &state.part {
        _ if !leave.is_governed() => {
            return line[..line.len() - replicas].iter().map(|machine| (*machine, None)).collect();
        }
        Part::Current(wanted) => *replicas.max(wanted),
        Part::Standalone | Part::Old(_) => *replicas,
    };
    let count = line.len().saturating_sub(floor);
    // A policy may choose other Machines, but not at a greater cost in available ones.
    let spare = line[..count].iter().filter(|machine| machine.available).count();
    line.sort_by_cached_key(|machine| leave.order(machine));
    let Part::Old(asks) = &state.part else {
        let offered = leave.offer(&line, count, spare).into_iter();
        return offered.map(|machine| (machine, Ask::to_retire(machine, Reason::Surplus))).collect();
    };
    let asked = |machine| asks.iter().find(|ask| ask.need == Need::Remove && ask.names(machine)).cloned();
    let named = line.into_iter().filter_map(|machine| match machine.nodeless {
        true => Some((machine, None)),
        false => Some((machine, Some(asked(machine)?))),
    });
    named.take(count).collect()
}

/// `None` if no Machine awaits it.
fn remediate(state: &State) -> Option<Step> {
    let due = match unhealthy(state) {
        Ok(due) => due,
        Err(held) => return Some(Step::Wait(held)),
    };
    let first = due.first()?;
    let allowed = due.iter().filter(|machine| state.leave.allows(&to_remediate(machine)));
    let machines: Vec<_> = allowed.map(|machine| machine.name.clone()).collect();
    Some(match machines.is_empty() {
        true => Step::Wait(kept(first, state.leave.wait())),
        false => Step::Remediate { machines },
    })
}

fn to_remediate(machine: &Replica) -> Ask {
    Ask::about(machine, Need::Remove, Reason::Remediation)
}

/// The unhealthy Machines that could go now, or why none can.
fn unhealthy(state: &State) -> Result<Vec<&Replica>, Blocker> {
    let mut due: Vec<_> = state.machines.iter().filter(|machine| machine.awaits_remediation()).collect();
    // The newest have the least to lose.
    due.sort_by_key(|it| (state.leave.order(it), !it.marked, Reverse(it.created), &it.name));
    let Some(&first) = due.first() else { return Ok(due) };
    let own = |message: String, remedy| Blocker::new(Code::RemediationHeld, first.title(), message, remedy);

    let in_flight = state.machines.iter().filter(|machine| machine.condemned && machine.deleting).count();
    let room = state.max_in_flight.map_or(usize::MAX, |most| most.saturating_sub(in_flight));
    let superseded = || {
        let asked = matches!(&state.part, Part::Old(asks) if asks.iter().any(|ask| ask.names(first)));
        state.leave.refusal().filter(|_| asked).unwrap_or_else(|| {
            own("it is outdated, and left to the rollout".into(), "let that go on, or delete the Machine")
        })
    };
    let crowded = || {
        let message = format!("remediation.maxInFlight allows no more than the {in_flight} being deleted");
        own(message, "wait for those to go, or raise the limit")
    };
    // No disk is wiped for a replacement that could not join.
    let hold = (state.superseded.then(superseded))
        .or_else(|| state.unreachable.clone())
        .or_else(|| state.hold.clone())
        .or_else(|| (room == 0).then(crowded));
    due.truncate(room);
    hold.map_or(Ok(due), |why| Err(kept(first, why)))
}

/// Whether the Machines of each [`rank`] are available.
pub(crate) const RANKS: [bool; 4] = [false, true, false, true];

/// Marked Machines go before others, and then unavailable ones. The MachineDeployment relies on this to
/// know what lowering `replicas` will cost.
pub(crate) fn rank(machine: &Replica) -> usize {
    (if machine.marked { 0 } else { 2 }) + (if machine.available { 1 } else { 0 })
}

/// The Machines that are not being deleted, first to go first.
///
/// Hosts decide among equals. A Machine's name is random, and a plan has to foresee the order of
/// Machines that do not exist yet.
pub fn in_deletion_order(machines: &[Replica], order: DeletionOrder) -> Vec<&Replica> {
    let mut staying: Vec<_> = machines.iter().filter(|machine| !machine.deleting).collect();
    // Machines that are created together take hosts in the order of their names, so it makes no difference
    // whether a second ends between two of them.
    match order {
        DeletionOrder::Oldest => staying.sort_by_key(|it| (rank(it), it.created, &it.host, &it.name)),
        DeletionOrder::Newest => {
            staying.sort_by_key(|it| (rank(it), Reverse((it.created, &it.host)), &it.name))
        }
        DeletionOrder::Random => staying.sort_by_cached_key(|it| (rank(it), lot(it), &it.name)),
    }
    staying
}

/// Shuffles hosts, since neighbours by name tend to share a rack. FNV alone keeps them close.
fn lot(machine: &Replica) -> u32 {
    machine.host.as_ref().map_or(0, |host| keys::fnv1a(host.as_bytes()).wrapping_mul(0x9e37_79b1))
}

pub(crate) fn unavailable<'a>(machines: impl IntoIterator<Item = &'a Replica>) -> Option<Blocker> {
    Blocker::foremost(machines.into_iter().filter(|machine| !machine.available).map(Replica::wait))
}
