//! etcd's membership rules, with its default `--strict-reconfig-check`.

/// Why etcd refuses a request, in etcd's own words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("etcdserver: no leader")]
    NoLeader,
    #[error("etcdserver: unhealthy cluster")]
    Unhealthy,
    #[error("etcdserver: member not found")]
    NotFound,
    #[error("etcdserver: Peer URLs already exists")]
    PeerExists,
    #[error("etcdserver: too many learner members in cluster")]
    TooManyLearners,
    #[error("etcdserver: can only promote a learner member which is in sync with leader")]
    LearnerNotReady,
    #[error("etcdserver: re-configuration failed due to not enough started members")]
    NotEnoughStarted,
    #[error("etcdserver: bad leader transferee")]
    BadTransferee,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub id: u64,
    /// A member has no name until it first starts.
    pub name: Option<String>,
    pub peer_url: String,
    pub learner: bool,
    pub running: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Etcd {
    members: Vec<Member>,
    leader: Option<u64>,
    last_id: u64,
}

/// How many of `voters` must agree.
pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

impl Etcd {
    /// A new cluster of one, as `kubeadm init` makes it.
    pub fn found(name: &str, peer_url: &str) -> Self {
        let first = Member {
            id: 1,
            name: Some(name.into()),
            peer_url: peer_url.into(),
            learner: false,
            running: true,
        };
        Self { members: vec![first], leader: Some(1), last_id: 1 }
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn member(&self, id: u64) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.learner)
    }

    pub fn leader(&self) -> Option<u64> {
        self.leader
    }

    pub fn has_quorum(&self) -> bool {
        self.voters().filter(|voter| voter.running).count() >= quorum(self.voters().count())
    }

    pub fn add_learner(&mut self, peer_url: &str) -> Result<u64, Refusal> {
        self.leader.ok_or(Refusal::NoLeader)?;
        if self.voters().any(|voter| !voter.running) {
            return Err(Refusal::Unhealthy);
        }
        if self.members.iter().any(|member| member.peer_url == peer_url) {
            return Err(Refusal::PeerExists);
        }
        if self.members.iter().any(|member| member.learner) {
            return Err(Refusal::TooManyLearners);
        }
        self.last_id += 1;
        let id = self.last_id;
        self.members.push(Member {
            id,
            name: None,
            peer_url: peer_url.into(),
            learner: true,
            running: false,
        });
        Ok(id)
    }

    /// The member's process starts. One that was removed exits again at once.
    pub fn start(&mut self, id: u64, name: &str) -> Result<(), Refusal> {
        let member = self.member_mut(id)?;
        member.name = Some(name.into());
        member.running = true;
        self.elect();
        Ok(())
    }

    /// The member's process dies, or is cut off.
    pub fn stop(&mut self, id: u64) {
        if let Ok(member) = self.member_mut(id) {
            member.running = false;
            self.elect();
        }
    }

    pub fn promote(&mut self, id: u64) -> Result<(), Refusal> {
        self.leader.ok_or(Refusal::NoLeader)?;
        let member = self.member_mut(id)?;
        if !member.running {
            return Err(Refusal::LearnerNotReady);
        }
        member.learner = false;
        Ok(())
    }

    pub fn remove(&mut self, id: u64) -> Result<(), Refusal> {
        self.leader.ok_or(Refusal::NoLeader)?;
        let member = self.member(id).ok_or(Refusal::NotFound)?;
        if !member.learner {
            let rest = || self.voters().filter(|voter| voter.id != id);
            if rest().count() == 0 {
                return Err(Refusal::NotEnoughStarted);
            }
            if member.running && rest().filter(|voter| voter.running).count() < quorum(rest().count()) {
                return Err(Refusal::Unhealthy);
            }
        }
        self.members.retain(|member| member.id != id);
        self.elect();
        Ok(())
    }

    pub fn move_leader(&mut self, to: u64) -> Result<(), Refusal> {
        self.leader.ok_or(Refusal::NoLeader)?;
        if !self.can_lead(to) {
            return Err(Refusal::BadTransferee);
        }
        self.leader = Some(to);
        Ok(())
    }

    fn member_mut(&mut self, id: u64) -> Result<&mut Member, Refusal> {
        self.members.iter_mut().find(|member| member.id == id).ok_or(Refusal::NotFound)
    }

    fn can_lead(&self, id: u64) -> bool {
        self.voters().any(|voter| voter.id == id && voter.running)
    }

    fn elect(&mut self) {
        let sitting = self.leader.filter(|id| self.can_lead(*id));
        let candidate = sitting.or_else(|| self.voters().find(|voter| voter.running).map(|voter| voter.id));
        self.leader = candidate.filter(|_| self.has_quorum());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(size: u64) -> Etcd {
        let mut etcd = Etcd::found("1", "peer-1");
        for n in 2..=size {
            let id = etcd.add_learner(&format!("peer-{n}")).unwrap();
            etcd.start(id, &n.to_string()).unwrap();
            etcd.promote(id).unwrap();
        }
        etcd
    }

    #[test]
    fn without_quorum_nothing_changes_until_a_member_returns() {
        let mut etcd = cluster(2);
        etcd.stop(2);
        assert_eq!(etcd.remove(2), Err(Refusal::NoLeader));
        etcd.start(2, "2").unwrap();
        assert_eq!(etcd.remove(2), Ok(()));
    }

    #[test]
    fn a_dead_voter_bars_joins_and_the_removal_of_live_ones() {
        let mut etcd = cluster(3);
        etcd.stop(1);
        assert_eq!(etcd.leader(), Some(2));
        assert_eq!(etcd.add_learner("peer-4"), Err(Refusal::Unhealthy));
        assert_eq!(etcd.remove(3), Err(Refusal::Unhealthy));
        assert_eq!(etcd.remove(1), Ok(()));
    }

    #[test]
    fn there_is_one_learner_at_a_time() {
        let mut etcd = cluster(1);
        let id = etcd.add_learner("peer-2").unwrap();
        assert_eq!(etcd.add_learner("peer-3"), Err(Refusal::TooManyLearners));
        assert_eq!(etcd.promote(id), Err(Refusal::LearnerNotReady));
    }
}
