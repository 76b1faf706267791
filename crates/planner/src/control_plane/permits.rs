//! Which of the control plane's steps take a permit.

use super::{Machine, Step, View};
use crate::health::kept;
use crate::policy::{Ask, Need, Reason};

impl<'a> View<'a> {
    /// The step if it is allowed, or else the wait for that; and what is asked for either way.
    pub(super) fn gate(&self, step: Step) -> (Step, Vec<Ask>) {
        let leave = &self.state.leave;
        let Some(ask) = leave.is_governed().then(|| self.ask_for(&step)).flatten() else {
            return (step, Vec::new());
        };
        let unhealthy = self.staying().find(|it| it.replica.condemned && ask.names(&it.replica));
        let wait = unhealthy.map_or_else(|| leave.wait(), |it| kept(&it.replica, leave.wait()));
        // A lost machine may have to wait for a window, and an unhealthy one need not wait with it.
        let instead = matches!(step, Step::Delete { .. }).then(|| self.remediate_dead_weight()).flatten();
        let instead =
            instead.and_then(|step| Some((self.ask_for(&step).filter(|other| *other != ask)?, step)));

        let (asks, steps): (Vec<_>, Vec<_>) = [(ask, step)].into_iter().chain(instead).unzip();
        let allowed = asks.iter().zip(steps).find(|(ask, _)| leave.allows(ask));
        (allowed.map_or(Step::Wait(wait), |(_, step)| step), asks)
    }

    fn ask_for(&self, step: &Step) -> Option<Ask> {
        let named = |name: &str| self.staying().map(|it| &it.replica).find(|it| it.name == name);
        match step {
            Step::Create { .. } if self.state.machines.iter().all(|it| it.outdated.is_none()) => None,
            // It takes nothing out, but it is the first of a spec that the others do not have.
            Step::Create { .. } if self.staying().count() < self.state.replicas => {
                Some(Ask { need: Need::Grow, reason: Reason::Remediation, machine: None })
            }
            Step::Create { .. } => Some(Ask::about(&self.victim()?.replica, Need::Add, Reason::Rollout)),
            Step::Delete { machine, .. } => Ask::to_retire(named(machine)?, self.reason_to_retire()),
            Step::Remediate { record } => {
                Some(Ask::about(named(&record.machine)?, Need::Remove, Reason::Remediation))
            }
            Step::Cordon { .. }
            | Step::MoveLeader { .. }
            | Step::RemoveMember { .. }
            | Step::Fence { .. }
            | Step::Release { .. }
            | Step::Spare { .. }
            | Step::Wait(_)
            | Step::Settled => None,
        }
    }

    fn reason_to_retire(&self) -> Reason {
        let (outdated, current): (Vec<&Machine>, Vec<_>) =
            self.staying().partition(|machine| machine.outdated.is_some());
        let surge = if outdated.is_empty() { 0 } else { self.state.max_surge.min(current.len()) };
        match outdated.len() + current.len() - surge > self.state.replicas {
            true => Reason::Surplus,
            false => Reason::Rollout,
        }
    }
}
