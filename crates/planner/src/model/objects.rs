//! The management cluster's objects, cut down to what the planners read.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Resource;
use refit_api::Version;
use refit_api::cluster::DeletionOrder;
use refit_api::metal3::Metal3Machine;

use super::Updater;
use crate::deployment::Strategy;

/// What the operator asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub control_plane: ControlPlane,
    /// The MachineDeployments, by name.
    pub pools: BTreeMap<String, Pool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlPlane {
    pub replicas: usize,
    pub max_surge: usize,
    pub template: Template,
    pub failure_domains: Vec<String>,
    pub external_etcd: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub replicas: usize,
    pub strategy: Strategy,
    pub order: DeletionOrder,
    pub max_in_flight: Option<usize>,
    pub template: Template,
}

/// All that a machine is replaced for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub version: Version,
    /// Stands for the image and the kubeadm configuration.
    pub image: String,
    /// Its hosts join etcd, but never get a Node, as with a bad API server flag.
    pub broken: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    ControlPlane,
    Set(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    pub pool: String,
    pub template: Template,
    pub replicas: usize,
    /// Its status has yet to show that it has acted on `replicas`.
    pub behind: bool,
    /// Stands for its resourceVersion.
    pub version: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub owner: Owner,
    pub template: Template,
    pub failure_domain: Option<String>,
    /// It runs `kubeadm init`.
    pub first: bool,
    pub created: i64,
    /// `None` once it is gone.
    pub infrastructure: Option<Arc<Metal3Machine>>,
    /// Like `available`, this is status, and lags behind the host.
    pub node: Option<String>,
    pub available: bool,
    /// A health check has left it to its owner. Like a fault, the verdict is the caller's to make.
    pub condemned: bool,
    /// The control plane's hook holds its host.
    pub hooked: bool,
    pub deletion: Option<Deletion>,
    /// These three are heeded only under a policy.
    pub held: bool,
    pub reboot: Option<Reboot>,
    pub updater: Updater,
}

/// A worker is unavailable from when a health check wants this until it is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reboot {
    Wanted,
    Begun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deletion {
    Begun,
    Drained,
    AtHook,
}

/// Changes an object as the API server would, so that writes bound to the old version fail.
pub(super) fn revise<K: Resource + Clone>(object: &mut Arc<K>, change: impl FnOnce(&mut K)) {
    let object = Arc::make_mut(object);
    change(object);
    let version = &mut object.meta_mut().resource_version;
    let last: u64 = version.as_deref().and_then(|text| text.parse().ok()).unwrap_or_default();
    *version = Some((last + 1).to_string());
}
