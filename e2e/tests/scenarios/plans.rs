//! Plans, held against what then happens.

use anyhow::{Result, ensure};
use refit_e2e::bed::{Bed, NEW, Shape};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use serde_json::json;

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(plan_names_the_machines_and_hosts_that_edits_then_replace)]
}

/// The second spare makes each choice of a host a real one.
async fn plan_names_the_machines_and_hosts_that_edits_then_replace(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(1, 2, 2)).await?;
    let arguments = bed.journey(&[NEW], "a").await?.after(&["plan", "--output=json"]);
    let plan = bed.refit(&arguments).await?.json(0)?;
    ensure!(plan["summary"]["reimages"] == 3, "{plan:#}");

    bed.observer.mark().await?;
    bed.roll_control_plane(&NEW, "a").await?;
    bed.settled().await?;
    bed.roll_workers(&NEW, "a").await?;
    bed.settled().await?;
    ensure!(bed.did_as_planned(&plan).await? == 6);

    let left = bed.refit(&["plan", "--output=json"]).await?.json(0)?;
    ensure!(left["steps"] == json!([]), "{left:#}");
    Ok(())
}
