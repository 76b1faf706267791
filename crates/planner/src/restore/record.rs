//! A restore as it is kept on its KubeadmControlPlane.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use refit_api::control_plane::KubeadmControlPlane;
use refit_api::keys::{self, annotation};
use serde::{Deserialize, Serialize};

use crate::inventory::title;
use crate::{Blocker, Code, words};

/// Followed by a hash of the control plane's name, it keeps an old host off.
pub const POWER_OFF_PREFIX: &str = "reboot.metal3.io/refit-restore-";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    /// Of this attempt.
    pub id: String,
    pub snapshot: Snapshot,
    /// How far etcd's revision is raised.
    pub bump: u64,
    /// Where the host's copy of the database lies, for whoever removes it.
    pub copy: String,
    /// The old Machine whose host the operator has given up, for want of a spare.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub give_up: Option<String>,
    /// The earlier attempts that never came to answer. Their machines hold nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<String>,
    pub phase: Phase,
    /// Set before the first old host is wiped. From then on there is no calling it off.
    #[serde(default)]
    pub wiped: bool,
    /// The workers that were rebooted, so that they register again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rebooted: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: String,
    pub kubernetes: String,
    pub etcd: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// No controller has seen it yet. Upstream's never will.
    #[default]
    Requested,
    Accepted,
    /// Since this time the restored cluster has been the real one.
    Answered(Timestamp),
    CalledOff,
}

impl Restore {
    pub fn of(control_plane: &KubeadmControlPlane) -> Result<Option<Self>, Blocker> {
        let text = control_plane.annotations().get(annotation::RESTORE);
        text.map(|text| serde_json::from_str(text)).transpose().map_err(|error| {
            let why = words::quote(&error.to_string());
            let message = format!("its annotation {} cannot be read ({why})", annotation::RESTORE);
            let remedy = "remove it, and run `refit etcd restore` again";
            Blocker::new(Code::RestoreFailed, title(control_plane), message, remedy)
        })
    }

    /// The Secret that tells the host how to fetch the database.
    pub fn secret(&self, control_plane: &KubeadmControlPlane) -> String {
        secret_name(control_plane, &self.id)
    }

    /// What the annotation [`annotation::RESTORED`] holds once it has succeeded.
    pub fn receipt(&self) -> String {
        format!("{}/{}", self.snapshot.name, self.id)
    }

    /// Takes it off the control plane. One that was restored is also freed to grow back.
    pub fn end(&self, control_plane: &mut KubeadmControlPlane, restored: bool) {
        let notes = control_plane.annotations_mut();
        notes.remove(annotation::RESTORE);
        if restored {
            if notes.remove(annotation::HELD_BY).is_some() {
                notes.remove(annotation::PAUSED);
            }
            notes.remove(annotation::RESTORE_VERSION);
            notes.remove(annotation::REMEDIATION_IN_PROGRESS);
            notes.insert(annotation::RESTORED.into(), self.receipt());
        }
    }
}

pub(super) fn secret_name(control_plane: &KubeadmControlPlane, id: &str) -> String {
    format!("{}-restore-{id}", control_plane.name_any())
}

/// The annotation with which this control plane keeps a host off.
pub fn power_off_key(control_plane: &KubeadmControlPlane) -> String {
    format!("{POWER_OFF_PREFIX}{:08x}", keys::fnv1a(control_plane.name_any().as_bytes()))
}

/// Whether a restore has begun, and its new machine has yet to answer.
pub fn awaits_answer(control_plane: &KubeadmControlPlane) -> bool {
    matches!(Restore::of(control_plane), Ok(Some(Restore { phase: Phase::Accepted, .. })))
}

/// Why health checks, reboots, policies and upgrades leave the cluster alone. A mere request holds nothing,
/// as no controller may ever take it up.
pub fn under_way(control_plane: &KubeadmControlPlane) -> Option<Blocker> {
    match Restore::of(control_plane) {
        Ok(restore) => restore.filter(|restore| restore.phase != Phase::Requested).map(|_| {
            let remedy = "follow it with `refit etcd restore`";
            Blocker::new(
                Code::Restoring,
                title(control_plane),
                "it is being restored from a snapshot",
                remedy,
            )
        }),
        Err(unreadable) => Some(unreadable),
    }
}
