//! `hack/provide.sh`, against a release server on loopback.

#![cfg(test)]

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use axum::http::{StatusCode, Uri};
use parking_lot::Mutex;
use refit_e2e::tools;
use tempfile::TempDir;
use tokio::process::Command;

const PROGRAMS: [&str; 7] = [
    "kubeadm",
    "kubectl",
    "kubelet",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
];
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

struct Machine {
    home: TempDir,
    server: String,
    releases: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl Machine {
    async fn new() -> Self {
        let releases = Arc::<Mutex<HashMap<_, _>>>::default();
        let served = releases.clone();
        let serve = move |uri: Uri| {
            std::future::ready(served.lock().get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        Self { home: tempfile::tempdir().unwrap(), server, releases }
    }

    fn publish(&self, path: String, contents: impl Into<Vec<u8>>) {
        self.releases.lock().insert(path, contents.into());
    }

    fn publish_kubernetes(&self) {
        for program in PROGRAMS {
            self.publish(release_of(program), program);
            self.publish(release_of(program) + ".sha256", sha256(program.as_bytes()));
        }
    }

    /// Puts a program first on PATH that prints this line.
    fn install(&self, program: &str, line: &str) {
        let path = self.home.path().join(program);
        std::fs::write(&path, format!("#!/bin/sh\necho '{line}'\n")).unwrap();
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    async fn provide(&self, what: &[&str]) -> Result<PathBuf> {
        let mut command = Command::new(tools::in_checkout("hack/provide.sh"));
        command.args(what).stderr(Stdio::piped()).env_clear();
        command.env("PATH", format!("{}:{}", self.home.path().display(), std::env::var("PATH")?));
        command.env("HOME", self.home.path()).env("REFIT_CONDA", "no");
        command.env("REFIT_KUBERNETES_RELEASES", &self.server).env("REFIT_ETCD_RELEASES", &self.server);
        command.env("REFIT_SEAWEEDFS_RELEASES", &self.server);
        Ok(tools::output(&mut command).await?.trim_end().into())
    }
}

fn release_of(program: &str) -> String {
    format!("/v1.99.0/bin/linux/{ARCHITECTURE}/{program}")
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

#[tokio::test]
async fn releases_are_downloaded_once_when_path_has_another_version() {
    let machine = Machine::new().await;
    PROGRAMS.iter().for_each(|program| machine.install(program, "Kubernetes v1.98.0"));
    machine.publish_kubernetes();

    let folder = machine.provide(&["kubernetes", "1.99.0"]).await.unwrap();

    for program in PROGRAMS {
        assert_eq!(std::fs::read_to_string(folder.join(program)).unwrap(), program);
    }
    machine.releases.lock().clear();
    assert_eq!(machine.provide(&["kubernetes", "v1.99.0"]).await.unwrap(), folder);
}

#[tokio::test]
async fn programs_of_the_right_version_on_path_are_used() {
    let machine = Machine::new().await;
    PROGRAMS.iter().for_each(|program| machine.install(program, "Kubernetes v1.99.0"));

    let folder = machine.provide(&["kubernetes", "1.99.0"]).await.unwrap();

    assert!(std::fs::read_to_string(folder.join("kubelet")).unwrap().contains("v1.99.0"));
}

#[tokio::test]
async fn a_download_that_does_not_match_its_checksum_is_not_kept() {
    let machine = Machine::new().await;
    machine.publish_kubernetes();
    machine.publish(release_of("kubelet"), "damaged");

    let error = machine.provide(&["kubernetes", "1.99.0"]).await.unwrap_err().to_string();

    assert!(error.contains("kubelet does not match its published checksum"), "{error}");
    assert!(!machine.home.path().join(".cache/refit/kubernetes-1.99.0").exists());
}

#[tokio::test]
async fn etcd_is_unpacked_from_its_release_when_path_has_an_old_one() {
    let machine = Machine::new().await;
    machine.install("etcd", "etcd Version: 3.3.25");
    let name = format!("etcd-v3.5.21-linux-{ARCHITECTURE}");
    std::fs::create_dir(machine.home.path().join(&name)).unwrap();
    std::fs::write(machine.home.path().join(&name).join("etcd"), "released").unwrap();
    let archive = Command::new("tar")
        .args(["-cz", &name])
        .current_dir(machine.home.path())
        .output()
        .await
        .unwrap()
        .stdout;
    machine.publish(
        "/v3.5.21/SHA256SUMS".into(),
        format!("0  other.zip\n{}  {name}.tar.gz\n", sha256(&archive)),
    );
    machine.publish(format!("/v3.5.21/{name}.tar.gz"), archive);

    let folder = machine.provide(&["etcd"]).await.unwrap();

    assert_eq!(std::fs::read_to_string(folder.join("etcd")).unwrap(), "released");
}

#[tokio::test]
async fn seaweedfs_is_unpacked_from_its_release_if_that_matches_its_checksum() {
    let machine = Machine::new().await;
    let (home, release) = (machine.home.path(), format!("/4.18/linux_{ARCHITECTURE}.tar.gz"));
    std::fs::write(home.join("weed"), "released").unwrap();
    let pack = ["-c", "tar -cz weed | tee release | md5sum | cut -d' ' -f1"];
    let sum = tools::output(Command::new("sh").args(pack).current_dir(home)).await.unwrap();
    machine.publish(format!("{release}.md5"), sum);

    machine.publish(release.clone(), "damaged");
    let error = machine.provide(&["seaweedfs"]).await.unwrap_err().to_string();
    assert!(error.contains("does not match its published checksum"), "{error}");

    machine.publish(release, std::fs::read(home.join("release")).unwrap());
    let folder = machine.provide(&["seaweedfs"]).await.unwrap();
    assert_eq!(std::fs::read_to_string(folder.join("weed")).unwrap(), "released");
}
