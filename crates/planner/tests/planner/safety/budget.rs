//! What a policy promises, judged from the Machines and hosts. The ledger tells only when a decision was made.

use std::collections::{BTreeMap, BTreeSet};

use refit_api::node_update::Phase;
use refit_planner::model::{Action, Controller, Machine, Owner, Reboot, Update, World, Write};
use refit_planner::policy::{Ledger, UpdateStep};

use super::invariants::{Verdict, available, pool_of};

#[derive(Default)]
pub struct Auditor {
    /// The Machines with a Node that refit has deleted.
    wiped: BTreeSet<String>,
    /// How many of their places are still empty, by pool. The control plane's is `None`.
    owed: BTreeMap<Option<String>, usize>,
    /// The Machines that have been available.
    arrived: BTreeSet<String>,
    /// The holds that every controller has had the time to learn of.
    heeded: BTreeSet<String>,
    /// The Machines that had no Node when their owner last looked.
    nodeless: BTreeSet<String>,
    /// Those that were down then.
    down: BTreeSet<String>,
    /// The most that were out at once.
    pub peak: usize,
    /// How often an update has rebooted a host.
    pub reboots: usize,
}

/// Each pool's name, its `replicas` and its Machines.
fn pools(world: &World) -> impl Iterator<Item = (Option<String>, usize, Vec<(&String, &Machine)>)> {
    let workers = world.spec.pools.iter().map(|(name, pool)| (Some(name.as_str()), pool.replicas));
    [(None, world.spec.control_plane.replicas)].into_iter().chain(workers).map(|(pool, replicas)| {
        let machines = world.machines.iter().filter(|(_, machine)| pool_of(world, machine) == pool);
        (pool.map(Into::into), replicas, machines.collect())
    })
}

fn controller_of(machine: &Machine) -> Controller {
    match &machine.owner {
        Owner::ControlPlane => Controller::ControlPlane,
        Owner::Set(set) => Controller::Set(set.clone()),
    }
}

impl Auditor {
    pub fn check(
        &mut self,
        before: &World,
        action: &Action,
        write: Option<&Write>,
        after: &World,
    ) -> Verdict {
        let Some(budget) = after.governance.as_ref().map(|it| it.budget) else { return Ok(()) };
        if let Action::Look(controller) = action {
            for (name, machine) in after.machines.iter().filter(|(_, it)| controller_of(it) == *controller) {
                match machine.node {
                    None => self.nodeless.insert(name.clone()),
                    Some(_) => self.nodeless.remove(name),
                };
                match available(machine) {
                    false => self.down.insert(name.clone()),
                    true => self.down.remove(name),
                };
            }
        }
        match (action, write) {
            (_, Some(Write::DeleteMachine { machine: name }))
                if before.machines[name].deletion.is_none() && !self.nodeless.contains(name) =>
            {
                self.not_held(name)?;
                let pool = pool_of(after, &after.machines[name]);
                let owed = self.owed.entry(pool.map(Into::into)).or_default();
                // A control plane's empty place cannot be filled beside a dead member, so that goes on its seat.
                if !(pool.is_none() && *owed > 0 && self.down.contains(name)) {
                    self.wiped.insert(name.clone());
                    *owed += 1;
                }
            }
            (_, Some(Write::Reboot { machine })) => self.not_held(machine)?,
            (_, Some(Write::Update { update: Update::GoDown(_), .. })) => self.reboots += 1,
            (Action::Look(Controller::Issuer), _) => leaves_room(after, budget)?,
            _ => {}
        }
        self.follow_holds(after);

        let out = self.out(after);
        self.peak = self.peak.max(out.len());
        if out.len() > budget {
            return Err(format!("the budget of {budget} is exceeded by {out:?}"));
        }
        Ok(())
    }

    /// What refit has out of service: each host that it reboots for any cause, and each place from the deletion of its Machine
    /// until that has gone and another serves.
    fn out(&mut self, world: &World) -> Vec<String> {
        let mut out = Vec::new();
        for (pool, replicas, machines) in pools(world) {
            let staying = || machines.iter().filter(|(_, machine)| machine.deletion.is_none());
            let arrivals =
                staying().filter(|(name, it)| it.available && self.arrived.insert((*name).clone())).count();
            let empty =
                replicas.saturating_sub(staying().filter(|(name, _)| self.arrived.contains(*name)).count());
            let owed = self.owed.entry(pool.clone()).or_default();
            *owed = owed.saturating_sub(arrivals).min(empty);

            let going: Vec<_> = machines.iter().filter(|(name, _)| self.wiped.contains(*name)).collect();
            let unfilled = (going.len()..*owed).map(|_| format!("a place in {pool:?}"));
            let rebooting = staying().filter(|(_, machine)| {
                machine.reboot == Some(Reboot::Begun) || machine.updater.phase() == Some(Phase::Rebooting)
            });
            out.extend(going.into_iter().chain(rebooting).map(|(name, _)| (*name).clone()).chain(unfilled));
        }
        out
    }

    fn not_held(&self, machine: &str) -> Verdict {
        if self.heeded.contains(machine) {
            Err(format!("{machine} was taken out while it was held"))
        } else {
            Ok(())
        }
    }

    fn follow_holds(&mut self, world: &World) {
        for (name, machine) in &world.machines {
            let is_quiet = || {
                let acting = [controller_of(machine), Controller::Check(name.clone()), Controller::Issuer];
                acting.iter().all(|it| world.pending(it).next().is_none())
                    && !world.is_enabled(&Action::Look(Controller::Issuer))
            };
            if !machine.held {
                self.heeded.remove(name);
            } else if !self.heeded.contains(name) && is_quiet() {
                self.heeded.insert(name.clone());
            }
        }
    }
}

/// A machine that serves is let go only while those that are down, for any cause, leave room.
fn leaves_room(world: &World, budget: usize) -> Verdict {
    let Some(Write::Ledger { ledger, .. }) = world.pending(&Controller::Issuer).next() else { return Ok(()) };
    let step_in = |ledger: &Ledger, machine| Some(ledger.permit(machine)?.update.as_ref()?.step);
    let begins = |machine| {
        let before = world.governance.as_ref().and_then(|it| step_in(&it.ledger, machine));
        (before, step_in(ledger, machine)) == (Some(UpdateStep::Downloading), Some(UpdateStep::Draining))
    };
    let going = ledger.permits.iter().filter(|it| it.may_remove || begins(&it.machine)).map(|it| &it.machine);
    let serves = |machine: &Machine| available(machine) && machine.reboot != Some(Reboot::Begun);
    let going: Vec<_> = going.filter(|name| world.machines.get(*name).is_some_and(serves)).collect();
    // A worker that has been given up cannot be replaced until the control plane has rolled.
    let plane_goes = going.iter().all(|name| world.machines[*name].owner == Owner::ControlPlane);
    let lacking = |(pool, replicas, machines): (Option<_>, usize, Vec<(_, &Machine)>)| {
        let is_fine = |it: &Machine| serves(it) || (plane_goes && pool.is_some() && it.condemned);
        replicas.min(machines.len()).saturating_sub(machines.iter().filter(|(_, it)| is_fine(it)).count())
    };
    let down: usize = pools(world).map(lacking).sum();
    if !going.is_empty() && down + going.len() > budget {
        return Err(format!("the budget of {budget} lets {going:?} go while {down} are down"));
    }
    Ok(())
}
