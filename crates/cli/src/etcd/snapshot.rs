//! `refit etcd snapshot`.

use anyhow::Result;
use refit_controllers::snapshot::{self, Occasion};
use refit_snapshot::Recipients;
use serde::Serialize;

use super::list::{self, Row};
use super::store::{self, StoreArgs};
use crate::connect;
use crate::output::{self, Format, plain};

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster. May be left out if the namespace has only one
    cluster: Option<String>,
    /// An age public key to encrypt to, in place of the policy's. May be repeated
    #[arg(short, long, value_name = "KEY")]
    recipient: Vec<String>,
    /// Afterwards, delete all but this many of the cluster's manual snapshots
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    connect: connect::Flags,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    snapshot: Row,
    pruned: Vec<String>,
    warnings: Vec<String>,
}

pub async fn run(args: &Args) -> Result<()> {
    let recipients = Recipients::parse(&args.recipient)?;
    let client = args.connect.client().await?;
    let cluster = store::cluster(&client, args.cluster.as_deref()).await?;
    let mut to = args.store.destination(&client, &cluster).await?;
    to.keep = args.keep;
    if !recipients.is_empty() {
        to.recipients = recipients;
    }

    let mut taken = snapshot::take(&client, &cluster, &to, Occasion::Manual).await?;
    if !taken.entry.encrypted {
        taken.warnings.push("it holds every Secret and CA key, and is not encrypted: see --recipient".into());
    }
    taken.warnings.iter().for_each(list::warn);
    let snapshot = Row { entry: taken.entry, location: taken.location };
    let report = Report { snapshot, pruned: taken.pruned, warnings: taken.warnings };
    let text = || {
        let pruned: String = report.pruned.iter().map(|name| format!("Deleted {}\n", plain(name))).collect();
        format!("{}Stored, read back and verified.\n{pruned}", report.snapshot.describe())
    };
    output::print(&args.output.render(&report, text)?)
}
