//! Node images: one version's programs and container images, and `e2e/host`, as a layer over the host OS.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use aws_lc_rs::digest::{self, SHA256};
use serde_json::json;
use tar::{Builder, EntryType, HeaderMode};
use tokio::process::Command;
use tokio::task::spawn_blocking;

use super::VERSIONS;
use crate::driver::{ImageLabel, file_header};
use crate::tools;

/// Debian 13's etcd, as `e2e/manifests/cluster.yaml` names it.
const ETCD_TAG: &str = "3.5.16-0";

const PRELOAD: &str = include_str!("preload.sh");

/// Units that would touch the shared kernel, or only waste time in a container.
const MASKED: [&str; 12] = [
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "console-getty.service",
    "e2scrub_reap.service",
    "etcd.service",
    "fstrim.timer",
    "getty@tty1.service",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-networkd-wait-online.service",
    "systemd-pstore.service",
    "systemd-sysctl.service",
];

/// The image, built unless the cache has one from the same recipe.
pub async fn cached(label: &ImageLabel, host_os: &Path) -> Result<PathBuf> {
    let recipe = Recipe {
        label: label.clone(),
        host_os: host_os.into(),
        programs: tools::kubernetes(&label.version).await?,
        settings: settings()?,
    };
    let folder = tools::provide(&["cache"]).await?.join("images").join(recipe.fingerprint());
    let path = folder.join(label.file_name());
    if !path.exists() {
        std::fs::create_dir_all(&folder)?;
        // Built among the run's own files, so that an interrupted build is removed with them.
        let workshop = tempfile::tempdir_in(super::isolation::folder()?)?;
        let draft = recipe.build(workshop.path().into()).await;
        std::fs::rename(draft.with_context(|| format!("cannot build {}", label.file_name()))?, &path)?;
    }
    Ok(path)
}

/// The files under `e2e/host`, by their paths on a host.
fn settings() -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let root = tools::in_checkout("e2e/host");
    let (mut files, mut folders) = (Vec::new(), vec![root.clone()]);
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder)? {
            match entry?.path() {
                path if path.is_dir() => folders.push(path),
                path => files.push((path.strip_prefix(&root)?.into(), std::fs::read(&path)?)),
            }
        }
    }
    files.sort();
    Ok(files)
}

struct Recipe {
    label: ImageLabel,
    host_os: PathBuf,
    programs: PathBuf,
    settings: Vec<(PathBuf, Vec<u8>)>,
}

impl Recipe {
    fn fingerprint(&self) -> String {
        let inputs =
            format!("{:?}", (include_str!("image.rs"), PRELOAD, &self.settings, &self.host_os, VERSIONS));
        sha256(inputs.as_bytes())[..12].into()
    }

    async fn build(self, workshop: PathBuf) -> Result<PathBuf> {
        let archives = workshop.join("archives");
        let recipe = spawn_blocking(move || self.write_containers(&archives).map(|()| self)).await??;
        let mut preload = Command::new("unshare");
        preload.args([
            "--mount",
            "--net",
            "--pid",
            "--fork",
            "--kill-child",
            "sh",
            "-c",
            PRELOAD,
            "preload.sh",
        ]);
        tools::output(preload.arg(&recipe.host_os).current_dir(&workshop).stderr(Stdio::piped())).await?;
        spawn_blocking(move || recipe.assemble(&workshop)).await?
    }

    fn assemble(&self, workshop: &Path) -> Result<PathBuf> {
        let path = workshop.join("image.tar");
        let mut image = self.label.begin_image(&path)?;
        image.mode(HeaderMode::Deterministic);
        for (path, contents) in &self.settings {
            add(&mut image, path, contents)?;
        }
        link(&mut image, "etc/systemd/system/multi-user.target.wants/kubelet.service", "../kubelet.service")?;
        for unit in MASKED {
            link(&mut image, &format!("etc/systemd/system/{unit}"), "/dev/null")?;
        }
        for name in ["kubeadm", "kubectl", "kubelet"] {
            image.append_path_with_name(self.programs.join(name), format!("usr/local/bin/{name}"))?;
        }

        image.append_dir_all("var/lib/containerd", workshop.join("containerd"))?;
        image.finish()?;
        Ok(path)
    }

    fn write_containers(&self, folder: &Path) -> Result<()> {
        std::fs::create_dir(folder)?;
        let container = |name: &str, tags: &[String], layer: Builder<Vec<u8>>, command: &[&str]| {
            let tags: Vec<_> = tags.iter().map(|tag| format!("registry.k8s.io/{name}:{tag}")).collect();
            anyhow::Ok(std::fs::write(
                folder.join(format!("{name}.tar")),
                archive(&tags, &layer.into_inner()?, command)?,
            )?)
        };
        for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
            container(
                name,
                &[self.label.version.image_tag()],
                self.layer(name, &self.programs.join(name))?,
                &[],
            )?;
        }
        // One DaemonSet names one tag for every host, and no host can pull it, so each has them all.
        container("kube-proxy", &VERSIONS.map(|version| version.image_tag()), self.kube_proxy()?, &[])?;
        container("etcd", &[ETCD_TAG.into()], self.layer("etcd", &self.host_os.join("usr/bin/etcd"))?, &[])?;
        let sleep = self.layer("sleep", &self.host_os.join("usr/bin/busybox"))?;
        container("pause", &["3.10".into(), "3.10.1".into()], sleep, &["sleep", "2147483647"])
    }

    /// A container's files: one program, and the loader that even static Go programs may ask for.
    fn layer(&self, name: &str, program: &Path) -> Result<Builder<Vec<u8>>> {
        let mut layer = Builder::new(Vec::new());
        layer.mode(HeaderMode::Deterministic);
        layer.append_path_with_name(program, format!("usr/local/bin/{name}"))?;
        let (folder, loader) = match std::env::consts::ARCH {
            "aarch64" => ("lib", "ld-linux-aarch64.so.1"),
            _ => ("lib64", "ld-linux-x86-64.so.2"),
        };
        layer.append_path_with_name(self.host_os.join(library(loader)), format!("{folder}/{loader}"))?;
        layer.append_path_with_name(self.host_os.join(library("libc.so.6")), library("libc.so.6"))?;
        Ok(layer)
    }

    fn kube_proxy(&self) -> Result<Builder<Vec<u8>>> {
        let mut layer = self.layer("kube-proxy", &self.programs.join("kube-proxy"))?;
        for name in ["libxtables.so.12", "libmnl.so.0", "libnftnl.so.11", "libm.so.6"] {
            layer.append_path_with_name(self.host_os.join(library(name)), library(name))?;
        }
        layer.append_dir_all(library("xtables"), self.host_os.join(library("xtables")))?;
        for name in ["iptables", "iptables-save", "iptables-restore"] {
            let program = self.host_os.join("usr/sbin/xtables-nft-multi");
            layer.append_path_with_name(program, format!("usr/local/bin/{name}"))?;
        }
        Ok(layer)
    }
}

fn library(name: &str) -> String {
    format!("usr/lib/{}-linux-gnu/{name}", std::env::consts::ARCH)
}

/// A container image of one layer, as `ctr images import` reads it.
fn archive(tags: &[String], layer: &[u8], command: &[&str]) -> Result<Vec<u8>> {
    let config = json!({
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin"], "Entrypoint": command},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(layer))]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]);
    let mut archive = Builder::new(Vec::new());
    add(&mut archive, "layer.tar", layer)?;
    add(&mut archive, "config.json", config.to_string().as_bytes())?;
    add(&mut archive, "manifest.json", manifest.to_string().as_bytes())?;
    Ok(archive.into_inner()?)
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&SHA256, bytes))
}

fn add(archive: &mut Builder<impl Write>, path: impl AsRef<Path>, contents: &[u8]) -> Result<()> {
    Ok(archive.append_data(&mut file_header(contents.len()), path, contents)?)
}

fn link(archive: &mut Builder<impl Write>, path: &str, target: &str) -> Result<()> {
    let mut header = file_header(0);
    header.set_entry_type(EntryType::Symlink);
    Ok(archive.append_link(&mut header, path, target)?)
}
