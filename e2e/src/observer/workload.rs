//! The observer's way into the workload cluster, while its API servers come and go.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use refit_api::cluster::Machine;
use refit_api::keys::annotation::API_SERVERS;
use refit_kubeadm::certificates::KeyPair;
use refit_workload::{Routes, Session, Workload};
use tokio::time::{sleep, timeout};

use super::etcd::Sample;
use super::journal::{Journal, SHORT_WATCH, Watched};

const INTERVAL: Duration = Duration::from_millis(500);
/// A scenario may end with the cluster down or gone.
const CATCH_UP: Duration = Duration::from_secs(15);

pub struct Access {
    secrets: Api<Secret>,
    management: Arc<Journal>,
    workload: OnceLock<Workload>,
}

impl Access {
    pub fn new(client: Client, namespace: &str, management: Arc<Journal>) -> Self {
        Self { secrets: Api::namespaced(client, namespace), management, workload: OnceLock::new() }
    }

    /// Connects once there is an API server, and keeps the routes to them current.
    pub async fn maintain(self: Arc<Self>) {
        loop {
            let mut routes = Routes::default();
            for machine in self.control_plane() {
                let leaving = machine.metadata.deletion_timestamp.is_some();
                let addresses =
                    machine.annotations().get(API_SERVERS).into_iter().flat_map(|list| list.split(','));
                if leaving { &mut routes.leaving } else { &mut routes.staying }
                    .extend(addresses.map(String::from));
            }
            if let Some(workload) = self.workload.get() {
                workload.set_routes(routes);
            } else if let Ok(kubeconfig) = self.secret("kubeconfig", "value").await
                && let Ok(workload) = Workload::open(&kubeconfig, routes, drop).await
            {
                self.workload.get_or_init(|| workload);
            }
            sleep(INTERVAL).await;
        }
    }

    pub async fn follow<K: Watched>(self: Arc<Self>, journal: Arc<Journal>) {
        journal.follow(SHORT_WATCH, move || self.api::<K>()).await;
    }

    pub async fn catch_up(&self, journal: &Journal) {
        let attempts = async {
            while !self.control_plane().is_empty() {
                if let Some((nodes, pods)) = self.api::<Node>().zip(self.api::<Pod>())
                    && let Ok(Ok(_)) = timeout(SHORT_WATCH, async {
                        tokio::try_join!(journal.catch_up(nodes), journal.catch_up(pods))
                    })
                    .await
                {
                    return;
                }
                sleep(INTERVAL).await;
            }
        };
        if timeout(CATCH_UP, attempts).await.is_err() {
            eprintln!("the observer cannot reach the workload cluster, and judges what it has seen");
        }
    }

    pub async fn poll_etcd(self: Arc<Self>, samples: Arc<Mutex<Vec<Sample>>>) {
        let mut ca = None;
        loop {
            sleep(INTERVAL).await;
            if ca.is_none() {
                ca = self.etcd_ca().await.ok();
            }
            let nodes: Vec<_> =
                self.control_plane().iter().filter_map(|m| m.node_name().map(String::from)).collect();
            let asked = Instant::now();
            if let Some((session, ca)) = self.session().zip(ca.as_ref())
                && let Ok(etcd) = session.etcd(ca)
                && let Ok(membership) = etcd.survey(&nodes).await
            {
                samples.lock().push(Sample::surveyed(asked, &membership));
            }
        }
    }

    /// The control-plane Machines that have a Node.
    fn control_plane(&self) -> Vec<Arc<Machine>> {
        let mut machines = self.management.machines();
        machines.retain(|machine| machine.is_control_plane() && machine.node_name().is_some());
        machines
    }

    fn session(&self) -> Option<Arc<Session>> {
        self.workload.get()?.session().ok()
    }

    fn api<K: Watched>(&self) -> Option<Api<K>> {
        Some(Api::all(self.session()?.client().clone()))
    }

    async fn etcd_ca(&self) -> Result<KeyPair> {
        Ok(KeyPair {
            cert: self.secret("etcd", "tls.crt").await?,
            key: self.secret("etcd", "tls.key").await?,
        })
    }

    async fn secret(&self, purpose: &str, key: &str) -> Result<String> {
        let cluster = self.control_plane().first().context("no Node yet")?.spec.cluster_name.clone();
        let secret = self.secrets.get(&format!("{cluster}-{purpose}")).await?;
        Ok(String::from_utf8(secret.data.unwrap_or_default().remove(key).context("no such key")?.0)?)
    }
}
