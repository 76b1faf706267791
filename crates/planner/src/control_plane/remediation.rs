//! Replacing the machines that a health check has given up.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use refit_api::control_plane::RemediationRecord;

use super::{Etcd, Machine, State, Step, View};
use crate::health::{after, kept};
use crate::{Blocker, Code, words};

const DEFAULT_MIN_HEALTHY_SECONDS: i32 = 3600;

impl State {
    /// The remediation whose replacement is yet to be created. It passes its record on to that.
    pub fn awaits_replacement(&self) -> Option<&RemediationRecord> {
        let record = self.remediating.as_ref()?;
        let spared =
            |machine: &Machine| machine.replica.name == record.machine && machine.departure.is_none();
        let over = |machine: &Machine| spared(machine) || machine.replaces.as_ref() == Some(record);
        (!self.machines.iter().any(over)).then_some(record)
    }
}

impl<'a> View<'a> {
    /// Deletes the first unhealthy machine that can go. `Err` says why none can.
    pub(super) fn remediate(&self) -> Result<Option<Step>, Blocker> {
        let mut held = None;
        for machine in self.condemned() {
            match self.replace(machine) {
                Ok(step) => return Ok(Some(step)),
                Err(why) => held = held.or(Some(kept(&machine.replica, why))),
            }
        }
        held.map_or(Ok(None), Err)
    }

    /// Deletes an unhealthy machine whose member may be what keeps others from leaving.
    pub(super) fn remediate_dead_weight(&self) -> Option<Step> {
        let mut dead = self.condemned().into_iter().filter(|machine| self.is_dead_weight(machine));
        dead.find_map(|machine| self.replace(machine).ok())
    }

    /// An unhealthy machine that waits for its turn, and beside which another can join meanwhile.
    pub(super) fn is_bearable(&self, machine: &Machine) -> bool {
        machine.replica.condemned && machine.departure.is_none() && !self.is_dead_weight(machine)
    }

    /// The worst first.
    fn condemned(&self) -> Vec<&'a Machine> {
        let mut all: Vec<_> = self.staying().filter(|machine| machine.replica.condemned).collect();
        all.sort_by_key(|machine| {
            let replica = &machine.replica;
            let order = self.state.leave.order(replica);
            (!self.is_dead_weight(machine), order, self.serves(machine), !replica.marked, replica.created)
        });
        all
    }

    /// Whether it adds nothing to the quorum. kubeadm may join no host beside it, so it waits for no other.
    fn is_dead_weight(&self, machine: &Machine) -> bool {
        let votes =
            self.seats.of(machine).is_some_and(|member| !member.learner && member.health.is_healthy());
        machine.joined().is_none() || !(votes || self.state.etcd == Etcd::External)
    }

    fn replace(&self, machine: &Machine) -> Result<Step, Blocker> {
        let record = self.record(machine)?;
        self.may_delete(machine)?;
        if !self.is_dead_weight(machine) {
            // One at a time, and only if its replacement could be created at once.
            self.all_fit(|other| other == machine || self.is_bearable(other))?;
            if self.state.machines.len() < self.state.replicas {
                // It may be this machine's version that keeps the missing one from coming.
                self.could_add(None)?;
                let message = "the control plane is a machine short";
                let remedy = "it is replaced once that one has joined";
                return Err(Blocker::new(Code::RemediationHeld, machine.replica.title(), message, remedy));
            }
        }
        Ok(Step::Remediate { record })
    }

    /// The record of remediating this machine now, unless it is a retry that the spec does not allow.
    pub(super) fn record(&self, machine: &Machine) -> Result<RemediationRecord, Blocker> {
        let (limits, now) = (&self.state.retries, self.state.now);
        let record = |retry_count| RemediationRecord {
            machine: machine.replica.name.clone(),
            timestamp: Time(now),
            retry_count,
        };
        let healthy_for = limits.min_healthy_period_seconds.unwrap_or(DEFAULT_MIN_HEALTHY_SECONDS);
        let Some(last) = machine.replaces.as_ref().filter(|last| now < after(last.timestamp.0, healthy_for))
        else {
            return Ok(record(0));
        };
        let hold = |why: String, remedy| {
            let message = format!("it replaces Machine/{}, which failed too, and {why}", last.machine);
            Err(Blocker::new(Code::RemediationHeld, machine.replica.title(), message, remedy))
        };
        if let Some(most) = limits.max_retry.filter(|most| last.retry_count >= *most) {
            let repeats = words::count(most.max(0).unsigned_abs() as usize, "repeat");
            let why = format!("remediation.maxRetry allows {repeats}");
            return hold(why, "find out why new machines fail, then correct the spec or delete the Machine");
        }
        let due = after(last.timestamp.0, limits.retry_period_seconds.unwrap_or(0));
        if limits.retry_period_seconds.is_some() && now < due {
            let why = format!("remediation.retryPeriodSeconds lasts until {due:.0}");
            return hold(why, "wait, or delete the Machine");
        }
        Ok(record(last.retry_count.saturating_add(1)))
    }
}
