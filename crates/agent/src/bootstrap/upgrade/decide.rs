//! Whether this host may upgrade now. No I/O.

use anyhow::{Result, bail, ensure};

use crate::kubeadm::{Verb, Version};

/// A control-plane host, as the cluster shows it.
pub struct Member {
    pub name: String,
    pub node_ready: bool,
    /// Of its static pods with Kubernetes' version, or why one of its static pods is not ready.
    pub versions: Result<Vec<Version>, String>,
}

pub struct ControlPlane {
    /// The version in kubeadm's ConfigMap.
    pub recorded: Version,
    pub members: Vec<Member>,
}

impl ControlPlane {
    /// The one version that every member is known to run.
    pub fn common_version(&self) -> Option<&Version> {
        let all: Vec<_> = self.members.iter().map(|it| it.versions.as_ref().ok()).collect::<Option<_>>()?;
        let first = all.first()?.first()?;
        all.iter().copied().flatten().all(|version| version.is(first)).then_some(first)
    }

    /// How a member goes to `target`, or what it must wait for.
    pub fn verb(&self, target: &Version) -> Result<Verb> {
        ensure!(!self.members.is_empty(), "no Node has the label of the control plane");
        for Member { name, node_ready, versions } in &self.members {
            // A member that does not answer may be the vote that etcd needs while this one restarts.
            ensure!(node_ready, "the Node {name} is not Ready; mend it, or remove it from the cluster");
            let versions = versions.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))?;
            if let Some(far) = versions.iter().find(|version| !version.can_reach(target)) {
                bail!("{name} runs {far}, which cannot run beside {target}; upgrade one minor at a time");
            }
        }
        let recorded = &self.recorded;
        ensure!(
            recorded.release() <= target.release(),
            "the cluster is going to {recorded}, and kubeadm here is {target}; install that version and restart"
        );
        Ok(if recorded.is(target) { Verb::Node } else { Verb::Apply })
    }
}

/// Why a host that runs `running` is not to be upgraded by this kubeadm, whatever the cluster does.
pub fn obstacle(running: &[Version], kubelet: &Version, kubeadm: &Version) -> Option<String> {
    if let Some(newer) = running.iter().find(|version| version.release() > kubeadm.release()) {
        return Some(format!(
            "it runs {newer}, and kubeadm is the older {kubeadm}; nothing is downgraded, so install kubeadm {newer}"
        ));
    }
    if let Some(far) = running.iter().find(|version| !version.can_reach(kubeadm)) {
        let (major, minor) = far.series();
        let next = minor.saturating_add(1);
        return Some(format!(
            "it runs {far}, more than a minor behind kubeadm {kubeadm}; install kubeadm v{major}.{next} first"
        ));
    }
    (kubelet.series() > kubeadm.series()).then(|| {
        format!("the kubelet is {kubelet}, a later minor than kubeadm {kubeadm}; install the same of both")
    })
}

/// `reached` is what every control-plane host has been seen to run.
pub fn worker_may_go(reached: Option<&Version>, target: &Version) -> Result<()> {
    let Some(reached) = reached else {
        bail!("no control-plane host has recorded its version; run refit-agent-bootstrap on one");
    };
    ensure!(
        reached.release() >= target.release(),
        "it is at {reached}; upgrade every host of it to {target}"
    );
    Ok(())
}
