//! Kubernetes versions.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};

/// Compare two by their [`Version::release`]: a suffix is written one way in a tag, and another elsewhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    release: (u32, u32, u32),
    suffix: String,
}

impl Version {
    /// Major, minor and patch.
    pub fn release(&self) -> (u32, u32, u32) {
        self.release
    }

    /// Major and minor.
    pub fn series(&self) -> (u32, u32) {
        (self.release.0, self.release.1)
    }

    pub fn is(&self, other: &Self) -> bool {
        self.release == other.release
    }

    /// Whether `target` is of the same minor or the next, which is as far as kubeadm goes at once.
    pub fn can_reach(&self, target: &Self) -> bool {
        let ((major, minor), (target_major, target_minor)) = (self.series(), target.series());
        major == target_major && matches!(target_minor.checked_sub(minor), Some(0 | 1))
    }

    pub fn of_image(image: &str) -> Result<Self> {
        let named = image.split_once('@').map_or(image, |(named, _digest)| named);
        let version = named.rsplit_once(':').and_then(|(_, tag)| tag.replace('_', "+").parse().ok());
        version.with_context(|| format!("the image {image:?} has no version as its tag"))
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.trim().trim_start_matches('v');
        let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let plain = suffix.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
        match numbers.split('.').map(|number| number.parse().ok()).collect::<Vec<_>>()[..] {
            [Some(major), Some(minor), Some(patch)] if plain => {
                Ok(Self { release: (major, minor, patch), suffix: suffix.into() })
            }
            _ => anyhow::bail!("{text:?} is not a version such as v1.34.3"),
        }
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (major, minor, patch) = self.release;
        write!(f, "v{major}.{minor}.{patch}{}", self.suffix)
    }
}

impl TryFrom<String> for Version {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}
