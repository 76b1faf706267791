//! Giving the other cluster each object, after all that it depends on.

use std::ops::RangeBounds;

use refit_api::keys::annotation;
use serde_json::{Value, json};

use super::cargo::{Cargo, Fate};
use super::generated::RBAC;
use super::holdings::{Holdings, Item};
use super::portable::{ADMISSION, API_SERVICE, CRD, portable};
use super::write::{self, Write};
use super::{Direction, Due, Record, State, act, wait, workload};
use crate::{Blocker, Code, patch, policy};

/// In the order of copying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
pub enum Rank {
    #[strum(to_string = "CRDs")]
    Definitions,
    #[strum(to_string = "namespaces")]
    Namespaces,
    #[strum(to_string = "RBAC")]
    Rbac,
    #[strum(to_string = "configuration")]
    Configuration,
    #[strum(to_string = "add-ons")]
    Addons,
    #[strum(to_string = "custom resources")]
    CustomResources,
    #[strum(to_string = "workloads")]
    Workloads,
    #[strum(to_string = "webhooks")]
    Admission,
}

impl Rank {
    pub(super) fn of(cargo: &Cargo<'_>, item: &Item, fate: &Fate) -> Self {
        match item.kind() {
            CRD => Self::Definitions,
            ("", "Namespace") => Self::Namespaces,
            ("", "ServiceAccount") | (RBAC, _) => Self::Rbac,
            (ADMISSION, _) | API_SERVICE => Self::Admission,
            _ if cargo.is_custom(item) => Self::CustomResources,
            _ if *fate == Fate::InBoth => Self::Addons,
            _ if workload::is_scalable(item) => Self::Workloads,
            _ => Self::Configuration,
        }
    }
}

/// The mark of a copy that is like this original.
fn stamp(record: &Record, original: &Value) -> Value {
    write::annotate(annotation::SWAP_COPY, Some(&record.mark(&policy::digest(original.clone()))))
}

fn stamp_on<'a>(record: &Record, item: &'a Item) -> Option<&'a str> {
    record.read_mark(item.annotation(annotation::SWAP_COPY))
}

/// Creates what is missing of the first of these ranks that lacks anything. What exists is left as it is.
pub(super) fn create(
    state: &State,
    cargo: &Cargo<'_>,
    target: &Holdings,
    ranks: impl RangeBounds<Rank>,
) -> Due {
    let (record, place, cluster) = (&state.record, state.places().1, state.names().1);
    // The cluster makes these by itself, with none of their settings.
    let is_placeholder = |copy: &Item| {
        matches!(copy.kind(), ("", "Namespace" | "ServiceAccount"))
            && record.direction() == Direction::Forward
            && stamp_on(record, copy).is_none()
    };
    let due = cargo
        .fates()
        .filter(|(item, fate)| fate.is_copied() && target.get(&item.key).is_none_or(is_placeholder));
    let mut due = Vec::from_iter(due.map(|(item, fate)| (Rank::of(cargo, item, fate), item, fate)));
    let first = due.iter().map(|(rank, ..)| *rank).filter(|rank| ranks.contains(rank)).min();
    due.retain(|(rank, ..)| Some(*rank) == first);

    act(due.iter().filter(|(_, item, _)| target.serves(item)).map(|(_, item, fate)| {
        let original = portable(item, fate);
        let object = patch::applied(&original, &stamp(record, &original));
        let summary = format!("Copied {} to {cluster}", item.key);
        match target.get(&item.key) {
            Some(placeholder) => Write::patch(place, placeholder, object, summary),
            None => Write::create(place, &object, summary),
        }
    }))?;
    wait(due.iter().map(|(_, item, _)| {
        let message = format!("Cluster/{cluster} does not serve its kind yet");
        Blocker::new(
            Code::WorkloadMoving,
            item.key.to_string(),
            message,
            "if this lasts, read its CRD's conditions there",
        )
    }))
}

/// For the copies whose originals have changed. Going back changes nothing that the old cluster has.
pub(super) fn updates(state: &State, cargo: &Cargo<'_>, target: &Holdings) -> Vec<Write> {
    let record = &state.record;
    let copied =
        cargo.fates().filter(|(_, fate)| fate.is_copied() && record.direction() == Direction::Forward);
    let stale = copied.filter_map(|(item, fate)| {
        let copy = target.get(&item.key).filter(|copy| copy["apiVersion"] == item["apiVersion"])?;
        let original = portable(item, fate);
        if stamp_on(record, copy)? == policy::digest(original.clone()) {
            return None;
        }
        let change = patch::difference(&portable(copy, fate), original.clone()).unwrap_or_else(|| json!({}));
        let summary = format!("Updated {} in {}", item.key, record.name);
        Some(Write::patch(state.places().1, copy, patch::merged([change, stamp(record, &original)]), summary))
    });
    stale.collect()
}
