//! The writes that a step is made of.

use serde_json::{Value, json};

use super::holdings::{Item, Key, text};
use crate::patch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Management,
    Old,
    New,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    Create(Value),
    /// A merge patch, bound to the resourceVersion that was seen.
    Patch(Value),
    /// The same, of the status.
    PatchStatus(Value),
    Delete {
        uid: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub place: Place,
    pub api_version: String,
    pub key: Key,
    pub verb: Verb,
    /// What has been done once it succeeds, as a sentence without a full stop.
    pub summary: String,
}

impl Write {
    fn new(place: Place, object: &Value, verb: Verb, summary: impl Into<String>) -> Self {
        let api_version = text(&object["apiVersion"]).into();
        Self { place, api_version, key: Key::of(object), verb, summary: summary.into() }
    }

    pub(super) fn create(place: Place, object: &Value, summary: impl Into<String>) -> Self {
        Self::new(place, object, Verb::Create(object.clone()), summary)
    }

    pub(super) fn patch(place: Place, item: &Item, change: Value, summary: impl Into<String>) -> Self {
        Self::new(place, item, Verb::Patch(bound(item, change)), summary)
    }

    pub(super) fn status(place: Place, item: &Item, status: Value, summary: impl Into<String>) -> Self {
        Self::new(place, item, Verb::PatchStatus(bound(item, json!({ "status": status }))), summary)
    }

    pub(super) fn delete(place: Place, item: &Item, summary: impl Into<String>) -> Self {
        Self::new(place, item, Verb::Delete { uid: text(&item["metadata"]["uid"]).into() }, summary)
    }
}

fn bound(item: &Item, change: Value) -> Value {
    patch::merged([change, json!({"metadata": {"resourceVersion": item["metadata"]["resourceVersion"]}})])
}

/// The patch that sets an annotation, or removes it.
pub(super) fn annotate(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}
