//! Where the next machine goes, and which one leaves.

use std::cmp::Reverse;

use super::{Machine, View};

impl<'a> View<'a> {
    /// The domain with the fewest current machines, so that the spread is even when the rollout ends.
    pub(super) fn emptiest_domain(&self) -> Option<String> {
        let load = |domain: &&String| {
            let there = self.in_domain(Some(domain));
            (there.clone().filter(|machine| machine.outdated.is_none()).count(), there.count())
        };
        self.state.failure_domains.iter().min_by_key(load).cloned()
    }

    pub(super) fn victim(&self) -> Option<&'a Machine> {
        let leave = &self.state.leave;
        self.staying().min_by_key(|machine| {
            let domain = machine.failure_domain.as_ref();
            let in_known_domain = domain.is_some_and(|domain| self.state.failure_domains.contains(domain));
            (
                (!machine.replica.marked || leave.keeps(&machine.replica), machine.outdated.is_none()),
                (self.serves(machine), machine.replica.available),
                // Only among equally healthy ones, since no other can go beside one that is unwell.
                leave.order(&machine.replica),
                // The minor furthest from the spec's first, which narrows the skew.
                Reverse(
                    machine
                        .version
                        .as_ref()
                        .map(|version| version.minor().abs_diff(self.state.version.minor())),
                ),
                (in_known_domain, Reverse(self.in_domain(domain).count())),
                // Last among equals, so that a rollout moves the VIP once.
                machine.holds_vip(),
                (machine.replica.created, &machine.replica.name),
            )
        })
    }

    fn in_domain(&self, domain: Option<&String>) -> impl Iterator<Item = &'a Machine> + Clone {
        self.staying().filter(move |machine| machine.failure_domain.as_ref() == domain)
    }
}
