//! dnf 4.

use anyhow::{Result, bail, ensure};

use super::inventory::{KUBERNETES, is_kubernetes};
use super::{Change, DOWNLOAD_DEADLINE, Inventory, Offer, rpm};
use crate::update::program::{Program, excerpt, one_line};

fn dnf() -> Program {
    // Without --nobest, one update that needs a newer kubelet would stop all the others.
    Program::new("dnf").words("--color=never --nobest --setopt=*.skip_if_unavailable=True")
}

pub async fn refresh() -> Result<()> {
    let strict =
        Program::new("dnf").words("--assumeno --setopt=*.skip_if_unavailable=False makecache --refresh");
    let outcome = strict.run().await;
    if outcome.is_err() {
        // That stopped at the first repository which failed.
        dnf().words("--assumeno makecache --refresh").run().await?;
    }
    outcome.map(drop)
}

pub async fn offer() -> Result<Offer> {
    let excludes = KUBERNETES.map(|start| format!("--exclude={start}*"));
    let upgrade = || dnf().words("--cacheonly upgrade").args(&excludes);
    let changes = dry_run(upgrade()).await?;
    let security = !changes.is_empty() && !dry_run(upgrade().words("--security")).await?.is_empty();
    // Kubernetes' own instructions have its repository exclude these packages.
    let newer =
        dnf().words("--cacheonly --quiet --disableexcludes=all repoquery --upgrades --queryformat=%{name}");
    Ok(Offer { changes, security, kubernetes: newer.run().await?.lines().any(is_kubernetes) })
}

pub async fn rehearse(changes: &[Change]) -> Result<Vec<Change>> {
    dry_run(request(changes).words("--cacheonly")).await
}

pub async fn download(changes: &[Change]) -> Result<()> {
    let download = || request(changes).words("--assumeyes --downloadonly");
    // Only with --cacheonly does dnf leave the network alone, and then it fails if a package is missing.
    if changes.iter().any(|change| change.to.is_some())
        && download().words("--cacheonly").run().await.is_err()
    {
        download().words("--setopt=*.metadata_expire=-1").within(DOWNLOAD_DEADLINE).run().await?;
    }
    Ok(())
}

pub fn installer(changes: &[Change]) -> Program {
    request(changes).words("--assumeyes --cacheonly")
}

/// Without `keepcache`, installing kubeadm would throw the kubelet's download away.
pub fn kubernetes_installer() -> Program {
    dnf()
        .words("--assumeyes --disableexcludes=all --setopt=*.metadata_expire=-1 --setopt=keepcache=True")
        .words("--setopt=install_weak_deps=False install")
}

/// One command cannot both install and remove. dnf removes by itself what is obsoleted, and surplus kernels.
fn request(changes: &[Change]) -> Program {
    let spec = |name: &str, version: &Option<String>| Some(format!("{name}-{}", version.as_ref()?));
    let wanted: Vec<_> = changes.iter().filter_map(|change| spec(&change.name, &change.to)).collect();
    if wanted.is_empty() {
        dnf().words("remove --noautoremove").args(changes.iter().filter_map(|it| spec(&it.name, &it.from)))
    } else {
        dnf().words("--setopt=install_weak_deps=False install").args(wanted)
    }
}

async fn dry_run(command: Program) -> Result<Vec<Change>> {
    // Saying no is an error like any other, so the output must tell them apart.
    let (table, errors) = command.words("--assumeno").accepting(&[1]).run_for_both().await?;
    let resolved = errors.contains("Operation aborted") || table.contains("Nothing to do");
    ensure!(resolved, "dnf failed: {}", excerpt(&format!("{table}\n{errors}")));
    changes_in(&table, &rpm::installed().await?)
}

/// Reads the table of a transaction, in which a long name pushes the rest of its row onto the next line.
pub(super) fn changes_in(table: &str, installed: &Inventory) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    let mut lines = table.lines().skip_while(|line| !line.starts_with("====")).peekable();
    let mut heading = "";
    while let Some(line) = lines.next().filter(|line| *line != "Transaction Summary") {
        if !line.starts_with(' ') {
            heading = line.split([' ', ':']).next().unwrap_or_default();
            continue;
        }
        let mut row: Vec<_> = line.split_whitespace().collect();
        while let Some(more) = lines.next_if(|line| line.starts_with("  ")) {
            row.extend(more.split_whitespace());
        }
        if !["Installing", "Upgrading", "Downgrading", "Reinstalling", "Removing"].contains(&heading) {
            continue;
        }
        // Groups and modules have rows with no version.
        let [name, arch, edition, _repository, ref rest @ ..] = row[..] else { continue };
        if !edition.contains('-') {
            continue;
        }
        let version = rpm::version(edition, arch);
        let same_arch = installed.versions(name).filter(|it| it.rsplit('.').next() == Some(arch)).last();
        let (from, to) = match heading {
            "Removing" => (Some(version.as_str()), None),
            "Installing" => (None, Some(version.as_str())),
            _ => (same_arch.or(installed.versions(name).last()), Some(version.as_str())),
        };
        changes.push(Change::new(name, from, to)?);
        for obsoleted in rest.split(|word| *word == "replacing").skip(1) {
            let [package, edition] = obsoleted else { bail!("dnf printed {}", one_line(&row.join(" "))) };
            let (old, arch) = package.rsplit_once('.').unwrap_or((package, ""));
            let removal = Change::new(old, Some(&rpm::version(edition, arch)), None)?;
            if old != name && !changes.contains(&removal) {
                changes.push(removal);
            }
        }
    }
    Ok(changes)
}
