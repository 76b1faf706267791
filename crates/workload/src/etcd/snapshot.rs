//! A member's database, as a stream.

use std::time::Duration;

use futures::future::join_all;
use refit_planner::{Health, words};
use tonic::Streaming;

use super::link::{self, Link};
use super::proto::{Empty, SNAPSHOT, STATUS, SnapshotResponse, StatusResponse};
use super::{Etcd, READ_DEADLINE};
use crate::Error;

/// For the stream to begin, and then for each piece of it.
const IDLE_DEADLINE: Duration = Duration::from_secs(30);

pub struct Download {
    pub version: String,
    /// The member's, just before the stream began.
    pub revision: i64,
    node: String,
    pieces: Streaming<SnapshotResponse>,
    _link: Link,
}

impl Etcd<'_> {
    /// From the healthy voter with the highest revision. Fails without a quorum, when none is known to be up to date.
    pub async fn snapshot(&self, nodes: &[String]) -> Result<Download, Error> {
        let (node, status) = self.most_recent(nodes).await?;
        let opening = link::stream(self.session.client().clone(), node.clone(), self.tls.clone(), SNAPSHOT);
        let (link, pieces) = in_time(&node, opening).await?;
        Ok(Download { revision: status.revision(), version: status.version, node, pieces, _link: link })
    }

    async fn most_recent(&self, nodes: &[String]) -> Result<(String, StatusResponse), Error> {
        let membership = self.examine_patiently(nodes).await?.membership;
        let ask = |node| self.request::<StatusResponse>(node, "ask etcd", STATUS, Empty {}, READ_DEADLINE);
        let answers = join_all(nodes.iter().map(|node| ask(node.as_str()))).await;
        let is_fit = |status: &StatusResponse| {
            let is_voter = membership.voters().any(|voter| voter.id == status.member_id());
            is_voter && status.leader != 0 && status.errors.is_empty()
        };
        let fit =
            nodes.iter().zip(answers).filter_map(|(node, it)| Some((node.clone(), it.ok().filter(is_fit)?)));
        // Among equals a follower, to spare the leader.
        fit.max_by_key(|(_, it)| (it.revision(), it.member_id() != it.leader)).ok_or_else(|| {
            let faults = membership.voters().filter_map(|voter| match &voter.health {
                Health::Healthy => None,
                Health::Failing(why) | Health::Unknown(why) => {
                    Some(format!("{} {why}", voter.name.as_ref()?))
                }
            });
            Error::failed("take etcd's snapshot", format!("no voter is healthy ({})", words::list(faults)))
        })
    }
}

impl Download {
    /// The next piece. The last one is the SHA-256 of the others.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let piece = async { self.pieces.message().await.map_err(|status| status.message().to_owned()) };
        Ok(in_time(&self.node, piece).await?.map(|piece| piece.blob))
    }
}

async fn in_time<T>(node: &str, work: impl Future<Output = Result<T, impl ToString>>) -> Result<T, Error> {
    let action = || format!("read etcd's snapshot through Node {node}");
    match tokio::time::timeout(IDLE_DEADLINE, work).await {
        Ok(answer) => answer.map_err(|why| Error::failed(action(), why)),
        Err(_) => Err(Error::Timeout { action: action() }),
    }
}
