//! Processes and files that end with this process, however it ends.

use std::io::PipeWriter;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use tokio::process::{Child, Command};

/// Waits for the warden's end, then removes the folder `$1` and the cgroups that are named after it.
/// It retries because killed processes take a moment to let go.
const SWEEP: &str = r#"
trap '' INT TERM HUP
read -r _
for _ in $(seq 100); do
  rm -rf --one-file-system "$1" &&
    { [ "$(id -u)" != 0 ] || [ ! -d /sys/fs/cgroup ] ||
      find /sys/fs/cgroup -ignore_readdir_race -depth -type d -path "*/${1##*/}*" -delete; } && exit
  sleep 0.2
done
"#;

/// A scratch folder and a process group.
///
/// Destructors and signal handlers do not run after SIGKILL, but the kernel always closes a pipe. So a
/// shell, the warden, leads the group and kills it when a pipe from this process closes; a second shell
/// then removes the folder.
pub struct Sandbox {
    path: PathBuf,
    lifeline: Option<PipeWriter>,
    warden: std::process::Child,
    sweeper: std::process::Child,
}

impl Sandbox {
    pub fn new(parent: &Path) -> Result<Self> {
        std::fs::create_dir_all(parent)?;
        let mut folder = tempfile::Builder::new();
        folder.prefix("refit-lab-").rand_bytes(8).permissions(std::fs::Permissions::from_mode(0o700));
        let path = folder.tempdir_in(parent)?.keep();

        let shell = |script: &str| {
            let mut command = std::process::Command::new("sh");
            command.args(["-c", script, "sh"]).stderr(Stdio::null()).process_group(0);
            command
        };
        let (warden_in, lifeline) = std::io::pipe()?;
        let (sweeper_in, warden_out) = std::io::pipe()?;
        let warden = shell("read -r _; kill -KILL 0").stdin(warden_in).stdout(warden_out).spawn()?;
        let sweeper = shell(SWEEP).arg(&path).stdin(sweeper_in).stdout(Stdio::null()).spawn()?;
        Ok(Self { path, lifeline: Some(lifeline), warden, sweeper })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Starts a process that ends with the sandbox, or when it is dropped.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        command.process_group(self.warden.id().try_into()?).stdin(Stdio::null()).kill_on_drop(true);
        command.spawn().with_context(|| format!("cannot start {}", command.as_std().get_program().display()))
    }

    /// As [`Self::spawn`], adding its output to a file.
    pub fn spawn_logged(&self, command: &mut Command, log: &Path) -> Result<Child> {
        let file = std::fs::File::options().create(true).append(true).open(log)?;
        self.spawn(command.stdout(file.try_clone()?).stderr(file))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.lifeline = None;
        // Both end by themselves, and nothing more could be done if they did not.
        let _ = self.warden.wait();
        let _ = self.sweeper.wait();
    }
}

/// A loopback address for a child process to listen on.
///
/// The ports are below those that the kernel gives to clients, so one stays free while its server restarts.
pub fn free_address() -> Result<SocketAddr> {
    const FIRST: u32 = 20_000;
    const COUNT: u32 = 12_000;
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..COUNT)));
    (0..COUNT)
        .filter_map(|_| u16::try_from(FIRST + NEXT.fetch_add(1, Ordering::Relaxed) % COUNT).ok())
        .find_map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?.local_addr().ok())
        .context("no loopback port is free")
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[tokio::test]
    async fn a_closed_pipe_alone_ends_the_children_and_removes_the_folder() {
        let mut sandbox = Sandbox::new(&std::env::temp_dir()).unwrap();
        let log = sandbox.path().join("log");
        let mut child = sandbox.spawn_logged(Command::new("sleep").arg("600"), &log).unwrap();

        sandbox.lifeline = None;

        assert_eq!(child.wait().await.unwrap().signal(), Some(9));
        sandbox.sweeper.wait().unwrap();
        assert!(!sandbox.path().exists());
    }
}
