//! Packages as they are, and changes to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::update::program::one_line;

/// How the names of Kubernetes packages begin, at pkgs.k8s.io and in the distributions, which have such names
/// as `kubernetes1.33-kubelet`. CRI-O and crictl follow Kubernetes' minors.
pub const KUBERNETES: [&str; 6] = ["kubeadm", "kubectl", "kubelet", "kubernetes", "cri-o", "cri-tools"];

/// Beside the kernel, what only a reboot puts to use.
const BOOT: [&str; 12] = [
    "amd64-microcode",
    "dbus",
    "dbus-1",
    "dbus-broker",
    "glibc",
    "intel-microcode",
    "libc6",
    "linux-firmware",
    "microcode_ctl",
    "systemd",
    "ucode-amd",
    "ucode-intel",
];

pub fn is_kubernetes(name: &str) -> bool {
    KUBERNETES.iter().any(|start| name.starts_with(start))
}

/// The installed versions of each package. An rpm's ends in its architecture, and a kernel may have several.
///
/// A package that is not properly installed has its state after a space, as in `1.2 (half-configured)`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory(BTreeMap<String, BTreeSet<String>>);

impl Inventory {
    pub fn add(&mut self, name: impl Into<String>, version: impl Into<String>) {
        self.0.entry(name.into()).or_default().insert(version.into());
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn versions(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.get(name).into_iter().flatten().map(String::as_str)
    }

    pub fn describe(&self, name: &str) -> Option<String> {
        self.0.contains_key(name).then(|| self.versions(name).collect::<Vec<_>>().join(" and "))
    }

    pub fn kubernetes(&self) -> Self {
        self.only(is_kubernetes)
    }

    pub fn of(&self, changes: &[Change]) -> Self {
        self.only(|name| changes.iter().any(|change| change.name == name))
    }

    fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut part = self.clone();
        part.0.retain(|name, _| keep(name));
        part
    }
}

impl Display for Inventory {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let each = self.names().flat_map(|name| self.versions(name).map(move |it| format!("{name} {it}")));
        write!(f, "[{}]", each.collect::<Vec<_>>().join(", "))
    }
}

/// Without `from` a package is added, perhaps beside another version. Without `to` it is removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Change {
    /// Its parts come from a repository and go into command lines, so none may pass for an option or a pattern.
    pub fn new(name: &str, from: Option<&str>, to: Option<&str>) -> Result<Self> {
        for word in [Some(name), from, to].into_iter().flatten() {
            let plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:^_~".contains(c));
            ensure!(
                plain && word.starts_with(|c: char| c.is_ascii_alphanumeric()),
                "{:?} is not a package's name or version",
                one_line(word)
            );
        }
        Ok(Self { name: name.into(), from: from.map(Into::into), to: to.map(Into::into) })
    }

    pub fn reversed(&self) -> Self {
        Self { name: self.name.clone(), from: self.to.clone(), to: self.from.clone() }
    }

    pub fn is_done(&self, installed: &Inventory) -> bool {
        let versions = || installed.versions(&self.name);
        self.to.as_deref().is_none_or(|to| versions().any(|version| version == to))
            && self.from.as_deref().is_none_or(|from| versions().all(|it| it.split(' ').next() != Some(from)))
    }

    /// Whether both end alike. After an interruption they may not start alike.
    pub fn amounts_to(&self, other: &Self) -> bool {
        self.name == other.name && self.to == other.to && (self.to.is_some() || self.from == other.from)
    }

    pub fn is_kernel(&self) -> bool {
        let mut parts = self.name.split('-');
        match (parts.next(), parts.clone().next()) {
            (Some("linux"), Some("image" | "modules")) => true,
            (Some("kernel"), _) => {
                !parts.any(|part| ["devel", "doc", "headers", "macros", "source", "tools"].contains(&part))
            }
            _ => false,
        }
    }

    pub fn needs_reboot(&self) -> bool {
        self.is_kernel() || BOOT.contains(&self.name.as_str())
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.to {
            Some(version) => write!(f, "install {} {version}", self.name),
            None => write!(f, "remove {}", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_from_a_repository_can_pass_for_an_option_or_a_pattern() {
        assert!(Change::new("libstdc++6:i386", Some("1:2.0~rc1^git"), None).is_ok());
        for word in ["", "-y", "!a", "a*", "a b", "$(a)", "a/b", "a=1"] {
            assert!(Change::new(word, None, Some("1")).is_err(), "{word}");
            assert!(Change::new("a", None, Some(word)).is_err(), "{word}");
        }
    }

    #[test]
    fn kernels_need_a_reboot_and_their_tools_do_not() {
        let needs_reboot = |name: &str| Change::new(name, None, Some("1")).unwrap().needs_reboot();
        assert!(
            ["kernel", "kernel-default", "linux-image-6.1.0-9-amd64", "glibc"].map(needs_reboot) == [true; 4]
        );
        assert!(["kernel-tools-libs", "kernelshark", "linux-libc-dev"].map(needs_reboot) == [false; 3]);
    }
}
