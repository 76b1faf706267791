//! `make bench`: the figures of `docs/performance.md`.

mod scale;
mod timeline;
mod upgrade;
mod usage;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use refit_e2e::bed::{NEW, OLD};
use refit_e2e::lab;

/// Measures refit's speed and cost. Needs root, and a machine with nothing else to do.
#[derive(Parser)]
struct Options {
    /// Without one, all are run
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Clone, Copy, Subcommand)]
enum Part {
    /// The demo's upgrade on real hosts; with UPSTREAM_BIN, under upstream's controllers too
    Upgrade,
    /// A rollout of slow simulated workers, against the bound that their times and the budget set
    Bound,
    /// One MachineDeployment of simulated workers, rolled a tenth at a time
    Pool { workers: usize },
    /// Simulated clusters of 3 + 7 machines, upgraded all at once and then left alone
    Fleet { clusters: usize },
}

const ALL: [Part; 6] = [
    Part::Upgrade,
    Part::Bound,
    Part::Pool { workers: 100 },
    Part::Pool { workers: 1000 },
    Part::Fleet { clusters: 20 },
    Part::Fleet { clusters: 200 },
];

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let parts = Options::parse().part.map_or(ALL.into(), |part| vec![part]);
    if let Some(outcome) = lab::enter(&[OLD, NEW]).await? {
        return Ok(outcome);
    }
    for part in parts {
        match part {
            Part::Upgrade => upgrade::compare().await?,
            Part::Bound => scale::run("bound", scale::bound).await?,
            Part::Pool { workers } => scale::run("pool", |bed| scale::pool(bed, workers)).await?,
            Part::Fleet { clusters } => scale::run("fleet", |bed| scale::fleet(bed, clusters)).await?,
        }
    }
    Ok(ExitCode::SUCCESS)
}
