//! What the manager and `refit-agent update` say to each other, in two annotations of a Node.
//!
//! The agent compiles this very file instead of linking the crate, so it may use nothing but serde.

use serde::{Deserialize, Serialize};

/// Leave for one update of one Node in one boot.
///
/// An agent refuses a field that it does not know, since a newer manager may have meant it as a limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Permit {
    /// New for each update: up to 63 letters, digits and hyphens.
    pub id: String,
    pub node_uid: String,
    /// As in the Node's `status.nodeInfo.bootID`.
    pub boot_id: String,
    pub leave: Leave,
    /// With this, Kubernetes is upgraded, and no other package.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Kubernetes>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Kubernetes {
    pub version: String,
    /// To run `kubeadm upgrade apply`, and not `node`.
    pub first: bool,
    /// Or else from the URLs that the agent was started with.
    pub from_packages: bool,
    /// These are as in the host's KubeadmConfig.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore_preflight_errors: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patches: Option<String>,
}

impl Kubernetes {
    /// The first minor whose `kubeadm upgrade apply` can leave the add-ons alone.
    pub const OLDEST: (u64, u64) = (1, 32);

    /// Whether a folder outlasts a reboot, and is out of the reach of pods.
    pub fn is_lasting(folder: &str) -> bool {
        ["/etc/", "/opt/", "/usr/"].iter().any(|start| folder.starts_with(start)) && !folder.contains("..")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leave {
    /// To choose and fetch the packages, which disturbs no pod.
    Download,
    /// To install those very packages, and to reboot. Given after the drain.
    Apply,
}

/// What became of a permit. It holds text from the host, which is not to be trusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The permit's `id`; empty if that could not be read.
    pub permit: String,
    pub phase: Phase,
    /// Why it failed, or was refused or abandoned; else what it is stuck on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Whether the update includes a reboot. Installing may show the need for one that was not foreseen.
    #[serde(default)]
    pub reboot: bool,
    /// The first hundred, beginning with those that are not as expected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Versions>,
    #[serde(default)]
    pub package_count: usize,
    /// The running kernel, once it has been verified after a reboot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Versions>,
    /// After a failure: whether the packages and the saved configuration are all as they were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Downloading,
    /// Waits for [`Leave::Apply`].
    Downloaded,
    /// From here on the agent goes to the end, whatever happens to the permit.
    Installing,
    Rebooting,
    Verifying,
    Restoring,
    Succeeded,
    Failed,
    /// The permit was withdrawn or became void before anything was installed.
    Abandoned,
    /// The permit was never valid here. Nothing was done.
    Refused,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Abandoned | Self::Refused)
    }
}

/// A version that is left out means that the package is not installed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    /// Known only once the update has succeeded or failed; after a failure, what the restoring left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found: Option<String>,
}
