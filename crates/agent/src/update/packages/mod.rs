//! The host's package manager.
//!
//! Each back end is asked what an update would do with the Kubernetes packages shut out, and is later told to
//! do just that, version by version. The administrator's holds, pins and locks stay as they are.

mod apt;
mod dnf;
mod inventory;
#[cfg(test)]
mod properties;
mod rpm;
pub mod transactional;
mod zypper;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use self::inventory::is_kubernetes;
pub use self::inventory::{Change, Inventory};
use super::host::Host;
use super::kernel::Kernels;
use super::program::Program;
use crate::kubeadm::Version;

pub const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(2 * 3600);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Apt,
    Dnf,
    Zypper,
    TransactionalUpdate,
}

impl Backend {
    pub fn of(host: &Host) -> Result<Self> {
        let family = format!("{} {}", host.os("ID")?, host.os("ID_LIKE")?);
        for id in family.split_whitespace() {
            return Ok(match id {
                "debian" | "ubuntu" => Self::Apt,
                "fedora" | "rhel" | "centos" => Self::Dnf,
                "suse" | "opensuse" | "sles" if transactional::is_in_use(host)? => Self::TransactionalUpdate,
                "suse" | "opensuse" | "sles" => Self::Zypper,
                _ => continue,
            });
        }
        bail!("/etc/os-release names {:?}, whose package manager is not known; give --backend", family.trim())
    }

    /// Whether what it installs shows only after a reboot.
    pub fn is_transactional(self) -> bool {
        self == Self::TransactionalUpdate
    }
}

/// What a back end offers.
struct Offer {
    changes: Vec<Change>,
    security: bool,
    kubernetes: bool,
}

pub struct Findings {
    pub changes: Vec<Change>,
    /// Whether the changes include a security fix.
    pub security: bool,
    /// Whether the host needs a reboot already, or will after the changes.
    pub reboot: bool,
    /// Whether a Kubernetes package has a newer version, held or not.
    pub kubernetes: bool,
}

pub struct Packages<'a> {
    pub backend: Backend,
    pub host: &'a Host,
    pub scratch: &'a Path,
}

impl Packages<'_> {
    /// Fails if any repository does. The others are refreshed all the same.
    pub async fn refresh(&self) -> Result<()> {
        let outcome = match self.backend {
            Backend::Apt => apt::refresh().await,
            Backend::Dnf => dnf::refresh().await,
            Backend::Zypper | Backend::TransactionalUpdate => zypper::refresh().await,
        };
        outcome.context("cannot refresh every repository, so the lists from before are used")
    }

    pub async fn installed(&self) -> Result<Inventory> {
        match self.backend {
            Backend::Apt => apt::installed().await,
            Backend::Dnf | Backend::Zypper | Backend::TransactionalUpdate => rpm::installed().await,
        }
    }

    /// From the lists that the host has. It changes no package.
    pub async fn survey(&self) -> Result<Findings> {
        let Offer { changes, security, kubernetes } = match self.backend {
            Backend::Apt => apt::offer(self.host, self.scratch).await?,
            Backend::Dnf => dnf::offer().await?,
            Backend::Zypper | Backend::TransactionalUpdate => zypper::offer(self.host, self.scratch).await?,
        };
        if let Some(change) = changes.iter().find(|change| is_kubernetes(&change.name)) {
            bail!("an update would {change}, a Kubernetes package; hold the package that brings that about");
        }
        let needs_reboot = |change: &Change| self.backend.is_transactional() || change.needs_reboot();
        let reboot = changes.iter().any(needs_reboot) || self.reboot_is_pending()?;
        Ok(Findings { security: security && !changes.is_empty(), changes, reboot, kubernetes })
    }

    pub fn reboot_is_pending(&self) -> Result<bool> {
        Ok(self.host.asks_for_reboot() || Kernels::of(self.host)?.newer_is_installed())
    }

    /// Makes sure by a dry run that installing `changes` does nothing but what is `allowed`, and downloads them.
    /// Once they are downloaded, this needs no network.
    pub async fn prepare(&self, changes: &[Change], allowed: &[Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let rehearsed = match self.backend {
            Backend::Apt => apt::rehearse(changes).await?,
            Backend::Dnf => dnf::rehearse(changes).await?,
            Backend::Zypper | Backend::TransactionalUpdate => zypper::rehearse(changes).await?,
        };
        if let Some(extra) = rehearsed.iter().find(|it| !allowed.iter().any(|change| it.amounts_to(change))) {
            bail!("the package manager would also {extra}, which was not planned");
        }
        match self.backend {
            Backend::Apt => apt::download(changes).await,
            Backend::Dnf => dnf::download(changes).await,
            Backend::Zypper | Backend::TransactionalUpdate => zypper::download(changes).await,
        }
    }

    /// To be run as a transaction, after [`Self::prepare`].
    pub fn installer(&self, changes: &[Change]) -> Program {
        match self.backend {
            Backend::Apt => apt::installer(changes),
            Backend::Dnf => dnf::installer(changes),
            Backend::Zypper => zypper::installer(changes),
            Backend::TransactionalUpdate => transactional::installer(changes),
        }
    }

    /// Installs these Kubernetes packages at this version, though they are held, locked or excluded.
    pub fn kubernetes_installer(&self, names: &[&str], version: &Version) -> Result<Program> {
        self.kubernetes_request("", names, version)
    }

    fn kubernetes_request(
        &self,
        options: &'static str,
        names: &[&str],
        version: &Version,
    ) -> Result<Program> {
        let (major, minor, patch) = version.release();
        let specs = |join: &'static str, end: &'static str| {
            names.iter().map(move |name| format!("{name}{join}{major}.{minor}.{patch}{end}"))
        };
        Ok(match self.backend {
            Backend::Apt => apt::kubernetes_installer().words(options).args(specs("=", "-*")),
            Backend::Dnf => dnf::kubernetes_installer().words(options).args(specs("-", "")),
            Backend::Zypper => {
                zypper::kubernetes_installer(self.host, self.scratch)?.words(options).args(specs("=", ""))
            }
            Backend::TransactionalUpdate => {
                bail!("transactional-update installs nothing without a reboot; replace the host")
            }
        })
    }

    pub async fn download_kubernetes(&self, names: &[&str], version: &Version) -> Result<()> {
        let flag = if self.backend == Backend::Dnf { "--downloadonly" } else { "--download-only" };
        self.kubernetes_request(flag, names, version)?.within(DOWNLOAD_DEADLINE).run().await.map(drop)
    }

    /// Only apt forgets a hold when it is told to pass over that.
    pub async fn holds(&self) -> Result<Vec<String>> {
        if self.backend == Backend::Apt { apt::holds().await } else { Ok(Vec::new()) }
    }

    pub async fn hold(&self, names: &[String]) -> Result<()> {
        if names.is_empty() { Ok(()) } else { apt::hold(names).await }
    }

    /// What must run after an interrupted transaction before the package manager takes another.
    pub fn repairer(&self) -> Option<Program> {
        (self.backend == Backend::Apt).then(apt::repairer)
    }

    pub fn snapshot(&self) -> Result<Option<u32>> {
        self.backend.is_transactional().then(|| transactional::running_snapshot(self.host)).transpose()
    }
}
