//! Records what happens to a cluster, and judges that history by the invariants in `docs/architecture.md`.
//!
//! Watches lag one another, so nothing is judged as it arrives. The objects of one API server share one
//! sequence of resource versions, and replaying the events in that order gives states that really were.

mod budget;
mod deeds;
mod etcd;
mod figures;
mod journal;
mod lags;
mod machines;
mod pods;
mod pool;
mod workload;

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client};
use parking_lot::Mutex;
use refit_api::cluster::{Cluster, Machine, MachineDeployment};
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::host::BareMetalHost;
use tokio_util::task::AbortOnDropHandle;

pub use self::deeds::Deed;
pub use self::figures::{Figures, PoolFigures};
use self::journal::{Event, Journal, Watched};
pub use self::lags::Lags;
use self::workload::Access;
use crate::driver::Hardware;
use crate::sim::Rack;

/// A broken invariant, by its number.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Violation(u8, String);

/// Watches one cluster, until it is dropped.
pub struct Observer {
    client: Client,
    namespace: String,
    hardware: Arc<dyn Hardware>,
    management: Arc<Journal>,
    workload: Arc<Journal>,
    access: Arc<Access>,
    /// What polling found. Simulated hosts keep a history without gaps, and are not polled.
    surveys: Arc<Mutex<Vec<etcd::Sample>>>,
    excused: Mutex<BTreeSet<String>>,
    undrained: Mutex<BTreeSet<String>>,
    /// Each with the time from which it holds.
    budgets: Mutex<Vec<(Instant, usize)>>,
    marked: Mutex<Instant>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

/// Everything that was seen, each part in its true order.
struct History {
    management: Vec<Event>,
    workload: Vec<Event>,
    etcd: Vec<etcd::Sample>,
}

impl Observer {
    /// Must start before the cluster is created. `labels` tells its objects from the namespace's others.
    pub fn start(client: Client, namespace: &str, labels: &str, hardware: Arc<dyn Hardware>) -> Self {
        let management = Arc::new(Journal::of(labels));
        let access = Arc::new(Access::new(client.clone(), namespace, management.clone()));
        let mut observer = Self {
            client,
            namespace: namespace.into(),
            hardware,
            management,
            workload: Arc::default(),
            access: access.clone(),
            surveys: Arc::default(),
            excused: Mutex::default(),
            undrained: Mutex::default(),
            budgets: Mutex::default(),
            marked: Instant::now().into(),
            tasks: vec![AbortOnDropHandle::new(tokio::spawn(access.clone().maintain()))],
        };
        observer.follow_management::<Cluster>();
        observer.follow_management::<KubeadmControlPlane>();
        observer.follow_management::<MachineDeployment>();
        observer.follow_management::<Machine>();
        observer.follow_management::<BareMetalHost>();
        observer.spawn(access.clone().follow::<Node>(observer.workload.clone()));
        observer.spawn(access.clone().follow::<Pod>(observer.workload.clone()));
        if observer.rack().is_none() {
            observer.spawn(access.poll_etcd(observer.surveys.clone()));
        }
        observer
    }

    /// Says that the test itself deletes this Machine, so that refit is not blamed.
    pub fn excuse(&self, machine: &str) {
        self.excused.lock().insert(machine.into());
    }

    /// Says that the test has told refit to leave pods on this Node.
    pub fn excuse_pods_on(&self, node: &str) {
        self.undrained.lock().insert(node.into());
    }

    /// From now on, refit may not take a serving machine out so that more than this many are.
    pub fn hold_to_budget(&self, machines: usize) {
        self.budgets.lock().push((Instant::now(), machines));
    }

    /// Starts the figures afresh, from the present state.
    pub async fn mark(&self) -> Result<()> {
        self.history().await?;
        *self.marked.lock() = Instant::now();
        Ok(())
    }

    /// The extremes since the last mark.
    pub async fn figures(&self) -> Result<Figures> {
        let history = self.history().await?;
        Ok(Figures::since(*self.marked.lock(), &history))
    }

    /// How long steps have waited since the last mark, once they were free to be taken.
    pub async fn lags(&self) -> Result<Lags> {
        let history = self.history().await?;
        Ok(Lags::since(*self.marked.lock(), &history))
    }

    /// The machines that have come and gone since the last mark, in order.
    pub async fn deeds(&self) -> Result<Vec<Deed>> {
        let history = self.history().await?;
        Ok(deeds::since(*self.marked.lock(), &history.management))
    }

    /// Fails if an invariant has been broken at any time.
    pub async fn check(&self) -> Result<()> {
        let history = self.history().await?;
        let excused = self.excused.lock();
        let mut violations = history.violations(&excused, &self.undrained.lock());
        violations.extend(budget::judge(&history.management, &self.budgets.lock(), &excused));
        let lines: Vec<_> =
            violations.iter().map(|Violation(number, how)| format!("invariant {number}: {how}")).collect();
        ensure!(lines.is_empty(), "{}", lines.join("\n"));
        Ok(())
    }

    async fn history(&self) -> Result<History> {
        // Whatever is later than the first of these lists may be missing from a watch that was listed before.
        let complete = async {
            let revision = self.management.catch_up(self.api::<Machine>()).await?;
            tokio::try_join!(
                self.management.catch_up(self.api::<Cluster>()),
                self.management.catch_up(self.api::<KubeadmControlPlane>()),
                self.management.catch_up(self.api::<MachineDeployment>()),
                self.management.catch_up(self.api::<BareMetalHost>()),
            )?;
            anyhow::Ok(revision)
        };
        let revision = complete.await.context("the observer has lost track of the management cluster")?;
        self.access.catch_up(&self.workload).await;
        let etcd = match self.rack() {
            Some(rack) => {
                rack.etcd_history().iter().map(|(at, etcd)| etcd::Sample::exact(*at, etcd)).collect()
            }
            None => self.surveys.lock().clone(),
        };
        Ok(History {
            management: self.management.until(revision),
            workload: self.workload.until(u64::MAX),
            etcd,
        })
    }

    fn rack(&self) -> Option<&Rack> {
        (&*self.hardware as &dyn Any).downcast_ref()
    }

    fn api<K: Watched<Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn follow_management<K: Watched<Scope = k8s_openapi::NamespaceResourceScope>>(&mut self) {
        let api = self.api::<K>();
        self.spawn(self.management.clone().follow(journal::LONG_WATCH, move || Some(api.clone())));
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.push(AbortOnDropHandle::new(tokio::spawn(task)));
    }
}

impl History {
    fn violations(&self, excused: &BTreeSet<String>, undrained: &BTreeSet<String>) -> BTreeSet<Violation> {
        let (mut violations, mut facts) = machines::judge(&self.management, excused);
        facts.undrained_nodes.extend(undrained.iter().cloned());
        violations.extend(etcd::judge(&self.etcd, &facts));
        violations.extend(pods::judge(&self.workload, &facts));
        violations.into_iter().collect()
    }
}
