//! A stacked etcd, reached through the pod `etcd-<node>` of each member.

mod link;
pub mod proto;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use prost::Message;
use refit_kubeadm::certificates::KeyPair;
use refit_planner::membership::{FENCE_URL, Member, MemberId, Membership};
use refit_planner::{Health, checks, words};
use rustls::ClientConfig;

pub(crate) use self::link::Links;
use self::proto::*;
pub use self::snapshot::Download;
use crate::{Error, Session};

/// A dead member costs each survey this long. Taking a slow one for unknown only makes refit wait.
const READ_DEADLINE: Duration = Duration::from_secs(3);
/// Above etcd's own limit for a proposal, 7 s, so that its verdict is heard.
const WRITE_DEADLINE: Duration = Duration::from_secs(10);
/// The first has to open a tunnel to each member, which on a busy host outlasts a request's deadline.
const ATTEMPTS: usize = 3;

pub struct Etcd<'a> {
    session: &'a Session,
    tls: Arc<ClientConfig>,
}

impl Session {
    /// A client with a short-lived certificate from the cluster's etcd CA.
    pub fn etcd(&self, ca: &KeyPair) -> Result<Etcd<'_>, Error> {
        let tls = self.etcd.identity(ca).map_err(|why| Error::failed("make an etcd client", why))?;
        Ok(Etcd { session: self, tls })
    }
}

impl Etcd<'_> {
    /// The members, and the health of those that answer on these Nodes. Fails without a quorum.
    pub async fn survey(&self, nodes: &[String]) -> Result<Membership, Error> {
        Ok(self.examine(nodes).await?.membership)
    }

    /// As [`Self::survey`], with the members' versions and alarms.
    pub async fn examine(&self, nodes: &[String]) -> Result<checks::Etcd, Error> {
        self.session.etcd.keep_only(nodes);
        let ask = |node| self.request::<StatusResponse>(node, "ask etcd", STATUS, Empty {}, READ_DEADLINE);
        let answers = join_all(nodes.iter().map(|node| ask(node.as_str()))).await;

        let mut failure = Error::failed("list etcd's members", "none of them answers and has a leader");
        for (node, status) in nodes.iter().zip(&answers) {
            let Some(status) = status.as_ref().ok().filter(|status| status.leader != 0) else { continue };
            // Linearizable, so that a member cut off from the rest cannot give its old list.
            let request = MemberListRequest { linearizable: true };
            match self.request(node, "list etcd's members", MEMBER_LIST, request, READ_DEADLINE).await {
                Ok(MemberListResponse { members }) => {
                    let members =
                        members.into_iter().map(|member| describe(member, nodes, &answers)).collect();
                    let errors = answers.iter().flatten().flat_map(|status| &status.errors);
                    return Ok(checks::Etcd {
                        membership: Membership { members, leader: Some(status.leader) },
                        versions: answers.iter().flatten().map(|status| status.version.clone()).collect(),
                        alarms: errors.filter_map(|error| alarm(error)).collect(),
                    });
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// As [`Self::examine`], for a caller that has only just connected and will not ask again.
    pub async fn examine_patiently(&self, nodes: &[String]) -> Result<checks::Etcd, Error> {
        let heard =
            |etcd: &checks::Etcd| etcd.membership.voters().all(|it| !matches!(it.health, Health::Unknown(_)));
        let mut answer = self.examine(nodes).await;
        for _ in 1..ATTEMPTS {
            if !answer.as_ref().is_ok_and(heard) {
                answer = self.examine(nodes).await;
            }
        }
        answer
    }

    /// `leader` is the Node of the present leader, the only member that takes this request.
    pub async fn move_leader(&self, leader: &str, to: MemberId) -> Result<(), Error> {
        self.change(leader, "move etcd's leadership", MOVE_LEADER, MoveLeaderRequest { target_id: to }).await
    }

    pub async fn remove_member(&self, via: &str, id: MemberId) -> Result<(), Error> {
        self.change(via, "remove an etcd member", MEMBER_REMOVE, MemberRemoveRequest { id }).await
    }

    /// Takes the one place that etcd has for a learner, so that no host can join.
    pub async fn add_fence(&self, via: &str) -> Result<(), Error> {
        let request = MemberAddRequest { peer_urls: vec![FENCE_URL.into()], is_learner: true };
        self.change(via, "add a placeholder learner to etcd", MEMBER_ADD, request).await
    }

    async fn change(
        &self,
        node: &str,
        action: &str,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<(), Error> {
        self.request(node, action, method, request, WRITE_DEADLINE).await.map(|Empty {}| ())
    }

    async fn request<A: Message + Default + 'static>(
        &self,
        node: &str,
        action: &str,
        method: &'static str,
        request: impl Message + 'static,
        deadline: Duration,
    ) -> Result<A, Error> {
        let action = || format!("{action} through Node {node}");
        let answer = self.session.etcd.unary(self.session.client(), &self.tls, node, method, request);
        match tokio::time::timeout(deadline, answer).await {
            Ok(answer) => answer.map_err(|why| Error::failed(action(), why)),
            Err(_) => Err(Error::Timeout { action: action() }),
        }
    }
}

/// etcd writes one as `memberID:1 alarm:NOSPACE`.
fn alarm(error: &str) -> Option<String> {
    error.split_whitespace().find_map(|word| word.strip_prefix("alarm:")).map(String::from)
}

fn describe(member: proto::Member, nodes: &[String], answers: &[Result<StatusResponse, Error>]) -> Member {
    let is_own = |status: &&StatusResponse| status.member_id() == member.id;
    let health = match answers.iter().flatten().find(is_own) {
        None => Health::Unknown(match nodes.iter().zip(answers).find(|(node, _)| **node == member.name) {
            Some((_, Err(error))) => format!("does not answer ({})", words::quote(&error.to_string())),
            _ => "does not answer".into(),
        }),
        Some(status) if !status.errors.is_empty() => {
            Health::Failing(format!("reports {}", words::quote(&status.errors.join(", "))))
        }
        Some(status) if status.leader == 0 => Health::Failing("has no leader".into()),
        Some(_) => Health::Healthy,
    };
    let name = Some(member.name).filter(|name| !name.is_empty());
    Member { id: member.id, name, peer_urls: member.peer_urls, learner: member.is_learner, health }
}
