//! A workload cluster's volumes, which are listed only while machines are to go, and not at every look.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use refit_planner::checks::Contents;
use refit_planner::{Blocker, Code, words};
use refit_workload::Session;

use super::UNWATCHED_SECONDS;
use crate::kit::ClusterKey;

#[derive(Default)]
pub(super) struct Volumes(Mutex<HashMap<ClusterKey, (Instant, Contents)>>);

impl Volumes {
    /// With the Nodes as they are now.
    pub async fn read(&self, cluster: &ClusterKey, session: &Session) -> Result<Contents, Blocker> {
        let lasts = Duration::from_secs(UNWATCHED_SECONDS.unsigned_abs().into());
        let known = self.0.lock().get(cluster).filter(|(read, _)| read.elapsed() < lasts).cloned();
        if let Some((_, contents)) = known {
            return Ok(Contents { nodes: session.nodes().state(), ..contents });
        }
        let contents = session.volumes().await.map_err(|error| {
            Blocker::new(
                Code::WorkloadUnreachable,
                format!("Cluster/{}", cluster.name),
                format!("it is unknown which hosts hold data: {}", words::quote(&error.to_string())),
                "mend what the message names",
            )
        })?;
        self.0.lock().insert(cluster.clone(), (Instant::now(), contents.clone()));
        Ok(contents)
    }

    pub fn forget(&self, cluster: &ClusterKey) {
        self.0.lock().remove(cluster);
    }
}
