//! Programs that change packages, which must never be stopped half-way.
//!
//! An update may restart the container runtime, and with it the agent's pod. So the host's systemd runs them,
//! in a unit of their own, with no deadline. The unit has one name, so there are never two at once.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::program::Program;
use crate::disk;

const UNIT: &str = "refit-update-transaction.service";
const POLL: Duration = Duration::from_millis(500);
const FOREVER: Duration = Duration::MAX;

/// Waits for a transaction that an earlier run of the agent began.
pub async fn until_idle() -> Result<()> {
    // 3 is for a unit that is not active, and 4 for one that does not exist.
    let state = Program::new("systemctl").args(["is-active", UNIT]).accepting(&[3, 4]);
    while !matches!(state.run().await?.trim(), "inactive" | "failed" | "unknown") {
        sleep(POLL).await;
    }
    Ok(())
}

pub struct Transaction {
    /// Of its `.log` and `.status` files.
    stem: PathBuf,
}

impl Transaction {
    pub fn new(folder: &Path, name: &str) -> Self {
        Self { stem: folder.join(name) }
    }

    /// Runs `program` to its end. An error means that it was not seen to end; [`Self::verdict`] tells the rest.
    pub async fn run(&self, program: &Program) -> Result<()> {
        let (script, status) =
            (self.stem.with_file_name("transaction.sh"), self.stem.with_extension("status"));
        disk::write(&script, include_bytes!("transaction.sh"))?;
        if let Err(error) = fs::remove_file(&status)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error).context(format!("cannot remove {}", status.display()));
        }
        // With the agent's PATH, so that the program is the very one that rehearsed.
        let path = std::env::var("PATH").map(|path| ("PATH", path));
        let env = program
            .env
            .iter()
            .chain(path.as_ref().ok())
            .map(|(name, value)| format!("--setenv={name}={value}"));
        let wrapper = ["/bin/sh".into(), script.display().to_string(), self.stem.display().to_string()];
        let line = wrapper.into_iter().chain([program.name.into()]).chain(program.args.iter().cloned());
        let unit = Program::new("systemd-run")
            .words("--quiet --wait --collect")
            .args([format!("--unit={UNIT}")])
            .args(env)
            .args(["--"])
            // systemd would take a single one for the start of a variable.
            .args(line.map(|word| word.replace('$', "$$")));
        unit.within(FOREVER).run().await.map(drop)
    }

    /// How its last run went; `None` if there has been none, or it was cut short.
    pub fn verdict(&self, program: &Program) -> Option<Result<()>> {
        let code = fs::read_to_string(self.stem.with_extension("status")).ok()?.trim().parse().ok()?;
        let log = self.stem.with_extension("log");
        let output = fs::read(&log).unwrap_or_default();
        let verdict = program.judge(code, &String::from_utf8_lossy(&output));
        Some(verdict.with_context(|| format!("see {}", log.display())))
    }

    pub async fn complete(&self, program: &Program) -> Result<()> {
        until_idle().await?;
        self.run(program).await?;
        self.verdict(program).with_context(|| format!("{} was cut short", program.name))?
    }
}
