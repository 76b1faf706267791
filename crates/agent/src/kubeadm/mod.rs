//! kubeadm: running it, the files that it keeps on a host, and upgrading with it.

mod host;
pub mod program;
mod upgrade;
mod version;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::process::Command;

pub use self::host::{COMPONENTS, Host};
pub use self::upgrade::{Intent, Upgrade, Verb, restart_kubelet};
pub use self::version::Version;
use crate::disk;

/// The form of the configuration that the agent writes.
pub const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
/// The first minor that reads it.
pub const OLDEST: (u32, u32) = (1, 31);

pub struct Kubeadm {
    pub program: PathBuf,
    /// Where a run's configuration is kept meanwhile. It may hold a token, which an argument must not.
    pub config_file: PathBuf,
}

impl Kubeadm {
    pub async fn version(&self) -> Result<Version> {
        let text = self.ask(&["version", "-o", "short"]).await?;
        text.parse().with_context(|| format!("cannot tell the version of {}", self.program.display()))
    }

    /// For a command that is quick and changes nothing. What it prints is not logged.
    pub async fn ask(&self, arguments: &[&str]) -> Result<String> {
        program::output(Command::new(&self.program).args(arguments), "").await
    }

    /// There is no deadline: kubeadm has one for each of its steps, and undoes a step that misses it.
    pub async fn run(&self, arguments: &[&str], documents: &[Value]) -> Result<()> {
        // JSON is YAML, and has only one way to write text.
        let text = documents.iter().map(|document| format!("{document:#}\n")).collect::<Vec<_>>();
        disk::write(&self.config_file, text.join("---\n").as_bytes())?;
        let config = [Path::new("--config"), &self.config_file];
        let outcome = program::follow(Command::new(&self.program).args(arguments).args(config)).await;
        outcome.and(disk::remove(&self.config_file))
    }
}
