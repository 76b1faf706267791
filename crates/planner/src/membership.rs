//! etcd's members, as they were seen.

use crate::Health;

pub type MemberId = u64;

/// The peer URL of the placeholder learner that bars a doomed machine from joining. Nothing answers there.
pub const FENCE_URL: &str = "https://127.0.0.1:9";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    /// A member has no name until it first starts.
    pub name: Option<String>,
    pub peer_urls: Vec<String>,
    pub learner: bool,
    pub health: Health,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub members: Vec<Member>,
    pub leader: Option<MemberId>,
}
