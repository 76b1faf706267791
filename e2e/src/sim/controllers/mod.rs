//! What kubelets, kube-controller-manager and the scheduler do to a cluster's objects.

pub mod jobs;
mod kubelet;
mod nodes;
pub mod updaters;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::api::budget_status;
use super::cluster::{Cluster, State};
use super::store::{BUDGET, Fields, SECRET, Store};

pub const TOKEN_TYPE: &str = "bootstrap.kubernetes.io/token";

/// The pause before each pass. A pod takes a pass each to be made, scheduled and started.
const BUSY: Duration = Duration::from_millis(25);
/// How often a cluster in which nothing changes is checked for what has timed out.
const IDLE: Duration = Duration::from_millis(500);

pub async fn run(cluster: Arc<Cluster>) {
    let mut changes = cluster.changes();
    loop {
        tokio::time::timeout(IDLE, changes.changed()).await.ok();
        // A large cluster must leave the processors to the manager.
        let hosts = cluster.read(|state| state.hosts.len());
        tokio::time::sleep(BUSY.max(Duration::from_millis(hosts as u64))).await;
        changes.mark_unchanged();
        cluster.write_quietly(pass);
    }
}

fn pass(state: &mut State) {
    kubelet::sync_all(state);
    if !state.hosts.keys().any(|host| state.serves(*host)) {
        return;
    }
    nodes::monitor(state);
    jobs::sync(state);
    updaters::sync(state);
    let store = &mut state.store;
    workloads::schedule(store);
    workloads::sync_daemon_sets(store);
    workloads::sync_deployments(store);
    for budget in store.list(BUDGET) {
        let status = budget_status(store, &budget);
        store.edit(BUDGET, &budget, |budget| budget["status"] = status);
    }
    clean_tokens(store);
}

fn clean_tokens(store: &mut Store) {
    for token in
        store.list(SECRET).iter().filter(|secret| secret["type"] == TOKEN_TYPE && has_expired(secret))
    {
        store.remove(SECRET, token);
    }
}

/// As for the real token cleaner, an expiration that does not parse has passed.
pub fn has_expired(token: &Value) -> bool {
    let expiration = secret_text(token, "expiration");
    !expiration.is_empty() && !expiration.parse().is_ok_and(|time: Timestamp| time > Timestamp::now())
}

pub fn secret_text(secret: &Value, key: &str) -> String {
    String::from_utf8_lossy(&BASE64_STANDARD.decode(secret["data"][key].text()).unwrap_or_default()).into()
}
