//! `override`: lifting a cluster's windows for a while.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::keys::annotation::OVERRIDE;
use refit_api::policy::Override;
use serde_json::json;

use super::{Change, Decision, Scene};
use crate::inventory::{Inventory, title};
use crate::{Blocker, policy};

#[derive(Clone, Debug)]
pub struct Lift {
    pub lasts: SignedDuration,
    pub reason: String,
    pub by: Option<String>,
}

/// It takes the place of any that the Cluster has.
pub fn lift(inventory: &Inventory, lift: &Lift, now: Timestamp) -> Result<Decision, Blocker> {
    let scene = Scene::new(inventory, now);
    let (_, policy) = scene.governed()?;
    if policy.spec.windows.is_empty() {
        return Ok(Decision::noting(format!("{} has no windows to lift.", title(policy))));
    }
    // As it is stored.
    let since = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let until = since.saturating_add(lift.lasts).unwrap_or(since);
    let value =
        Override { since: Time(since), until: Time(until), reason: lift.reason.clone(), by: lift.by.clone() };
    let message = format!("lift its windows for {:#}", lift.lasts);
    let replaced = policy::override_of(&inventory.cluster, now).ok().flatten();
    let replaced = replaced.map(|old| format!("It replaces the override that ends at {}.", old.until.0));
    let effect =
        format!("Machines may start until {until}. Approval, gates, holds and the budget still apply.");
    Ok(Decision {
        changes: vec![Change::of_cluster(
            &inventory.cluster,
            message,
            OVERRIDE,
            Some(json!(value).to_string()),
        )],
        notes: replaced.into_iter().chain([effect]).collect(),
        destroys: true,
        ..Decision::default()
    })
}

/// Never refused, since it only takes leave away.
pub fn end_lift(inventory: &Inventory) -> Decision {
    if !inventory.cluster.annotations().contains_key(OVERRIDE) {
        return Decision::noting("It has no override.");
    }
    Decision {
        changes: vec![Change::of_cluster(&inventory.cluster, "end its override", OVERRIDE, None)],
        ..Decision::noting("A machine whose deletion has begun is seen through.")
    }
}
