//! What hosts learn of each other, and tell each other, through the cluster.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::decide::{ControlPlane, Member};
use crate::bootstrap::kubectl::{self, Kubectl, NAMESPACE};
use crate::kubeadm::{COMPONENTS, Version};

/// Exists while a control-plane host upgrades. It never lapses: a holder that is silent may be half way.
const LOCK: &str = "refit-upgrade-lock";
/// For workers, whose credentials show them no other host.
const REACHED: &str = "refit-control-plane-version";
const READER: &str = "refit:read-control-plane-version";

pub async fn control_plane(kubectl: &Kubectl) -> Result<ControlPlane> {
    let nodes = kubectl.list(&["nodes", "--selector=node-role.kubernetes.io/control-plane"]).await?;
    let pods = kubectl.list(&["pods", "--selector=tier=control-plane"]).await?;
    let config = kubectl.get(&["configmap", "kubeadm-config"]).await?;
    let recorded = || {
        let config: Value = serde_saphyr::from_str(config["data"]["ClusterConfiguration"].as_str()?).ok()?;
        config["kubernetesVersion"].as_str()?.parse().ok()
    };
    let recorded =
        recorded().context("the ConfigMap kubeadm-config names no kubernetesVersion; restore it")?;
    Ok(ControlPlane { recorded, members: nodes.iter().map(|node| member(node, &pods)).collect() })
}

fn member(node: &Value, pods: &[Value]) -> Member {
    let name = node["metadata"]["name"].as_str().unwrap_or_default();
    let pod = |component: &str| {
        pods.iter().find(|pod| {
            pod["spec"]["nodeName"] == name && pod["metadata"]["labels"]["component"] == component
        })
    };
    let unready = |component: &str| format!("the pod {component}-{name} is not ready");
    let version = |component: &str| {
        let pod = pod(component).filter(|pod| is_ready(pod)).ok_or_else(|| unready(component))?;
        let image = pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
        Version::of_image(image).map_err(|cause| cause.to_string())
    };
    // There is none where etcd is external.
    let versions = match pod("etcd") {
        Some(etcd) if !is_ready(etcd) => Err(unready("etcd")),
        _ => COMPONENTS.into_iter().map(version).collect(),
    };
    Member { name: name.into(), node_ready: is_ready(node), versions }
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// The version of the kubelet that last reported for a Node.
pub async fn kubelet_version(kubectl: &Kubectl, node: &str) -> Result<Version> {
    let object = kubectl.get(&["node", node]).await?;
    let version = object["status"]["nodeInfo"]["kubeletVersion"].as_str();
    version
        .with_context(|| format!("the Node {node} has not registered; see `journalctl -u kubelet`"))?
        .parse()
}

/// Fails if another host has the lock.
pub async fn holds_lock(kubectl: &Kubectl, node: &str) -> Result<bool> {
    match holder(kubectl).await? {
        Some(holder) if holder != node => bail!(
            "{holder} is upgrading; if that host is gone for good, run \
             `kubectl delete configmap --namespace {NAMESPACE} {LOCK}`"
        ),
        holder => Ok(holder.is_some()),
    }
}

/// Of two hosts that try at once, the API server refuses one.
pub async fn lock(kubectl: &Kubectl, node: &str) -> Result<()> {
    kubectl.create(&kubectl::config_map(LOCK, json!({"holder": node}))).await
}

pub async fn unlock(kubectl: &Kubectl, node: &str) -> Result<()> {
    if holder(kubectl).await?.is_some_and(|holder| holder == node) {
        kubectl.delete("configmap", LOCK).await?;
    }
    Ok(())
}

async fn holder(kubectl: &Kubectl) -> Result<Option<String>> {
    let lock = kubectl.get(&["configmap", LOCK]).await?;
    Ok((!lock.is_null()).then(|| lock["data"]["holder"].as_str().unwrap_or("an unnamed host").into()))
}

pub async fn publish(kubectl: &Kubectl, version: &Version) -> Result<()> {
    let objects = [
        kubectl::config_map(REACHED, json!({"version": version})),
        kubectl::reader(READER, REACHED),
        kubectl::binding(READER, "system:nodes", "Role", READER),
    ];
    kubectl.apply(&objects).await
}

pub async fn published(kubectl: &Kubectl) -> Result<Option<Version>> {
    let record = kubectl.get(&["configmap", REACHED]).await;
    let record =
        record.context("cannot read its version, which refit-agent-bootstrap on its hosts records")?;
    record["data"]["version"].as_str().map(str::parse).transpose()
}
