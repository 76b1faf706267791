//! The steps of an update. None needs the API server, and each may be cut short and taken again.
//!
//! ```text
//! Downloading ─▶ Downloaded ─▶ Installing ─▶ Rebooting ─▶ Verifying ─▶ Succeeded
//!      └─────┬───────┘              └────────────┼────────────┘
//!        Abandoned                           Restoring ─▶ Failed
//! ```

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Error, Result, anyhow, ensure};
use tokio::time::sleep;

use super::host::Host;
use super::kernel::Kernels;
use super::kubernetes::Upgrading;
use super::packages::{Change, Inventory, Packages};
use super::program::Program;
use super::protocol::{Phase, Versions};
use super::state::{Before, Store, Update};
use super::transaction::{self, Transaction};
use super::{Args, backup};
use crate::log::{Trouble, say};

/// A transaction that takes the host down each time must not be tried for ever.
pub const MOST_ATTEMPTS: u32 = 3;
const MOST_NAMED: usize = 5;

pub struct Steps<'a> {
    pub args: &'a Args,
    pub host: &'a Host,
    pub store: &'a Store,
    pub packages: Packages<'a>,
    pub folder: PathBuf,
}

impl Steps<'_> {
    /// The update in its next phase. An error means that the step is to be taken again, not that the update failed.
    pub async fn take(&self, update: Update) -> Result<Update> {
        if let Some(order) = update.permit.kubernetes.clone() {
            return Upgrading::new(self, order)?.take(update).await;
        }
        match update.phase {
            Phase::Downloading => self.download(update).await.context("cannot download the update"),
            Phase::Installing => self.install(update).await.context("cannot install the update"),
            Phase::Rebooting => self.reboot(update).await,
            Phase::Verifying => self.verify(update).await.context("cannot verify the update"),
            Phase::Restoring => self.restore(update).await.context("cannot restore the host"),
            Phase::Downloaded | Phase::Succeeded | Phase::Failed | Phase::Abandoned | Phase::Refused => {
                Ok(update)
            }
        }
    }

    async fn download(&self, mut update: Update) -> Result<Update> {
        self.store.prune(&update);
        backup::save(self.host, &self.packages.installed().await?, &self.folder)?;
        let refreshed = self.packages.refresh().await;
        let findings = self.packages.survey().await?;
        (update.changes, update.reboot) = (findings.changes, findings.reboot);
        if update.changes.is_empty() && !update.reboot {
            // Old lists cannot show that there is nothing to do.
            refreshed?;
            return Ok(update.enter(Phase::Succeeded).saying("there was nothing to update"));
        }
        self.packages.prepare(&update.changes, &update.changes).await?;
        Ok(update.enter(Phase::Downloaded))
    }

    async fn install(&self, mut update: Update) -> Result<Update> {
        transaction::until_idle().await?;
        let transaction = Transaction::new(&self.folder, "install");
        if transaction.verdict(&self.packages.installer(&update.changes)).is_none() {
            if update.attempts >= MOST_ATTEMPTS {
                return Ok(fail(update, anyhow!("the installation was cut short {MOST_ATTEMPTS} times")));
            }
            let left = match self.get_ready(&mut update).await {
                Ok(left) => left,
                Err(error) => return Ok(fail(update, error)),
            };
            if !left.is_empty() {
                transaction.run(&self.packages.installer(&left)).await?;
            }
        }
        if let Some(Err(error)) = transaction.verdict(&self.packages.installer(&update.changes)) {
            return Ok(fail(update, error));
        }
        // A host that is already wrong is not rebooted: it might not come back.
        if !self.packages.backend.is_transactional()
            && let Err(error) = compare(&update, &self.packages.installed().await?)
        {
            return Ok(fail(update, error));
        }
        update.reboot |= self.packages.reboot_is_pending()?;
        if !update.reboot {
            return Ok(update.enter(Phase::Verifying));
        }
        update.reboot_from = Some(self.host.boot_id()?);
        Ok(update.enter(Phase::Rebooting))
    }

    /// Records the attempt, and returns the changes that are still to be made.
    async fn get_ready(&self, update: &mut Update) -> Result<Vec<Change>> {
        if update.before.is_none() {
            // The drain may have taken hours, in which an administrator may have been at work.
            let installed = self.packages.installed().await?;
            update.changes.retain(|change| !change.is_done(&installed));
            let reversed: Vec<_> = update.changes.iter().map(Change::reversed).collect();
            all_done(&reversed, &installed).context("packages have changed since the download")?;
            self.packages.prepare(&update.changes, &update.changes).await?;
            backup::save(self.host, &installed, &self.folder)?;
            let (kernels, snapshot) = (Kernels::of(self.host)?, self.packages.snapshot()?);
            update.before = Some(Before { kernels, snapshot, kubernetes: installed.kubernetes() });
            self.count_attempt(update)?;
            return Ok(update.changes.clone());
        }
        self.count_attempt(update)?;
        self.repair().await;
        let installed = self.packages.installed().await?;
        let left: Vec<_> =
            update.changes.iter().filter(|change| !change.is_done(&installed)).cloned().collect();
        self.packages.prepare(&left, &update.changes).await?;
        Ok(left)
    }

    pub fn count_attempt(&self, update: &mut Update) -> Result<()> {
        update.attempts += 1;
        self.store.save(update)
    }

    /// It fails on a package that is half unpacked, which the installation that follows can still mend.
    pub async fn repair(&self) {
        if let Some(program) = self.packages.repairer()
            && let Err(error) = Transaction::new(&self.folder, "repair").complete(&program).await
        {
            say(format_args!("cannot finish the interrupted transaction: {error:#}"));
        }
    }

    /// If all goes well the agent dies in here, and its successor finds another boot ID.
    async fn reboot(&self, update: Update) -> Result<Update> {
        let (since, mut trouble) = (Instant::now(), Trouble::default());
        let mut asked = None;
        loop {
            let boot_id = self.host.boot_id()?;
            if update.reboot_from.as_ref() != Some(&boot_id) {
                return Ok(update.enter(Phase::Verifying));
            }
            if asked.is_some() && since.elapsed() >= self.args.reboot_timeout {
                let cause = format!("the host did not reboot: its boot ID is still {boot_id}");
                return Ok(fail(
                    update,
                    match asked {
                        Some(Err(refusal)) => Error::context(refusal, cause),
                        _ => Error::msg(cause),
                    },
                ));
            }
            if !matches!(asked, Some(Ok(_))) {
                let answer = Program::new("systemctl").words("reboot").run().await;
                trouble.note(&answer);
                asked = Some(answer);
            }
            sleep(self.args.retry).await;
        }
    }

    async fn verify(&self, mut update: Update) -> Result<Update> {
        let installed = self.packages.installed().await?;
        let mut verdict = compare(&update, &installed);
        if let Some(before) = update.before.as_ref().filter(|_| update.reboot) {
            let now = Kernels::of(self.host)?;
            let (expected, found) = (before.kernels.expected(&now), &now.running);
            if expected != found {
                verdict = verdict.and(Err(anyhow!(
                    "the kernel is {found}, not {expected}; check the boot loader's default"
                )));
            }
            update.kernel = Some(Versions {
                name: "kernel".into(),
                before: Some(before.kernels.running.clone()),
                expected: Some(expected.into()),
                found: Some(found.clone()),
            });
        }
        if let Err(error) = verdict {
            return Ok(fail(update, error));
        }
        update.found = Some(installed.of(&update.changes));
        Ok(update.enter(Phase::Succeeded))
    }
}

pub fn fail(update: Update, cause: Error) -> Update {
    update.enter(Phase::Restoring).saying(format!("{cause:#}"))
}

/// Whether the packages are as the update should have left them.
fn compare(update: &Update, installed: &Inventory) -> Result<()> {
    all_done(&update.changes, installed)?;
    let Some(Before { kubernetes: before, .. }) = &update.before else { return Ok(()) };
    let now = installed.kubernetes();
    ensure!(now == *before, "Kubernetes packages changed during the update, from {before} to {now}");
    Ok(())
}

fn all_done(changes: &[Change], installed: &Inventory) -> Result<()> {
    let wrong = changes.iter().filter(|change| !change.is_done(installed)).take(MOST_NAMED).map(|change| {
        let found = installed.describe(&change.name);
        let [found, expected] = [&found, &change.to].map(|version| version.as_deref().unwrap_or("absent"));
        format!("{} is {found}, not {expected}", change.name)
    });
    let wrong: Vec<_> = wrong.collect();
    ensure!(wrong.is_empty(), "{}", wrong.join("; "));
    Ok(())
}
