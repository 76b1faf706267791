//! One `refit apply` across two minors, on real hosts.

use anyhow::{Result, ensure};
use refit_api::Version;
use refit_e2e::bed::{Bed, NEW, OLD, Shape, View};
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;

use crate::replaced::etcd_is_whole;

const FIRST: Version = Version::new(1, 32, 3);

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(journey_of_two_minors_goes_as_planned_across_a_manager_restart).only_in_lab()]
}

async fn journey_of_two_minors_goes_as_planned_across_a_manager_restart(bed: Bed) -> Result<()> {
    bed.create_cluster(Shape::new(3, 2, 1).on(FIRST)).await?;
    let web = bed.deploy_web().await?;
    let journey = bed.journey(&[OLD, NEW], "b").await?;

    let plan = bed.refit(&journey.after(&["plan", "--output=json"])).await?.json(0)?;
    ensure!(plan["summary"]["reimages"] == 8, "the plan is {plan:#}");

    bed.observer.mark().await?;
    let written_before = bed.driver.written().len();
    let crash = async {
        let second_stage = |view: &View| view.machines.iter().any(|it| it.spec.parsed_version() == Some(NEW));
        bed.wait_for("the second stage has begun", second_stage).await?;
        bed.manager.kill().await?;
        bed.manager.start(&[]).await
    };
    let arguments = journey.after(&["apply", "--yes"]);
    let (applied, ()) = tokio::try_join!(bed.refit(&arguments), crash)?;
    println!("{}", applied.ended_with(0)?);

    let view = bed.settled().await?;
    bed.did_as_planned(&plan).await?;
    let written = &bed.driver.written()[written_before..];
    ensure!(written.len() == 8, "the disks got {written:?}");
    let kubelets = bed.kubelet_versions().await?;
    ensure!(kubelets.values().eq(&vec![NEW.to_string(); 5]), "the Nodes run {kubelets:?}");
    etcd_is_whole(&bed, &view).await?;
    web.kept_running().await
}
