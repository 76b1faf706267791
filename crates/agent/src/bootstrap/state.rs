//! What the agent remembers of a host from one start to the next.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::kubeadm::{Host, Version};

const FOLDER: &str = "/var/lib/refit-agent/bootstrap";
pub const FILE: &str = "state.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// Recorded on a blank host before `kubeadm init`, so that whatever is there later is known to be ours.
    Seeding,
    /// Likewise, before `kubeadm join`.
    Joining,
    Member,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub stage: Stage,
    /// Of the kubeadm that last set this host up, if the agent ran it. A worker shows that nowhere else once
    /// it has booted a new kubelet.
    pub version: Option<Version>,
    /// A digest of the settings that the host was formed with, if the agent formed it.
    pub formed_with: Option<String>,
    /// Whether the seeder has once applied all its manifests.
    #[serde(default)]
    pub furnished: bool,
    /// The digest of each manifest as it was last applied, by name.
    #[serde(default)]
    pub applied: BTreeMap<String, String>,
}

impl State {
    pub fn new(stage: Stage, version: Option<Version>) -> Self {
        Self { stage, version, formed_with: None, furnished: false, applied: BTreeMap::new() }
    }
}

/// The agent's private folder, which one process has at a time.
pub struct Store {
    folder: PathBuf,
    _lock: File,
}

impl Store {
    pub fn open(host: &Host) -> Result<Self> {
        let folder = host.path(FOLDER);
        let lock = disk::create_folder(&folder).and_then(|()| File::open(&folder));
        let lock = lock.with_context(|| format!("cannot open {}; run this as root", folder.display()))?;
        lock.try_lock().with_context(|| {
            format!("another `refit-agent bootstrap` has {}; let it finish, or stop it", folder.display())
        })?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn load(&self) -> Result<Option<State>> {
        disk::load(&self.path(FILE))
    }

    pub fn save(&self, state: &State) -> Result<()> {
        disk::save(&self.path(FILE), state)
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.load()?.with_context(|| format!("{} is gone", self.path(FILE).display()))?;
        change(&mut state);
        self.save(&state)
    }
}
