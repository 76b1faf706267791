//! `refit status`

pub mod mirror;
pub mod text;

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, Resource};
use refit_api::cluster::Cluster;
use refit_api::policy::UpgradePolicy;
use refit_api::upgrade::ClusterUpgrade;
use refit_controllers::survey::{self, Listing};
use refit_planner::inventory::{self, Inventory};
use refit_planner::progress::Progress;
use refit_planner::words;
use serde::Serialize;
use serde_json::Value;

use self::mirror::Mirror;
use crate::connect;
use crate::output::{self, Format, WARNING};

/// Ages and the time left move though no object does. This asks the API server nothing.
const REDRAW: Duration = Duration::from_secs(15);
/// A rollout of a large cluster changes some object many times a second.
const REST: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster [default: all in the namespace]
    cluster: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Print it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    connect: connect::Flags,
}

#[derive(Serialize)]
struct Report {
    clusters: Vec<Progress>,
}

pub async fn run(args: &Args) -> Result<()> {
    let client = args.connect.client().await?;
    let namespace = (!args.all_namespaces).then(|| client.default_namespace());
    let Listing { objects, refused } = survey::listing(&client, namespace).await?;
    let report = args.report(objects.iter().collect(), &refused);
    let is_governed = report.clusters.iter().any(|cluster| cluster.policy.is_some());
    warn(ensure_upgrades_are_visible(&refused));
    if is_governed {
        warn(ensure_policies_are_visible(&refused));
    }
    if let (Some(name), []) = (&args.cluster, report.clusters.as_slice()) {
        bail!(no_such_cluster(name, &cluster_names(&objects), namespace));
    }
    let first = args.render(&report, namespace)?;
    drop(objects);
    if args.watch { args.follow(&client, namespace, &refused, first).await } else { output::print(&first) }
}

impl Args {
    fn report(&self, objects: Vec<&Value>, refused: &[String]) -> Report {
        let mut namespaces = BTreeMap::<_, Vec<_>>::new();
        for object in objects {
            namespaces
                .entry(object["metadata"]["namespace"].as_str().unwrap_or_default())
                .or_default()
                .push(object);
        }
        let mut clusters = Vec::new();
        for (namespace, objects) in namespaces {
            let wanted = |name: &&str| self.cluster.as_deref().is_none_or(|wanted| wanted == *name);
            for name in cluster_names(objects.iter().copied()).into_iter().filter(wanted) {
                // One cluster that cannot be read must not hide the others.
                clusters.push(match Inventory::new(name, objects.iter().copied()) {
                    Ok(mut inventory) => {
                        inventory.refused = refused.into();
                        let now = *inventory.now.insert(Timestamp::now());
                        Progress::of(&inventory, now)
                    }
                    Err(why) => Progress {
                        namespace: namespace.into(),
                        name: name.into(),
                        waiting: Some(why),
                        ..Progress::default()
                    },
                });
            }
        }
        Report { clusters }
    }

    fn render(&self, report: &Report, namespace: Option<&str>) -> Result<String> {
        self.output.render(report, || match report.clusters.as_slice() {
            [] => format!("There is no Cluster in {}.\n", place(namespace)),
            [only] if self.cluster.is_some() || namespace.is_some() => text::one(only, &self.connect),
            all => text::many(all, &self.connect, namespace.is_none()),
        })
    }

    /// Until the operator ends it, or its reader leaves.
    async fn follow(
        &self,
        client: &Client,
        namespace: Option<&str>,
        refused: &[String],
        mut current: String,
    ) -> Result<()> {
        let redraws = self.output == Format::Text
            && stdout().is_terminal()
            && std::env::var_os("TERM").is_some_and(|terminal| terminal != "dumb");
        let mut mirror = Mirror::start(client, namespace, survey::kinds());
        let (mut shown, mut warned) = (String::new(), false);
        loop {
            let trouble = mirror.trouble();
            if current != shown || (redraws && trouble.is_some() != warned) {
                let separator = match self.output {
                    _ if redraws => "\x1b[H\x1b[2J",
                    Format::Text if !shown.is_empty() => "\n",
                    Format::Yaml => "---\n",
                    Format::Text | Format::Json => "",
                };
                // Past `output`, which would take the first for a style. A failure shows in the next line.
                let _ = stdout().write_all(separator.as_bytes());
                if !output::offer(&current)? {
                    return Ok(());
                }
                shown.clone_from(&current);
                warned &= !redraws;
            }
            if let Some(trouble) = trouble.as_deref().filter(|_| !warned).map(output::plain) {
                output::remark(&format!("{WARNING}warning:{WARNING:#} this may be out of date: {trouble}\n"));
            }
            warned = trouble.is_some();
            tokio::time::sleep(REST).await;
            mirror.changed(REDRAW).await;
            if let Some(report) = mirror.read(|objects| self.report(objects, refused)) {
                current = self.render(&report, namespace)?;
            }
        }
    }
}

/// A survey passes over ClusterUpgrades that it may not list, and their rollouts then look like direct edits.
pub fn ensure_upgrades_are_visible(refused: &[String]) -> Result<()> {
    ensure!(
        !refused.contains(&ClusterUpgrade::kind(&()).into()),
        "this account may not list ClusterUpgrades, so it cannot tell whether one runs. Remedy: ask for that right"
    );
    Ok(())
}

pub fn ensure_policies_are_visible(refused: &[String]) -> Result<()> {
    ensure!(
        !refused.contains(&UpgradePolicy::kind(&()).into()),
        "this account may not list UpgradePolicies, so it cannot tell all that they ask for. Remedy: ask for that right"
    );
    Ok(())
}

pub fn warn(outcome: Result<()>) {
    if let Err(error) = outcome {
        output::remark(&format!("{WARNING}warning:{WARNING:#} {error}\n"));
    }
}

/// In order.
pub fn cluster_names<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<&'a str> {
    let clusters = objects.into_iter().filter(|object| inventory::is::<Cluster>(object));
    let mut names: Vec<_> = clusters.filter_map(|cluster| cluster["metadata"]["name"].as_str()).collect();
    names.sort_unstable();
    names
}

pub fn no_such_cluster(name: &str, others: &[&str], namespace: Option<&str>) -> String {
    let remedy = match others {
        [] => "check the namespace and the context".into(),
        others => format!("name one of {}", words::list(others)),
    };
    format!("there is no Cluster {name} in {}. Remedy: {remedy}", place(namespace))
}

fn place(namespace: Option<&str>) -> String {
    namespace.map_or("any namespace".into(), |namespace| format!("the namespace {namespace}"))
}
