//! Moves the program into namespaces of its own, which the kernel takes down when the program ends.
//!
//! The network namespace has no route out. The mount namespace keeps disks out of the machine's mount
//! table. The PID namespace ends every host. What outlasts them, files and cgroups, the [`Sandbox`] removes.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::unistd::{geteuid, getppid};
use refit_api::Version;
use tokio::process::Command;

use super::network;
use crate::management::Programs;
use crate::sandbox::Sandbox;
use crate::tools;

/// Set only inside the namespaces: the folder that is removed afterwards.
const FOLDER_VARIABLE: &str = "REFIT_LAB_FOLDER";

/// Call before starting anything else.
///
/// Outside the namespaces, this fetches all that the lab needs for these versions, runs the program again
/// inside, and returns its outcome. Inside, it sets up the network and returns `None`.
pub async fn enter(versions: &[Version]) -> Result<Option<ExitCode>> {
    if std::env::var_os(FOLDER_VARIABLE).is_some() {
        ensure!(
            getppid().as_raw() == 1 && network::is_empty().await?,
            "unset {FOLDER_VARIABLE}: the lab sets it"
        );
        // runc and iproute2 keep their state here.
        mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), None::<&str>)?;
        network::create_bridge().await?;
        return Ok(None);
    }

    ensure!(
        geteuid().is_root(),
        "real hosts need root: run this as root, or use simulated hosts with `make test`"
    );
    tools::provide(&["packages", "runc", "iproute2", "util-linux"]).await?;
    tools::provide(&["host-os"]).await?;
    for version in versions {
        tools::kubernetes(version).await?;
    }
    let programs = Programs::provide().await?;

    // Not under /tmp, which is often held in memory.
    let sandbox = Sandbox::new(&tools::provide(&["cache"]).await?.join("runs"))?;
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays, as the first process, to reap orphans.
    command
        .args(["sh", "-c", r#""$@"; exit"#, "sh"])
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1));
    command.env(FOLDER_VARIABLE, sandbox.path()).env("TMPDIR", sandbox.path());
    let mut inside = sandbox.spawn(command.env(tools::BINARY_VARIABLE, programs.refit))?;

    let pid = inside.id().context("unshare ended at once")?;
    let script = sandbox.path().join("enter");
    std::fs::write(&script, format!("#!/bin/sh\nexec nsenter --target {pid} --net \"$@\"\n"))?;
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o700))?;

    // Caught only so that the prompt returns after the cleaning up, not before.
    let succeeded = tokio::select! {
        status = inside.wait() => status?.success(),
        _ = tokio::signal::ctrl_c() => false,
    };
    Ok(Some(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }))
}

pub(super) fn folder() -> Result<PathBuf> {
    Ok(std::env::var_os(FOLDER_VARIABLE).context("real hosts run only inside the lab's namespaces")?.into())
}

/// A script that runs its arguments on the lab's network.
pub fn entry_script() -> Result<PathBuf> {
    Ok(folder()?.join("enter"))
}
