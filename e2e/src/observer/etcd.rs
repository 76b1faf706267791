//! Invariants 1 and 7: quorum, and leadership.

use std::time::Instant;

use refit_planner::Health;
use refit_planner::membership::Membership;
use refit_planner::model::etcd::{Etcd, quorum};

use super::Violation;
use super::machines::Facts;

/// etcd's voters at one time.
#[derive(Clone)]
pub struct Sample {
    /// This was so at some time from then on.
    pub at: Instant,
    /// Whether it stayed so until the next sample.
    gapless: bool,
    voters: Vec<Voter>,
    leader: Option<u64>,
}

#[derive(Clone)]
struct Voter {
    id: u64,
    /// Its Node, which here is named after its host.
    name: String,
    live: bool,
}

impl Sample {
    pub fn exact(at: Instant, etcd: &Etcd) -> Self {
        let voters = etcd.voters().map(|m| Voter {
            id: m.id,
            name: m.name.clone().unwrap_or_default(),
            live: m.running,
        });
        Self { at, gapless: true, voters: voters.collect(), leader: etcd.leader() }
    }

    pub fn surveyed(at: Instant, membership: &Membership) -> Self {
        let voters = membership.members.iter().filter(|member| !member.learner).map(|member| Voter {
            id: member.id,
            name: member.name.clone().unwrap_or_default(),
            live: member.health == Health::Healthy,
        });
        Self { at, gapless: false, voters: voters.collect(), leader: membership.leader }
    }

    pub fn voters(&self) -> usize {
        self.voters.len()
    }

    /// A leader proves that a quorum lives, also when some of it was slow to answer a survey.
    pub fn live_voters(&self) -> usize {
        let answered = self.voters.iter().filter(|voter| voter.live).count();
        answered.max(self.leader.map_or(0, |_| quorum(self.voters())))
    }

    fn voter(&self, id: u64) -> Option<&Voter> {
        self.voters.iter().find(|voter| voter.id == id)
    }
}

pub fn judge(samples: &[Sample], facts: &Facts) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (before, after) in samples.iter().zip(samples.iter().skip(1)) {
        let mut dead = after.voters.iter().filter(|voter| !voter.live);
        if before.leader.is_some()
            && after.leader.is_none()
            && !facts.cluster_deleted
            && !dead.any(|voter| facts.faulted_hosts.contains(&voter.name))
        {
            let (live, voters) = (after.live_voters(), after.voters());
            violations
                .push(Violation(1, format!("etcd lost its quorum, with {live} of {voters} voters live")));
        }
        if let Some(leader) = before.leader.and_then(|id| before.voter(id))
            && before.gapless
            && after.voter(leader.id).is_none()
        {
            violations.push(Violation(7, format!("the member {} was removed while it led", leader.name)));
        }
    }

    for (host, released) in &facts.releases {
        let (earlier, later) = samples.split_at(samples.partition_point(|sample| sample.at < *released));
        let Some(before) = earlier.last() else { continue };
        let after = if before.gapless { Some(before) } else { later.first() };
        let mut own = before.voters.iter().filter(|voter| voter.name == *host);
        if own.any(|voter| after.is_some_and(|after| after.voter(voter.id).is_some())) {
            violations.push(Violation(1, format!("host {host} was released while its member still voted")));
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the invariants that this change to a cluster of `a`, the leader, and `b` breaks.
    fn broken(facts: impl FnOnce() -> Facts, change: impl FnOnce(&mut Etcd)) -> Vec<u8> {
        let mut etcd = Etcd::found("a", "peer-a");
        let b = etcd.add_learner("peer-b").unwrap();
        etcd.start(b, "b").and_then(|()| etcd.promote(b)).unwrap();
        let before = Sample::exact(Instant::now(), &etcd);
        let facts = facts();
        change(&mut etcd);
        judge(&[before, Sample::exact(Instant::now(), &etcd)], &facts).iter().map(|broken| broken.0).collect()
    }

    #[test]
    fn a_lost_quorum_is_a_violation_unless_the_test_cut_the_power() {
        assert_eq!(broken(Facts::default, |etcd| etcd.stop(2)), [1]);
        let faulted = || Facts { faulted_hosts: ["b".into()].into(), ..Facts::default() };
        assert_eq!(broken(faulted, |etcd| etcd.stop(2)), [0; 0]);
    }

    #[test]
    fn removing_the_leader_or_releasing_a_voter_is_a_violation() {
        assert_eq!(broken(Facts::default, |etcd| etcd.remove(2).unwrap()), [0; 0]);
        assert_eq!(broken(Facts::default, |etcd| etcd.remove(1).unwrap()), [7]);
        let released = || Facts { releases: vec![("b".into(), Instant::now())], ..Facts::default() };
        assert_eq!(broken(released, |etcd| etcd.remove(2).unwrap()), [1]);
    }
}
