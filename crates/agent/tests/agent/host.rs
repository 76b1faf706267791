//! A host, as far as the agent sees one: a folder.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::server::{Ca, NODE, Server};

pub const AGENT: &str = env!("CARGO_BIN_EXE_refit-agent");

/// Keeps the unit's state in the file `running`, and each start and stop in `actions`.
const SYSTEMCTL: &str = r#"#!/bin/sh
cd "${0%/*}"
case $1 in
  is-active) [ -s running ] || exit 3 ;;
  start) echo yes >running; echo "$@" >>actions ;;
  stop) : >running; echo "$@" >>actions ;;
  *) exit 1 ;;
esac
"#;

pub struct Host {
    folder: TempDir,
    pub ca: Ca,
    pub server: Server,
}

impl Host {
    /// Before kubeadm has written anything.
    pub async fn bare(address: &str) -> Self {
        let ca = Ca::new();
        let server = Server::start(address, &ca, "kubernetes").await;
        let host = Self { folder: tempfile::tempdir().unwrap(), ca, server };
        host.script("systemctl", SYSTEMCTL);
        host
    }

    pub async fn new() -> Self {
        let host = Self::bare("127.0.0.1:0").await;
        host.write_credentials();
        host
    }

    pub fn write_credentials(&self) {
        let (certificate, key) = self.ca.issue(NODE);
        self.write("ca.crt", &self.ca.pem());
        self.write("kubelet.pem", &(certificate.pem() + &key.serialize_pem()));
        let kubeconfig = json!({
            "current-context": "kubelet",
            "contexts": [{"name": "kubelet", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("https://{}", self.server.address)}}],
            "users": [{"name": "u", "user": {"client-certificate": "kubelet.pem", "client-key": "kubelet.pem"}}],
        });
        self.write("kubelet.conf", &serde_saphyr::to_string(&kubeconfig).unwrap());
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.root().join(file)
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    pub fn write(&self, file: &str, contents: &str) {
        fs::write(self.path(file), contents).unwrap();
    }

    pub fn script(&self, file: &str, contents: &str) {
        self.write(file, contents);
        fs::set_permissions(self.path(file), Permissions::from_mode(0o755)).unwrap();
    }

    /// The agent, with nothing of this machine in reach: its files and its PATH are in the folder.
    pub fn command(&self, subcommand: &str, flags: &str) -> Command {
        let usual = "--ca-file ca.crt --kubeconfig kubelet.conf --timeout 10s";
        let mut command = Command::new(AGENT);
        command.arg(subcommand).args(usual.split(' ')).args(flags.split_whitespace());
        command.current_dir(self.root()).env_clear().env("PATH", self.root()).kill_on_drop(true);
        command
    }

    pub fn vip(&self, flags: &str) -> Child {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.command("vip", &format!("--interval 10ms --track-file rank {flags}"))
            .stderr(log)
            .spawn()
            .unwrap()
    }

    pub async fn until_file(&self, file: &str, contents: &str) {
        until(&format!("{file} holds {contents:?}"), || self.read(file) == contents).await;
    }

    pub async fn until_logged(&self, text: &str) {
        until(&format!("the log says {text:?}"), || self.read("log").contains(text)).await;
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Shown only if the test fails.
        println!("{}", self.read("log"));
    }
}

pub async fn until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
