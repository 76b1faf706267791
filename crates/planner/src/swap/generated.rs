//! What every cluster makes for itself. A copy would be stale at best, and at worst the other cluster's identity.

use std::collections::BTreeSet;

use super::holdings::{Holdings, Item, Key, each, text};
use crate::in_place::DAEMON_SET;

pub(super) const SYSTEM: &str = "kube-system";
pub(super) const RBAC: &str = "rbac.authorization.k8s.io";

/// The state of Nodes, pods and sessions.
const KINDS: &[(&str, &[&str])] = &[
    ("", &["Node", "Event", "ComponentStatus"]),
    ("apps", &["ControllerRevision"]),
    ("events.k8s.io", &["Event"]),
    ("coordination.k8s.io", &["Lease", "LeaseCandidate"]),
    ("certificates.k8s.io", &["CertificateSigningRequest", "PodCertificateRequest"]),
    ("storage.k8s.io", &["CSINode", "CSIStorageCapacity", "VolumeAttachment"]),
    ("networking.k8s.io", &["IPAddress"]),
    ("resource.k8s.io", &["ResourceSlice"]),
    ("internal.apiserver.k8s.io", &["StorageVersion"]),
    ("crd.projectcalico.org", &["BlockAffinity", "ClusterInformation", "IPAMBlock", "IPAMHandle"]),
    ("cilium.io", &["CiliumEndpoint", "CiliumEndpointSlice", "CiliumIdentity", "CiliumNode"]),
];

/// What kubeadm, the API server and refit put in `kube-system`, of whichever kind.
const IN_SYSTEM: &[&str] = &[
    "coredns",
    "extension-apiserver-authentication",
    "kube-apiserver-legacy-service-account-token-tracking",
    "kube-dns",
    "kube-proxy",
    "kubeadm-certs",
    "kubeadm-config",
    "kubelet-config",
    DAEMON_SET.1,
];

/// Whether a swap has any use for the objects of a kind.
pub fn is_of_interest(group: &str, kind: &str) -> bool {
    (group, kind) == ("", "Node") || !is_state(group, kind)
}

fn is_state(group: &str, kind: &str) -> bool {
    KINDS.iter().any(|(known, kinds)| *known == group && kinds.contains(&kind))
}

pub(super) struct Generated<'a> {
    holdings: &'a Holdings,
    /// The ServiceAccounts of Kubernetes' own controllers, which differ from release to release.
    accounts: BTreeSet<Key>,
}

impl<'a> Generated<'a> {
    pub fn in_(holdings: &'a Holdings) -> Self {
        let bindings = ["ClusterRoleBinding", "RoleBinding"].map(|kind| holdings.of_kind((RBAC, kind)));
        let defaults = bindings.into_iter().flatten().filter(|binding| is_default_rbac(binding));
        Self { holdings, accounts: defaults.flat_map(accounts_of).collect() }
    }

    pub fn includes(&self, item: &Item) -> bool {
        let (group, kind) = item.kind();
        let (namespace, name) = (item.key.namespace.as_str(), item.key.name.as_str());
        let built_in = !group.contains('.') || group == RBAC;
        if item.controller().is_some()
            || is_state(group, kind)
            || (built_in && namespace == SYSTEM && IN_SYSTEM.contains(&name))
        {
            return true;
        }
        match (group, kind) {
            (RBAC, _) => {
                is_default_rbac(item)
                    || ["kubeadm:", "refit:"].iter().any(|prefix| name.starts_with(prefix))
                    || name == "system:coredns"
            }
            ("", "ConfigMap") => {
                name == "kube-root-ca.crt" || (namespace, name) == ("kube-public", "cluster-info")
            }
            ("", "Secret") => item["type"] == "bootstrap.kubernetes.io/token",
            ("", "ServiceAccount") => {
                self.accounts.contains(&item.key) || (name == "default" && is_blank(item))
            }
            ("", "Service") => (namespace, name) == ("default", "kubernetes"),
            // Those of a Service without a selector are written by hand.
            ("", "Endpoints") => self
                .holdings
                .find(("", "Service"), namespace, name)
                .is_none_or(|service| self.includes(service) || service["spec"]["selector"].is_object()),
            ("discovery.k8s.io", "EndpointSlice") => {
                (namespace, name) == ("default", "kubernetes")
                    || item
                        .label("endpointslice.kubernetes.io/managed-by")
                        .is_some_and(|by| by.ends_with(".k8s.io"))
            }
            ("networking.k8s.io", "ServiceCIDR") => name == "kubernetes",
            ("apiregistration.k8s.io", "APIService") => !item["spec"]["service"].is_object(),
            ("scheduling.k8s.io", "PriorityClass") => name.starts_with("system-"),
            ("flowcontrol.apiserver.k8s.io", _) => {
                item.annotation("apf.kubernetes.io/autoupdate-spec") == Some("true")
                    || ["exempt", "catch-all"].contains(&name)
            }
            _ => false,
        }
    }
}

fn is_default_rbac(item: &Item) -> bool {
    item.label("kubernetes.io/bootstrapping") == Some("rbac-defaults")
}

fn is_blank(account: &Item) -> bool {
    let set = [&account["imagePullSecrets"], &account["automountServiceAccountToken"]];
    set.into_iter().chain([&account["metadata"]["annotations"]]).all(|field| field.is_null())
}

/// The ServiceAccounts that a binding names.
pub(super) fn accounts_of(binding: &Item) -> impl Iterator<Item = Key> {
    each(&binding["subjects"])
        .filter(|subject| subject["kind"] == "ServiceAccount")
        .map(|subject| Key::new(("", "ServiceAccount"), text(&subject["namespace"]), text(&subject["name"])))
}
