//! `refit version`, and the rule that the CLI writes only for a manager within one minor of itself.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client};
use refit_api::Version;
use refit_api::keys::label;
use refit_controllers::manager::Holder;
use serde::Serialize;

use crate::connect;
use crate::output::{self, Format};

/// Without the `v`. `make image` sets the variable from `RELEASE_TAG`.
pub const NUMBER: &str = match option_env!("REFIT_RELEASE") {
    Some(release) if !release.is_empty() => release,
    _ => env!("CARGO_PKG_VERSION"),
};

#[derive(clap::Args)]
pub struct Args {
    /// Ask no cluster
    #[arg(long)]
    client: bool,
    /// How to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    connect: connect::Flags,
}

/// The fields are stable.
#[derive(Serialize)]
struct Report {
    client: String,
    /// `None` if they were not asked for, or could not be seen.
    managers: Option<Vec<Manager>>,
}

#[derive(Serialize)]
struct Manager {
    version: String,
    roles: Vec<String>,
    /// Whether this CLI will write for it.
    compatible: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let own = own()?;
    let ask = async {
        holders(&args.connect.client().await?).await.map_err(|error| {
            anyhow!(
                "cannot list the Leases, which say what version runs: {}. Remedy: mend that, or add --client",
                connect::explain(error)
            )
        })
    };
    let asked = if args.client { Ok(None) } else { ask.await.map(Some) };
    let managers = asked.as_ref().ok().and_then(Option::as_deref).map(|holders| managers(&own, holders));
    let report = Report { client: own.to_string(), managers };
    output::print(&args.output.render(&report, || report.text())?)?;
    asked.map(drop)
}

fn managers(own: &Version, holders: &[Holder]) -> Vec<Manager> {
    let mut roles = BTreeMap::<_, Vec<_>>::new();
    for holder in holders {
        roles.entry(&holder.version).or_default().push(holder.role.to_string());
    }
    let manager = |(version, mut roles): (&Version, Vec<_>)| {
        roles.dedup();
        Manager { version: version.to_string(), roles, compatible: are_compatible(own, version) }
    };
    roles.into_iter().map(manager).collect()
}

impl Report {
    fn text(&self) -> String {
        let mut text = format!("CLI       {}\n", self.client);
        if self.managers.as_ref().is_some_and(Vec::is_empty) {
            text += "Manager   none holds a Lease\n";
        }
        for Manager { version, roles, compatible } in self.managers.iter().flatten() {
            let note = if *compatible { "" } else { ", too far from this CLI for it to write" };
            text += &format!("Manager   {version} ({}){note}\n", roles.join(", "));
        }
        text
    }
}

pub fn own() -> Result<Version> {
    NUMBER.parse().map_err(|_| {
        anyhow!("this refit was built as {NUMBER:?}. Remedy: build it with a RELEASE_TAG such as v0.2.0")
    })
}

/// The managers that run now, by version and role.
pub async fn holders(client: &Client) -> kube::Result<Vec<Holder>> {
    let params = ListParams::default().labels(label::MANAGER_VERSION);
    let leases = connect::in_time(Api::<Lease>::all(client.clone()).list(&params)).await?;
    let mut holders: Vec<_> = leases.iter().filter_map(|lease| Holder::of(lease, Timestamp::now())).collect();
    holders.sort();
    Ok(holders)
}

pub fn are_compatible(a: &Version, b: &Version) -> bool {
    a.major() == b.major() && a.minor().abs_diff(b.minor()) <= 1
}

/// To be called before a command's first write. An account that may not list Leases is let through, since
/// steering a rollout has never needed that right.
pub async fn ensure_compatible(client: &Client) -> Result<()> {
    let holders = match holders(client).await {
        Err(error) if matches!(connect::status_of(&error), Some(403 | 404)) => return Ok(()),
        Err(error) => bail!(
            "nothing was changed, since the manager's version cannot be read: {}. Remedy: run the command again",
            connect::explain(error)
        ),
        Ok(holders) => holders,
    };
    let own = own()?;
    match holders.iter().find(|holder| !are_compatible(&own, &holder.version)) {
        Some(Holder { version, .. }) => bail!(
            "nothing was changed, since this CLI is {own} and the manager {version}, and the two must be within \
             one minor. Remedy: use refit {version}"
        ),
        None => Ok(()),
    }
}
