//! `refit etcd restore`. This checks, asks and records the request; the control-plane role carries it out.

mod copy;
mod follow;
mod request;
mod review;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use refit_api::cluster::Cluster;
use refit_controllers::snapshot::name_of;
use refit_controllers::survey;
use refit_kubeadm::user_data::restore::{Source, is_fetchable};
use refit_planner::inventory::Inventory;
use refit_planner::restore::{self, Outlook, Phase, Restore, Snapshot, Wish};
use refit_planner::{Blocker, Code};
use refit_snapshot::DATABASE;

use self::copy::Shelf;
use self::request::Desk;
use super::store::{KeyArgs, StoreArgs};
use crate::hints::Hints;
use crate::{confirm, connect, output, version};

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster
    cluster: String,
    /// The snapshot's name, in place of the newest
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// A folder that a web server serves, for the encrypted copy that the host fetches. An S3 store needs none
    #[arg(long, value_name = "DIR", requires = "url")]
    publish: Option<PathBuf>,
    /// That folder's URL, as hosts reach it
    #[arg(long, value_name = "URL", requires = "publish", value_parser = folder_url)]
    url: Option<String>,
    /// The control-plane host to wipe first, if there is no spare
    #[arg(long, value_name = "HOST")]
    give_up: Option<String>,
    /// The cluster's name again, in place of typing it when asked
    #[arg(long, value_name = "NAME")]
    confirm: Option<String>,
    /// Taken only in order to say that it is not enough.
    #[arg(short, long, hide = true)]
    yes: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Start over, though the restore that is under way has not failed
    #[arg(long)]
    replace: bool,
    /// Call the restore off and power the old hosts on, if none has been wiped
    #[arg(long, conflicts_with_all = ["snapshot", "give_up", "replace", "dry_run"])]
    cancel: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    connect: connect::Flags,
}

fn folder_url(text: &str) -> Result<String, &'static str> {
    let valid = is_fetchable(text) && !text.contains(['?', '#']);
    let hint =
        "give a folder's URL, as in http://172.22.0.1/images, with no query, space, quote or backslash";
    valid.then(|| text.trim_end_matches('/').into()).ok_or(hint)
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    let client = args.connect.client().await?;
    let hints = Hints::new(&args.connect, client.default_namespace(), &args.cluster);
    match args.carry_out(&client, &hints).await.map_err(anyhow::Error::downcast::<Blocker>) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(Ok(blocker)) => {
            output::remark(&format!(
                "{}: {}\n",
                blocker.code,
                hints.spell(&output::plain(&blocker.to_string()))
            ));
            Ok(output::BLOCKED.into())
        }
        Err(Err(error)) => Err(error),
    }
}

impl Args {
    async fn carry_out(&self, client: &Client, hints: &Hints) -> Result<()> {
        if !self.dry_run {
            version::ensure_compatible(client).await?;
        }
        let inventory = self.look(client).await?;
        let control_plane = restore::control_plane(&inventory)?;
        let desk = Desk::new(client, control_plane);
        let has_failed = Blocker::of(control_plane).is_some_and(|it| it.code == Code::RestoreFailed);
        let (restore, is_new) = match Restore::of(control_plane)? {
            None if self.cancel => return output::print("There is no restore to call off.\n"),
            Some(earlier) if self.cancel => (desk.call_off(&earlier).await?, true),
            Some(earlier) if !has_failed && !self.replace => {
                let name = &earlier.snapshot.name;
                ensure!(
                    self.snapshot.as_ref().is_none_or(|wanted| wanted == name),
                    "a restore of {name} is under way. Remedy: add --replace, or leave out --snapshot to follow it"
                );
                output::print(&format!("A restore of {} is under way.\n", output::plain(name)))?;
                if self.dry_run {
                    return Ok(());
                }
                (earlier, false)
            }
            earlier => match self.begin(&desk, &inventory, earlier.as_ref()).await? {
                Some(restore) => (restore, true),
                None => return output::print("\nNothing was changed.\n"),
            },
        };
        let mut follower = follow::Follower::start(&desk, hints);
        let end = follower.until_it_ends(&restore, is_new).await?;
        self.remove_copy(client, &inventory.cluster, &restore).await;
        follower.conclude(end, &restore).await
    }

    async fn look(&self, client: &Client) -> Result<Inventory> {
        let objects = survey::objects(client, Some(client.default_namespace())).await?;
        Ok(Inventory::new(&self.cluster, &objects)?)
    }

    /// `None` for a dry run.
    async fn begin(
        &self,
        desk: &Desk,
        inventory: &Inventory,
        earlier: Option<&Restore>,
    ) -> Result<Option<Restore>> {
        restore::restorable(inventory)?;
        let store = self.store.destination(&desk.client, &inventory.cluster).await?.store;
        let (cluster, keys) = (name_of(&inventory.cluster), self.keys.keys()?);
        let entry = store.find(&cluster, self.snapshot.as_deref()).await?;
        let Some(manifest) = store.verify(&entry, &keys).await? else {
            bail!("the snapshot {} is encrypted. Remedy: give its key with --identity", entry.summary.name);
        };
        review::check_authorities(&desk.client, &self.cluster, &manifest).await?;

        let summary = &manifest.summary;
        let snapshot = Snapshot {
            name: summary.name.clone(),
            kubernetes: summary.kubernetes_version.clone(),
            etcd: summary.etcd_version.clone(),
        };
        let wish = Wish { snapshot: &snapshot, taken: summary.taken, give_up: self.give_up.as_deref() };
        let outlook = Outlook::of(inventory, wish, Timestamp::now())?;
        output::print(&review::text(inventory, summary, &outlook, earlier, Timestamp::now()))?;
        let shelf = match self.folder() {
            Some(folder) => folder,
            None => Shelf::bucket(store.clone(), cluster)?,
        };
        if self.dry_run {
            return Ok(None);
        }
        confirm::by_name(&self.cluster, self.confirm.as_deref(), self.yes, ("a restore", "restore"))?;

        let id: String = std::iter::repeat_with(fastrand::lowercase).take(8).collect();
        let bump = restore::bump(summary.revision.unsigned_abs(), Timestamp::now());
        let sha256 = manifest.files.get(DATABASE).context("the snapshot holds no database")?.sha256.clone();
        let name = copy::name(&self.cluster, &id);
        let restore =
            Restore { id: id.clone(), bump, copy: shelf.location(&name), ..outlook.restore.clone() };
        let submitted = async {
            let (url, key) = shelf.put(&name, &store, &entry, &keys).await?;
            // The question may have stood for long.
            let fresh = self.look(&desk.client).await?;
            ensure!(
                Outlook::of(&fresh, wish, Timestamp::now())? == outlook,
                "nothing was changed, since the cluster has changed since that was shown. Remedy: run the command again"
            );
            desk.submit(&restore, &Source { id, url, key, sha256, bump }, earlier).await
        };
        if let Err(error) = submitted.await {
            // An answer may have been lost, and the host would then need the copy.
            if desk.holds(&restore).await.is_ok_and(|holds| !holds) {
                desk.delete_source(&restore).await;
                shelf.remove(&name).await;
            }
            return Err(error);
        }
        if let Some(earlier) = earlier {
            desk.delete_source(earlier).await;
            self.remove_copy(&desk.client, &inventory.cluster, earlier).await;
        }
        if restore.phase == Phase::Requested {
            output::print("\nThe request is recorded. If you end this command, run it again to follow.\n")?;
        }
        Ok(Some(restore))
    }

    fn folder(&self) -> Option<Shelf> {
        Some(Shelf::Folder { path: self.publish.clone()?, url: self.url.clone()? })
    }

    /// Only where this command's own flags lead, since anyone who may edit the control plane can write its record.
    async fn remove_copy(&self, client: &Client, cluster: &Cluster, restore: &Restore) {
        let shelf = match self.folder() {
            Some(folder) => Some(folder),
            None => {
                let destination = self.store.destination(client, cluster).await.ok();
                destination.and_then(|it| Shelf::bucket(it.store, name_of(cluster)).ok())
            }
        };
        let name = copy::name(&self.cluster, &restore.id);
        match shelf.filter(|shelf| shelf.location(&name) == restore.copy) {
            Some(shelf) => shelf.remove(&name).await,
            None => copy::left_behind(&restore.copy, "this command was not given its place"),
        }
    }
}
