//! What the host's files say about it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub struct Host {
    root: PathBuf,
}

/// How `/` is mounted.
pub struct RootMount {
    pub read_only: bool,
    /// Snapper's number for it.
    pub snapshot: Option<u32>,
}

impl Host {
    pub fn at(root: &Path) -> Result<Self> {
        let host = Self { root: root.into() };
        ensure!(
            host.has("/run/systemd/system"),
            "there is no /run/systemd/system, so this is not a host under systemd; \
             in a pod, set hostPID and give --enter-host"
        );
        Ok(host)
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    pub fn has(&self, file: &str) -> bool {
        self.path(file).exists()
    }

    /// The first of `files` that exists, or else nothing.
    pub fn read_first(&self, files: &[&str]) -> Result<String> {
        for file in files {
            match fs::read(self.path(file)) {
                Ok(bytes) => return Ok(String::from_utf8_lossy(&bytes).into()),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error).context(format!("cannot read {file}")),
            }
        }
        Ok(String::new())
    }

    fn word(&self, file: &str) -> Result<String> {
        let word = self.read_first(&[file])?.trim().to_owned();
        ensure!(!word.is_empty(), "{file} is missing or empty; is /proc mounted?");
        Ok(word)
    }

    pub fn boot_id(&self) -> Result<String> {
        self.word("/proc/sys/kernel/random/boot_id")
    }

    pub fn running_kernel(&self) -> Result<String> {
        self.word("/proc/sys/kernel/osrelease")
    }

    /// A field of os-release; empty if there is none.
    pub fn os(&self, key: &str) -> Result<String> {
        let text = self.read_first(&["/etc/os-release", "/usr/lib/os-release"])?;
        let value = text.lines().rev().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='));
        Ok(value.unwrap_or_default().trim_matches(['"', '\'']).into())
    }

    /// Such as `debian-13`.
    pub fn os_release(&self) -> Result<String> {
        Ok(format!("{}-{}", self.os("ID")?, self.os("VERSION_ID")?).trim_matches('-').into())
    }

    /// Debian's packages leave the first file, and zypper and transactional-update the second.
    pub fn asks_for_reboot(&self) -> bool {
        self.has("/run/reboot-required") || self.has("/run/reboot-needed")
    }

    pub fn root_mount(&self) -> Result<RootMount> {
        let mounts = self.read_first(&["/proc/self/mountinfo"])?;
        let root = mounts.lines().rev().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, _, _, subvolume, "/", options, ..] => Some(RootMount {
                read_only: options.split(',').any(|option| option == "ro"),
                snapshot: subvolume
                    .split_once("/.snapshots/")
                    .and_then(|(_, rest)| rest.strip_suffix("/snapshot")?.parse().ok()),
            }),
            _ => None,
        });
        root.context("/proc/self/mountinfo does not list /")
    }
}
