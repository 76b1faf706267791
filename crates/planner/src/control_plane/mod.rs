//! Growing, shrinking and rolling a control plane, one machine at a time.
//!
//! Each look at the cluster yields at most one step. In order of precedence: see a deleted machine
//! out, clear members that belong to no machine, see an update in place through, drop an outdated machine that serves nothing, delete
//! an unhealthy one, and then add or remove a machine if all the others are healthy.

mod choice;
mod departure;
mod fitness;
mod handoff;
mod in_place;
mod permits;
mod remediation;
mod seats;
mod state;

use refit_api::control_plane::RemediationRecord;

pub use self::handoff::Vip;
use self::seats::Seats;
pub use self::state::{Departure, Etcd, Joined, Machine, Progress, State, causes, outdated};
use crate::membership::MemberId;
use crate::policy::Ask;
use crate::{Blocker, Code, health, skew};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// With `first`, the machine runs `kubeadm init`.
    Create {
        first: bool,
        failure_domain: Option<String>,
    },
    Delete {
        machine: String,
        why: String,
    },
    /// Record this on the control plane, and delete the unhealthy machine that it names.
    Remediate {
        record: RemediationRecord,
    },
    /// Cordon the Node, which makes its agent yield the VIP, and note the time on it.
    Cordon {
        node: String,
    },
    /// `from` is the leader's Node.
    MoveLeader {
        from: String,
        to: MemberId,
    },
    /// `via` is the Node of a healthy member that stays.
    RemoveMember {
        id: MemberId,
        via: String,
    },
    /// Add a placeholder learner, so that a deleted machine cannot join while it is being powered off.
    Fence {
        via: String,
    },
    /// Remove the hook, which lets the host be wiped.
    Release {
        machine: String,
    },
    /// Note on the Machine that this update in place may stop it.
    Spare {
        machine: String,
        id: String,
    },
    Wait(Blocker),
    Settled,
}

pub fn plan(state: &State) -> Step {
    decide(state).0
}

/// [`plan`], with the permits that it asks for.
pub fn decide(state: &State) -> (Step, Vec<Ask>) {
    let view = View { state, seats: state.seats() };
    view.gate(view.plan().unwrap_or_else(Step::Wait))
}

/// The machine that a rollout takes next.
pub(crate) fn victim(state: &State) -> Option<&Machine> {
    View { state, seats: state.seats() }.victim()
}

/// The state, with etcd's members matched to machines.
struct View<'a> {
    state: &'a State,
    seats: Seats<'a>,
}

impl<'a> View<'a> {
    fn plan(&self) -> Result<Step, Blocker> {
        let state = self.state;
        if !state.initialized {
            return self.initialize();
        }
        if state.machines.is_empty() {
            let message = "it was initialized, and no machine is left";
            let remedy = "restore the Machines or etcd from a backup, or delete the cluster";
            return Err(Blocker::new(Code::LastControlPlaneMachine, state.title(), message, remedy));
        }
        if let Etcd::Unreachable(blocker) = &state.etcd {
            return Err(blocker.clone());
        }
        self.none_spared()?;
        if let Some(step) = self.see_out()? {
            return Ok(step);
        }
        if let Some(step) = self.clear_strays()? {
            return Ok(step);
        }
        if let Some((machine, mark)) = self.updating() {
            return self.spare(machine, mark);
        }
        if let Some(machine) = self.lost() {
            return self.delete(machine);
        }
        match self.remediate() {
            Ok(Some(step)) => Ok(step),
            Ok(None) => self.resize(),
            // A machine that must be kept stops nothing else, such as adding the one that it waits for.
            Err(held) => self.resize().ok().filter(|step| *step != Step::Settled).ok_or(held),
        }
    }

    fn staying(&self) -> impl Iterator<Item = &'a Machine> + Clone + use<'a> {
        self.state.machines.iter().filter(|machine| machine.departure.is_none())
    }

    /// An outdated machine that need not wait for its turn.
    fn lost(&self) -> Option<&'a Machine> {
        let lost = self.staying().filter(|machine| machine.outdated.is_some() && self.is_lost(machine));
        lost.min_by_key(|machine| self.state.leave.order(&machine.replica))
    }

    fn initialize(&self) -> Result<Step, Blocker> {
        let Some(first) = self.state.machines.first() else { return self.create() };
        let name = first.replica.name.clone();
        match (first.departure, &first.outdated, &first.progress) {
            (Some(Departure::AtHook), ..) => Ok(Step::Release { machine: name }),
            (None, Some(why), Progress::Hostless) => Ok(Step::Delete { machine: name, why: why.clone() }),
            (None, ..) if first.replica.condemned => {
                let record = self.could_add(Some(first)).and_then(|()| self.record(first));
                record
                    .map(|record| Step::Remediate { record })
                    .map_err(|why| health::kept(&first.replica, why))
            }
            // It may be a working cluster that refit merely cannot reach, so wiping it is the operator's call.
            (None, Some(why), _) => Err(Blocker {
                remedy: format!(
                    "it is also outdated ({why}): if it will never come up, delete {}",
                    first.replica.title()
                ),
                ..first.replica.wait()
            }),
            _ => Err(first.replica.wait()),
        }
    }

    fn resize(&self) -> Result<Step, Blocker> {
        let state = self.state;
        // Only the last machine that serves gets this far while being deleted, and it counts as outdated.
        let rolling =
            state.machines.iter().any(|machine| machine.outdated.is_some() || machine.departure.is_some());
        let (count, limit) =
            (state.machines.len(), state.replicas + if rolling { state.max_surge } else { 0 });
        if rolling && limit < 2 {
            let message = "with one replica and maxSurge 0, its only machine would have to go first";
            return Err(Blocker::new(Code::InvalidSpec, state.title(), message, "set maxSurge to 1"));
        }
        if count < limit {
            self.all_fit(|machine| self.is_bearable(machine))?;
            return self.create();
        }
        if count > limit
            && let Some(hostless) = self.staying().find(|machine| machine.progress == Progress::Hostless)
        {
            return self.delete(hostless);
        }
        if (count > limit || self.staying().any(|machine| machine.outdated.is_some()))
            && let Some(victim) = self.victim()
        {
            self.all_fit(|machine| machine == victim)?;
            if victim.replica.available {
                self.all_available()?;
            }
            return self.delete(victim);
        }
        self.all_fit(|_| false)?;
        self.all_available()?;
        Ok(Step::Settled)
    }

    fn create(&self) -> Result<Step, Blocker> {
        self.could_add(None)?;
        Ok(Step::Create { first: !self.state.initialized, failure_domain: self.emptiest_domain() })
    }

    fn delete(&self, victim: &Machine) -> Result<Step, Blocker> {
        self.may_delete(victim)?;
        let why = victim.outdated.clone().unwrap_or_else(|| "there are more machines than replicas".into());
        Ok(Step::Delete { machine: victim.replica.name.clone(), why })
    }

    fn may_delete(&self, victim: &Machine) -> Result<(), Blocker> {
        // Nothing is given up for a replacement that cannot come.
        let current =
            self.staying().filter(|machine| machine.outdated.is_none() && *machine != victim).count();
        if self.state.machines.len() <= self.state.replicas + self.state.max_surge
            && current < self.state.replicas
        {
            self.could_add(Some(victim))?;
        }
        self.can_spare(victim)
    }

    /// Whether a machine of the spec's version could be created and join, once `without` has gone.
    fn could_add(&self, without: Option<&Machine>) -> Result<(), Blocker> {
        let state = self.state;
        if let Some(hold) = &state.hold {
            return Err(hold.clone());
        }
        let others =
            state.machines.iter().filter(|machine| Some(*machine) != without && machine.joined().is_some());
        let running: Vec<_> = others.filter_map(|machine| machine.version.clone()).collect();
        let moving = running.iter().all(|version| version.series() < state.version.series());
        let behind = state.oldest_worker.as_ref().filter(|_| moving);
        skew::control_plane_target(&state.version, &running)
            .and_then(|()| {
                behind.map_or(Ok(()), |kubelet| skew::kubelet_left_behind(&state.version, kubelet))
            })
            .map_err(|violation| violation.blocks(&state.title()))
    }
}
