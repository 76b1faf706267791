//! Taking a cluster's snapshot, for the `upgrade` role and the CLI. Nothing here writes to an API server.

mod destination;
mod error;
mod management;
mod membership;
mod portable;
mod secrets;
mod workload;

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::{Client, ResourceExt};
use refit_api::cluster::Cluster;
use refit_snapshot::{CA, ClusterName, Digest, Draft, Entry, FORMAT, OBJECTS, Reason, Summary};

pub use self::destination::Destination;
pub use self::error::Error;
use self::management::Management;
pub use self::management::kinds;
pub use self::portable::OWNERS;
pub use self::secrets::PKI;

/// Each request has its own. This one is for a disk that hangs, or a stream that only trickles.
const DEADLINE: Duration = Duration::from_hours(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Occasion {
    Manual,
    /// A policy's, before the stage of this name.
    Stage(String),
}

#[derive(Clone, Debug)]
pub struct Taken {
    pub entry: Entry,
    pub location: String,
    /// The names of the older snapshots that were deleted.
    pub pruned: Vec<String>,
    /// What went wrong without spoiling the snapshot.
    pub warnings: Vec<String>,
}

/// Takes a snapshot, stores it, reads it back, and only then deletes the oldest. It can take minutes, and may be
/// dropped at any point.
pub async fn take(
    client: &Client,
    cluster: &Cluster,
    to: &Destination,
    occasion: Occasion,
) -> Result<Taken, Error> {
    let name = name_of(cluster);
    let work = async {
        let management = Management::read(client, cluster).await?;
        to.store.prepare(&name).await?;
        let entry = to.store.save(draft(&name, &management, occasion).await?, &to.recipients).await?;

        let (mut pruned, mut warnings) = (Vec::new(), management.warnings);
        if let Some(keep) = to.keep {
            match to.store.prune(&entry, keep).await {
                Ok(names) => pruned = names,
                // A store that forbids deleting must not hold up a rollout that has its snapshot.
                Err(error) => warnings.push(format!("older snapshots were kept: {error}")),
            }
        }
        Ok(Taken { location: to.store.location(&entry), entry, pruned, warnings })
    };
    tokio::time::timeout(DEADLINE, work).await.map_err(|_| {
        let cause = format!("the snapshot of {name} was not stored in {} hours", DEADLINE.as_secs() / 3600);
        Error::refused(cause, "check the store, and the network to it and to the cluster")
    })?
}

pub fn name_of(cluster: &Cluster) -> ClusterName {
    ClusterName { namespace: cluster.namespace().unwrap_or_default(), name: cluster.name_any() }
}

async fn draft(cluster: &ClusterName, management: &Management, occasion: Occasion) -> Result<Draft, Error> {
    let mut files: BTreeMap<_, _> = management.secrets.pki()?;
    files.insert(OBJECTS.into(), portable::documents(&management.objects));
    let taken = Timestamp::now();
    let read = workload::read(management).await?;
    files.extend(read.manifests);

    let (reason, stage) = match occasion {
        Occasion::Manual => (Reason::Manual, None),
        Occasion::Stage(stage) => (Reason::Policy, Some(stage)),
    };
    let summary = Summary {
        format: FORMAT,
        name: Summary::name_for(&cluster.name, taken),
        cluster: cluster.clone(),
        ca_sha256: files.get(CA).map(|ca| Digest::of(ca).sha256).unwrap_or_default(),
        kubernetes_version: read.kubernetes_version,
        etcd_version: read.etcd_version,
        revision: read.revision,
        taken,
        reason,
        stage,
    };
    Ok(Draft { summary, files, database: read.database })
}
