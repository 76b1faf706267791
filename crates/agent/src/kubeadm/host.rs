//! What kubeadm keeps on a host.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Version;
use crate::disk;

/// The static pods that carry Kubernetes' version.
pub const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

const ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

pub struct Host {
    pub root: PathBuf,
}

impl Host {
    pub fn path(&self, absolute: impl AsRef<Path>) -> PathBuf {
        let path = absolute.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn kubernetes(&self, name: &str) -> PathBuf {
        self.path("/etc/kubernetes").join(name)
    }

    pub fn kubelet(&self, name: &str) -> PathBuf {
        self.path("/var/lib/kubelet").join(name)
    }

    pub fn manifest(&self, component: &str) -> PathBuf {
        self.kubernetes(&format!("manifests/{component}.yaml"))
    }

    /// Those of the control plane's manifests that exist.
    pub fn manifests(&self) -> impl Iterator<Item = PathBuf> {
        COMPONENTS.into_iter().chain(["etcd"]).map(|name| self.manifest(name)).filter(|path| path.exists())
    }

    pub fn is_control_plane(&self) -> bool {
        self.manifests().next().is_some()
    }

    /// The version in each manifest of [`COMPONENTS`].
    pub fn versions(&self) -> Result<Vec<Version>> {
        let version = |component: &str| {
            let pod = self.pod(component)?;
            Version::of_image(pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default())
                .with_context(|| format!("cannot tell the version of {}", self.manifest(component).display()))
        };
        COMPONENTS.into_iter().map(version).collect()
    }

    /// `None` on a worker.
    pub fn image_repository(&self) -> Option<String> {
        let pod = self.pod("kube-apiserver").ok()?;
        Some(pod["spec"]["containers"][0]["image"].as_str()?.rsplit_once("/kube-apiserver")?.0.into())
    }

    pub fn is_at(&self, version: &Version) -> bool {
        self.versions().is_ok_and(|all| all.iter().all(|it| it.is(version)))
    }

    /// The URL of this host's own API server. That in a kubeconfig may be a VIP.
    pub fn api_server(&self) -> Result<String> {
        let pod = self.pod("kube-apiserver")?;
        let endpoint = pod["metadata"]["annotations"][ENDPOINT].as_str().with_context(|| {
            format!("{} lacks kubeadm's annotation {ENDPOINT}", self.manifest("kube-apiserver").display())
        })?;
        Ok(format!("https://{endpoint}"))
    }

    pub fn flush(&self) -> Result<()> {
        let own = ["", "manifests", "pki", "pki/etcd"].map(|folder| self.kubernetes(folder));
        own.into_iter().chain([self.kubelet(""), self.kubelet("pki")]).try_for_each(|it| disk::flush(&it))
    }

    fn pod(&self, component: &str) -> Result<Value> {
        let path = self.manifest(component);
        let pod = disk::read(&path)?.and_then(|bytes| serde_saphyr::from_slice(&bytes).ok());
        pod.with_context(|| format!("{} is missing, or is not YAML", path.display()))
    }
}
