//! Taking a deleted machine out of etcd before its host is wiped.

use super::{Departure, Etcd, Machine, Step, View};
use crate::membership::Member;
use crate::{Blocker, Code};

impl View<'_> {
    /// The next step for the machines being deleted. `None` if there are none, or only the last one
    /// that serves, which needs a replacement first.
    pub(super) fn see_out(&self) -> Result<Option<Step>, Blocker> {
        let mut departing: Vec<_> =
            self.state.machines.iter().filter(|machine| machine.departure.is_some()).collect();
        // Removing a member that does not work raises the margin for removing one that does.
        departing.sort_by_key(|machine| self.serves(machine));
        if let [only] = departing.as_slice()
            && only.departure != Some(Departure::Released)
            && self.can_spare(only).is_err_and(|blocker| blocker.code == Code::LastControlPlaneMachine)
        {
            return Ok(None);
        }
        let mut blockers = Vec::new();
        for machine in &departing {
            let at_hook = machine.departure == Some(Departure::AtHook);
            match if at_hook { self.depart(machine) } else { Err(machine.replica.wait()) } {
                Ok(step) => return Ok(Some(step)),
                Err(blocker) => blockers.push(blocker),
            }
        }
        let Some(blocker) = Blocker::foremost(blockers) else { return Ok(None) };
        // What holds them all at the hook may be the member of a machine that is due to go anyway.
        let stalled = departing.iter().all(|machine| machine.departure == Some(Departure::AtHook));
        let lost = || self.delete(self.lost()?).ok();
        let unblock = || stalled.then(|| lost().or_else(|| self.remediate_dead_weight())).flatten();
        // A released host can still join by itself until it loses power.
        self.clear_strays().ok().flatten().or_else(unblock).map(Some).ok_or(blocker)
    }

    fn depart(&self, machine: &Machine) -> Result<Step, Blocker> {
        self.can_spare(machine)?;
        if let Some(step) = self.hand_over(machine)? {
            return Ok(step);
        }
        let release = Ok(Step::Release { machine: machine.replica.name.clone() });
        let Etcd::Stacked(membership) = &self.state.etcd else { return release };

        if let Some(member) = self.seats.of(machine) {
            // The fence goes up when a host is released. One released beside a larger etcd has none.
            if !member.learner
                && self.voters().count() == 2
                && let Some(joiner) = self.released_joiner()
            {
                return Err(joiner.replica.wait());
            }
            return match machine.joined() {
                Some(joined) if membership.leader == Some(member.id) => {
                    Ok(Step::MoveLeader { from: joined.node.clone(), to: self.successor(member)?.1.id })
                }
                _ => self.remove(member),
            };
        }
        if let Some(stray) = self.seats.strays.first() {
            let rival = self.seats.unseated.iter().find(|other| other.departure.is_none());
            return rival.map_or_else(|| self.remove_stray(stray), |rival| Err(rival.replica.wait()));
        }
        // A host on its way up may join after this look and then lose power. Beside two voters that
        // leaves a stray to clear. Beside one it ends the quorum, so the way in is barred first.
        if machine.may_yet_join() && self.voters().count() == 1 && self.seats.fence.is_none() {
            return Ok(Step::Fence { via: self.best_voter(None)?.0.into() });
        }
        release
    }

    /// Removes members that no machine can hold, and the fence once it has nothing to bar.
    pub(super) fn clear_strays(&self) -> Result<Option<Step>, Blocker> {
        let barred =
            self.state.machines.iter().any(|machine| machine.departure.is_some() && machine.may_yet_join());
        if let Some(fence) = self.seats.fence.filter(|_| !barred) {
            return self.remove(fence).map(Some);
        }
        let stray = self.seats.strays.first().filter(|_| self.seats.unseated.is_empty());
        stray.map(|stray| self.remove_stray(stray)).transpose()
    }

    fn remove_stray(&self, stray: &Member) -> Result<Step, Blocker> {
        let leaving =
            |machine: &Machine| matches!(machine.departure, Some(Departure::AtHook | Departure::Released));
        let explained =
            self.state.machines.iter().any(|machine| leaving(machine) && self.seats.of(machine).is_none());
        // A working member is more likely to have lost its Machine, as in a partial restore, than to be litter.
        if stray.health.is_healthy() && !explained {
            let message = format!(
                "etcd member {} is healthy, but belongs to no Machine",
                stray.name.as_deref().unwrap_or_default()
            );
            let remedy = "restore its Machine, or power its host off and refit removes it";
            return Err(Blocker::new(Code::EtcdMemberUnknown, self.state.title(), message, remedy));
        }
        self.quorum_without(stray, self.state.title())?;
        self.remove(stray)
    }

    fn released_joiner(&self) -> Option<&Machine> {
        let running_free =
            |machine: &&Machine| machine.departure == Some(Departure::Released) && machine.may_yet_join();
        self.state.machines.iter().find(running_free).filter(|_| self.seats.fence.is_none())
    }

    /// A leader that answers hands over first, even if no Machine has its Node yet. A released host is not
    /// waited for: it may lose power at any moment, and a dead voter costs more than an election.
    fn remove(&self, member: &Member) -> Result<Step, Blocker> {
        let (via, successor) = self.successor(member)?;
        let leads = matches!(&self.state.etcd, Etcd::Stacked(etcd) if etcd.leader == Some(member.id));
        let is_released = self.seats.strays.contains(&member)
            && self.state.machines.iter().any(|machine| machine.departure == Some(Departure::Released));
        Ok(match member.name.clone().filter(|_| leads && member.health.is_healthy() && !is_released) {
            Some(from) => Step::MoveLeader { from, to: successor.id },
            None => Step::RemoveMember { id: member.id, via: via.into() },
        })
    }

    pub(super) fn successor(&self, member: &Member) -> Result<(&str, &Member), Blocker> {
        self.best_voter(Some(member))
    }

    /// The Node and member of the healthy voter that will stay longest.
    fn best_voter(&self, except: Option<&Member>) -> Result<(&str, &Member), Blocker> {
        let seated = self
            .state
            .machines
            .iter()
            .filter_map(|machine| Some((machine, machine.joined()?, self.seats.of(machine)?)));
        seated
            .filter(|(.., member)| Some(*member) != except && !member.learner && member.health.is_healthy())
            .max_by_key(|(machine, ..)| {
                (machine.departure.is_none(), machine.outdated.is_none(), machine.replica.created)
            })
            .map(|(_, joined, member)| (joined.node.as_str(), member))
            .ok_or_else(|| {
                let message = "no healthy etcd member would remain";
                Blocker::new(
                    Code::EtcdQuorumAtRisk,
                    self.state.title(),
                    message,
                    "bring the other members back",
                )
            })
    }
}
