//! `refit etcd list`, and how a snapshot is shown.

use anyhow::Result;
use refit_snapshot::{Entry, Store};
use serde::Serialize;

use super::store::StoreArgs;
use crate::connect;
use crate::output::{self, Format, plain};

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster. Unless given, all that --store has, or else the namespace's only one
    cluster: Option<String>,
    /// How to print the list
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    connect: connect::Flags,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub entry: Entry,
    pub location: String,
}

#[derive(Default, Serialize)]
struct Report {
    items: Vec<Row>,
    warnings: Vec<String>,
}

pub async fn run(args: &Args) -> Result<()> {
    let (store, clusters) = args.store.browse(&args.connect, args.cluster.as_deref()).await?;
    let mut report = Report::default();
    for cluster in &clusters {
        let listing = store.list(cluster).await?;
        report.items.extend(listing.entries.into_iter().map(|entry| Row::new(&store, entry)));
        report.warnings.extend(listing.unread.iter().map(ToString::to_string));
    }
    report.warnings.iter().for_each(warn);
    if report.items.is_empty() && args.output == Format::Text {
        output::remark(&format!("No snapshots found in {}.\n", plain(&store.to_string())));
        return Ok(());
    }
    output::print(&args.output.render(&report, || table(&report.items))?)
}

pub fn warn(warning: &impl AsRef<str>) {
    output::remark(&format!("warning: {}\n", plain(warning.as_ref())));
}

fn table(rows: &[Row]) -> String {
    let heading = ["CLUSTER", "NAME", "REASON", "KUBERNETES", "REVISION", "SIZE", "ENCRYPTED"];
    let cells = rows.iter().map(|Row { entry: Entry { summary, encrypted, archive, .. }, .. }| {
        vec![
            summary.cluster.to_string(),
            summary.name.clone(),
            format!("{:?}", summary.reason),
            summary.kubernetes_version.clone(),
            summary.revision.to_string(),
            size(archive.size),
            if *encrypted { "yes" } else { "no" }.into(),
        ]
    });
    output::table(&[heading.map(String::from).into()].into_iter().chain(cells).collect::<Vec<_>>())
}

impl Row {
    pub fn new(store: &Store, entry: Entry) -> Self {
        Self { location: store.location(&entry), entry }
    }

    pub fn describe(&self) -> String {
        let Entry { summary, encrypted, archive, database } = &self.entry;
        let (taken, form) =
            (summary.taken.strftime("%F %T UTC"), if *encrypted { "encrypted" } else { "not encrypted" });
        let lines = [
            ("Snapshot", summary.name.clone()),
            ("Cluster", format!("{}, Kubernetes {}", summary.cluster, summary.kubernetes_version)),
            ("Taken", format!("{taken}, {:?}", summary.reason)),
            (
                "etcd",
                format!("{}, revision {}, {}", summary.etcd_version, summary.revision, size(database.size)),
            ),
            ("Archive", format!("{}, {}, {form}", self.location, size(archive.size))),
        ];
        output::table(&lines.map(|(name, value)| vec![name.into(), value]))
    }
}

fn size(bytes: u64) -> String {
    let (unit, name) = match bytes {
        ..0x10_0000 => (1 << 10, "KiB"),
        0x10_0000..0x4000_0000 => (1 << 20, "MiB"),
        _ => (1 << 30, "GiB"),
    };
    format!("{:.1} {name}", bytes as f64 / f64::from(unit))
}
