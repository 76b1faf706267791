//! transactional-update, which installs into a new snapshot and makes that the one to boot.
//!
//! zypper does the looking and the downloading, into a cache under /var that the snapshots share.

use anyhow::{Context, Result};

use super::{Change, zypper};
use crate::update::host::Host;
use crate::update::program::Program;

pub fn is_in_use(host: &Host) -> Result<bool> {
    Ok(host.has("/usr/sbin/transactional-update") && host.root_mount()?.read_only)
}

pub fn running_snapshot(host: &Host) -> Result<u32> {
    let snapshot = host.root_mount()?.snapshot;
    snapshot.context("/ is not one of snapper's snapshots, so there is no way back; use --backend zypper")
}

fn transactional_update() -> Program {
    Program::new("transactional-update").words("--non-interactive --no-selfupdate")
}

/// Each run starts from the running system, so one that was cut short can simply be repeated.
pub fn installer(changes: &[Change]) -> Program {
    transactional_update().words("pkg install").words(zypper::INSTALL_OPTIONS).args(zypper::specs(changes))
}

/// Takes effect at the next boot.
pub fn rollback(snapshot: u32) -> Program {
    transactional_update().words("rollback").args([snapshot.to_string()])
}
