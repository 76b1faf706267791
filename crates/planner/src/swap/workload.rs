//! The kinds that run pods, read as one. A CronJob has one replica, or none while it is suspended.

use refit_api::keys::annotation;
use serde_json::{Value, json};

use super::Record;
use super::holdings::{Holdings, Item, each, number, text};
use crate::{Blocker, Code, words};

pub(super) const DEPLOYMENT: (&str, &str) = ("apps", "Deployment");
pub(super) const STATEFUL_SET: (&str, &str) = ("apps", "StatefulSet");
pub(super) const DAEMON_SET: (&str, &str) = ("apps", "DaemonSet");
pub(super) const CRON_JOB: (&str, &str) = ("batch", "CronJob");
pub(super) const JOB: (&str, &str) = ("batch", "Job");
pub(super) const POD: (&str, &str) = ("", "Pod");

/// Whether it can be started and stopped.
pub(super) fn is_scalable(item: &Item) -> bool {
    matches!(
        item.kind(),
        DEPLOYMENT | STATEFUL_SET | CRON_JOB | ("apps", "ReplicaSet") | ("", "ReplicationController")
    )
}

/// Why its author may not want it to run twice.
pub(super) fn solitude(item: &Item) -> Option<&'static str> {
    match item.kind() {
        STATEFUL_SET => Some("each of its pods has an identity"),
        _ => (item["spec"]["strategy"]["type"] == "Recreate").then_some("its strategy is Recreate"),
    }
}

pub(super) fn replicas(item: &Item) -> usize {
    match item.kind() {
        CRON_JOB => usize::from(item["spec"]["suspend"] != true),
        _ => number(&item["spec"]["replicas"]),
    }
}

/// The patch that gives it so many.
pub(super) fn scaled(item: &Item, replicas: usize) -> Value {
    match item.kind() {
        CRON_JOB => json!({"spec": {"suspend": replicas == 0}}),
        _ => json!({"spec": {"replicas": replicas}}),
    }
}

/// By its status, which knows of `minReadySeconds`, and by its pods, which are the first to know of a failure.
pub(super) fn available(holdings: &Holdings, item: &Item) -> usize {
    if item.kind() == CRON_JOB {
        return replicas(item);
    }
    let reported = if item.is_observed() { number(&item["status"]["availableReplicas"]) } else { 0 };
    reported.min(replicas(item)).min(holdings.pods(&item.key).filter(|pod| is_ready(pod)).count())
}

pub(super) fn is_ready(pod: &Item) -> bool {
    !pod.is_deleting() && pod.condition("Ready")["status"] == "True"
}

pub(super) fn node(pod: &Item) -> Option<&str> {
    pod["spec"]["nodeName"].as_str().filter(|name| !name.is_empty())
}

/// The `metadata` and `spec` of its pods. Of a kind that refit does not know, those of one that runs.
pub(super) fn template<'a>(holdings: &'a Holdings, item: &'a Item) -> Option<&'a Value> {
    match item.kind() {
        CRON_JOB => Some(&item["spec"]["jobTemplate"]["spec"]["template"]),
        kind if is_scalable(item) || kind == DAEMON_SET || kind == JOB => Some(&item["spec"]["template"]),
        _ => holdings.pods(&item.key).next().map(|pod| &**pod),
    }
}

/// Why a workload of the cluster `cluster` is short of available replicas. `tally` says by how much.
pub(super) fn shortfall(holdings: &Holdings, item: &Item, cluster: &str, tally: &str) -> Blocker {
    let lagging = || holdings.pods(&item.key).filter(|pod| !pod.is_deleting() && !is_ready(pod));
    let unplaced =
        lagging().map(|pod| pod.condition("PodScheduled")).find(|it| it["reason"] == "Unschedulable");
    if let Some(condition) = unplaced {
        let why = words::quote(text(&condition["message"]));
        let message = format!("{tally} in Cluster/{cluster}, where a pod fits on no Node: {why}");
        let remedy = "add a spare host; if the pools have their full size already, scale one up";
        return Blocker::new(Code::NoRoom, item.key.to_string(), message, remedy);
    }
    let statuses = lagging().flat_map(|pod| each(&pod["status"]["containerStatuses"]));
    let reasons = statuses.map(|status| &status["state"]["waiting"]["reason"]);
    let cause = reasons.chain([&item.condition("ReplicaFailure")["message"]]).find_map(Value::as_str);
    let cause = cause.map(|cause| format!(" ({})", words::quote(cause))).unwrap_or_default();
    let remedy = "if this lasts, read its pods' events and logs there, or go back with `refit swap --back`";
    Blocker::new(
        Code::WorkloadMoving,
        item.key.to_string(),
        format!("{tally} in Cluster/{cluster}{cause}"),
        remedy,
    )
}

/// How many replicas a workload had when it began to move. It is written before the first one is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pin {
    pub turns: u32,
    pub replicas: usize,
}

impl Pin {
    pub fn of(record: &Record, item: &Item) -> Option<Self> {
        let (turns, replicas) =
            record.read_mark(item.annotation(annotation::SWAP_REPLICAS))?.split_once('/')?;
        Some(Self { turns: turns.parse().ok()?, replicas: replicas.parse().ok()? })
    }

    /// One that was written since the swap last turned round.
    pub fn current(record: &Record, item: &Item) -> Option<Self> {
        Self::of(record, item).filter(|pin| pin.turns == record.turns)
    }

    pub fn text(self, record: &Record) -> String {
        record.mark(&format!("{}/{}", self.turns, self.replicas))
    }
}

/// How many replicas it is to have over both clusters.
pub(super) fn count(record: &Record, item: &Item, copy: Option<&Item>) -> usize {
    if let Some(pin) = Pin::current(record, item) {
        return pin.replicas;
    }
    // One that had moved wholly may have been scaled since. One that was half-way has only its pin.
    let is_whole = replicas(item) > 0 && copy.is_none_or(|copy| replicas(copy) == 0);
    let earlier = [item].into_iter().chain(copy).filter_map(|it| Pin::of(record, it)).max();
    earlier
        .filter(|pin| !is_whole && pin.turns >= record.first_turn)
        .map_or(replicas(item), |pin| pin.replicas)
}
