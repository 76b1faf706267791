//! `refit etcd verify` and `extract`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use refit_planner::words;
use refit_snapshot::{Digest, Entry, Manifest, Store};
use serde::Serialize;

use super::list::Row;
use super::store::{KeyArgs, StoreArgs};
use crate::connect;
use crate::output::{self, Format, plain};

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster. May be left out if there is only one
    cluster: Option<String>,
    /// The snapshot, in place of the newest
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    #[command(flatten)]
    keys: KeyArgs,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    connect: connect::Flags,
}

#[derive(clap::Args)]
pub struct ExtractArgs {
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    #[command(flatten)]
    common: Args,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    snapshot: Row,
    /// Those that were checked: none, if it is encrypted and no key was given.
    files: BTreeMap<String, Digest>,
}

pub async fn verify(args: &Args) -> Result<()> {
    let keys = args.keys.keys()?;
    let (store, entry) = args.find().await?;
    let manifest = store.verify(&entry, &keys).await?;
    let verdict = match &manifest {
        Some(manifest) => format!("Verified: the archive, its {} and etcd's own checksum.", files(manifest)),
        None => "Verified: the archive's checksum. To check the files in it, give --identity.".into(),
    };
    args.print(Row::new(&store, entry), manifest, &verdict)
}

pub async fn extract(ExtractArgs { into, common: args }: &ExtractArgs) -> Result<()> {
    let keys = args.keys.keys()?;
    let (store, entry) = args.find().await?;
    let manifest = store.extract(&entry, &keys, into).await?;
    let verdict =
        format!("Verified {}, now in {}. They hold every Secret.", files(&manifest), into.display());
    args.print(Row::new(&store, entry), Some(manifest), &verdict)
}

fn files(manifest: &Manifest) -> String {
    words::count(manifest.files.len(), "file")
}

impl Args {
    async fn find(&self) -> Result<(Store, Entry)> {
        let (store, cluster) = self.store.open(&self.connect, self.cluster.as_deref()).await?;
        let entry = store.find(&cluster, self.snapshot.as_deref()).await?;
        Ok((store, entry))
    }

    fn print(&self, snapshot: Row, manifest: Option<Manifest>, verdict: &str) -> Result<()> {
        let report = Report { snapshot, files: manifest.map(|it| it.files).unwrap_or_default() };
        let text = || format!("{}{}\n", report.snapshot.describe(), plain(verdict));
        output::print(&self.output.render(&report, text)?)
    }
}
