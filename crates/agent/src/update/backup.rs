//! The configuration that makes the host a Node, saved with the versions that it was for.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::host::Host;
use super::packages::Inventory;
use crate::disk;

/// Not the certificates and kubeconfigs: no package touches them, and an old copy would undo a renewal.
const CONFIGURATION: [&str; 10] = [
    "/etc/containerd",
    "/etc/crio",
    "/etc/default/kubelet",
    "/etc/default/refit-agent",
    "/etc/keepalived",
    "/etc/kubernetes/manifests",
    "/etc/sysconfig/kubelet",
    "/etc/systemd/system/kubelet.service.d",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/kubeadm-flags.env",
];

/// Replaces what `folder` has saved before.
pub fn save(host: &Host, installed: &Inventory, folder: &Path) -> Result<()> {
    let (live, saved) = (host.path("/"), folder.join("saved"));
    if saved.exists() {
        fs::remove_dir_all(&saved).with_context(|| format!("cannot remove {}", saved.display()))?;
    }
    for path in CONFIGURATION {
        for file in files(&host.path(path))? {
            disk::copy(&file, &saved.join(file.strip_prefix(&live)?))?;
        }
    }
    let versions = json!({
        "agent": env!("CARGO_PKG_VERSION"),
        "os": host.os_release()?,
        "kernel": host.running_kernel()?,
        "packages": installed,
    });
    disk::write(&folder.join("versions.json"), &serde_json::to_vec_pretty(&versions)?)
}

/// Puts back each file that has changed, and keeps what it displaces: that may be an administrator's edit.
pub fn restore(host: &Host, folder: &Path) -> Result<()> {
    let saved = folder.join("saved");
    for file in files(&saved)? {
        let name = file.strip_prefix(&saved)?;
        let live = host.path("/").join(name);
        if fs::read(&live).ok() != Some(fs::read(&file)?) {
            if live.exists() {
                disk::copy(&live, &folder.join("displaced").join(name))?;
            }
            disk::copy(&file, &live)?;
        }
    }
    Ok(())
}

/// The plain files at or under `path`. Links are not followed.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    match path.symlink_metadata() {
        Ok(kind) if kind.is_file() => found.push(path.into()),
        Ok(kind) if kind.is_dir() => {
            for entry in fs::read_dir(path).with_context(|| format!("cannot list {}", path.display()))? {
                found.extend(files(&entry?.path())?);
            }
        }
        _ => {}
    }
    Ok(found)
}
