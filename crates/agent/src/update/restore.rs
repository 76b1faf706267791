//! After a failure: back to what was, as far as that can be had. It never reboots.

use std::slice;

use anyhow::{Result, ensure};

use super::backup;
use super::packages::{Change, transactional};
use super::protocol::Phase;
use super::state::{Before, Update};
use super::steps::{MOST_ATTEMPTS, Steps};
use super::transaction::{self, Transaction};
use crate::log::say;

impl Steps<'_> {
    pub async fn restore(&self, mut update: Update) -> Result<Update> {
        transaction::until_idle().await?;
        let mut problems = Vec::new();
        if let Some(before) = update.before.clone() {
            self.count_attempt(&mut update)?;
            problems.extend(self.restore_packages(&update, &before).await.err());
            problems.extend(backup::restore(self.host, &self.folder).err());
        }
        let installed = self.packages.installed().await?;
        let as_before = update.before.as_ref().is_none_or(|before| {
            before.kubernetes == installed.kubernetes()
                && update.changes.iter().all(|change| change.reversed().is_done(&installed))
        });
        let restored = as_before && problems.is_empty();
        (update.found, update.restored) = (Some(installed.of(&update.changes)), Some(restored));
        let outlook = match (&update.before, restored) {
            (None, _) => "nothing was installed",
            (Some(_), true) => "the host was restored",
            (Some(before), false) if before.snapshot.is_some() && problems.is_empty() => {
                "reboot the host to return to its earlier snapshot"
            }
            (Some(_), false) => "the host was not fully restored, so mend or replace it",
        };
        let update = problems.iter().fold(update, |update, problem| update.saying(format!("{problem:#}")));
        Ok(update.saying(outlook).enter(Phase::Failed))
    }

    async fn restore_packages(&self, update: &Update, before: &Before) -> Result<()> {
        ensure!(update.attempts <= MOST_ATTEMPTS, "restoring was cut short {MOST_ATTEMPTS} times");
        let transaction = Transaction::new(&self.folder, "restore");
        if let Some(snapshot) = before.snapshot {
            return transaction.complete(&transactional::rollback(snapshot)).await;
        }
        self.repair().await;
        // The kernel that runs keeps its modules.
        let keep_kernels = self.host.running_kernel()? != before.kernels.running;
        let undone = update.changes.iter().filter(|change| !(keep_kernels && change.is_kernel()));
        let undo: Vec<_> = undone.map(Change::reversed).collect();
        let (older, added): (Vec<_>, Vec<_>) = undo.iter().cloned().partition(|change| change.to.is_some());

        // Together, as they may depend on each other; then singly, as repositories drop some old versions.
        let groups = [&older, &added].into_iter().flat_map(|group| {
            [group.as_slice()]
                .into_iter()
                .chain(group.iter().filter(|_| group.len() > 1).map(slice::from_ref))
        });
        let mut installed = self.packages.installed().await?;
        for batch in [undo.as_slice()].into_iter().chain(groups) {
            let batch: Vec<_> = batch.iter().filter(|change| !change.is_done(&installed)).cloned().collect();
            let Some(first) = batch.first() else { continue };
            let attempt = async {
                self.packages.prepare(&batch, &undo).await?;
                transaction.complete(&self.packages.installer(&batch)).await
            };
            if let Err(error) = attempt.await {
                say(format_args!("cannot restore {} and {} more: {error:#}", first.name, batch.len() - 1));
            }
            installed = self.packages.installed().await?;
        }
        Ok(())
    }
}
