//! Watching a ClusterUpgrade until it ends or halts.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use refit_api::upgrade::{ClusterUpgrade, Phase};
use refit_controllers::survey;
use refit_planner::inventory::Inventory;
use refit_planner::progress::{self, Upgrade};
use refit_planner::upgrade::{self, State};

use super::journal::Journal;
use crate::connect;
use crate::hints::Hints;
use crate::status::mirror::Mirror;

/// How often to look at the clock while no manager has answered, and later, when nothing depends on it.
const EAGER: Duration = Duration::from_secs(1);
const CALM: Duration = Duration::from_secs(60);

pub struct Follower<'a> {
    pub client: &'a Client,
    pub upgrade: &'a ClusterUpgrade,
    /// The kinds that this account may not list.
    pub refused: &'a [String],
    /// How long a manager has to pick it up.
    pub patience: Duration,
    /// Whether this command created it, and so may delete it again.
    pub withdraws: bool,
}

impl Follower<'_> {
    pub async fn run(&self, hints: &Hints, say: impl Fn(&str) -> Result<()>) -> Result<Upgrade> {
        let (name, began) = (self.upgrade.name_any(), Instant::now());
        let mut mirror = Mirror::start(self.client, Some(self.client.default_namespace()), survey::kinds());
        let (mut journal, mut pace) = (Journal::new(hints), EAGER);
        loop {
            mirror.changed(pace).await;
            say(&journal.connection(mirror.trouble(), began.elapsed()))?;
            let inventory = mirror.read(|objects| Inventory::new(&self.upgrade.spec.cluster_name, objects));
            let Some(mut inventory) = inventory.transpose()? else { continue };
            inventory.refused = self.refused.into();
            let Some(upgrade) = inventory.upgrades.get(&name) else {
                if matches!(connect::in_time(self.api().get_opt(&name)).await, Ok(None)) {
                    bail!(hints.spell(&format!(
                        "ClusterUpgrade/{name} has been deleted. Remedy: see what is left with `refit status`"
                    )));
                }
                continue;
            };
            if upgrade.status.is_none() {
                if began.elapsed() > self.patience && mirror.trouble().is_none() {
                    self.give_up(upgrade).await?;
                }
                continue;
            }
            pace = CALM;
            say(&journal.observe(&inventory, upgrade, Timestamp::now(), began.elapsed()))?;
            let summary = Upgrade::of(upgrade);
            // After a retry, the status says Halted until the role has read the spec, or the Cluster.
            let state = State { inventory: &inventory, upgrade, now: Timestamp::now() };
            let is_current = upgrade.status.as_ref().and_then(|it| it.observed_generation)
                >= upgrade.metadata.generation
                && upgrade::progress(&state).phase == Phase::Halted;
            if summary.phase.is_final() || (summary.phase == Phase::Halted && is_current) {
                say(&journal.ending(upgrade))?;
                return Ok(summary);
            }
        }
    }

    /// Left where it is, it would start wiping hosts on whichever day the role is installed. `Ok` if a manager
    /// has touched it after all.
    async fn give_up(&self, upgrade: &ClusterUpgrade) -> Result<()> {
        let (name, unheard) =
            (upgrade.name_any(), format!("no manager picked it up in {} s", self.patience.as_secs()));
        let untouched = Preconditions { uid: upgrade.uid(), resource_version: upgrade.resource_version() };
        let params = DeleteParams::background().preconditions(untouched);
        let fate = match self.withdraws && upgrade.finalizers().is_empty() {
            false => "and it begins as soon as one does".into(),
            true => match connect::in_time(self.api().delete(&name, &params)).await {
                Ok(_) => "so it has been deleted, and nothing was changed".into(),
                Err(error) if connect::status_of(&error) == Some(409) => return Ok(()),
                Err(error) => format!("and it could not be deleted ({})", connect::explain(error)),
            },
        };
        Err(anyhow!(progress::role_missing(&name, &format!("{unheard}, {fate}"))))
    }

    fn api(&self) -> Api<ClusterUpgrade> {
        Api::default_namespaced(self.client.clone())
    }
}
