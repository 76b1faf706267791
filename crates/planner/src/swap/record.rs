//! What was asked for, as the old Cluster keeps it. All else is read from the objects.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::cluster::Cluster;
use refit_api::common::Endpoint;
use refit_api::keys::annotation;
use refit_api::upgrade::{Target, TargetImage};
use serde::{Deserialize, Serialize};

use crate::inventory::{Inventory, title};
use crate::journey::Images;
use crate::{Blocker, Code, Findings, machine_set};

const FORMAT: u32 = 1;

/// What an operator may let a swap go on in spite of. These are about data and clients, or about what
/// refit cannot see into.
pub const ACKNOWLEDGEABLE: [Code; 10] = [
    Code::ApiRemoved,
    Code::CannotMove,
    Code::Downtime,
    Code::EndpointShared,
    Code::ImageUnavailable,
    Code::LocalData,
    Code::RunsInBoth,
    Code::ScaledElsewhere,
    Code::TrafficNotMoved,
    Code::WorkloadUnreachable,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Direction {
    Forward,
    Back,
}

/// The flags that begin a swap.
#[derive(Clone, Debug)]
pub struct Wish {
    pub version: Version,
    /// Of the new Cluster.
    pub name: Option<String>,
    /// Without a port, it has the old one's.
    pub endpoint: Endpoint,
    pub router_id: Option<u8>,
    pub rewrites: Vec<Rewrite>,
    /// Its images and its order count.
    pub target: Target,
    pub acknowledged: Vec<Code>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrite {
    pub old: String,
    pub new: String,
}

/// A MachineDeployment and its counterpart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub old: String,
    pub new: String,
    /// As it was at the start.
    pub replicas: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    /// Tells this swap's marks from those that an earlier one left.
    pub id: String,
    /// Of the new Cluster, like the next five.
    pub name: String,
    pub version: String,
    pub endpoint: Endpoint,
    pub router_id: Option<u8>,
    pub rewrites: Vec<Rewrite>,
    pub image: Option<TargetImage>,
    /// In the order in which they move.
    pub pools: Vec<Pool>,
    pub acknowledged: Vec<Code>,
    /// How often it has turned round.
    pub turns: u32,
    /// The latest in which it set out with all in one cluster. Replica counts from before that are history.
    pub first_turn: u32,
    /// Nothing is copied or scaled any more, so the clusters may be changed freely.
    pub moved: bool,
}

impl Record {
    /// `id` must be new.
    pub fn begin(inventory: &Inventory, wish: Wish, id: String) -> Result<Self, Blocker> {
        let (cluster, version) = (&*inventory.cluster, &wish.version);
        let (old, object) = (cluster.name_any(), title(cluster));
        let name = wish.name.unwrap_or_else(|| successor(&old, version));
        let pool = |pool: String| Pool {
            new: counterpart(&pool, &old, &name),
            replicas: inventory.deployments.get(&pool).map_or(0, |it| machine_set::size(it.spec.replicas)),
            old: pool,
        };
        let pools = crate::journey::pools(inventory, &wish.target.order)?.into_iter().map(pool).collect();
        let port = wish.endpoint.port.or(cluster.spec.control_plane_endpoint.port);
        Ok(Self {
            format: FORMAT,
            id,
            version: version.to_string(),
            endpoint: Endpoint { port: port.or(Some(Endpoint::DEFAULT_PORT)), ..wish.endpoint },
            router_id: wish.router_id,
            rewrites: wish.rewrites,
            image: Images::read(&object, &wish.target)?.of(&object, Some(version), true)?,
            name,
            pools,
            acknowledged: wish.acknowledged,
            turns: 0,
            first_turn: 0,
            moved: false,
        })
    }

    pub fn of(cluster: &Cluster) -> Result<Option<Self>, Blocker> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let Some(text) = cluster.annotations().get(annotation::SWAP_RECORD) else { return Ok(None) };
        let unread = |cause: String| {
            let message = format!("the record of its swap cannot be read, as {cause}");
            Blocker::new(Code::InvalidSpec, title(cluster), message, "use the refit that began the swap")
        };
        let malformed = |error: serde_json::Error| unread(format!("it is malformed: {error}"));
        match serde_json::from_str::<Head>(text).map_err(malformed)?.format {
            FORMAT => serde_json::from_str(text).map(Some).map_err(malformed),
            other => Err(unread(format!("it has format {other}, and this refit knows format {FORMAT}"))),
        }
    }

    pub fn direction(&self) -> Direction {
        if self.turns.is_multiple_of(2) { Direction::Forward } else { Direction::Back }
    }

    /// The record of the same swap, going this way and accepting these too.
    pub fn steered(&self, direction: Direction, acknowledged: &[Code]) -> Self {
        let mut next = self.clone();
        if direction != self.direction() {
            (next.turns, next.moved) = (self.turns.wrapping_add(1), false);
            next.first_turn = if self.moved { next.turns } else { self.first_turn };
            // These were said of one cluster at one time.
            next.acknowledged.retain(|code| !matches!(code, Code::WorkloadUnreachable | Code::LocalData));
        }
        for code in acknowledged {
            if !next.accepts(*code) {
                next.acknowledged.push(*code);
            }
        }
        next
    }

    pub fn accepts(&self, code: Code) -> bool {
        self.acknowledged.contains(&code)
    }

    /// Whether the two ask for the same new cluster.
    pub fn has_goal_of(&self, other: &Self) -> bool {
        let goal = |it: &Self| {
            let Self { name, version, endpoint, router_id, rewrites, image, .. } = it.clone();
            (name, version, endpoint, router_id, rewrites, image)
        };
        goal(self) == goal(other)
    }

    /// An annotation's value, which no other swap takes for its own.
    pub(super) fn mark(&self, content: &str) -> String {
        format!("{}/{content}", self.id)
    }

    /// The content of a [`Self::mark`] of this swap.
    pub(super) fn read_mark<'a>(&self, value: Option<&'a str>) -> Option<&'a str> {
        value?.strip_prefix(&self.id)?.strip_prefix('/')
    }
}

/// As in `prod-v1-34`, also from `prod-v1-31`.
fn successor(old: &str, version: &Version) -> String {
    let earlier = old.rsplit_once("-v1-").filter(|(_, minor)| minor.parse::<u32>().is_ok());
    format!("{}-v{}-{}", earlier.map_or(old, |(stem, _)| stem), version.major(), version.minor())
}

/// What an object of the cluster `old` is called in the cluster `new`.
pub(super) fn counterpart(name: &str, old: &str, new: &str) -> String {
    match name.strip_prefix(old).filter(|rest| rest.is_empty() || rest.starts_with('-')) {
        Some(rest) => format!("{new}{rest}"),
        None => format!("{new}-{name}"),
    }
}

/// Why the cluster cannot be upgraded now, if it is being swapped.
pub fn under_way(cluster: &Cluster) -> Option<Blocker> {
    cluster.annotations().contains_key(annotation::SWAP_RECORD).then(|| {
        let remedy = "end that with `refit swap --finish`, if need be after going back";
        Blocker::new(Code::SwapUnfinished, title(cluster), "it is being swapped", remedy)
    })
}

/// Turns the blockers that the operator accepts into warnings, which keep their remedies.
pub(super) fn acknowledge(findings: &mut Findings, accepted: &[Code]) {
    let blockers = std::mem::take(&mut findings.blockers);
    for mut blocker in blockers {
        let code = blocker.code;
        match ACKNOWLEDGEABLE.contains(&code) {
            true if accepted.contains(&code) => findings.warnings.push(blocker),
            true if !blocker.remedy.contains("--acknowledge") => {
                blocker.remedy += &format!("; to go on as it is, pass --acknowledge {code}");
                findings.blockers.push(blocker);
            }
            _ => findings.blockers.push(blocker),
        }
    }
}
