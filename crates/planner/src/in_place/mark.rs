//! What an update leaves on its Machine, for the Machine's owner and its health checks.

use kube::ResourceExt;
use refit_api::Version;
use refit_api::cluster::Machine;
use refit_api::keys::annotation::{BOUND_FOR, IMAGED_VERSION, SPARED, UPDATING};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Target;
use crate::{Blocker, Code};

/// A Machine has this from before its drain until its Node is back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    pub id: String,
    /// It waits for its control plane to spare it, or has been spared.
    pub drained: bool,
    /// It may be spared though etcd loses its quorum meanwhile.
    pub outage: bool,
    /// The Kubernetes version that it is going to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The control plane's answer, which has an annotation of its own.
    #[serde(skip)]
    pub spared: bool,
}

impl Mark {
    pub fn of(machine: &Machine) -> Option<Self> {
        let mark: Self = serde_json::from_str(machine.annotations().get(UPDATING)?).unwrap_or_default();
        Some(Self { spared: machine.annotations().get(SPARED) == Some(&mark.id), ..mark })
    }

    /// Why a Machine that has it is not available.
    pub fn blocker(&self, machine: &str) -> Blocker {
        let message = match &self.version {
            Some(version) => format!("it is being upgraded to {version} in place"),
            None => "its packages are being updated".into(),
        };
        Blocker::new(Code::Updating, format!("Machine/{machine}"), message, "if this lasts, run refit status")
    }
}

/// A change to a Machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Touch {
    /// `set` is the MachineSet that a worker will belong in.
    Mark {
        mark: Mark,
        set: Option<String>,
    },
    Unmark,
    /// It runs the target's version. A worker's MachineDeployment then moves it to its set.
    Arrive(Target),
}

impl Touch {
    pub fn apply(&self, Machine { metadata, spec, .. }: &mut Machine) {
        let notes = metadata.annotations.get_or_insert_default();
        match self {
            Self::Mark { mark, set } => {
                notes.insert(UPDATING.into(), json!(mark).to_string());
                notes.remove(BOUND_FOR);
                notes.extend(set.clone().map(|set| (BOUND_FOR.into(), set)));
            }
            Self::Unmark => notes.retain(|key, _| ![UPDATING, SPARED, BOUND_FOR].contains(&key.as_str())),
            Self::Arrive(target) => {
                notes.retain(|key, _| key != UPDATING && key != SPARED);
                if let Some(before) = spec.version.replace(target.kubernetes.version.clone()) {
                    notes.entry(IMAGED_VERSION.into()).or_insert(before);
                }
            }
        }
    }
}

/// The version for which the Machine's host was imaged and configured.
pub fn imaged_version(machine: &Machine) -> Option<Version> {
    machine.annotations().get(IMAGED_VERSION).or(machine.spec.version.as_ref())?.parse().ok()
}
