//! A MachineDeployment's steps under a policy, where each machine goes by name and with a permit.
//!
//! An old set that has been scaled down deletes only what its deployment still asks for. So a machine counts
//! as staying until it is being deleted, and whether the pool can spare it is judged anew at each look.

use super::{Counted, Step, View};
use crate::Replica;
use crate::machine_set::in_deletion_order;
use crate::policy::{Ask, Need, Reason};

/// What the deployment would do at once, if it were let.
pub(super) struct Wishes<'a> {
    /// Old machines to delete, with the permit that each takes.
    going: Vec<(&'a Replica, Option<Ask>)>,
    /// The size that the strategy allows the current set, and the part of that which takes no permit.
    wanted: usize,
    free: usize,
    adds: Vec<Ask>,
}

impl Wishes<'_> {
    /// Deletions first: with one seat and no spare host, a surge would wait for good.
    pub(super) fn asks(self) -> Vec<Ask> {
        self.going.into_iter().filter_map(|(_, ask)| ask).chain(self.adds).collect()
    }
}

impl<'a> View<'a> {
    pub(super) fn permitted_change(&self) -> Option<Step> {
        if let Some(step) = self.move_upgraded() {
            return Some(step);
        }
        let wishes = self.wishes();
        match self.rollout_hold() {
            None => (self.forget_missing())
                .or_else(|| self.size_as_permitted(&wishes))
                .or_else(|| self.retire_as_permitted(&wishes)),
            Some(_) => (self.scale_current_in())
                .or_else(|| self.forget_surplus())
                .or_else(|| self.retire_as_permitted(&wishes))
                .or_else(|| self.keep_to_surge())
                .or_else(|| self.scale_while_paused()),
        }
    }

    /// The set that a machine leaves is scaled down first, or it would replace it. It deletes none for that,
    /// as it has no permit.
    fn move_upgraded(&self) -> Option<Step> {
        self.machines().filter(|(_, machine)| machine.mark.is_none()).find_map(|(from, machine)| {
            machine.bound_for.as_ref()?;
            let to = self.sets().find(|set| machine.is_bound_for(set.set))?.set.name.clone();
            let scale = from.scale(from.replicas.min(from.staying - 1)).filter(|_| from.set.name != to);
            Some(scale.unwrap_or(Step::Move { machine: machine.name.clone(), set: to }))
        })
    }

    pub(super) fn wishes(&self) -> Wishes<'a> {
        let (leave, line, held) = (&self.state.leave, self.line(), self.rollout_hold().is_some());
        let going = self.going(&line, held);

        let (staying, survivors) = self.current.as_ref().map_or((0, 0), |it| (it.staying, it.survivors()));
        let begun = self.current.as_ref().map_or(0, Counted::begun);
        let mut wanted = self.room().max(staying).max(begun).min(self.replicas);
        // When `replicas` falls, the outdated Machines that can go do so before any current one.
        if going.iter().any(|(machine, _)| !leave.keeps(machine)) {
            wanted = wanted.max(survivors);
        }
        let vacant = self.replicas.saturating_sub(line.len());
        let free = vacant.max(staying).min(wanted);

        // Each surge that exists stands for one old machine, likeliest one whose permit has been used.
        let others_left = line.iter().any(|machine| !leave.keeps(machine));
        let mut line = line;
        line.sort_by_key(|machine| leave.permit(machine).map_or((true, false), |it| (false, it.may_add)));
        let adds = (line.into_iter().skip(free.saturating_sub(vacant)))
            .filter(|machine| going.iter().all(|(other, _)| other != machine))
            .filter(|machine| !(others_left && leave.keeps(machine)))
            .take(if held { 0 } else { wanted - free })
            .map(|machine| Ask::about(machine, Need::Add, Reason::Rollout))
            .collect();
        Wishes { going, wanted, free, adds }
    }

    /// The old machines, first to go first. Among equals, the sets take turns as in [`Self::shrink_old`].
    fn line(&self) -> Vec<&'a Replica> {
        let mut line = Vec::new();
        for (age, set) in self.state.old.iter().enumerate() {
            let turn = |machine: &Replica| if machine.available { age } else { usize::MAX - age };
            line.extend(in_deletion_order(&set.machines, set.order).into_iter().map(|it| (turn(it), it)));
        }
        line.sort_by_cached_key(|(turn, machine)| (self.state.leave.order(machine), !machine.marked, *turn));
        line.into_iter().map(|(_, machine)| machine).collect()
    }

    /// Within the limits of [`Self::shrink_old`].
    fn going(&self, line: &[&'a Replica], held: bool) -> Vec<(&'a Replica, Option<Ask>)> {
        let surplus = self.surplus(line.len());
        let (floor, most) = if held { (self.replicas, surplus) } else { (self.floor(), usize::MAX) };
        let current = self.current.as_ref().map_or(0, |set| set.available(self.replicas));
        let serving = line.iter().filter(|machine| machine.available).count();
        let (budget, spare) =
            ((line.len() + current).saturating_sub(floor), (serving + current).saturating_sub(floor));
        let ask = |(place, machine)| {
            (
                machine,
                Ask::to_retire(machine, if place < surplus { Reason::Surplus } else { Reason::Rollout }),
            )
        };
        self.state.leave.offer(line, budget.min(most), spare).into_iter().enumerate().map(ask).collect()
    }

    fn size_as_permitted(&self, Wishes { wanted, free, adds, .. }: &Wishes<'_>) -> Option<Step> {
        let permitted = free + adds.iter().filter(|ask| self.state.leave.allows(ask)).count();
        match &self.current {
            None => Some(Step::CreateSet { replicas: permitted }),
            // What has been allowed once is not taken back, or the set would delete a Machine for it.
            Some(set) => set.scale(permitted.max(set.replicas.min(*wanted))),
        }
    }

    fn retire_as_permitted(&self, wishes: &Wishes<'_>) -> Option<Step> {
        let allowed = |ask: &Option<Ask>| ask.as_ref().is_none_or(|ask| self.state.leave.allows(ask));
        self.old.iter().find_map(|set| {
            let own = wishes.going.iter().filter(|(it, ask)| allowed(ask) && set.set.machines.contains(it));
            let going = own.count();
            set.scale(set.replicas.min(set.staying - going)).filter(|_| going > 0)
        })
    }

    /// What a lower `replicas` leaves over comes first out of the Machines that old sets have yet to replace.
    fn forget_surplus(&self) -> Option<Step> {
        let surplus = self.surplus(self.old.iter().map(|set| set.replicas.max(set.staying)).sum());
        let forget = |set: &Counted<'_>| set.scale(set.survivors().max(set.replicas.saturating_sub(surplus)));
        self.old.iter().rev().find_map(forget)
    }
}
