//! Real control-plane hosts that fail in the middle of a rollout, while a client writes.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use refit_api::host::HostState;
use refit_e2e::bed::{Bed, OLD, Shape};
use refit_e2e::driver::Outcome;
use refit_e2e::runner::Scenario;
use refit_e2e::scenario;
use refit_e2e::vip::{Fault, Host, Writer};
use refit_planner::node;

use crate::replaced::{Pool, control_plane_hosts, replaces};

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(outages_of_the_holder_a_member_and_the_leader_lose_no_write).only_in_lab()]
}

async fn outages_of_the_holder_a_member_and_the_leader_lose_no_write(bed: Bed) -> Result<()> {
    let _agent = bed.create_cluster_with_agent(Shape::new(3, 0, 1)).await?;
    let (holder, spare) = (bed.vip_holder().await?, bed.view().spares().concat());
    let others = Vec::from_iter(control_plane_hosts(&bed.view()).into_iter().filter(|host| *host != holder));
    let [leader, member] = [0, 1].map(|index| Host { bed: &bed, name: &others[index] });
    let writer = Writer::start(&bed).await?;
    // Each outage comes while a disk is being written, which lasts until the outage has had its effect.
    bed.driver.set_all(|knobs| knobs.provisioning = Outcome::Hold);

    let troubled = async {
        bed.roll_control_plane(&OLD, "b").await?;
        is_being_written(&bed, &spare).await?;
        bed.driver.cut_power(&holder).await?;
        writes_go_on(&bed, &writer).await?;
        bed.driver.set(&spare, |knobs| knobs.provisioning = Outcome::Succeed)?;

        is_being_written(&bed, &holder).await?;
        let cut_off = async {
            is_unreachable(&bed, member.name).await?;
            writes_go_on(&bed, &writer).await
        };
        member.suffering(Fault::Partitioned, cut_off).await?;
        member.etcd_serves().await?;

        leader.lead_etcd().await?;
        bed.driver.cut_power(leader.name).await?;
        writes_go_on(&bed, &writer).await?;
        bed.driver.set_all(|knobs| knobs.provisioning = Outcome::Succeed);
        Ok(())
    };
    replaces(&bed, Pool::ControlPlane, (&OLD, "b"), troubled).await?;
    writer.lost_nothing(&bed).await
}

async fn is_being_written(bed: &Bed, host: &str) -> Result<()> {
    let what = format!("{host} is being provisioned");
    bed.wait_for(&what, |view| view.host(host).is_some_and(|it| it.state() == HostState::Provisioning))
        .await?;
    Ok(())
}

async fn is_unreachable(bed: &Bed, host: &str) -> Result<()> {
    let look = |client| async move {
        node::is_unreachable(&Api::<Node>::all(client).get(host).await?).then_some(()).context("not yet")
    };
    bed.in_workload("the Node is unreachable", look).await
}

async fn writes_go_on(bed: &Bed, writer: &Writer) -> Result<()> {
    tokio::time::timeout(bed.backend.deadline(), writer.gaps.steady()).await.context("writes have stopped")
}
