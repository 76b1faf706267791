//! Keeping a MachineSet at its number of Machines.

use refit_api::cluster::DeletionOrder;

use crate::{Blocker, Replica};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub replicas: usize,
    pub order: DeletionOrder,
    pub machines: Vec<Replica>,
    /// Why no Machine may be created now.
    pub hold: Option<Blocker>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Create { count: usize },
    Delete { machines: Vec<String> },
    Wait(Blocker),
    Settled,
}

pub fn plan(state: &State) -> Step {
    let staying = in_deletion_order(&state.machines, state.order);
    if staying.len() > state.replicas {
        let surplus = &staying[..staying.len() - state.replicas];
        return Step::Delete { machines: surplus.iter().map(|machine| machine.name.clone()).collect() };
    }
    // A Machine that is being deleted still has its host, so its replacement waits for it.
    if state.machines.len() < state.replicas {
        let count = state.replicas - state.machines.len();
        return state.hold.clone().map_or(Step::Create { count }, Step::Wait);
    }
    unavailable(&state.machines).map_or(Step::Settled, Step::Wait)
}

/// The Machines that are not being deleted, first to go first. The MachineDeployment relies on this
/// order to know what lowering `replicas` will cost.
pub fn in_deletion_order(machines: &[Replica], order: DeletionOrder) -> Vec<&Replica> {
    let mut staying: Vec<_> = machines.iter().filter(|machine| !machine.deleting).collect();
    staying.sort_by_key(|machine| {
        let age = match order {
            DeletionOrder::Oldest => machine.created.as_second(),
            DeletionOrder::Newest => -machine.created.as_second(),
            // Names end in random letters.
            DeletionOrder::Random => 0,
        };
        (!machine.marked, machine.available, age, &machine.name)
    });
    staying
}

pub(crate) fn unavailable<'a>(machines: impl IntoIterator<Item = &'a Replica>) -> Option<Blocker> {
    Blocker::foremost(machines.into_iter().filter(|machine| !machine.available).map(Replica::wait))
}
