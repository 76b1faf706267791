//! One host's `kubeadm upgrade`, made so that it can be resumed or taken back after a crash.
//!
//! When to upgrade, and whether the result is healthy, is for the caller to say.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{COMPONENTS, Host, Kubeadm, Version, program};
use crate::disk;

const KUBELET_FILES: [&str; 3] = ["config.yaml", "instance-config.yaml", "kubeadm-flags.env"];
const RECORD: &str = "intent.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verb {
    /// On the first control-plane host. It also changes the version that the cluster has on record.
    Apply,
    /// On every other host. It goes to the version on record, whichever kubeadm runs it.
    Node,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub from: Version,
    pub to: Version,
    pub verb: Verb,
}

impl Display for Intent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "the upgrade from {} to {}", self.from, self.to)
    }
}

/// An upgrade that has begun. It stays on disk, with the files that it replaces, until [`Upgrade::end`].
pub struct Upgrade<'a> {
    pub intent: Intent,
    host: &'a Host,
    folder: &'a Path,
}

impl<'a> Upgrade<'a> {
    pub fn begin(host: &'a Host, folder: &'a Path, intent: Intent) -> Result<Self> {
        disk::remove(folder)?;
        let upgrade = Self { intent, host, folder };
        for path in upgrade.saved_files() {
            if let Some(contents) = disk::read(&path)? {
                disk::write(&upgrade.copy_of(&path), &contents)?;
            }
        }
        // Last, so that a record means a whole set of copies.
        disk::save(&folder.join(RECORD), &upgrade.intent)?;
        Ok(upgrade)
    }

    /// The upgrade that an earlier run left, with any file that it lost put back: kubeadm moves a manifest
    /// away before it moves the new one in, and does not force that to disk.
    pub fn unfinished(host: &'a Host, folder: &'a Path) -> Result<Option<Self>> {
        let Some(intent) = disk::load(&folder.join(RECORD))? else { return Ok(None) };
        let upgrade = Self { intent, host, folder };
        upgrade.mend()?;
        Ok(Some(upgrade))
    }

    /// Safe to repeat. `config` is an UpgradeConfiguration.
    pub async fn run(&self, kubeadm: &Kubeadm, config: Value) -> Result<()> {
        kubeadm.run(&self.arguments().iter().map(String::as_str).collect::<Vec<_>>(), &[config]).await?;
        self.host.flush()?;
        restart_kubelet().await
    }

    pub fn arguments(&self) -> Vec<String> {
        match self.intent.verb {
            Verb::Apply => ["upgrade", "apply", &self.intent.to.to_string(), "--yes"].map(Into::into).into(),
            Verb::Node => ["upgrade", "node"].map(Into::into).into(),
        }
    }

    /// Puts back what ran before, except etcd: an older one may not read what a newer one has written, and
    /// kubeadm itself takes back an etcd that does not come up.
    pub async fn restore(&self) -> Result<()> {
        self.mend()?;
        for component in COMPONENTS {
            self.put_back(&self.host.manifest(component))?;
        }
        let mut reconfigured = false;
        for name in KUBELET_FILES {
            reconfigured |= self.put_back(&self.host.kubelet(name))?;
        }
        // Not otherwise: the kubelet that is installed may be newer than the API server that stays.
        if reconfigured { restart_kubelet().await } else { Ok(()) }
    }

    /// Removes the record and the leftovers. kubeadm's own backups, of etcd among others, stay.
    pub fn end(self) -> Result<()> {
        let is_draft = |path: &&PathBuf| {
            path.file_name()
                .is_some_and(|it| it.as_encoded_bytes().starts_with(b"kubeadm-upgraded-manifests"))
        };
        disk::list(&self.host.kubernetes("tmp"))?
            .iter()
            .filter(is_draft)
            .try_for_each(|it| disk::remove(it))?;
        disk::remove(&self.folder.join(RECORD))?;
        disk::remove(self.folder)
    }

    fn mend(&self) -> Result<()> {
        for path in self.saved_files() {
            if disk::read(&path)?.is_none_or(|contents| contents.is_empty()) {
                self.put_back(&path)?;
            }
        }
        Ok(())
    }

    /// Returns whether that changed the file.
    fn put_back(&self, path: &Path) -> Result<bool> {
        match disk::read(&self.copy_of(path))? {
            Some(saved) if disk::read(path)?.as_ref() != Some(&saved) => {
                disk::write(path, &saved).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn saved_files(&self) -> impl Iterator<Item = PathBuf> {
        let manifests = COMPONENTS.into_iter().chain(["etcd"]).map(|name| self.host.manifest(name));
        manifests.chain(KUBELET_FILES.map(|name| self.host.kubelet(name)))
    }

    fn copy_of(&self, path: &Path) -> PathBuf {
        self.folder.join(path.file_name().unwrap_or_default())
    }
}

/// kubeadm rewrites the kubelet's configuration, and leaves this to its user. A new package may also have
/// changed the unit.
pub async fn restart_kubelet() -> Result<()> {
    program::output(tokio::process::Command::new("systemctl").arg("daemon-reload"), "").await?;
    program::kubelet("restart").await
}
