//! Which etcd member is whose.

use std::collections::BTreeMap;

use super::{Departure, Machine, Progress};
use crate::membership::{FENCE_URL, Member, Membership};

#[derive(Debug, Default)]
pub(super) struct Seats<'a> {
    by_machine: BTreeMap<&'a str, &'a Member>,
    /// Machines that have a host and no known member. Any stray could be theirs.
    pub unseated: Vec<&'a Machine>,
    /// Members that no machine is known to hold.
    pub strays: Vec<&'a Member>,
    pub fence: Option<&'a Member>,
}

impl<'a> Seats<'a> {
    /// Matches by name, then by peer URL, then by elimination. A member has no name before it starts,
    /// and a host may run with addresses that inspection did not see.
    pub fn assign(machines: &'a [Machine], membership: &'a Membership) -> Self {
        let (fences, strays): (Vec<_>, _) =
            membership.members.iter().partition(|member| member.learner && member.peer_urls == [FENCE_URL]);
        // A released machine has given its member up. Any that it still has is a stray.
        let holds = |machine: &&Machine| {
            machine.departure != Some(Departure::Released) && machine.progress != Progress::Hostless
        };
        let unseated = machines.iter().filter(holds).collect();
        let mut seats =
            Self { by_machine: BTreeMap::new(), unseated, strays, fence: fences.first().copied() };

        seats.pair(|machine, member| {
            machine.joined().is_some_and(|joined| member.name.as_ref() == Some(&joined.node))
        });
        seats.pair(|machine, member| {
            member.peer_urls.iter().any(|url| machine.addresses.iter().any(|a| a == host_of(url)))
        });
        if let [stray] = seats.strays.as_slice() {
            // A member that has started bears its Node's name, so it is not that of a machine with another.
            let mut candidates =
                seats.unseated.iter().filter(|machine| stray.name.is_none() || machine.joined().is_none());
            if let (Some(&only), None) = (candidates.next(), candidates.next())
                && only.progress == Progress::Joining
            {
                seats.pair(|machine, _| machine == only);
            }
        }
        seats
    }

    pub fn of(&self, machine: &Machine) -> Option<&'a Member> {
        self.by_machine.get(machine.replica.name.as_str()).copied()
    }

    fn pair(&mut self, matches: impl Fn(&Machine, &Member) -> bool) {
        self.unseated.retain(|machine| {
            let place = self.strays.iter().position(|member| matches(machine, member));
            place
                .map(|place| self.by_machine.insert(&machine.replica.name, self.strays.remove(place)))
                .is_none()
        });
    }
}

fn host_of(url: &str) -> &str {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest);
    authority.rsplit_once(':').map_or(authority, |(host, _)| host).trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_peer_url_gives_its_address_in_either_family() {
        assert_eq!(
            ["https://10.0.0.1:2380", "https://[fd00::1]:2380"].map(super::host_of),
            ["10.0.0.1", "fd00::1"]
        );
    }
}
