//! A cluster and its hosts, as the scripts in `bin` keep them.

use std::fs::{self, File, Permissions};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::host::{AGENT, until};
use crate::server::Ca;

pub const OLD: &str = "v1.33.4";
pub const NEW: &str = "v1.34.3";
pub const TOKEN: &str = "94dcda.c271f4ff502789ca";
pub const JOINS: &str = "clusterFormation: {seeder: seeder.example, token: 94dcda.c271f4ff502789ca}";
pub const STATE: &str = "var/lib/refit-agent/bootstrap/state.json";

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agent/bootstrap/bin");

pub struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn has(&self, file: &str) -> bool {
        self.path(file).exists()
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default().trim().into()
    }

    pub fn write(&self, file: &str, contents: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents).unwrap();
    }

    pub fn remove(&self, file: &str) {
        fs::remove_file(self.path(file)).unwrap();
    }

    pub fn mode(&self, file: &str) -> u32 {
        self.path(file).metadata().unwrap().permissions().mode() & 0o777
    }
}

pub fn cluster() -> Folder {
    let cluster = Folder::new();
    cluster.write("ca.crt", &Ca::new().pem());
    cluster
}

pub struct Host {
    folder: Folder,
    name: &'static str,
    cluster: PathBuf,
}

impl Deref for Host {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

impl Host {
    /// `fields` follow the KubicInitConfiguration's apiVersion and kind.
    pub fn blank(cluster: &Folder, name: &'static str, fields: &str) -> Self {
        let host = Self { folder: Folder::new(), name, cluster: cluster.path("") };
        host.write("proc/sys/kernel/hostname", &format!("{}\n", name.to_uppercase()));
        host.configure(fields);
        host.install(OLD);
        host
    }

    pub async fn formed(cluster: &Folder, name: &'static str, fields: &str) -> Self {
        let host = Self::blank(cluster, name, fields);
        assert_eq!(host.run().await, Some(0));
        host.remove("calls");
        host
    }

    /// A further control-plane host, as `kubeadm join --control-plane` leaves it.
    pub async fn peer(cluster: &Folder, name: &'static str) -> Self {
        let host = Self::formed(cluster, name, "").await;
        host.remove(STATE);
        host.configure(JOINS);
        host
    }

    pub fn configure(&self, fields: &str) {
        self.write(
            "init.yaml",
            &format!("apiVersion: kubic.suse.com/v1alpha2\nkind: KubicInitConfiguration\n{fields}\n"),
        );
        fs::set_permissions(self.path("init.yaml"), Permissions::from_mode(0o600)).unwrap();
    }

    pub fn install(&self, version: &str) {
        self.write("kubeadm-version", &format!("{version}\n"));
        self.write("kubelet-version", &format!("{version}\n"));
    }

    /// The agent has nothing of this machine in reach: its root is the folder, and its PATH the scripts.
    pub fn start_with_timeout(&self, timeout: &str) -> Child {
        let mut command = Command::new(AGENT);
        command.args("bootstrap --config init.yaml --manifests manifests --interval 50ms".split(' '));
        command.args(["--timeout", timeout, "--root"]).arg(self.path("")).current_dir(self.path(""));
        command.env_clear().env("PATH", PROGRAMS).env("CLUSTER", &self.cluster).env("NODE", self.name);
        command.stderr(File::create(self.path("log")).unwrap()).kill_on_drop(true).spawn().unwrap()
    }

    pub fn start(&self) -> Child {
        self.start_with_timeout("60s")
    }

    /// The agent's exit code, which a crash does not have.
    pub async fn run(&self) -> Option<i32> {
        finish(self.start()).await
    }

    #[track_caller]
    pub fn assert_logged(&self, text: &str) {
        assert!(self.read("log").contains(text), "{} has not logged {text:?}", self.name);
    }

    pub async fn until_logged(&self, text: &str) {
        until(&format!("{} logs {text:?}", self.name), || self.read("log").contains(text)).await;
    }

    pub async fn until_held(&self) {
        until(&format!("kubeadm is half way on {}", self.name), || self.has("held")).await;
    }

    /// The commands that kubeadm was given, without their flags.
    pub fn kubeadm_calls(&self) -> Vec<String> {
        let command = |line: &str| Some(line.strip_prefix("kubeadm ")?.split(" --").next()?.into());
        self.read("calls").lines().filter_map(command).collect()
    }

    /// The documents that kubeadm was last given.
    pub fn given(&self) -> Vec<Value> {
        serde_saphyr::from_multiple(&self.read("given")).unwrap()
    }

    pub fn runs(&self, component: &str, version: &str) -> bool {
        self.read(&format!("etc/kubernetes/manifests/{component}.yaml")).contains(version)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Shown only if the test fails.
        println!("--- {}\n{}", self.name, self.read("log"));
    }
}

pub async fn finish(mut agent: Child) -> Option<i32> {
    tokio::time::timeout(Duration::from_secs(60), agent.wait()).await.unwrap().unwrap().code()
}
