//! How large a set is, and how many of its Machines serve.

use super::{Set, Step};
use crate::machine_set::{RANKS, rank};
use crate::{Blocker, Code, words};

/// A set, with its Machines counted once for all the questions about its size.
pub(super) struct Counted<'a> {
    pub set: &'a Set,
    pub replicas: usize,
    /// Those that are not being deleted.
    pub staying: usize,
    /// Those that remain once the set has caught up with `replicas`, by [`rank`].
    pub remaining: [usize; RANKS.len()],
}

impl<'a> Counted<'a> {
    pub fn of(set: &'a Set) -> Self {
        let mut remaining = [0; RANKS.len()];
        for machine in &set.machines {
            if !machine.deleting {
                remaining[rank(machine)] += 1;
            }
        }
        let staying: usize = remaining.iter().sum();
        let mut surplus = staying.saturating_sub(set.replicas);
        for count in &mut remaining {
            *count -= spend(&mut surplus, *count);
        }
        Self { set, replicas: set.replicas, staying, remaining }
    }

    /// The most hosts that it has or may take.
    pub fn footprint(&self) -> usize {
        self.replicas.max(self.set.machines.len() + usize::from(self.set.creating))
    }

    pub fn survivors(&self) -> usize {
        self.staying.min(self.replicas)
    }

    /// Its survivors, and the Machine that it is too late to keep it from creating.
    pub fn begun(&self) -> usize {
        (self.staying + usize::from(self.set.creating)).min(self.replicas)
    }

    /// How many are available among the `most` survivors that would stay longest.
    pub fn available(&self, mut most: usize) -> usize {
        let longest = self.remaining.into_iter().zip(RANKS).rev();
        longest.map(|(count, available)| spend(&mut most, count) * usize::from(available)).sum()
    }

    /// How many survivors can go, in their order, if only `spare` of them may be available ones.
    pub fn affordable(&self, mut spare: usize) -> usize {
        let mut going = 0;
        for (count, available) in self.remaining.into_iter().zip(RANKS) {
            let taken = if available { spend(&mut spare, count) } else { count };
            going += taken;
            if taken < count {
                break;
            }
        }
        going
    }

    pub fn is_shrinking(&self) -> bool {
        self.staying > self.replicas
    }

    pub fn catching_up(&self) -> Blocker {
        let message = format!("it is scaling to {}", words::count(self.replicas, "machine"));
        let remedy = "if this lasts, read the MachineSet's conditions";
        Blocker::new(Code::MachineNotAvailable, format!("MachineSet/{}", self.set.name), message, remedy)
    }

    pub fn scale(&self, replicas: usize) -> Option<Step> {
        (replicas != self.replicas).then(|| Step::Scale { set: self.set.name.clone(), replicas })
    }
}

/// Takes up to `wanted` out of a budget.
fn spend(budget: &mut usize, wanted: usize) -> usize {
    let taken = wanted.min(*budget);
    *budget -= taken;
    taken
}
