//! rpm's database, which zypper and dnf share.

use anyhow::Result;

use super::Inventory;
use crate::update::program::Program;

/// Versions are `EPOCH:VERSION-RELEASE.ARCH`, without an epoch of 0, as both package managers print them.
pub async fn installed() -> Result<Inventory> {
    let format = "%{NAME} %{EPOCHNUM}:%{VERSION}-%{RELEASE}.%{ARCH}\\n";
    let output = Program::new("rpm").words("--query --all --queryformat").args([format]).run().await?;
    let mut inventory = Inventory::default();
    // The keys that rpm trusts are listed as packages.
    for (name, version) in
        output.lines().filter_map(|line| line.split_once(' ')).filter(|it| it.0 != "gpg-pubkey")
    {
        inventory.add(name, without_zero_epoch(version));
    }
    Ok(inventory)
}

pub fn version(edition: &str, arch: &str) -> String {
    format!("{}.{arch}", without_zero_epoch(edition))
}

fn without_zero_epoch(version: &str) -> &str {
    version.strip_prefix("0:").unwrap_or(version)
}
