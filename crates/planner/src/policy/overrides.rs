//! The annotation that lifts a cluster's windows in an emergency.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::cluster::Cluster;
use refit_api::keys::annotation;
use refit_api::policy::Override;

use crate::inventory::title;
use crate::{Blocker, Code, words};

/// The one that is in force. `Err` names one that is malformed, and so lifts nothing.
pub fn override_of(cluster: &Cluster, now: Timestamp) -> Result<Option<Override>, Blocker> {
    Ok(declared_override(cluster)?.filter(|lift| is_in_force(lift, now)))
}

/// The Cluster's, even if it has ended or has yet to begin.
pub fn declared_override(cluster: &Cluster) -> Result<Option<Override>, Blocker> {
    let Some(text) = cluster.annotations().get(annotation::OVERRIDE) else { return Ok(None) };
    read(text).map(Some).map_err(|why| {
        let message = format!("the annotation {} lifts nothing, as {why}", annotation::OVERRIDE);
        let remedy = "write it anew with `refit override`, or remove it";
        Blocker::new(Code::OutsideWindow, title(cluster), message, remedy)
    })
}

pub(super) fn is_in_force(lift: &Override, now: Timestamp) -> bool {
    (lift.since.0..lift.until.0).contains(&now)
}

fn read(text: &str) -> Result<Override, String> {
    let lift: Override = serde_json::from_str(text)
        .map_err(|error| format!("it cannot be read: {}", words::quote(&error.to_string())))?;
    let lasts = lift.until.0.duration_since(lift.since.0);
    if lift.reason.trim().is_empty() {
        Err("it gives no reason".into())
    } else if lasts.is_negative() {
        Err("it ends before it begins".into())
    } else if lasts > SignedDuration::from_hours(Override::MAX_HOURS) {
        Err(format!("it lasts more than {} hours", Override::MAX_HOURS))
    } else {
        Ok(lift)
    }
}
