//! The commands that steer a rollout. [`steer`] decides, and this carries it out.

pub mod policy;
mod report;
mod write;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::ApiResource;
use refit_api::cluster::Machine;
use refit_controllers::survey::{self, Listing};
use refit_planner::inventory::Inventory;
use refit_planner::steer::{self, Command, Decision};
use refit_planner::upgrade::Rules;
use refit_planner::{Blocker, words};

use self::report::Report;
use crate::confirm::Consent;
use crate::hints::Hints;
use crate::output::{self, Format};
use crate::status::mirror::Mirror;
use crate::{connect, status, version};

/// An owner's status is written often during a rollout, and each write voids a patch that was decided before.
const MOST_CONFLICTS: usize = 10;
/// For what a watch on Machines misses.
const LOOK_AGAIN: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster. May be left out if the namespace has only one
    cluster: Option<String>,
    #[command(flatten)]
    consent: Consent,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    connect: connect::Flags,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// Undo this ClusterUpgrade, even though it has ended
    #[arg(long, value_name = "NAME")]
    pub upgrade: Option<String>,
    #[command(flatten)]
    pub common: Args,
}

/// One command.
struct Order<'a> {
    name: &'a str,
    /// Put to the operator if the decision destroys anything.
    question: &'a str,
    /// Whether it cannot be decided without the policies.
    needs_policy: bool,
    decide: &'a dyn Fn(&Inventory, Timestamp) -> Result<Decision, Blocker>,
}

struct Errand<'a> {
    client: Client,
    cluster: String,
    order: Order<'a>,
}

pub async fn run(command: Command, args: &Args, upgrade: Option<&str>) -> Result<ExitCode> {
    let order = Order {
        name: &format!("{command:?}").to_lowercase(),
        question: "This can wipe hosts. Go on?",
        needs_policy: false,
        decide: &|inventory, now| steer::decide(inventory, command, upgrade, now),
    };
    obey(args.connect.client().await?, order, args).await
}

async fn obey(client: Client, order: Order<'_>, args: &Args) -> Result<ExitCode> {
    let namespace = client.default_namespace().to_owned();
    let listing = survey::listing(&client, Some(&namespace)).await?;
    status::ensure_upgrades_are_visible(&listing.refused)?;
    let cluster = choose(args.cluster.as_deref(), &status::cluster_names(&listing.objects), &namespace)?;
    let errand = Errand { client, cluster, order };
    let hints = Hints::new(&args.connect, &namespace, &errand.cluster);

    let inventory = errand.inventory(listing)?;
    match status::ensure_policies_are_visible(&inventory.refused) {
        visible if errand.order.needs_policy => visible?,
        visible if Rules::are_hidden(&inventory) => status::warn(visible),
        _ => {}
    }
    let decided = errand.decide(&inventory);
    let mut report = Report::new(errand.order.name, &namespace, &errand.cluster, &decided);
    let acts = |decision: &Decision| !decision.changes.is_empty() || decision.not_yet.is_some();
    match args.output {
        Format::Text => output::print(&report.text(&hints))?,
        _ if decided.as_ref().is_ok_and(|it| it.destroys) => output::remark(&report.text(&hints)),
        _ => {}
    }
    let code = if decided.is_ok() { ExitCode::SUCCESS } else { output::BLOCKED.into() };
    if let Some(decision) = decided.ok().filter(|decision| acts(decision) && !args.dry_run) {
        version::ensure_compatible(&errand.client).await?;
        if decision.destroys {
            args.consent.ask(errand.order.question, false)?;
        }
        report.changes = errand.carry_out(decision).await?;
        report.changed = !report.changes.is_empty();
    }
    let ending = || match report.changed {
        true => hints.spell("\nDone. `refit status --watch` shows what follows.\n"),
        false => "\nNothing was changed.\n".into(),
    };
    output::print(&args.output.render(&report, ending)?).map(|()| code)
}

pub fn choose(wanted: Option<&str>, names: &[&str], namespace: &str) -> Result<String> {
    match (wanted, names) {
        (Some(name), _) if names.contains(&name) => Ok(name.into()),
        (Some(name), _) => bail!(status::no_such_cluster(name, names, Some(namespace))),
        (None, [only]) => Ok((*only).into()),
        (None, []) => {
            bail!("there is no Cluster in the namespace {namespace}. Remedy: choose another with -n")
        }
        (None, _) => {
            bail!(
                "the namespace {namespace} has several Clusters. Remedy: name one of {}",
                words::list(names)
            )
        }
    }
}

impl Errand<'_> {
    fn decide(&self, inventory: &Inventory) -> Result<Decision, Blocker> {
        (self.order.decide)(inventory, Timestamp::now())
    }

    fn inventory(&self, Listing { objects, refused }: Listing) -> Result<Inventory> {
        let mut inventory = Inventory::new(&self.cluster, &objects)?;
        inventory.refused = refused;
        Ok(inventory)
    }

    async fn look(&self) -> Result<Decision> {
        let listing = survey::listing(&self.client, Some(self.client.default_namespace())).await?;
        Ok(self.decide(&self.inventory(listing)?)?)
    }

    /// Returns the changes that were made.
    async fn carry_out(&self, agreed: Decision) -> Result<Vec<steer::Change>> {
        // The question may have stood for long, and a machine that had failed may have joined meanwhile.
        let mut decision = if agreed.destroys { self.look().await? } else { agreed.clone() };
        let (mut made, mut conflicts, mut machines) = (Vec::new(), 0, None);
        loop {
            ensure!(
                decision.is_covered_by(&agreed),
                "the cluster has changed since that was shown. Remedy: run the command again"
            );
            let before = made.len();
            for change in &decision.changes {
                if !write::send(&self.client, &self.cluster, change).await? {
                    break;
                }
                made.push(change.clone());
            }
            if made.len() - before < decision.changes.len() {
                conflicts += 1;
                ensure!(
                    conflicts < MOST_CONFLICTS,
                    "others keep changing the same objects. Remedy: try again"
                );
            } else if decision.not_yet.is_some() {
                let watch = || {
                    output::remark(
                        "Waiting to hold the control plane. End this command now, and it rolls on.\n",
                    );
                    let namespace = Some(self.client.default_namespace());
                    Mirror::start(&self.client, namespace, vec![ApiResource::erase::<Machine>(&())])
                };
                machines.get_or_insert_with(watch).changed(LOOK_AGAIN).await;
            } else {
                if let Some(upgrade) = &decision.upgrade {
                    write::noticed(&self.client, upgrade).await?;
                }
                return Ok(made);
            }
            decision = self.look().await?;
        }
    }
}
