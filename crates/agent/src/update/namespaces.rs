//! From a pod into its host.
//!
//! The agent is one static file, so it can leave its image behind. Paths and programs are then the host's, and
//! no other module need know that there is a pod. The process stays in the pod's cgroup and ends with the pod.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};

/// The mount namespace is last, since it changes what /proc shows.
const NAMESPACES: [(&str, CloneFlags); 4] = [
    ("ipc", CloneFlags::CLONE_NEWIPC),
    ("uts", CloneFlags::CLONE_NEWUTS),
    ("net", CloneFlags::CLONE_NEWNET),
    ("mnt", CloneFlags::CLONE_NEWNS),
];

/// Linux allows this only while the process has a single thread.
pub fn enter_host() -> Result<()> {
    NAMESPACES.into_iter().try_for_each(|(name, kind)| {
        enter(name, kind).with_context(|| {
            format!(
                "cannot enter the host's {name} namespace; the pod must be privileged, root, and have hostPID"
            )
        })
    })
}

fn enter(name: &str, kind: CloneFlags) -> Result<()> {
    let hosts = File::open(format!("/proc/1/ns/{name}"))?;
    if hosts.metadata()?.ino() != fs::metadata(format!("/proc/self/ns/{name}"))?.ino() {
        setns(hosts, kind)?;
    }
    Ok(())
}
