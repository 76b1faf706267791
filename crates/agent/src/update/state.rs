//! The state file, which holds the present or the last update, and the folder around it.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kernel::Kernels;
use super::kubernetes;
use super::packages::{Backend, Change, Inventory};
use super::protocol::{Permit, Phase, Versions};
use crate::disk;

/// An agent may be replaced in the middle of an update, so every later one must go on reading this format.
const FORMAT: u64 = 1;
const FOLDERS_KEPT: usize = 5;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    /// As it was first seen.
    pub permit: Permit,
    /// The permits that came before it in the same boot. Those of other boots are void anyway.
    pub earlier_permits: Vec<String>,
    /// In seconds since 1970.
    pub started: u64,
    pub backend: Backend,
    pub phase: Phase,
    /// How often the phase's transactions have been begun.
    pub attempts: u32,
    pub changes: Vec<Change>,
    pub reboot: bool,
    /// There from the moment that the host may have been changed.
    pub before: Option<Before>,
    /// The boot that the reboot is to end.
    pub reboot_from: Option<String>,
    pub message: Option<String>,
    pub kernel: Option<Versions>,
    /// The packages of `changes`, at the end.
    pub found: Option<Inventory>,
    pub restored: Option<bool>,
    /// For a permit to upgrade Kubernetes, in place of `changes` and `before`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<kubernetes::Progress>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Before {
    pub kernels: Kernels,
    pub kubernetes: Inventory,
    /// What transactional-update would roll back to.
    pub snapshot: Option<u32>,
}

impl Update {
    pub fn begin(permit: Permit, backend: Backend, last: Option<Self>) -> Self {
        let same_boot = last.filter(|last| last.permit.boot_id == permit.boot_id);
        Self {
            permit,
            earlier_permits: same_boot
                .map_or_else(Vec::new, |last| [last.earlier_permits, vec![last.permit.id]].concat()),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            backend,
            phase: Phase::Downloading,
            attempts: 0,
            changes: Vec::new(),
            reboot: false,
            before: None,
            reboot_from: None,
            message: None,
            kernel: None,
            found: None,
            restored: None,
            upgrade: None,
        }
    }

    pub fn enter(self, phase: Phase) -> Self {
        Self { phase, attempts: 0, ..self }
    }

    /// Adds to the message.
    pub fn saying(mut self, more: impl Into<String>) -> Self {
        self.message = Some(self.message.into_iter().chain([more.into()]).collect::<Vec<_>>().join("; "));
        self
    }

    pub fn is_under_way(&self) -> bool {
        !self.phase.is_final()
    }
}

pub struct Store {
    folder: PathBuf,
    /// Held until the process ends.
    _lock: File,
}

impl Store {
    pub fn open(folder: PathBuf) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).create(&folder)?;
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join("updates"))?;
            File::create(folder.join("update.lock"))
        };
        let lock =
            open().with_context(|| format!("cannot write in {}; change --state-dir", folder.display()))?;
        lock.try_lock()
            .with_context(|| format!("another updater uses {}; run only one on a host", folder.display()))?;
        Ok(Self { folder, _lock: lock })
    }

    /// For files that are made anew whenever they are needed.
    pub fn scratch(&self) -> &Path {
        &self.folder
    }

    /// For an update's logs and its saved configuration.
    pub fn folder_of(&self, update: &Update) -> PathBuf {
        self.folder.join(format!("updates/{}-{}", update.started, update.permit.id))
    }

    fn file(&self) -> PathBuf {
        self.folder.join("update.json")
    }

    /// A file that cannot be read is an error, never a fresh start: it may tell of a host that is half updated.
    pub fn load(&self) -> Result<Option<Update>> {
        let file = self.file();
        let bytes = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", file.display()))?,
        };
        let damaged = || format!("{} is damaged; check the host's packages, then remove it", file.display());
        let mut state: Value = serde_json::from_slice(&bytes).with_context(damaged)?;
        let format = state["format"].as_u64().with_context(damaged)?;
        ensure!(
            format == FORMAT,
            "{} has format {format}, and this agent reads {FORMAT}; run the agent that wrote it, or a newer one",
            file.display()
        );
        serde_json::from_value(state["update"].take()).map(Some).with_context(damaged)
    }

    pub fn save(&self, update: &Update) -> Result<()> {
        disk::write(&self.file(), &serde_json::to_vec_pretty(&json!({"format": FORMAT, "update": update}))?)
    }

    /// Removes the folders of the oldest updates. One that will not go only takes up room.
    pub fn prune(&self, present: &Update) {
        let entries = fs::read_dir(self.folder.join("updates")).into_iter().flatten().flatten();
        let mut others: Vec<_> =
            entries.map(|entry| entry.path()).filter(|path| *path != self.folder_of(present)).collect();
        others.sort();
        for folder in others.iter().rev().skip(FOLDERS_KEPT - 1) {
            let _ = fs::remove_dir_all(folder);
        }
    }
}
