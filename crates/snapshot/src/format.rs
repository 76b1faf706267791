//! What a snapshot says of itself. Later releases must read all of this as it is: only add optional fields.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Digest, Error, Result};

/// Raised only by a change that an older reader would get wrong.
pub const FORMAT: u32 = 1;

pub(crate) const MANIFEST: &str = "manifest.json";
pub const DATABASE: &str = "etcd/snapshot.db";
pub const CA: &str = "pki/ca.crt";
pub const OBJECTS: &str = "management/objects.yaml";
pub(crate) const SIDECAR_SUFFIX: &str = ".json";
/// Of a manifest or a sidecar, which are read into memory.
pub(crate) const LONGEST_RECORD: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Manual,
    Policy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub format: u32,
    pub name: String,
    pub cluster: ClusterName,
    /// Of [`CA`]. It tells apart clusters of one name, and unlike a UID it survives a move.
    pub ca_sha256: String,
    pub kubernetes_version: String,
    pub etcd_version: String,
    /// The member's, just before it sent its database, which holds at least this.
    pub revision: i64,
    pub taken: Timestamp,
    pub reason: Reason,
    /// The stage that a policy took it for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
}

impl Summary {
    /// A name that sorts by time, and that two takers in one second are unlikely to share.
    pub fn name_for(cluster: &str, taken: Timestamp) -> String {
        // A file's name has at most 255 bytes, and a Cluster's may have nearly as many.
        format!("{cluster:.63}-{}-{:04x}", taken.strftime("%Y%m%dT%H%M%SZ"), fastrand::u16(..))
    }
}

/// The archive's first file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(flatten)]
    pub summary: Summary,
    /// Every other file, by its path.
    pub files: BTreeMap<String, Digest>,
}

/// The sidecar: in clear text beside the archive, and written only once that has been read back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub summary: Summary,
    pub encrypted: bool,
    /// Of the archive as it is stored.
    pub archive: Digest,
    /// Of [`DATABASE`].
    pub database: Digest,
}

impl Entry {
    pub(crate) fn archive_name(&self) -> String {
        format!("{}.tar.gz{}", self.summary.name, if self.encrypted { ".age" } else { "" })
    }

    pub(crate) fn sidecar_name(&self) -> String {
        format!("{}{SIDECAR_SUFFIX}", self.summary.name)
    }
}

pub(crate) fn encode(record: &impl Serialize) -> std::io::Result<Vec<u8>> {
    Ok([serde_json::to_vec_pretty(record)?, b"\n".into()].concat())
}

/// Looks at the version first, since a newer format may have changed anything else.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8], location: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: std::num::NonZeroU64,
    }
    let unreadable = |why| Error::damaged(location, format!("its description cannot be read ({why})"));
    match serde_json::from_slice::<Versioned>(json).map_err(unreadable)?.format.get() {
        format if format > FORMAT.into() => Err(Error::Newer { location: location.into(), format }),
        _ => serde_json::from_slice(json).map_err(unreadable),
    }
}

/// Whether this can only name something within a folder, and means the same in a URL and a shell.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}
