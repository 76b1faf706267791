//! Sparing a machine for an update in place. It keeps its member, so quorum is counted among all the voters.

use super::{Etcd, Machine, Step, View};
use crate::in_place::Mark;
use crate::membership::Count;
use crate::{Blocker, Code};

impl<'a> View<'a> {
    /// The machine that is out for an update. Nothing else comes or goes meanwhile.
    pub(super) fn updating(&self) -> Option<(&'a Machine, &'a Mark)> {
        let marked = self.staying().filter_map(|machine| Some((machine, machine.replica.mark.as_deref()?)));
        marked.min_by_key(|(_, mark)| !mark.spared)
    }

    /// One that has been spared may stop at any moment, however healthy it looks.
    pub(super) fn none_spared(&self) -> Result<(), Blocker> {
        let spared = self.updating().filter(|(_, mark)| mark.spared);
        spared.map_or(Ok(()), |(machine, mark)| Err(mark.blocker(&machine.replica.name)))
    }

    pub(super) fn spare(&self, machine: &Machine, mark: &Mark) -> Result<Step, Blocker> {
        if !mark.drained {
            return Err(self.state.leave.refusal().unwrap_or_else(|| mark.blocker(&machine.replica.name)));
        }
        self.all_fit(|other| other == machine)?;
        if mark.version.is_some() {
            self.could_add(None)?;
        }
        let member = self.seats.of(machine);
        let others = Count::of(self.voters().filter(|voter| Some(*voter) != member)).healthy;
        let keeps_quorum = member.is_none() || others >= Count::of(self.voters()).needed;
        if !(mark.outage || (keeps_quorum && self.staying().count() > 1)) {
            let message = "the API would be away during its update";
            let remedy = "bring every etcd member back, or set the policy's updater.allowOutage";
            return Err(Blocker::new(Code::EtcdQuorumAtRisk, machine.replica.title(), message, remedy));
        }
        if let Some(step) = self.hand_over(machine)? {
            return Ok(step);
        }
        if let (Etcd::Stacked(membership), Some(member), Some(joined)) =
            (&self.state.etcd, member, machine.joined())
            && membership.leader == Some(member.id)
            && others > 0
        {
            return Ok(Step::MoveLeader { from: joined.node.clone(), to: self.successor(member)?.1.id });
        }
        Ok(Step::Spare { machine: machine.replica.name.clone(), id: mark.id.clone() })
    }
}
