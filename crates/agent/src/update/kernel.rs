//! Which kernel the host should be running.
//!
//! Releases are read from /boot, since each distribution derives them from its packages' versions in its own way.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::host::Host;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernels {
    pub running: String,
    installed: BTreeSet<String>,
}

impl Kernels {
    pub fn of(host: &Host) -> Result<Self> {
        let names = |folder| {
            let entries = fs::read_dir(host.path(folder)).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok())
        };
        let in_boot = names("/boot").filter_map(|file| {
            Some(file.strip_prefix("vmlinuz-").or(file.strip_prefix("Image-"))?.to_owned())
        });
        let with_modules = names("/usr/lib/modules")
            .filter(|release| host.has(&format!("/usr/lib/modules/{release}/vmlinuz")));
        Ok(Self { running: host.running_kernel()?, installed: in_boot.chain(with_modules).collect() })
    }

    pub fn newer_is_installed(&self) -> bool {
        self.newest_of(&self.installed).is_some_and(|newest| number(newest) > number(&self.running))
    }

    /// What should run after an update that began with `self`, and a reboot.
    ///
    /// If the update brought no kernel, the boot loader may choose any but an older one: an administrator may
    /// have installed a newer one, and may or may not have made it the default.
    pub fn expected<'a>(&'a self, now: &'a Self) -> &'a str {
        match self.newest_of(now.installed.difference(&self.installed)) {
            Some(brought) => brought,
            None if number(&now.running) < number(&self.running) => &self.running,
            None => &now.running,
        }
    }

    /// Only among those of the running kernel's flavour, as the others are not booted by default.
    fn newest_of<'a>(&self, releases: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
        let flavour = |release: &str| release.replace(|c: char| !c.is_ascii_alphabetic(), "");
        let alike = releases.into_iter().filter(|release| flavour(release) == flavour(&self.running));
        alike.max_by_key(|release| number(release))
    }
}

/// The numbers before the first letter, which sort as releases do.
fn number(release: &str) -> Vec<u64> {
    let numeric = release.split(char::is_alphabetic).next().unwrap_or_default();
    numeric.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernels(running: &str, installed: &str) -> Kernels {
        Kernels { running: running.into(), installed: installed.split(' ').map(Into::into).collect() }
    }

    #[test]
    fn releases_sort_by_their_numbers_within_a_flavour() {
        for (older, newer) in [
            ("6.1.0-9-amd64", "6.1.0-10-amd64"),
            ("6.12.9+deb13-amd64", "6.12.38+deb13-amd64"),
            ("5.14.0-427.el9.x86_64", "5.14.0-427.2.1.el9_4.x86_64"),
            ("6.4.0-150600.21-default", "6.4.0-150600.23.7-default"),
        ] {
            assert!(kernels(older, newer).newer_is_installed(), "{newer}");
            assert!(!kernels(newer, older).newer_is_installed(), "{older}");
        }
        assert!(!kernels("6.1.0-9-rt-amd64", "6.1.0-10-amd64").newer_is_installed());
    }

    #[test]
    fn the_kernel_that_the_update_brought_is_expected_and_else_any_but_an_older_one() {
        let before = kernels("6.2-a", "6.1-a 6.2-a 6.3-a");
        for (running, brought, expected) in [
            ("6.2-a", "6.4-a", "6.4-a"),
            ("6.2-a", "6.4-b", "6.2-a"),
            ("6.3-a", "6.2-a", "6.3-a"),
            ("6.1-a", "6.2-a", "6.2-a"),
        ] {
            assert_eq!(before.expected(&kernels(running, &format!("6.1-a 6.3-a {brought}"))), expected);
        }
    }
}
