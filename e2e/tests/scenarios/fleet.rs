//! The clusters of one policy, which roll in turn and halt together.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kube::ResourceExt;
use refit_api::metal3::Metal3MachineTemplate;
use refit_api::policy::{Standing, UpgradePolicy};
use refit_e2e::bed::{Bed, OLD, POLICY, Shape, View};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::wait::retry;
use refit_planner::Code;
use serde_json::json;

use crate::steps::{came_and_went, freeze, says};

const CLUSTERS: usize = 10;
const CANARY: &str = "site-7";
const SECOND: &str = "site-4";

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(fleet_of_ten_stops_a_bad_image_at_one_machine_and_then_rolls_the_correction)]
}

async fn fleet_of_ten_stops_a_bad_image_at_one_machine_and_then_rolls_the_correction(bed: Bed) -> Result<()> {
    let sites = try_join_all((0..CLUSTERS).map(|number| found(&bed, number))).await?;
    let waves = [CANARY, SECOND].map(|name| json!({"names": [name]}));
    bed.govern(json!({"gatherSeconds": 5, "fleet": {"waves": waves}})).await?;
    let _in_turn =
        bed.always("one cluster has a second machine at most", |view| view.machines.len() <= CLUSTERS + 1);

    let bad = try_join_all(sites.iter().map(with_a_wrong_checksum)).await?;
    try_join_all(sites.iter().zip(bad).map(|(site, template)| {
        site.edit_control_plane(
            json!({"machineTemplate": {"spec": {"infrastructureRef": {"name": template}}}}),
        )
    }))
    .await?;
    all_have_halted(&bed, &sites).await?;
    let frozen = freeze(&bed);
    bed.manager.restart().await?;
    // A standing that the old manager wrote would prove nothing.
    bed.edit_policy(json!({"gatherSeconds": 4})).await?;
    all_have_halted(&bed, &sites).await?;
    let machines = bed.machines_ever();
    ensure!(machines.len() == CLUSTERS + 1, "there have been {} Machines", machines.len());
    drop(frozen);

    try_join_all(sites.iter().map(async |site| site.roll_control_plane(&OLD, "c").await)).await?;
    // The other seven would show nothing more.
    let done = retry(bed.backend.deadline(), || async {
        let done: Vec<_> = sites.iter().filter(|site| site.view().unsettled().is_none()).collect();
        ensure!(done.len() >= 3, "only {} clusters have rolled", done.len());
        Ok(done)
    })
    .await?;
    let mut machines = bed.machines_ever();
    machines.sort_by_key(|machine| machine.creation_timestamp());
    let turns: Vec<_> =
        machines[CLUSTERS..].iter().map(|machine| machine.spec.cluster_name.as_str()).collect();
    ensure!(turns.starts_with(&[CANARY, CANARY, SECOND]), "new machines came to {turns:?}");
    for site in done {
        came_and_went(site, if site.cluster_name() == CANARY { (2, 2) } else { (1, 1) }).await?;
    }
    Ok(())
}

async fn found(bed: &Bed, number: usize) -> Result<Bed> {
    let site = bed.add_site(&format!("site-{number}")).await?;
    site.create_cluster(Shape::new(1, 0, 1)).await?;
    site.observer.hold_to_budget(1);
    site.observer.mark().await?;
    Ok(site)
}

/// The name of a template whose image no check before the host's own would find fault with.
async fn with_a_wrong_checksum(site: &Bed) -> Result<String> {
    let name = site.template(&OLD, "b").await?;
    let spec = json!({"template": {"spec": {"image": {"checksum": "0".repeat(64)}}}});
    site.edit::<Metal3MachineTemplate>(&name, json!({"spec": spec})).await?;
    Ok(name)
}

async fn all_have_halted(bed: &Bed, sites: &[Bed]) -> Result<()> {
    for site in sites {
        match site.cluster_name() {
            CANARY => says(site.cluster_blocked(Code::HostError).await?, &["checksum"])?,
            _ => says(site.cluster_blocked(Code::FleetHalted).await?, &[CANARY, "checksum"])?,
        }
    }
    retry(bed.backend.deadline(), || async {
        let policy = bed.api::<UpgradePolicy>().get(POLICY).await?;
        let blocker = View::blocker(&policy);
        let status = policy.status.as_ref().context("it has no status")?;
        let halted = status.clusters.iter().any(|it| it.name == CANARY && it.state == Standing::Halted);
        ensure!(
            status.observed_generation == policy.metadata.generation
                && status.clusters.len() == CLUSTERS
                && halted
                && blocker.is_some(),
            "{} has {status:#?}",
            policy.name_any()
        );
        Ok(())
    })
    .await
}
