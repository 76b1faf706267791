//! Kubernetes versions.

use std::fmt;
use std::str::FromStr;

/// A Kubernetes version, such as `v1.34.3`. The `v` is optional when parsing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(semver::Version);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a Kubernetes version: write major, minor and patch, as in v1.34.3")]
pub struct InvalidVersion(String);

impl Version {
    pub const fn new(major: u64, minor: u64, patch: u64) -> Self {
        Self(semver::Version::new(major, minor, patch))
    }

    pub fn major(&self) -> u64 {
        self.0.major
    }

    pub fn minor(&self) -> u64 {
        self.0.minor
    }

    pub fn patch(&self) -> u64 {
        self.0.patch
    }

    /// Major and minor, for the rules that ignore the patch.
    pub fn series(&self) -> (u64, u64) {
        (self.0.major, self.0.minor)
    }

    /// Without the suffix that distributions add, as in `v1.34.3+vendor.1`.
    pub fn release(&self) -> Self {
        Self::new(self.0.major, self.0.minor, self.0.patch)
    }

    /// The tag of this version's container images, where a `+` is not allowed.
    pub fn image_tag(&self) -> String {
        self.to_string().replace('+', "_")
    }
}

impl FromStr for Version {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.strip_prefix('v').unwrap_or(text).parse().map(Self).map_err(|_| InvalidVersion(text.into()))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_with_or_without_the_prefix() {
        for text in ["v1.34.3", "1.34.3"] {
            assert_eq!(text.parse::<Version>().unwrap(), Version::new(1, 34, 3));
        }
        for text in ["", "v1.34", "latest", "vv1.34.3"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_build_suffix_survives_in_the_image_tag() {
        let version: Version = "v1.34.3+vendor.1".parse().unwrap();
        assert_eq!(version.image_tag(), "v1.34.3_vendor.1");
        assert_eq!(version.release(), Version::new(1, 34, 3));
    }
}
