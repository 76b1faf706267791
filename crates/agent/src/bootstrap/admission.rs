//! What the seeder's token may do, and whether a host that has it is approved at once.
//!
//! kubeadm approves the requests of its own group of tokens, and restores that rule in every `upgrade apply`.
//! Deleting the rule afterwards would let in whoever was waiting. So the seeder's token is in another group.
//! Renewals are approved by a rule for Nodes, which is left alone.

use anyhow::{Context, Result};

use super::Run;
use super::kubectl::binding;

pub const GROUP: &str = "system:bootstrappers:refit";

const OUR_APPROVAL: &str = "refit:join:auto-approve";
const KUBEADMS_APPROVAL: &str = "kubeadm:node-autoapprove-bootstrap";
const APPROVED: &str = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";

/// What kubeadm gives its own group, approval aside.
const RIGHTS: [(&str, &str, &str); 5] = [
    ("refit:join:request-certificates", "ClusterRole", "system:node-bootstrapper"),
    ("refit:join:get-nodes", "ClusterRole", "kubeadm:get-nodes"),
    ("refit:join:kubeadm-config", "Role", "kubeadm:nodes-kubeadm-config"),
    ("refit:join:kubelet-config", "Role", "kubeadm:kubelet-config"),
    ("refit:join:kube-proxy", "Role", "kube-proxy"),
];

pub async fn ensure(run: &Run) -> Result<()> {
    let kubectl = run.admin();
    let mut bindings = RIGHTS.map(|(name, kind, role)| binding(name, GROUP, kind, role)).to_vec();
    let set = async {
        if run.config.auto_approve {
            bindings.push(binding(OUR_APPROVAL, GROUP, "ClusterRole", APPROVED));
        } else {
            kubectl.delete("clusterrolebinding", OUR_APPROVAL).await?;
            // For the tokens that an administrator makes with `kubeadm token create`.
            kubectl.delete("clusterrolebinding", KUBEADMS_APPROVAL).await?;
        }
        kubectl.apply(&bindings).await
    };
    set.await.context("cannot set the rights of joining hosts")
}
