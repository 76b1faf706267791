//! Moving a MachineDeployment's replicas from its old MachineSets to the current one.

mod counted;
mod permits;

use kube::ResourceExt;
use refit_api::cluster::{DeletionOrder, DeploymentStrategyType, MachineDeployment};

use self::counted::Counted;
use crate::machine_set::unavailable;
use crate::policy::{Ask, Leave};
use crate::{Blocker, Code, Replica, words};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    /// `Kind/name` of the MachineDeployment.
    pub object: String,
    pub replicas: usize,
    pub strategy: Strategy,
    pub paused: bool,
    /// The set that matches the template, once there is one.
    pub current: Option<Set>,
    /// Oldest first.
    pub old: Vec<Set>,
    /// Why a Machine of the current template could not be created or could not join.
    pub hold: Option<Blocker>,
    pub leave: Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    RollingUpdate { max_surge: usize, max_unavailable: usize },
    OnDelete,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Set {
    pub name: String,
    pub replicas: usize,
    pub order: DeletionOrder,
    pub machines: Vec<Replica>,
    /// It has recorded the name of a Machine that is not among `machines` yet.
    pub creating: bool,
    /// It has yet to report on its present spec, and may be deleting Machines for an earlier one.
    pub behind: bool,
    /// What the set itself waits for.
    pub blocker: Option<Blocker>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    CreateSet {
        replicas: usize,
    },
    Scale {
        set: String,
        replicas: usize,
    },
    DeleteSet {
        set: String,
    },
    /// Hand a Machine that has been upgraded in place to the set of its new version.
    Move {
        machine: String,
        set: String,
    },
    Wait(Blocker),
    Settled,
}

impl Replica {
    fn is_bound_for(&self, set: &Set) -> bool {
        self.bound_for.as_ref() == Some(&set.name)
    }
}

impl Strategy {
    pub fn of(deployment: &MachineDeployment) -> Result<Self, Blocker> {
        let chosen = deployment.spec.rollout.strategy.clone().unwrap_or_default();
        if chosen.type_ == DeploymentStrategyType::OnDelete {
            return Ok(Self::OnDelete);
        }
        let replicas = u32::try_from(deployment.spec.replicas.unwrap_or(1)).unwrap_or(0);
        let limits = chosen.rolling_update.surge(replicas).zip(chosen.rolling_update.unavailable(replicas));
        let malformed = || {
            let object = format!("MachineDeployment/{}", deployment.name_any());
            let remedy = "write a number, or a percentage such as 25%";
            Blocker::new(Code::InvalidSpec, object, "maxSurge or maxUnavailable is malformed", remedy)
        };
        limits
            .map(|(surge, unavailable)| Self::rolling(surge as usize, unavailable as usize))
            .ok_or_else(malformed)
    }

    /// With both limits at zero nothing could ever move, so one machine may be unavailable.
    pub fn rolling(max_surge: usize, max_unavailable: usize) -> Self {
        let max_unavailable = if max_surge == 0 { max_unavailable.max(1) } else { max_unavailable };
        Self::RollingUpdate { max_surge, max_unavailable }
    }

    pub fn max_surge(self) -> usize {
        match self {
            Self::RollingUpdate { max_surge, .. } => max_surge,
            Self::OnDelete => 0,
        }
    }

    pub fn max_unavailable(self) -> usize {
        match self {
            Self::RollingUpdate { max_unavailable, .. } => max_unavailable,
            Self::OnDelete => 0,
        }
    }
}

pub fn plan(state: &State) -> Step {
    let view = View::of(state);
    let mut unwanted = state.old.iter().filter(|set| !view.machines().any(|(_, it)| it.is_bound_for(set)));
    (view.change().map(|step| view.too_soon_for(&step).map_or(step, Step::Wait)))
        .or_else(|| view.rollout_hold().or_else(|| view.wait()).map(Step::Wait))
        .or_else(|| unwanted.next().map(|set| Step::DeleteSet { set: set.name.clone() }))
        .unwrap_or(Step::Settled)
}

/// The permits that it asks for. It goes on asking until its sets have acted on them.
pub fn asks(state: &State) -> Vec<Ask> {
    View::of(state).asks()
}

/// [`plan`], less the search for what to wait for and the clearing of empty sets.
pub(crate) fn change(state: &State) -> Option<Step> {
    let view = View::of(state);
    view.change().filter(|step| view.too_soon_for(step).is_none())
}

/// The state, with its sets counted.
struct View<'a> {
    state: &'a State,
    replicas: usize,
    strategy: Strategy,
    current: Option<Counted<'a>>,
    old: Vec<Counted<'a>>,
}

impl<'a> View<'a> {
    fn of(state: &'a State) -> Self {
        let (current, old) =
            (state.current.as_ref().map(Counted::of), state.old.iter().map(Counted::of).collect());
        Self { state, replicas: state.replicas, strategy: state.strategy, current, old }
    }

    fn asks(&self) -> Vec<Ask> {
        if self.state.leave.is_governed() { self.wishes().asks() } else { Vec::new() }
    }

    fn change(&self) -> Option<Step> {
        if self.state.leave.is_governed() {
            return self.permitted_change();
        }
        match self.rollout_hold() {
            None => self.forget_missing().or_else(|| self.size_current()).or_else(|| self.retire()),
            // Nothing is given up for a replacement that cannot come, but `replicas` still counts.
            Some(_) => self.scale_in().or_else(|| self.keep_to_surge()).or_else(|| self.scale_while_paused()),
        }
    }

    /// No Machine is given up on the strength of others that a set may be deleting at this moment.
    fn too_soon_for(&self, step: &Step) -> Option<Blocker> {
        let Step::Scale { set: name, replicas } = step else { return None };
        self.sets().find(|it| it.set.name == *name && *replicas < it.survivors())?;
        let mut others = self.sets().filter(|it| it.set.name != *name);
        others.find(|it| it.set.behind && it.available(usize::MAX) > 0).map(Counted::catching_up)
    }

    fn sets(&self) -> impl DoubleEndedIterator<Item = &Counted<'a>> {
        self.old.iter().chain(&self.current)
    }

    fn machines(&self) -> impl Iterator<Item = (&Counted<'a>, &'a Replica)> {
        self.sets().flat_map(|set| set.set.machines.iter().map(move |machine| (set, machine)))
    }

    fn rollout_hold(&self) -> Option<Blocker> {
        let rolling_out = self.old.iter().any(|set| set.footprint() > 0);
        if !rolling_out && (self.current.is_some() || self.replicas == 0) {
            return None;
        }
        let State { object, paused, hold, .. } = self.state;
        let pause =
            || Blocker::new(Code::Paused, object, "spec.paused holds its rollout", "unset spec.paused");
        paused.then(pause).or_else(|| hold.clone())
    }

    /// An old set does not replace what it has lost: the current one does.
    fn forget_missing(&self) -> Option<Step> {
        self.old.iter().find_map(|set| set.scale(set.survivors()))
    }

    /// How many Machines the old sets leave to the current one.
    fn room(&self) -> usize {
        let taken: usize = self.old.iter().map(Counted::footprint).sum();
        self.limit().saturating_sub(taken)
    }

    /// How many Machines there may be in a rollout.
    fn limit(&self) -> usize {
        self.replicas + self.strategy.max_surge()
    }

    /// How many must stay available in a rollout.
    fn floor(&self) -> usize {
        self.replicas.saturating_sub(self.strategy.max_unavailable())
    }

    /// How many of `old` Machines a lower `replicas` leaves over. A surge Machine makes no other surplus.
    fn surplus(&self, old: usize) -> usize {
        let current = self.current.as_ref().map_or(0, |set| set.replicas);
        (old + current.saturating_sub(self.strategy.max_surge())).saturating_sub(self.replicas)
    }

    fn size_current(&self) -> Option<Step> {
        let room = self.room();
        let Some(set) = &self.current else {
            return Some(Step::CreateSet { replicas: room.min(self.replicas) });
        };
        // Machines that exist are kept if the limit has been lowered under them.
        let existing = set.begun();
        let wanted = room.max(existing).min(self.replicas);
        // When `replicas` falls, the outdated Machines that can go do so before any current one.
        let outdated_first = self.retire().is_some() || self.old.iter().any(Counted::is_shrinking);
        set.scale(if outdated_first { wanted.max(existing) } else { wanted })
    }

    fn retire(&self) -> Option<Step> {
        self.shrink_old(self.floor(), usize::MAX)
    }

    fn scale_in(&self) -> Option<Step> {
        let surplus = self.surplus(self.old.iter().map(|set| set.replicas).sum());
        self.scale_current_in().or_else(|| self.shrink_old(self.replicas, surplus))
    }

    fn scale_current_in(&self) -> Option<Step> {
        self.current.as_ref().and_then(|set| set.scale(set.replicas.min(self.replicas)))
    }

    /// A lower limit takes the places that sets have yet to fill, but for those that make up `replicas`: nothing
    /// would give them back during a hold.
    fn keep_to_surge(&self) -> Option<Step> {
        let taken: usize = self.sets().map(Counted::footprint).sum();
        let places: usize = self.sets().map(|set| set.replicas).sum();
        let room = |set: &Counted<'_>| {
            let needed = self.replicas.saturating_sub(places - set.replicas);
            self.limit().saturating_sub(taken - set.footprint()).max(needed)
        };
        self.sets().rev().find_map(|set| set.scale(room(set).clamp(set.begun(), set.replicas)))
    }

    fn scale_while_paused(&self) -> Option<Step> {
        let missing = self.replicas.saturating_sub(self.sets().map(Counted::footprint).sum());
        let newest = self.sets().rfind(|set| set.replicas > 0).filter(|_| self.state.paused)?;
        newest.scale(newest.replicas + missing)
    }

    /// Shrinks one old set by up to `most`, as far as keeps `floor` Machines available.
    fn shrink_old(&self, floor: usize, most: usize) -> Option<Step> {
        let current = self.current.as_ref().map_or(0, |set| set.available(self.replicas));
        let serving: usize = self.old.iter().map(|set| set.available(usize::MAX)).sum();
        let spare = (serving + current).saturating_sub(floor);
        // Unavailable old Machines count here as if they might return. Otherwise a moment in which
        // every Node is NotReady would wipe the whole pool.
        let old: usize = self.old.iter().map(|set| set.replicas).sum();
        let budget = (old + current).saturating_sub(floor);

        let shrink = |set: &Counted<'_>, spare: usize| {
            let cut = set.replicas - set.survivors() + set.affordable(spare);
            set.scale(set.replicas - cut.min(budget).min(most))
        };
        // The unavailable ones of every set go before any that serve, the newest set's first: those of
        // a failed rollout never worked, while an older Machine may only be down for a moment.
        let unavailable = self.old.iter().rev().find_map(|set| shrink(set, 0));
        unavailable.or_else(|| self.old.iter().find_map(|set| shrink(set, spare)))
    }

    fn wait(&self) -> Option<Blocker> {
        let incomplete = || self.sets().filter(|it| it.footprint() != it.survivors());
        let ailing =
            self.sets().map(|it| it.set).filter(|set| set.machines.iter().any(Replica::awaits_remediation));
        let by_sets = incomplete().map(|it| it.set).chain(ailing).filter_map(|set| set.blocker.clone());
        // An outdated Machine that is down does not hide that nothing will replace it.
        let left_alone = |machine: &Replica| self.strategy == Strategy::OnDelete && !machine.deleting;
        let old = self.state.old.iter().flat_map(|set| &set.machines).filter(|machine| !left_alone(machine));
        // That a Machine is unhealthy says less than what keeps it from being replaced.
        let (unhealthy, others): (Vec<_>, Vec<_>) = old
            .chain(self.state.current.iter().flat_map(|set| &set.machines))
            .partition(|machine| machine.awaits_remediation());
        let leave = &self.state.leave;
        let permit = self.asks().iter().any(|ask| !leave.allows(ask)).then(|| leave.wait());
        let blockers =
            unavailable(others).into_iter().chain(permit).chain(by_sets).chain(unavailable(unhealthy));
        Blocker::foremost(blockers.chain(incomplete().map(Counted::catching_up))).or_else(|| {
            let old: Vec<_> =
                self.state.old.iter().flat_map(|set| &set.machines).map(|machine| &machine.name).collect();
            let message =
                format!("its strategy is OnDelete, and these Machines are outdated: {}", words::list(&old));
            (!old.is_empty()).then(|| {
                Blocker::new(Code::OnDelete, &self.state.object, message, "delete them, at your own pace")
            })
        })
    }
}
