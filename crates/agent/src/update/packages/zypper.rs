//! zypper.

use std::path::Path;

use anyhow::{Context, Result};

use super::inventory::{KUBERNETES, is_kubernetes};
use super::{Change, DOWNLOAD_DEADLINE, Offer, rpm};
use crate::disk;
use crate::update::host::Host;
use crate::update::program::Program;

/// These say that a reboot is needed, that zypper has updated itself, and that a repository was skipped.
const NOTICES: &[i32] = &[102, 103, 106];

/// Every package is named, so none need be recommended. Restoring, and rolling releases, go back in version.
pub const INSTALL_OPTIONS: &str = "--auto-agree-with-licenses --no-recommends --oldpackage";

const CONF: [&str; 2] = ["/etc/zypp/zypp.conf", "/usr/etc/zypp/zypp.conf"];

fn zypper() -> Program {
    Program::new("zypper").words("--non-interactive").env("ZYPP_LOCK_TIMEOUT", "600")
}

fn offline() -> Program {
    zypper().words("--no-refresh").accepting(NOTICES)
}

fn xml() -> Program {
    offline().words("--xmlout")
}

pub async fn refresh() -> Result<()> {
    zypper().words("refresh").run().await.map(drop)
}

pub async fn offer(host: &Host, scratch: &Path) -> Result<Offer> {
    // Tumbleweed and its kin are updated only as a whole distribution.
    let family = format!("{} {}", host.os("ID")?, host.os("ID_LIKE")?);
    let rolling = ["tumbleweed", "slowroll", "opensuse-microos"].iter().any(|name| family.contains(name));
    let update = xml().words(if rolling { "dist-upgrade --no-allow-vendor-change" } else { "update" });
    let update =
        update.words("--dry-run --auto-agree-with-licenses").env("ZYPP_CONF", locking(host, scratch)?);
    let changes = changes_in(&update.run().await?)?;
    let patches = xml().words("list-patches --category security").run().await?;
    let newer = xml().words("list-updates --all").run().await?;
    Ok(Offer {
        changes,
        security: tags(&patches).any(|tag| tag.name == "update" && tag.get("status") == Some("needed")),
        kubernetes: tags(&newer)
            .any(|tag| tag.name == "update" && tag.get("name").is_some_and(is_kubernetes)),
    })
}

/// Writes a copy of the host's zypp.conf and locks in which Kubernetes is locked too, and returns its path.
fn locking(host: &Host, scratch: &Path) -> Result<String> {
    let conf = host.read_first(&CONF)?;
    let mut settings = conf.lines().rev().filter_map(|line| line.split_once('='));
    let moved = settings.find(|(key, _)| key.trim() == "locksfile.path").map(|(_, path)| path.trim());
    let own = host.read_first(&[moved.unwrap_or("/etc/zypp/locks")])?;
    let ours =
        KUBERNETES.map(|start| format!("\ntype: package\nmatch_type: glob\nsolvable_name: {start}*\n"));

    let (locks, copy) = (scratch.join("zypp-locks"), scratch.join("zypp.conf"));
    disk::write(&locks, format!("{own}\n{}\n", ours.concat()).as_bytes())?;
    let conf = format!("{conf}\n[main]\nlocksfile.apply = true\nlocksfile.path = {}\n", locks.display());
    disk::write(&copy, conf.as_bytes())?;
    Ok(copy.display().to_string())
}

pub fn kubernetes_installer(host: &Host, scratch: &Path) -> Result<Program> {
    let unlocked = scratch.join("zypp-unlocked.conf");
    disk::write(
        &unlocked,
        format!("{}\n[main]\nlocksfile.apply = false\n", host.read_first(&CONF)?).as_bytes(),
    )?;
    Ok(offline().env("ZYPP_CONF", unlocked.to_string_lossy()).words("install").words(INSTALL_OPTIONS))
}

pub async fn rehearse(changes: &[Change]) -> Result<Vec<Change>> {
    changes_in(&xml().words("install --dry-run").words(INSTALL_OPTIONS).args(specs(changes)).run().await?)
}

/// As a dry run, which zypper allows on a read-only root too.
pub async fn download(changes: &[Change]) -> Result<()> {
    installer_with("--dry-run --download-only", changes).within(DOWNLOAD_DEADLINE).run().await.map(drop)
}

pub fn installer(changes: &[Change]) -> Program {
    installer_with("", changes)
}

fn installer_with(options: &'static str, changes: &[Change]) -> Program {
    offline().words("install").words(options).words(INSTALL_OPTIONS).args(specs(changes))
}

/// `NAME.ARCH=EDITION`, after a `!` if it is to go.
pub fn specs(changes: &[Change]) -> impl Iterator<Item = String> {
    changes.iter().filter_map(|Change { name, from, to }| {
        let (edition, arch) = to.as_ref().or(from.as_ref())?.rsplit_once('.')?;
        Some(format!("{}{name}.{arch}={edition}", if to.is_none() { "!" } else { "" }))
    })
}

/// Reads the `solvable`s in the summary's lists, which have such names as `to-upgrade` and `to-remove`.
pub(super) fn changes_in(xml: &str) -> Result<Vec<Change>> {
    let (mut changes, mut list) = (Vec::new(), None);
    for tag in tags(xml) {
        if tag.name.trim_start_matches('/').starts_with("to-") {
            list = tag.name.strip_prefix("to-");
        }
        let is_package = tag.name == "solvable" && tag.get("type").or(tag.get("kind")) == Some("package");
        let Some(list) = list.filter(|_| is_package) else { continue };
        let need = |key| tag.get(key).with_context(|| format!("zypper lists a package with no {key}"));
        let (name, arch) = (need("name")?, need("arch")?);
        let version = rpm::version(need("edition")?, arch);
        let old = tag.get("edition-old").map(|old| rpm::version(old, tag.get("arch-old").unwrap_or(arch)));
        match list {
            "remove" => changes.push(Change::new(name, Some(&version), None)?),
            "install" => changes.push(Change::new(name, None, Some(&version))?),
            // The same version from another vendor or build, which could not be verified.
            _ if old.as_ref().is_none_or(|old| *old == version) => {}
            _ => changes.push(Change::new(name, old.as_deref(), Some(&version))?),
        }
    }
    Ok(changes)
}

/// As much of XML as zypper's needs: it escapes every `<`, `>` and `"` in text and in attributes.
fn tags(xml: &str) -> impl Iterator<Item = Tag<'_>> {
    xml.split('<').filter_map(|piece| {
        let (inside, _text) = piece.split_once('>')?;
        let (name, attributes) = inside.split_once(' ').unwrap_or((inside, ""));
        Some(Tag { name, attributes })
    })
}

struct Tag<'a> {
    name: &'a str,
    attributes: &'a str,
}

impl<'a> Tag<'a> {
    fn get(&self, key: &str) -> Option<&'a str> {
        let parts = self.attributes.split('"');
        let mut pairs = parts.clone().step_by(2).zip(parts.skip(1).step_by(2));
        pairs.find(|(name, _)| name.trim().strip_suffix('=') == Some(key)).map(|(_, value)| value)
    }
}
