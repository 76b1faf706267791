//! The cluster, through the host's kubectl. Manifests need that anyway, and unlike the agent it looks names up.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::kubeadm::program;

pub const NAMESPACE: &str = "kube-system";
const IN_NAMESPACE: &str = "--namespace=kube-system";
const RBAC: &str = "rbac.authorization.k8s.io";

/// Holds the path of a kubeconfig.
pub struct Kubectl(pub PathBuf);

impl Kubectl {
    pub async fn run(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut command = Command::new("kubectl");
        command.args(arguments).args(["--request-timeout=30s", "--kubeconfig"]).arg(&self.0);
        // A unit has no home, and kubectl would keep its cache in the working directory.
        program::output(command.env("KUBECACHEDIR", "/run/refit-agent-bootstrap"), input).await
    }

    /// Null if there is no such object. `what` is a kind, and a name or a selector.
    pub async fn get(&self, what: &[&str]) -> Result<Value> {
        let flags = [IN_NAMESPACE, "--ignore-not-found", "--output=json"];
        parse(&self.run(&[&["get"], what, &flags].concat(), "").await?)
    }

    pub async fn list(&self, what: &[&str]) -> Result<Vec<Value>> {
        Ok(self.get(what).await?["items"].as_array().cloned().unwrap_or_default())
    }

    pub async fn get_raw(&self, path: &str) -> Result<()> {
        self.run(&["get", "--raw", path], "").await.map(drop)
    }

    /// Fails if the object exists.
    pub async fn create(&self, object: &Value) -> Result<()> {
        self.run(&["create", "--filename=-"], &object.to_string()).await.map(drop)
    }

    pub async fn apply(&self, objects: &[Value]) -> Result<()> {
        self.apply_text(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).await
    }

    /// On the server's side, since a large CRD does not fit in the annotation that the client's side needs.
    pub async fn apply_text(&self, manifest: &str) -> Result<()> {
        let line =
            ["apply", "--server-side", "--force-conflicts", "--field-manager=refit-agent", "--filename=-"];
        self.run(&line, manifest).await.map(drop)
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.run(&["delete", kind, name, IN_NAMESPACE, "--ignore-not-found"], "").await.map(drop)
    }

    /// The Node whose credentials these are. It need not be named after the host.
    pub async fn node_name(&self) -> Result<String> {
        let review = parse(&self.run(&["auth", "whoami", "--output=json"], "").await?)?;
        let user = review["status"]["userInfo"]["username"].as_str().unwrap_or_default();
        let name = user.strip_prefix("system:node:");
        Ok(name.with_context(|| format!("{} signs in as {user:?}, not as a Node", self.0.display()))?.into())
    }
}

fn parse(text: &str) -> Result<Value> {
    if text.is_empty() {
        Ok(Value::Null)
    } else {
        serde_json::from_str(text).context("kubectl printed no JSON")
    }
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": NAMESPACE}, "data": data})
}

/// Gives a group a role. `kind` is `ClusterRole`, or `Role` for one in [`NAMESPACE`].
pub fn binding(name: &str, group: &str, kind: &str, role: &str) -> Value {
    let mut metadata = json!({"name": name});
    if kind == "Role" {
        metadata["namespace"] = NAMESPACE.into();
    }
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": group}],
    })
}

/// A role that may read one ConfigMap.
pub fn reader(name: &str, config_map: &str) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "Role",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "rules": [{"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [config_map], "verbs": ["get"]}],
    })
}
