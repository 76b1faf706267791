//! An autoscaler would undo each step of a move, so it rests while its workload is in both clusters.
//!
//! A HorizontalPodAutoscaler cannot be paused, and always enforces its `minReplicas`. So it is aimed at a
//! name that nothing has, from which the right one can be read back.

use serde_json::{Value, json};

use super::cargo::Cargo;
use super::holdings::{Holdings, Item, Key, text};
use super::workload::{Pin, replicas};
use super::write::Write;
use super::{Due, State, act};

pub(super) const KIND: (&str, &str) = ("autoscaling", "HorizontalPodAutoscaler");
const PAUSED: &str = "-paused-by-refit-swap";

/// The workload that it scales when it is not paused.
pub(super) fn subject(autoscaler: &Item) -> Key {
    let reference = &autoscaler["spec"]["scaleTargetRef"];
    let (api, name) = (text(&reference["apiVersion"]), text(&reference["name"]));
    let kind = (api.split_once('/').map_or("", |(group, _)| group), text(&reference["kind"]));
    Key::new(kind, &autoscaler.key.namespace, name.strip_suffix(PAUSED).unwrap_or(name))
}

/// The patch that pauses or resumes it.
pub(super) fn aimed(autoscaler: &Item, paused: bool) -> Value {
    let name = subject(autoscaler).name + if paused { PAUSED } else { "" };
    json!({"spec": {"scaleTargetRef": {"name": name}}})
}

/// With no replicas a workload is left alone by its autoscaler, so neither end of a move needs a pause.
pub(super) fn pause_or_resume(state: &State, cargo: Option<&Cargo<'_>>, target: &Holdings) -> Due {
    let is_split = |key: &Key| {
        let moving = cargo.filter(|cargo| cargo.fate(key).is_some_and(|fate| fate.is_scaled()));
        moving.and_then(|cargo| cargo.source.get(key)).is_some_and(|item| {
            let has_begun = Pin::current(&state.record, item).is_some();
            replicas(item) > 0 && (has_begun || target.get(key).is_some_and(|copy| replicas(copy) > 0))
        })
    };
    let ((from, to), (old, new)) = (state.places(), state.names());
    let sides = cargo.map(|cargo| (from, &old, cargo.source)).into_iter().chain([(to, &new, target)]);
    let mut writes = Vec::new();
    for (place, cluster, holdings) in sides {
        // An operator would put its own back at once.
        for autoscaler in holdings.of_kind(KIND).filter(|it| it.controller().is_none()) {
            let paused = is_split(&subject(autoscaler));
            if paused != text(&autoscaler["spec"]["scaleTargetRef"]["name"]).ends_with(PAUSED) {
                let summary =
                    format!("{} {} in {cluster}", if paused { "Paused" } else { "Resumed" }, autoscaler.key);
                writes.push(Write::patch(place, autoscaler, aimed(autoscaler, paused), summary));
            }
        }
    }
    act(writes)
}
