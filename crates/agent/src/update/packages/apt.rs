//! apt and dpkg.

use std::path::Path;

use anyhow::{Context, Result};

use super::inventory::KUBERNETES;
use super::{Change, DOWNLOAD_DEADLINE, Inventory, Offer};
use crate::disk;
use crate::update::host::Host;
use crate::update::program::{Program, one_line};

fn unattended(name: &'static str) -> Program {
    Program::new(name).env("DEBIAN_FRONTEND", "noninteractive")
}

fn apt_get() -> Program {
    unattended("apt-get").words("--quiet --yes -o DPkg::Lock::Timeout=600 -o APT::Get::AutomaticRemove=false")
}

pub async fn refresh() -> Result<()> {
    // By default a repository that cannot be reached is only a warning.
    apt_get().words("-o APT::Update::Error-Mode=any update").run().await.map(drop)
}

/// Named as apt names them: with the architecture only if that is foreign.
pub async fn installed() -> Result<Inventory> {
    let native = Program::new("dpkg").words("--print-architecture").run().await?;
    let format = "--showformat=${Package} ${Architecture} ${db:Status-Status} ${Version}\\n";
    let mut inventory = Inventory::default();
    for line in Program::new("dpkg-query").args(["--show", format]).run().await?.lines() {
        let [name, arch, status, version] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let name =
            if ["all", native.trim()].contains(&arch) { name.into() } else { format!("{name}:{arch}") };
        match status {
            "not-installed" | "config-files" => {}
            "installed" => inventory.add(name, version),
            unfinished => inventory.add(name, format!("{version} ({unfinished})")),
        }
    }
    Ok(inventory)
}

pub async fn offer(host: &Host, scratch: &Path) -> Result<Offer> {
    // The first pin that matches a version counts, and apt reads this file before those in preferences.d.
    let patterns = KUBERNETES.map(|start| format!("{start}*")).join(" ");
    let own = host.read_first(&["/etc/apt/preferences"])?;
    let pins = scratch.join("apt-preferences");
    disk::write(&pins, format!("Package: {patterns}\nPin: version *\nPin-Priority: -1\n\n{own}").as_bytes())?;
    // Unlike dist-upgrade, this never removes a package.
    let upgrade = apt_get().words("--simulate --with-new-pkgs upgrade -o");
    let output = upgrade.args([format!("Dir::Etc::Preferences={}", pins.display())]).run().await?;
    Ok(Offer {
        changes: changes_in(&output)?,
        security: output.lines().any(is_security_fix),
        kubernetes: kubernetes_is_behind().await?,
    })
}

async fn kubernetes_is_behind() -> Result<bool> {
    let packages = installed().await?.kubernetes();
    if packages.names().next().is_none() {
        return Ok(false);
    }
    let policy = Program::new("apt-cache").words("policy").args(packages.names()).run().await?;
    let field = |name| policy.lines().filter_map(move |line| line.trim().strip_prefix(name));
    Ok(field("Installed: ").zip(field("Candidate: ")).any(|(now, next)| next != now && next != "(none)"))
}

pub async fn rehearse(changes: &[Change]) -> Result<Vec<Change>> {
    changes_in(&installer(changes).words("--simulate").run().await?)
}

pub async fn download(changes: &[Change]) -> Result<()> {
    installer(changes).words("--download-only").within(DOWNLOAD_DEADLINE).run().await.map(drop)
}

/// Under `--yes`, apt refuses to change a held package. `--mark-auto` lets autoremove take old kernels later.
pub fn installer(changes: &[Change]) -> Program {
    let specs = changes.iter().map(|Change { name, to, .. }| match to {
        Some(version) => format!("{name}={version}"),
        None => format!("{name}-"),
    });
    install().words("--mark-auto").args(specs)
}

fn install() -> Program {
    apt_get()
        .words("-o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold")
        .words("install --no-install-recommends --allow-downgrades")
}

pub fn kubernetes_installer() -> Program {
    install().words("--allow-change-held-packages --no-remove")
}

pub async fn holds() -> Result<Vec<String>> {
    Ok(Program::new("apt-mark").words("showhold").run().await?.lines().map(Into::into).collect())
}

pub async fn hold(names: &[String]) -> Result<()> {
    Program::new("apt-mark").words("hold").args(names).run().await.map(drop)
}

pub fn repairer() -> Program {
    unattended("dpkg").words("--force-confdef --force-confold --configure --pending")
}

/// Reads `Inst NAME [OLD] (NEW ORIGINS [ARCH])` and `Remv NAME [OLD]`.
pub(super) fn changes_in(simulation: &str) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for line in simulation.lines() {
        let mut words = line.split(' ').peekable();
        let (Some(verb @ ("Inst" | "Remv" | "Purg")), Some(name)) = (words.next(), words.next()) else {
            continue;
        };
        let from = words.next_if(|word| word.starts_with('[')).map(|word| word.trim_matches(['[', ']']));
        let to = words.next().and_then(|word| word.strip_prefix('('));
        let to = (verb == "Inst").then(|| to.with_context(|| format!("apt-get printed {}", one_line(line))));
        changes.push(Change::new(name, from, to.transpose()?)?);
    }
    Ok(changes)
}

/// Debian and Ubuntu publish fixes in suites such as `trixie-security`.
fn is_security_fix(line: &str) -> bool {
    let origins = line.strip_prefix("Inst ").and_then(|line| line.split_once('(')?.1.split_once(')'));
    origins.is_some_and(|(origins, _)| origins.to_ascii_lowercase().contains("-security"))
}
