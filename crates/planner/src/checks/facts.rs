//! What the management cluster's objects do not say.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use super::DeprecatedApi;
use crate::forecast::Holders;
use crate::membership::Membership;

pub type Fact<T> = Result<T, Gap>;

/// Why something is not known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// Completes "... could not be checked, as ...".
    pub cause: String,
    pub remedy: String,
}

impl Gap {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }

    pub(super) fn offline() -> Self {
        Self::new("this plan is made from files", "plan against the management cluster before you apply")
    }
}

/// By default nothing is known, as when planning offline.
#[derive(Clone, Debug)]
pub struct Facts {
    pub holders: Holders,
    /// Whether the inventory was listed from an API server, so that what it lacks does not exist.
    pub live: bool,
    /// Kinds that it lacks all the same, because the reader may not list them.
    pub forbidden: Vec<String>,
    pub images: Fact<Images>,
    pub contents: Fact<Contents>,
    pub etcd: Fact<Etcd>,
    pub apis: Fact<Apis>,
}

impl Default for Facts {
    fn default() -> Self {
        Self::unknown(&Gap::offline())
    }
}

impl Facts {
    pub fn unknown(gap: &Gap) -> Self {
        Self {
            holders: Holders::default(),
            live: false,
            forbidden: Vec::new(),
            images: Err(gap.clone()),
            contents: Err(gap.clone()),
            etcd: Err(gap.clone()),
            apis: Err(gap.clone()),
        }
    }

    pub(super) fn refusal(&self, kind: &str) -> Option<Gap> {
        self.forbidden.iter().any(|forbidden| forbidden == kind).then(|| {
            Gap::new(format!("this account may not list the kind {kind}"), "ask for the verb list on it")
        })
    }

    /// Why an object of this kind may exist though the inventory lacks it.
    pub(super) fn doubt(&self, kind: &str) -> Option<Gap> {
        if self.live { self.refusal(kind) } else { Some(Gap::offline()) }
    }
}

/// What is worth asking for, beyond what every rollout needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// URLs, all of them HTTP or HTTPS.
    pub images: BTreeSet<String>,
    pub checksums: BTreeSet<String>,
    pub apis: bool,
}

/// What the image servers answered, by URL. A failure is a clause such as "answers 404 Not Found".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Images {
    pub images: BTreeMap<String, Result<(), String>>,
    /// The text of each checksum file.
    pub checksums: BTreeMap<String, Result<String, String>>,
}

/// What is in the workload cluster that a drain or a wipe would meet.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub nodes: Vec<Arc<Node>>,
    pub namespaces: Vec<Namespace>,
    pub pods: Vec<Pod>,
    /// By namespace and name.
    pub daemon_sets: BTreeSet<(String, String)>,
    pub budgets: Vec<PodDisruptionBudget>,
    pub volumes: Vec<PersistentVolume>,
    /// If it is its own management cluster: the pods that provision its hosts, with their whole specs.
    pub provisioners: Option<Vec<Pod>>,
}

#[derive(Clone, Debug, Default)]
pub struct Etcd {
    pub membership: Membership,
    /// What the members that answered run, such as `3.5.21`.
    pub versions: BTreeSet<String>,
    /// Such as `NOSPACE`.
    pub alarms: BTreeSet<String>,
}

/// Each API server knows only of the requests that it has served since it started.
#[derive(Clone, Debug, Default)]
pub struct Apis {
    pub requested: BTreeSet<DeprecatedApi>,
    /// The Nodes whose API servers could not be asked.
    pub unasked: Vec<String>,
}
