//! The part of an UpgradePolicy that is about updating Nodes where they stand.

use macro_rules_attribute::apply;

/// How a machine comes by a new Kubernetes version.
#[apply(choice!)]
#[derive(Default)]
pub enum Method {
    /// Its host is wiped, and another Machine takes its place.
    #[default]
    Replace,
    /// kubeadm upgrades it. A change that needs a reimage is blocked.
    InPlace,
    /// kubeadm upgrades it, unless the change needs a reimage.
    PreferInPlace,
}

/// `refit-agent update`, as a DaemonSet in each of the policy's clusters.
#[apply(schema!)]
pub struct Updater {
    /// A container image with `/refit-agent`.
    pub image: String,
    /// Between two checks for package updates. An hour unless set.
    #[schemars(range(min = 1, max = 3600))]
    pub check_seconds: Option<u32>,
    /// The package updates that need no administrator's go-ahead. Unless set, none.
    pub auto_approve: Option<AutoApprove>,
    /// `Evict` unless set.
    pub drain: Option<Drain>,
    /// Lets a control plane of one or two machines be updated, during which its API is away.
    pub allow_outage: Option<bool>,
    /// Where Kubernetes' programs come from. Without any, from each host's package manager.
    #[schemars(length(max = 50))]
    pub binaries: Vec<Binaries>,
}

impl Updater {
    pub const MAX_CHECK_SECONDS: u32 = 3600;
}

#[apply(choice!)]
pub enum AutoApprove {
    /// Those of a Node that lacks a security fix.
    SecurityFixes,
    All,
}

#[apply(choice!)]
pub enum Drain {
    Evict,
    /// The Node is only cordoned. Its pods stay, whatever their disruption budgets.
    Skip,
}

/// The programs of one Kubernetes version.
#[apply(schema!)]
pub struct Binaries {
    pub version: String,
    pub kubeadm: Binary,
    pub kubelet: Binary,
    pub kubectl: Option<Binary>,
}

impl Binaries {
    /// Each with its name.
    pub fn programs(&self) -> impl Iterator<Item = (&'static str, &Binary)> {
        let kubectl = self.kubectl.as_ref().map(|binary| ("kubectl", binary));
        [("kubeadm", &self.kubeadm), ("kubelet", &self.kubelet)].into_iter().chain(kubectl)
    }
}

#[apply(schema!)]
pub struct Binary {
    pub url: String,
    /// In hexadecimal.
    pub sha256: String,
}
