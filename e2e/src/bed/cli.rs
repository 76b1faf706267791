//! The `refit` program, as an operator runs it.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use refit_api::Version;
use serde_json::Value;
use tokio::process::Command;

use super::Bed;

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// A `refit` program for the cluster of this kubeconfig, with no proxy and no terminal.
    pub fn command(program: &Path, kubeconfig: &Path) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", kubeconfig).env("NO_PROXY", "*");
        for proxy in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
            command.env_remove(proxy);
        }
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn of(mut command: Command, deadline: Duration) -> Result<Self> {
        let done = tokio::time::timeout(deadline, command.output()).await.context("refit did not end")??;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let code = done.status.code().context("refit was ended by a signal")?;
        Ok(Self { code, stdout: text(&done.stdout), stderr: text(&done.stderr) })
    }

    /// What it printed, if it ended with this code.
    pub fn ended_with(self, code: i32) -> Result<String> {
        ensure!(
            self.code == code,
            "refit ended with {}, not {code}:\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        Ok(self.stdout)
    }

    pub fn json(self, code: i32) -> Result<Value> {
        Ok(serde_json::from_str(&self.ended_with(code)?)?)
    }
}

/// The flags that say where a cluster is to go.
pub struct Journey(Vec<String>);

impl Journey {
    /// A subcommand and its own flags, with these after them.
    pub fn after(&self, words: &[&str]) -> Vec<String> {
        words.iter().map(ToString::to_string).chain(self.0.iter().cloned()).collect()
    }
}

impl Bed {
    /// A subcommand with its arguments, as the administrator and in the bed's namespace.
    pub fn refit_command(&self, arguments: &[impl AsRef<str>]) -> Command {
        let mut command = self.manager.management().refit();
        command.args(arguments.iter().map(AsRef::as_ref)).args(["--namespace", &self.namespace]);
        command
    }

    pub async fn refit(&self, arguments: &[impl AsRef<str>]) -> Result<Ran> {
        Ran::of(self.refit_command(arguments), self.backend.deadline()).await
    }

    /// Runs words that spaces part, and returns what they printed if they ended with this code.
    pub async fn refit_line(&self, line: &str, code: i32) -> Result<String> {
        self.refit(&Vec::from_iter(line.split(' '))).await?.ended_with(code)
    }

    /// The flags that lead through these versions to the last, with this variant of each one's image.
    pub async fn journey(&self, versions: &[Version], variant: &str) -> Result<Journey> {
        let (last, via) = versions.split_last().context("a journey needs a version")?;
        let mut flags = vec![format!("--to={last}")];
        for version in via {
            self.image(version, variant).await?;
            flags.push(format!("--via={version}"));
        }
        let url = self.image(last, variant).await?.replace(&last.to_string(), "{version}");
        flags.extend([format!("--image={url}"), format!("--checksum={url}.sha256sum")]);
        Ok(Journey(flags))
    }
}
