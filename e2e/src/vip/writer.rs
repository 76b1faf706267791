//! A client that writes through the VIP, and remembers what was acknowledged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use super::Gaps;
use crate::bed::Bed;

pub struct Writer {
    pub gaps: Gaps,
    acknowledged: Arc<Mutex<BTreeSet<String>>>,
}

impl Writer {
    /// Creates ten ConfigMaps a second.
    pub async fn start(bed: &Bed) -> Result<Self> {
        let maps = Api::<ConfigMap>::namespaced(bed.workload().await?, "default");
        let acknowledged = Arc::new(Mutex::new(BTreeSet::new()));
        let shared = acknowledged.clone();
        let gaps = Gaps::of(Duration::from_millis(100), Duration::from_secs(10), move || {
            let (maps, acknowledged) = (maps.clone(), shared.clone());
            async move {
                let name = format!("write-{:016x}", fastrand::u64(..));
                let metadata = ObjectMeta { name: Some(name.clone()), ..Default::default() };
                maps.create(&PostParams::default(), &ConfigMap { metadata, ..Default::default() }).await?;
                acknowledged.lock().insert(name);
                Ok(())
            }
        });
        Ok(Self { gaps, acknowledged })
    }

    /// Stops writing, and fails unless the cluster has all that it acknowledged.
    pub async fn lost_nothing(self, bed: &Bed) -> Result<()> {
        let (gap, began) = self.gaps.longest();
        drop(self.gaps);
        let acknowledged = self.acknowledged.lock().clone();
        let list = |client| async {
            let maps = Api::<ConfigMap>::namespaced(client, "default");
            let stored = maps.list_metadata(&ListParams::default()).await?;
            Ok(stored.iter().map(ResourceExt::name_any).collect::<BTreeSet<_>>())
        };
        let stored = bed.in_workload("the writes are listed", list).await?;
        println!(
            "{} writes were acknowledged; the longest gap, {gap:.2?}, began at {:.3} by the manager's log",
            acknowledged.len(),
            Timestamp::now() - began.elapsed(),
        );
        ensure!(!acknowledged.is_empty(), "no write was acknowledged");
        ensure!(acknowledged.is_subset(&stored), "lost: {:?}", acknowledged.difference(&stored));
        Ok(())
    }
}
