//! The container that a host is, in runc's terms.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::isolation;

/// Folders of a host's `/var/lib` that are not on its overlay, since overlays do not nest.
pub const VOLUMES: [&str; 3] = ["containerd", "kubelet", "etcd"];

/// No SYS_MODULE, SYS_TIME or SYS_RAWIO. Inside a PID namespace, SYS_BOOT ends only that namespace.
const CAPABILITIES: &str = "AUDIT_WRITE BPF CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER \
    KILL LEASE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_ADMIN \
    SYS_BOOT SYS_CHROOT SYS_NICE SYS_PTRACE";

/// kubelet insists on these machine-wide settings, and tells a reboot by `boot_id`: it is shown copies.
const BOOT: &str = r#"
set -e
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward
mkdir /run/sysctl
show() { echo "$2" >"/run/sysctl/${1##*/}"; mount --bind "/run/sysctl/${1##*/}" "/proc/sys/$1"; }
show vm/overcommit_memory 1
show vm/panic_on_oom 0
show kernel/panic 10
show kernel/panic_on_oops 1
show kernel/keys/root_maxkeys 1000000
show kernel/keys/root_maxbytes 25000000
show kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"
exec /sbin/init
"#;

/// The `config.json` of the host whose disk is in `folder`.
pub fn config(name: &str, folder: &Path, network: &Path) -> Result<Value> {
    let mount = |destination: &str, kind: &str, source: &str, options: &[&str]| json!({"destination": destination, "type": kind, "source": source, "options": options});
    let mut mounts = vec![
        mount("/proc", "proc", "proc", &[]),
        mount("/dev", "tmpfs", "tmpfs", &["mode=755"]),
        mount("/dev/pts", "devpts", "devpts", &["newinstance", "ptmxmode=0666"]),
        mount("/dev/shm", "tmpfs", "shm", &[]),
        mount("/dev/mqueue", "mqueue", "mqueue", &[]),
        mount("/dev/kmsg", "bind", "/dev/null", &["bind"]),
        mount("/sys", "sysfs", "sysfs", &["ro"]),
        // runc mounts whichever version of cgroups the machine has.
        mount("/sys/fs/cgroup", "cgroup", "cgroup", &["rw"]),
        mount("/run", "tmpfs", "tmpfs", &["mode=755"]),
        mount("/tmp", "tmpfs", "tmpfs", &[]),
    ];
    for volume in VOLUMES {
        mounts.push(mount(
            &format!("/var/lib/{volume}"),
            "bind",
            &folder.join(volume).to_string_lossy(),
            &["rbind"],
        ));
    }
    let capabilities: Vec<_> = CAPABILITIES.split(' ').map(|name| format!("CAP_{name}")).collect();
    let mut namespaces = ["pid", "mount", "uts", "ipc", "cgroup"].map(|kind| json!({"type": kind})).to_vec();
    namespaces.push(json!({"type": "network", "path": network}));
    // Relative, to stay under the caller's limits. Named after the sandbox, which removes it by that name.
    // Hosts share no parent, which on a busy machine would give them all the CPU time of one process.
    let sandbox = isolation::folder()?;
    let cgroup = format!("{}-{name}", sandbox.file_name().context("the lab's folder has no name")?.display());
    Ok(json!({
        "ociVersion": "1.0.2",
        "hostname": name,
        "root": {"path": "root"},
        "process": {
            "user": {"uid": 0, "gid": 0},
            "cwd": "/",
            "args": ["/bin/sh", "-c", BOOT],
            // Without the last, systemd refuses cgroup v1. It has no effect on v2.
            "env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "container=oci", "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"],
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "mounts": mounts,
        "linux": {
            "cgroupsPath": cgroup,
            "readonlyPaths": ["/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/fs", "/proc/sysrq-trigger"],
            "namespaces": namespaces,
        },
    }))
}
