//! The shop's pods, watched in both clusters at once. A sample could miss a dip, and a watch cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use refit_e2e::bed::{Bed, CLUSTER, SUCCESSOR, is_ready};
use refit_e2e::management;
use tokio_util::task::AbortOnDropHandle;

/// As in `e2e/manifests/shop.yaml`.
pub const REPLICAS: usize = 6;

#[derive(Default)]
struct Tally {
    /// By cluster and name.
    pods: BTreeMap<(&'static str, String), Pod>,
    /// Each number of ready replicas that the two clusters have had, from when all were first ready.
    ready: Vec<[usize; 2]>,
    ledger_ran_twice: bool,
}

impl Tally {
    fn count(&mut self) {
        let of = |app: &'static str| {
            self.pods.iter().filter(move |(_, pod)| pod.labels().get("app").is_some_and(|it| it == app))
        };
        let ready = [CLUSTER, SUCCESSOR]
            .map(|own| of("front").filter(|((it, _), pod)| *it == own && is_ready(pod)).count());
        let ledgers = BTreeSet::from_iter(of("ledger").map(|((cluster, _), _)| *cluster)).len();
        self.ledger_ran_twice |= ledgers > 1;
        if self.ready.last().map_or(ready == [REPLICAS, 0], |last| *last != ready) {
            self.ready.push(ready);
        }
    }
}

pub struct Census {
    tally: Arc<Mutex<Tally>>,
    tasks: [AbortOnDropHandle<Result<()>>; 2],
}

impl Census {
    pub fn start(bed: &Bed) -> Self {
        let tally = Arc::<Mutex<Tally>>::default();
        let task = |cluster| AbortOnDropHandle::new(tokio::spawn(watch(bed.clone(), cluster, tally.clone())));
        Self { tasks: [CLUSTER, SUCCESSOR].map(task), tally }
    }

    /// The ready replicas of the old cluster and of the new.
    pub fn now(&self) -> Option<[usize; 2]> {
        self.tally.lock().ready.last().copied()
    }

    /// Fails if the replicas were ever too few, or the StatefulSet ran in both clusters.
    pub fn verdict(self) -> Result<()> {
        ensure!(self.tasks.iter().all(|task| !task.is_finished()), "the pods were not being counted");
        let Tally { ready, ledger_ran_twice, .. } = &*self.tally.lock();
        println!("Ready replicas in the old and the new cluster: {ready:?}");
        ensure!(ready.iter().all(|[old, new]| old + new >= REPLICAS), "too few were ready: {ready:?}");
        let is_split = |[old, new]: &[usize; 2]| (1..REPLICAS).contains(old) && (1..REPLICAS).contains(new);
        ensure!(ready.iter().any(is_split), "the Deployment did not move in parts: {ready:?}");
        ensure!(!ledger_ran_twice, "the StatefulSet had a pod in both clusters");
        Ok(())
    }
}

async fn watch(bed: Bed, cluster: &'static str, tally: Arc<Mutex<Tally>>) -> Result<()> {
    // Not by a watcher's own retries, which back off for so long that the first pods could be missed.
    let pods = loop {
        if let Ok(kubeconfig) = bed.kubeconfig_of(cluster).await
            && let pods = Api::<Pod>::namespaced(management::client(&kubeconfig).await?, "shop")
            && let Ok(Ok(_)) =
                tokio::time::timeout(Duration::from_secs(2), pods.list(&Default::default())).await
        {
            break pods;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    let mut events = watcher(pods, watcher::Config::default()).default_backoff().boxed();
    let mut listed = Vec::new();
    while let Some(event) = events.next().await {
        let mut tally = tally.lock();
        match event {
            Ok(watcher::Event::Apply(pod)) => drop(tally.pods.insert((cluster, pod.name_any()), pod)),
            Ok(watcher::Event::Delete(pod)) => drop(tally.pods.remove(&(cluster, pod.name_any()))),
            Ok(watcher::Event::Init) => listed.clear(),
            Ok(watcher::Event::InitApply(pod)) => listed.push(((cluster, pod.name_any()), pod)),
            Ok(watcher::Event::InitDone) => {
                tally.pods.retain(|(own, _), _| *own != cluster);
                tally.pods.extend(listed.drain(..));
            }
            Err(_) => {}
        }
        tally.count();
    }
    Ok(())
}
