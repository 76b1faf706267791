//! Finding the management cluster.

use std::path::Path;

use anyhow::{Context, Result};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

/// The file given, or else `KUBECONFIG`, `~/.kube/config` or the pod's ServiceAccount.
pub async fn load(path: Option<&Path>) -> Result<Config> {
    let Some(path) = path else {
        return Config::infer().await.context("no management cluster is configured; pass --kubeconfig");
    };
    let load = async {
        Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await
    };
    load.await.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}
