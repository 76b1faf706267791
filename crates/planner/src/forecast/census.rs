//! An owner's machines, counted as a policy's budget counts them, and what it asks the warden with that count.

use super::site::Site;
use super::warden::Move;
use crate::Replica;
use crate::deployment::Set;
use crate::machine_set::{Step, in_deletion_order};
use crate::policy::Reason;

#[derive(Default)]
pub(super) struct Census {
    pub replicas: usize,
    pub serving: usize,
    pub coming: usize,
    pub deleting: usize,
    /// Not available, and not on their way.
    pub down: usize,
    /// Those that serve and are up to date.
    pub current: usize,
    /// Those that are outdated, and that the owner is to replace.
    pub due: usize,
    /// Those that are outdated and held.
    pub kept: Vec<String>,
}

impl Census {
    /// Each machine comes with whether it is outdated. `None` without a policy.
    pub fn of<'a>(
        site: &Site,
        replicas: usize,
        machines: impl Iterator<Item = (&'a Replica, bool)>,
    ) -> Option<Self> {
        let (warden, mut census) = (site.warden.as_ref()?, Self { replicas, ..Self::default() });
        let is_coming = |name| site.lives.get(name).is_some_and(|life| life.step.is_some() || !life.placed);
        for (machine, outdated) in machines {
            match () {
                () if machine.deleting => census.deleting += 1,
                () if machine.available => census.serving += 1,
                () if is_coming(&machine.name) => census.coming += 1,
                () => census.down += 1,
            }
            match () {
                () if machine.deleting => {}
                () if !outdated => census.current += usize::from(machine.available),
                () if warden.hold(&machine.name).is_some() => census.kept.push(machine.name.clone()),
                () => census.due += 1,
            }
        }
        Some(census)
    }

    pub fn total(&self) -> usize {
        self.serving + self.coming + self.deleting + self.down
    }

    pub fn surge(&self) -> usize {
        self.total().saturating_sub(self.replicas)
    }

    /// The replacements that are under way: the surge, and the places that wait to be filled.
    pub fn seats(&self) -> usize {
        self.surge() + self.replicas.saturating_sub(self.serving + self.down)
    }

    /// The machines that are out for any cause, or missing.
    pub fn out(&self) -> usize {
        (self.deleting + self.down).max(self.replicas.saturating_sub(self.serving))
    }
}

impl Site {
    /// Tells the policy where an owner stands. As in what follows, there is no census without one.
    pub fn report(&mut self, owner: &str, census: Option<&Census>) {
        if let Some((warden, census)) = self.warden.as_mut().zip(census) {
            warden.look(self.clock, owner, census);
        }
    }

    /// How many of the machines that an owner wants it may create now. Filling its places takes no permit.
    pub fn may_create(&mut self, owner: &str, census: Option<&Census>, wanted: usize) -> usize {
        let Some((warden, census)) = self.warden.as_mut().zip(census) else { return wanted };
        match census.replicas.saturating_sub(census.total()) {
            0 if census.due + census.kept.len() == 0 => wanted,
            0 => usize::from(warden.lets(self.clock, owner, census, Move::Surge)),
            vacant => wanted.min(vacant),
        }
    }

    pub fn may_delete(
        &mut self,
        owner: &str,
        census: Option<&Census>,
        machine: &Replica,
        outdated: bool,
    ) -> bool {
        let Some((warden, census)) = self.warden.as_mut().zip(census) else { return true };
        let reason = match (machine.condemned, outdated) {
            (true, _) => Reason::Remediation,
            _ if self.lives.get(&machine.name).is_some_and(|life| !life.joined) => return true,
            (false, true) => Reason::Rollout,
            (false, false) => Reason::Surplus,
        };
        !warden.keeps(owner, &machine.name)
            && warden.lets(self.clock, owner, census, Move::Remove { reason, serves: machine.available })
    }

    /// As much of a set's step as may be taken now. Machines go one by one, and the held ones are passed over.
    pub fn ration(
        &mut self,
        owner: &str,
        census: &Census,
        set: &Set,
        outdated: bool,
        step: Step,
    ) -> Option<Step> {
        let mut first_of = |machines: Vec<&Replica>| {
            let first = machines.iter().find(|machine| !self.is_held(&machine.name)).or(machines.first())?;
            self.may_delete(owner, Some(census), first, outdated).then(|| vec![first.name.clone()])
        };
        match step {
            Step::Delete { .. } => first_of(in_deletion_order(&set.machines, set.order))
                .map(|machines| Step::Delete { machines }),
            Step::Remediate { machines } => {
                let due = set.machines.iter().filter(|machine| machines.contains(&machine.name));
                first_of(due.collect()).map(|machines| Step::Remediate { machines })
            }
            Step::Create { count } => {
                let count = self.may_create(owner, Some(census), count);
                (count > 0).then_some(Step::Create { count })
            }
            _ => None,
        }
    }

    pub fn is_held(&self, machine: &str) -> bool {
        self.warden.as_ref().is_some_and(|warden| warden.hold(machine).is_some())
    }
}
