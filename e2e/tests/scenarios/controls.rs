//! Following and steering a rollout from the command line.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use refit_api::cluster::MachineDeployment;
use refit_api::upgrade::ClusterUpgrade;
use refit_e2e::bed::{Bed, NEW, OLD, Shape, View, WORKERS};
use refit_e2e::driver::Outcome;
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::sim::Step;
use refit_e2e::wait::retry;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::steps::{came_and_went, keeps, machine_on, rack, says, status_is, stays};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(controls_apply_outlives_its_terminal_and_is_paused_and_resumed),
        scenario!(controls_a_direct_edit_to_a_bad_image_is_retried_aborted_and_rolled_back),
        scenario!(controls_a_halted_upgrade_is_retried_aborted_and_rolled_back),
    ]
}

async fn controls_apply_outlives_its_terminal_and_is_paused_and_resumed(bed: Bed) -> Result<()> {
    let before = bed.create_cluster(Shape::new(1, 1, 1)).await?;
    bed.observer.mark().await?;
    let apply = bed.journey(&[NEW], "a").await?.after(&["apply", "--yes"]);

    let flux = |name: Value| json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": name}}});
    bed.edit::<MachineDeployment>(WORKERS, flux("lab".into())).await?;
    says(bed.refit(&apply).await?.ended_with(3)?, &["Flux manages it", "kind: MachineDeployment"])?;
    bed.edit::<MachineDeployment>(WORKERS, flux(Value::Null)).await?;

    let mut boot = rack(&bed)?.hold(Step::Boot);
    let mut first = bed.refit_command(&apply).stdout(Stdio::null()).spawn()?;
    let joiner = machine_on(&bed, &boot.reached().await?).await?;
    first.kill().await?;
    let running = status_is(&bed, "Upgrading", "NodeNotJoined").await?;
    ensure!(running["total"] == 2 && running["secondsLeft"].is_u64(), "{running}");

    says(bed.refit_line("pause", 0).await?, &[&joiner, "goes on and joins"])?;
    drop(boot);
    bed.wait_for("the host joins", |view| view.machine(&joiner).is_some_and(|it| it.node_name().is_some()))
        .await?;
    stays(&bed, "the old machines stay", move |view| keeps(view, &before)).await?;
    status_is(&bed, "Paused", "Paused").await?;

    let mut second = bed.refit_command(&apply).stdout(Stdio::piped()).spawn()?;
    let (mut printed, mut text) = (BufReader::new(second.stdout.take().context("no pipe")?), String::new());
    let followed = async {
        while !text.contains("Paused") {
            ensure!(printed.read_line(&mut text).await? > 0, "apply ended early:\n{text}");
        }
        bed.refit_line("resume", 0).await?;
        printed.read_to_string(&mut text).await?;
        Ok(second.wait().await?)
    };
    let ended =
        tokio::time::timeout(bed.backend.deadline(), followed).await.context("apply did not end")??;
    ensure!(ended.success(), "{text}");
    says(
        text,
        &["already on its way", &format!("worker         {NEW}  ready"), "has succeeded: 2 machines"],
    )?;
    ensure!(upgrades(&bed).await?.len() == 1);
    came_and_went(&bed, (2, 2)).await
}

async fn controls_a_direct_edit_to_a_bad_image_is_retried_aborted_and_rolled_back(bed: Bed) -> Result<()> {
    let before = with_a_failing_spare(&bed).await?;
    bed.roll_workers(&OLD, "b").await?;
    says(&status_is(&bed, "Rolling", "HostError").await?["waiting"]["message"], &["bad image"])?;
    retry_abort_and_roll_back(&bed, &before, "Rolling").await
}

async fn controls_a_halted_upgrade_is_retried_aborted_and_rolled_back(bed: Bed) -> Result<()> {
    let before = with_a_failing_spare(&bed).await?;
    let apply = bed.journey(&[OLD], "b").await?.after(&["apply", "--yes"]);
    says(bed.refit(&apply).await?.ended_with(3)?, &["has halted", "bad image", "refit retry"])?;
    says(bed.refit_line("resume", 3).await?, &["refit retry"])?;
    retry_abort_and_roll_back(&bed, &before, "Halted").await?;
    retry(bed.backend.deadline(), || async {
        let phase = json!(upgrades(&bed).await?)[0]["status"]["phase"].clone();
        ensure!(phase == "RolledBack", "it is {phase}");
        Ok(())
    })
    .await
}

async fn with_a_failing_spare(bed: &Bed) -> Result<View> {
    let view = bed.create_cluster(Shape::new(1, 1, 1)).await?;
    bed.driver.set_all(|knobs| knobs.provisioning = Outcome::Fail("bad image".into()));
    bed.observer.mark().await?;
    Ok(view)
}

/// From a rollout whose first new machine has failed, as will the next.
async fn retry_abort_and_roll_back(bed: &Bed, before: &View, stuck: &str) -> Result<()> {
    let old = before.clone();
    let _rule = bed.always("the old machines stay", move |view| keeps(view, &old));
    let new = |view: &View| view.machine_names().into_iter().find(|name| before.machine(name).is_none());
    let failed = bed.wait_to_find("there is a new Machine", new).await?;
    bed.observer.excuse(&failed);
    says(bed.refit_line("retry --yes", 0).await?, &[&format!("Machine/{failed}: delete it")])?;
    bed.wait_for("another has come", |view| view.machine(&failed).is_none() && new(view).is_some()).await?;
    status_is(bed, stuck, "HostError").await?;

    says(bed.refit_line("abort", 0).await?, &["is left with 1 old machine"])?;
    status_is(bed, "Aborted", "Paused").await?;
    says(bed.refit_line("rollback --yes", 0).await?, &["back to v1.33.4", "is wiped"])?;
    says(bed.refit_line("rollback --yes", 0).await?, &["Nothing was changed"])?;
    ensure!(bed.settled().await?.machine_names() == before.machine_names());
    came_and_went(bed, (2, 2)).await
}

async fn upgrades(bed: &Bed) -> Result<Vec<ClusterUpgrade>> {
    Ok(bed.api::<ClusterUpgrade>().list(&ListParams::default()).await?.items)
}
